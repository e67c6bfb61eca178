package disktier

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"syscall"
	"time"
)

// The operator's folder may hold anything else. All that the tier writes is in one folder within it:
//
//	radish-blocks/usage                        the bytes in use, which replicas keep under a lock
//	radish-blocks/incoming/MODEL-RANDOM.tmp    a block that is being written
//	radish-blocks/MODEL/HA/HASH-DEPTH.block    a block
//	radish-blocks/digests/KEY                  the digest of a file of weights
const (
	rootName     = "radish-blocks"
	usageName    = "usage"
	incomingName = "incoming"
	digestsName  = "digests"
)

// None in place of a size in Options does without that limit.
const None = -1

// Options are the operator's choices. They are plain data, and their zero values are the defaults.
type Options struct {
	// Enabled asks for a disk tier.
	Enabled bool
	// Dir defaults to radish in the user's cache folder.
	Dir string
	// MaxBytes bounds the blocks of all models and replicas in the folder. The default is a quarter of
	// the file system.
	MaxBytes int64
	// MinFreeBytes is what the blocks leave free of the file system. The default is 1 GiB, or a twentieth
	// of a small one.
	MinFreeBytes int64
	// Tenants may be nil. It is a pointer so that options can be compared.
	Tenants *Tenants
}

// Tenants gives each Namespace.Tenant a name that lasts. A tenant is only the number of an API key, and
// another start or replica may have other keys.
type Tenants struct{ Names map[string]string }

func (t *Tenants) lastingName(tenant string) string {
	if t == nil {
		return tenant
	}
	return cmp.Or(t.Names[tenant], tenant)
}

// Limits returns MaxBytes and MinFreeBytes for a file system.
func (o Options) Limits(space Space) (maxBytes, minFreeBytes int64) {
	maxBytes = cmp.Or(o.MaxBytes, space.TotalBytes/4)
	if maxBytes <= 0 {
		maxBytes = math.MaxInt64
	}
	// Some network file systems report no size at all.
	if space.TotalBytes == 0 {
		return maxBytes, 0
	}
	return maxBytes, max(cmp.Or(o.MinFreeBytes, min(1<<30, space.TotalBytes/20)), 0)
}

// Root returns the folder that holds all that the tier writes.
func (o Options) Root() string { return filepath.Join(o.Dir, rootName) }

// DigestDir returns the folder in which to remember the digests of weights.
func (o Options) DigestDir() string { return filepath.Join(o.Root(), digestsName) }

// Prepare sets Dir to an absolute path, creates the folder, and proves that it can hold blocks. A disk
// that is only full passes, since old blocks can make way.
func (o *Options) Prepare() (Space, error) {
	if o.Dir == "" {
		base, err := os.UserCacheDir()
		if err != nil {
			return Space{}, fmt.Errorf("the disk tier has no folder (%w); give one with --hicache-storage-dir", err)
		}
		o.Dir = filepath.Join(base, "radish")
	}
	var space Space
	dir, err := filepath.Abs(o.Dir)
	if err == nil {
		o.Dir = dir
		space, err = examine(o.Root())
	}
	if err != nil {
		return Space{}, fmt.Errorf("the disk tier cannot use the folder %q (%w); give another with --hicache-storage-dir", o.Dir, err)
	}
	return space, nil
}

// examine prepares the root and measures its file system, unless that does not answer.
func examine(root string) (Space, error) {
	const patience = 30 * time.Second // A disk may have to spin up, or a share to be mounted.
	var space Space
	done := make(chan error, 1)
	go func() {
		err := prepareRoot(root)
		if err == nil {
			space, err = OS.Space(root)
		}
		done <- err
	}()
	select {
	case err := <-done:
		return space, err
	case <-time.After(patience):
		return Space{}, fmt.Errorf("its disk has not answered for %v", patience)
	}
}

func prepareRoot(root string) error {
	if err := OS.MkdirAll(root); err != nil {
		return err
	}
	info, err := OS.Stat(root)
	if err != nil {
		return err
	}
	if !info.IsDir() {
		return fmt.Errorf("%s is a link, and could lead to a folder that others control", root)
	}
	owner, err := tryWriting(root)
	switch {
	case isFull(err):
		owner = uint32(os.Geteuid())
	case err != nil:
		return err
	}
	// Whoever can write to the folder can choose the model's tokens.
	if found := ownerOf(info); found != owner {
		return fmt.Errorf("%s belongs to the user %d, and the server runs as %d", root, found, owner)
	}
	if info.Mode().Perm() != 0o700 {
		return os.Chmod(root, 0o700)
	}
	return nil
}

func ownerOf(info os.FileInfo) uint32 { return info.Sys().(*syscall.Stat_t).Uid }

// tryWriting does to a file all that is done to blocks. It returns whom the file system takes this user for.
func tryWriting(root string) (owner uint32, err error) {
	path := filepath.Join(root, "probe-"+rand.Text())
	file, err := OS.Lock(path)
	if err != nil {
		_ = OS.Remove(path) // It exists only if the lock was what failed.
		return 0, err
	}
	_, err = file.WriteAt([]byte("probe"), 0)
	info, statErr := OS.Stat(path)
	if err := cmp.Or(err, file.Close(), statErr, OS.SetTime(path, time.Now())); err != nil {
		return 0, errors.Join(err, OS.Remove(path))
	}
	return ownerOf(info), OS.Remove(path)
}
