package disktier

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// FS is all that the tier asks of a file system, so that tests can put a failing one in its place.
// What it creates is private to the user.
type FS interface {
	MkdirAll(path string) error
	// Create makes a file that did not exist, and gives it its final size at once.
	Create(path string, size int64) (io.WriteCloser, error)
	Open(path string) (io.ReadCloser, error)
	// Lock opens or creates a file, and keeps every other process from locking it until it is closed.
	Lock(path string) (LockedFile, error)
	Rename(from, to string) error
	// Remove deletes a file or an empty folder.
	Remove(path string) error
	// Stat does not follow a link.
	Stat(path string) (fs.FileInfo, error)
	SetTime(path string, modified time.Time) error
	ReadDir(path string) ([]fs.DirEntry, error)
	Space(path string) (Space, error)
}

// LockedFile is what FS.Lock returns.
type LockedFile interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
}

// Space is the size of a file system, and how much of it this user can still fill.
type Space struct{ TotalBytes, FreeBytes int64 }

// OS is the real file system.
var OS FS = osFS{}

type osFS struct{}

func (osFS) MkdirAll(path string) error                 { return os.MkdirAll(path, 0o700) }
func (osFS) Open(path string) (io.ReadCloser, error)    { return os.Open(path) }
func (osFS) Rename(from, to string) error               { return os.Rename(from, to) }
func (osFS) Remove(path string) error                   { return os.Remove(path) }
func (osFS) Stat(path string) (fs.FileInfo, error)      { return os.Lstat(path) }
func (osFS) SetTime(path string, t time.Time) error     { return os.Chtimes(path, t, t) }
func (osFS) ReadDir(path string) ([]fs.DirEntry, error) { return os.ReadDir(path) }

func (osFS) Create(path string, size int64) (io.WriteCloser, error) {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	if err := file.Truncate(size); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(path))
	}
	return file, nil
}

// Lock gives up after a while, since the holder may be a replica that has been stopped.
func (osFS) Lock(path string) (LockedFile, error) {
	const patience, pause = 5 * time.Second, time.Millisecond
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|unix.O_NOFOLLOW, 0o600)
	if err != nil {
		return nil, err
	}
	for began := time.Now(); ; time.Sleep(pause) {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err == nil {
			return file, nil
		}
		if !errors.Is(err, unix.EWOULDBLOCK) || time.Since(began) > patience {
			file.Close()
			return nil, fmt.Errorf("cannot lock %s: %w", path, err)
		}
	}
}

func (osFS) Space(path string) (Space, error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return Space{}, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	return Space{TotalBytes: int64(stat.Blocks) * stat.Bsize, FreeBytes: int64(stat.Bavail) * stat.Bsize}, nil
}

// isFull reports whether a write failed for lack of space.
func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }
