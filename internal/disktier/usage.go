package disktier

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/cespare/xxhash/v2"
)

// This file keeps the size limit. Replicas share one count of the bytes in use, in a file that they lock.
// A block is counted before its file is made and until it is deleted, so a crash can leave the count
// too high but never too low. Each scan of the folder corrects it.

var (
	errNoRoom    = errors.New("every block that could make room was used later")
	errNeedsScan = errors.New("the folder must be scanned first")
)

// spaceFor returns what a file takes of a usual file system.
func spaceFor(size int64) int64 {
	const unit = 4096
	return (size + unit - 1) / unit * unit
}

// usage is the shared count, while it is locked.
type usage struct {
	usedBytes int64
	// addedBytes only rises. It tells a scan how much was written meanwhile.
	addedBytes int64
	// isCounted is false if the file is new or damaged, or the count is in doubt. Nothing is written then.
	isCounted bool

	file LockedFile
}

func (u *usage) encode() []byte {
	data := binary.LittleEndian.AppendUint64(nil, uint64(u.usedBytes))
	data = binary.LittleEndian.AppendUint64(data, uint64(u.addedBytes))
	data = append(data, 0)
	if u.isCounted {
		data[16] = 1
	}
	return binary.LittleEndian.AppendUint64(data, xxhash.Sum64(data))
}

func (u *usage) load() {
	data := u.encode()
	_, err := u.file.ReadAt(data, 0)
	found := usage{
		usedBytes:  int64(binary.LittleEndian.Uint64(data)),
		addedBytes: int64(binary.LittleEndian.Uint64(data[8:])),
		isCounted:  data[16] == 1,
		file:       u.file,
	}
	if err == nil && bytes.Equal(data, found.encode()) {
		*u = found
	}
}

func (u *usage) save() error {
	u.usedBytes = max(u.usedBytes, 0)
	_, err := u.file.WriteAt(u.encode(), 0)
	return err
}

// withUsage locks the count, and saves what change makes of it, even if that fails. The caller holds mu.
func (s *store) withUsage(change func(*usage) error) error {
	path := filepath.Join(s.options.Root(), usageName)
	locked, err := s.fs.Lock(path)
	if errors.Is(err, fs.ErrNotExist) {
		// Somebody has deleted the folder.
		if err = s.fs.MkdirAll(s.options.Root()); err == nil {
			locked, err = s.fs.Lock(path)
		}
	}
	if err != nil {
		return err
	}
	defer locked.Close()
	u := &usage{file: locked}
	u.load()
	err = cmp.Or(change(u), u.save())
	s.usedBytes.Store(u.usedBytes)
	return err
}

// withRoom makes room for a block, with so many more bytes to spare, and then calls use under the same lock.
func (s *store) withRoom(block file, spareBytes int64, use func(*usage) error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.victims.forgetRecent()
	attempt := func(u *usage) error {
		if err := s.evict(u, block, &spareBytes); err != nil {
			return err
		}
		return use(u)
	}
	err := s.withUsage(attempt)
	// One scan finds only so many victims.
	for mayHaveMore := true; errors.Is(err, errNeedsScan) && mayHaveMore; {
		if err := s.scan(); err != nil {
			return err
		}
		mayHaveMore = len(s.victims.files) == maxVictims
		err = s.withUsage(attempt)
	}
	if errors.Is(err, errNeedsScan) {
		return errNoRoom
	}
	return err
}

// evict deletes blocks until another fits both limits, and until it has freed spareBytes, which it counts down.
func (s *store) evict(u *usage, block file, spareBytes *int64) error {
	space, err := s.fs.Space(s.options.Root())
	if err != nil {
		return err
	}
	maxBytes, minFreeBytes := s.options.Limits(space)
	s.maxBytes.Store(maxBytes)
	switch {
	case block.bytes > maxBytes:
		return errNoRoom
	case !u.isCounted:
		return errNeedsScan
	}
	for u.usedBytes+block.bytes > maxBytes || minFreeBytes > 0 && space.FreeBytes-block.bytes < minFreeBytes || *spareBytes > 0 {
		victim, found := s.victims.first()
		switch {
		case !found:
			return errNeedsScan
		case evictionOrder(victim, block) >= 0:
			return errNoRoom
		}
		s.victims.dropFirst()
		s.progress.Add(1)
		// Since the scan it may have been used, or been evicted by a replica.
		info, err := s.fs.Stat(victim.path)
		if err == nil && info.ModTime().UnixNano() != victim.usedAt {
			continue
		}
		if err == nil {
			err = s.fs.Remove(victim.path)
		}
		if err == nil {
			u.usedBytes -= victim.bytes
			space.FreeBytes += victim.bytes
			*spareBytes -= victim.bytes
		} else if unlessMissing(err) != nil {
			return err
		}
	}
	return nil
}

// reserve counts a block and creates its temporary file, which a scan then finds at its full size.
func (s *store) reserve(block file, temporary string, size int64) (out io.WriteCloser, err error) {
	err = s.withRoom(block, 0, func(u *usage) error {
		u.usedBytes += block.bytes
		u.addedBytes += block.bytes
		err := cmp.Or(u.save(), s.fs.MkdirAll(s.incoming()))
		if err == nil {
			out, err = s.fs.Create(temporary, size)
		}
		if err != nil {
			u.usedBytes -= block.bytes
		}
		return err
	})
	if out != nil {
		return out, nil // It has been counted, whatever failed afterwards.
	}
	return nil, err
}

// relieve frees the space for a block that a disk has refused, which it may do with space to spare, as under a quota.
func (s *store) relieve(block file) {
	_ = s.withRoom(block, block.bytes, func(*usage) error { return nil }) // The next write will report it.
}

// trim counts the folder again, and brings it within the limits.
func (s *store) trim() error {
	s.mu.Lock()
	err := s.scan()
	s.mu.Unlock()
	if err != nil {
		return err
	}
	// Even a replica whose clock is ahead has used nothing this late.
	latest := file{usedAt: time.Now().AddDate(100, 0, 0).UnixNano()}
	return s.withRoom(latest, 0, func(*usage) error { return nil })
}

// discard deletes a file that was counted at so many bytes. If that fails, a later scan deals with it.
func (s *store) discard(path string, bytes int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	_ = s.withUsage(func(u *usage) error {
		info, err := s.fs.Stat(path)
		if err == nil && s.fs.Remove(path) == nil {
			// A scan counts a file that was cut short at its new size.
			u.usedBytes -= min(bytes, spaceFor(info.Size()))
		}
		return nil
	})
}
