package checkpoint

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"radish/internal/compute/diskcache"
)

const (
	// digestPieceBytes is how much of a file one goroutine hashes at a time.
	digestPieceBytes = 64 << 20
	// settleTime exceeds the coarsest resolution of a file's times. A file that changed more recently
	// could change again without a trace, so its digest is not remembered.
	settleTime = 3 * time.Second
	// cachePatience is how long a start waits for the folder of digests, which may be on a stalled disk.
	cachePatience = time.Second
)

// now is a variable so that tests need not wait for files to settle.
var now = time.Now

// StartDigest begins to hash every byte of the checkpoint's files, beside whatever else reads them. wait
// returns the digest, and fails if a file has changed in between. It is called before Close.
//
// known remembers each file's digest under its stamp, so only a file that is new or has changed is read.
func (c *Checkpoint) StartDigest(known *diskcache.Cache) (wait func() (string, error)) {
	stamps, err := c.stamps()
	var digests []string
	done := make(chan struct{})
	go func() {
		defer close(done)
		cache := &impatientCache{cache: known}
		for i := 0; err == nil && i < len(c.files); i++ {
			var digest string
			digest, err = digestOf(c.files[i], stamps[i], cache)
			digests = append(digests, digest)
		}
	}()
	return func() (string, error) {
		<-done
		later, laterErr := c.stamps()
		if err := errors.Join(err, laterErr); err != nil {
			return "", err
		}
		for i := range stamps {
			if later[i].key != stamps[i].key {
				return "", fmt.Errorf("%s changed while it was being read", c.files[i].Name())
			}
		}
		sum := sha256.Sum256(fmt.Appendf(nil, "%q %q", digests, c.index))
		return hex.EncodeToString(sum[:]), nil
	}
}

// stamp tells a file from any other, and from itself after a change.
type stamp struct {
	key       string
	size      int64
	isSettled bool
}

// stamps relies on the time of the last change, which, unlike that of the last modification, no program
// can set back. A few samples of the contents stand in on file systems that make their times up.
func (c *Checkpoint) stamps() (stamps []stamp, err error) {
	const samples, sampleBytes = 16, 4096
	for _, file := range c.files {
		var stat unix.Stat_t
		if err := unix.Fstat(int(file.Fd()), &stat); err != nil {
			return nil, fmt.Errorf("%s: %w", file.Name(), err)
		}
		sampled := sha256.New()
		for i := range int64(samples) {
			if _, err := io.Copy(sampled, io.NewSectionReader(file, stat.Size/samples*i, sampleBytes)); err != nil {
				return nil, err
			}
		}
		facts := fmt.Sprint(stat.Ino, stat.Size, stat.Mtim, stat.Ctim, hex.EncodeToString(sampled.Sum(nil)))
		stamps = append(stamps, stamp{
			key:       diskcache.Key("digest 1", filepath.Base(file.Name()), facts),
			size:      stat.Size,
			isSettled: now().Sub(time.Unix(stat.Ctim.Unix())) > settleTime,
		})
	}
	return stamps, nil
}

// digestOf returns the SHA-256 of the SHA-256 of each piece of a file.
func digestOf(file *os.File, s stamp, known *impatientCache) (string, error) {
	if digest, found := known.get(s.key); found {
		return digest, nil
	}
	pieces := (s.size + digestPieceBytes - 1) / digestPieceBytes
	sums := make([]byte, pieces*sha256.Size)
	var group errgroup.Group
	group.SetLimit(runtime.NumCPU())
	for piece := range pieces {
		group.Go(func() error {
			hash := sha256.New()
			_, err := io.CopyBuffer(hash, io.NewSectionReader(file, piece*digestPieceBytes, digestPieceBytes), make([]byte, 1<<20))
			copy(sums[piece*sha256.Size:], hash.Sum(nil))
			return err
		})
	}
	if err := group.Wait(); err != nil {
		return "", err
	}
	digest := fmt.Sprintf("%x", sha256.Sum256(sums))
	if s.isSettled {
		known.put(s.key, digest)
	}
	return digest, nil
}

// impatientCache does without its cache once that has failed to answer in time.
type impatientCache struct {
	cache      *diskcache.Cache
	hasStalled bool
}

func (c *impatientCache) get(key string) (digest string, found bool) {
	var value []byte
	var isIntact bool
	if !c.try(func() { value, isIntact = c.cache.Get(key) }) {
		return "", false
	}
	return string(value), isIntact
}

func (c *impatientCache) put(key, digest string) {
	c.try(func() { c.cache.Put(key, []byte(digest)) })
}

// try reports whether work has ended. If not, it may still be running.
func (c *impatientCache) try(work func()) bool {
	if c.hasStalled {
		return false
	}
	done := make(chan struct{})
	go func() {
		defer close(done)
		work()
	}()
	select {
	case <-done:
	case <-time.After(cachePatience):
		c.hasStalled = true
	}
	return !c.hasStalled
}
