package disktier

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cespare/xxhash/v2"
)

// A block's file is a header and the bytes of its slots. Numbers are little-endian.
//
//	 0  "RADISHKV"
//	 8  the format's version, in 32 bits
//	12  the block's depth, in 32 bits
//	16  the size of what follows the header, in 64 bits
//	24  the hash that names the block
//	56  the XXH64 of all the other bytes
const (
	magic         = "RADISHKV"
	formatVersion = 1
	headerBytes   = 64
)

var errDamaged = errors.New("is damaged")

func header(n name, payload []byte) []byte {
	h := binary.LittleEndian.AppendUint32([]byte(magic), formatVersion)
	h = binary.LittleEndian.AppendUint32(h, uint32(n.depth))
	h = binary.LittleEndian.AppendUint64(h, uint64(len(payload)))
	h = append(h, n.hash[:]...)
	sum := xxhash.New()
	_, _ = sum.Write(h) // A hash never fails.
	_, _ = sum.Write(payload)
	return binary.LittleEndian.AppendUint64(h, sum.Sum64())
}

// store keeps one model's blocks in a folder that other models and replicas may share. Any goroutines
// may call it, and each call may wait for the disk.
//
// It has no index: the file system is one, and always knows what the replicas have written. A block
// appears by rename and is never synced. One that a power cut has torn fails its checksum.
type store struct {
	fs      FS
	options Options
	// model names the folder of this model's blocks.
	model string

	// mu guards victims, and spares this process's goroutines from competing for the lock on the usage file.
	mu      sync.Mutex
	victims victims

	// usedBytes and maxBytes are as last seen.
	usedBytes, maxBytes atomic.Int64
	// progress rises whenever a long task has advanced.
	progress atomic.Int64
}

func (s *store) path(n name) string {
	return filepath.Join(s.options.Root(), s.model, fmt.Sprintf("%02x", n.hash[0]), fmt.Sprintf("%x-%d.block", n.hash, n.depth))
}

func (s *store) incoming() string { return filepath.Join(s.options.Root(), incomingName) }

// find returns when a block was last used, if there is one of that size.
func (s *store) find(n name, payloadBytes int) (usedAt time.Time, found bool) {
	info, err := s.fs.Stat(s.path(n))
	if err != nil || !info.Mode().IsRegular() || info.Size() != int64(headerBytes+payloadBytes) {
		return time.Time{}, false
	}
	return info.ModTime(), true
}

// touch reports whether there is a block, and records a use of it unless it has had a later one.
func (s *store) touch(n name, payloadBytes int, usedAt time.Time) bool {
	last, found := s.find(n, payloadBytes)
	if found && last.Before(usedAt) {
		_ = s.fs.SetTime(s.path(n), usedAt) // The block is then only evicted sooner.
	}
	return found
}

// read fills payload from a block. It deletes one that cannot be read whole, so that it is written again.
func (s *store) read(n name, payload []byte) error {
	path := s.path(n)
	file, err := s.fs.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	var found [headerBytes]byte
	_, err = io.ReadFull(file, found[:])
	if err == nil {
		_, err = io.ReadFull(file, payload)
	}
	isShort := errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
	if isShort || err == nil && !bytes.Equal(found[:], header(n, payload)) {
		err = fmt.Errorf("%s %w", path, errDamaged)
	}
	if err != nil {
		s.discard(path, spaceFor(int64(headerBytes+len(payload))))
	}
	return err
}

// write stores a block, evicting others that were used before it if it must. If those are too few, it
// returns errNoRoom.
func (s *store) write(n name, payload []byte, usedAt time.Time) error {
	defer s.progress.Add(1)
	size := int64(headerBytes + len(payload))
	block := file{path: s.path(n), bytes: spaceFor(size), usedAt: usedAt.UnixNano(), depth: n.depth}
	temporary := filepath.Join(s.incoming(), s.model+"-"+rand.Text()+".tmp")
	out, err := s.reserve(block, temporary, size)
	if err == nil {
		_, err = io.Copy(out, io.MultiReader(bytes.NewReader(header(n, payload)), bytes.NewReader(payload)))
		if err = cmp.Or(err, out.Close()); err == nil {
			err = s.publish(temporary, block.path)
		}
		if err != nil {
			s.discard(temporary, block.bytes)
		}
	}
	if isFull(err) {
		s.relieve(block)
	}
	if err != nil {
		return err
	}
	return s.fs.SetTime(block.path, usedAt)
}

func (s *store) publish(temporary, path string) error {
	err := s.fs.Rename(temporary, path)
	if errors.Is(err, fs.ErrNotExist) {
		err = cmp.Or(s.fs.MkdirAll(filepath.Dir(path)), s.fs.Rename(temporary, path))
	}
	return err
}

// clear deletes this model's blocks, with those that are being written. Its error is the first that it met.
func (s *store) clear() error {
	var freed int64
	var failure error
	remove := func(f file) {
		err := s.fs.Remove(f.path)
		if err == nil {
			freed += f.bytes
		}
		failure = cmp.Or(failure, unlessMissing(err))
		s.progress.Add(1)
	}
	incomingErr := s.eachFile(s.incoming(), temporaryPattern, func(f file) {
		if strings.HasPrefix(filepath.Base(f.path), s.model) {
			remove(f)
		}
	})
	blocksErr := s.eachBlock(s.model, remove)
	s.mu.Lock()
	defer s.mu.Unlock()
	// If this fails, the count is only too high. A recount that ran meanwhile may have made it too low.
	_ = s.withUsage(func(u *usage) error {
		u.usedBytes -= freed
		u.isCounted = false
		return nil
	})
	return cmp.Or(failure, incomingErr, blocksErr)
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
