// Package faultyfs is the real file system with faults put into it, for the tests of the disk tier.
package faultyfs

import (
	"io"
	"io/fs"
	"os"
	"sync/atomic"
	"syscall"
	"time"

	"radish/internal/disktier"
)

// Fault is what goes wrong with one operation.
type Fault int

// The faults. One that does not apply to an operation is None for it.
const (
	None Fault = iota
	// Error fails the operation before it has any effect.
	Error
	// LateError reports a failure although the operation took effect.
	LateError
	// Full fails an operation that needs space.
	Full
	// Short transfers half of the bytes. A write says so, and a read finds the end of the file.
	Short
	// Torn writes half of the bytes and reports them all, as a power cut would leave a file.
	Torn
	// Flipped changes one bit of what is read or written.
	Flipped
	// Kill is the death of the process: this write is torn, and no later operation has any effect.
	Kill
	// Faults counts the values above.
	Faults
)

// FS implements disktier.FS.
type FS struct {
	// Inject is asked before each operation, which is named as its method is. It may block, as a stalled disk does.
	Inject func(operation string) Fault
	// FreeBytes, if set, stands in for the free space.
	FreeBytes func() int64
	killed    atomic.Bool
}

// Cleaner is the part of testing.T that rapid.T has too.
type Cleaner interface {
	Cleanup(func())
	Fatal(args ...any)
}

// MemoryDir returns a temporary folder, in memory if there is such a place, for a test that makes many small files.
func MemoryDir(t Cleaner) string {
	dir, err := os.MkdirTemp("/dev/shm", "radish-test")
	if err != nil {
		dir, err = os.MkdirTemp("", "radish-test")
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// do runs an operation, which gets the fault if that is one of a transfer.
func (f *FS) do(operation string, run func(Fault) error) error {
	fault := None
	if f.killed.Load() {
		fault = Error
	} else if f.Inject != nil {
		fault = f.Inject(operation)
	}
	failure := &fs.PathError{Op: operation, Path: "a faulty disk", Err: syscall.EIO}
	isWrite := operation == "Write" || operation == "WriteAt"
	switch {
	case fault == Error:
		return failure
	case fault == Kill:
		f.killed.Store(true)
		if isWrite {
			_ = run(Torn)
		}
		return failure
	case fault == LateError && operation != "Create" && operation != "Open" && operation != "Lock":
		_ = run(None)
		return failure
	case fault == Full && (isWrite || operation == "Create" || operation == "MkdirAll"):
		failure.Err = syscall.ENOSPC
		return failure
	}
	return run(fault)
}

func call[T any](f *FS, operation string, run func() (T, error)) (result T, err error) {
	err = f.do(operation, func(Fault) (err error) {
		result, err = run()
		return err
	})
	return result, err
}

// MkdirAll implements disktier.FS.
func (f *FS) MkdirAll(path string) error {
	return f.do("MkdirAll", func(Fault) error { return disktier.OS.MkdirAll(path) })
}

// Rename implements disktier.FS.
func (f *FS) Rename(from, to string) error {
	return f.do("Rename", func(Fault) error { return disktier.OS.Rename(from, to) })
}

// Remove implements disktier.FS.
func (f *FS) Remove(path string) error {
	return f.do("Remove", func(Fault) error { return disktier.OS.Remove(path) })
}

// SetTime implements disktier.FS.
func (f *FS) SetTime(path string, modified time.Time) error {
	return f.do("SetTime", func(Fault) error { return disktier.OS.SetTime(path, modified) })
}

// Stat implements disktier.FS.
func (f *FS) Stat(path string) (fs.FileInfo, error) {
	return call(f, "Stat", func() (fs.FileInfo, error) { return disktier.OS.Stat(path) })
}

// ReadDir implements disktier.FS.
func (f *FS) ReadDir(path string) ([]fs.DirEntry, error) {
	return call(f, "ReadDir", func() ([]fs.DirEntry, error) { return disktier.OS.ReadDir(path) })
}

// Space implements disktier.FS. The disk is large and half empty, whatever the real one is.
func (f *FS) Space(string) (disktier.Space, error) {
	return call(f, "Space", func() (disktier.Space, error) {
		space := disktier.Space{TotalBytes: 1 << 40, FreeBytes: 1 << 39}
		if f.FreeBytes != nil {
			space.FreeBytes = f.FreeBytes()
		}
		return space, nil
	})
}

// Create implements disktier.FS.
func (f *FS) Create(path string, size int64) (io.WriteCloser, error) {
	opened, err := call(f, "Create", func() (io.WriteCloser, error) { return disktier.OS.Create(path, size) })
	if err != nil {
		return nil, err
	}
	return &file{f, opened}, nil
}

// Open implements disktier.FS.
func (f *FS) Open(path string) (io.ReadCloser, error) {
	opened, err := call(f, "Open", func() (io.ReadCloser, error) { return disktier.OS.Open(path) })
	if err != nil {
		return nil, err
	}
	return &file{f, opened}, nil
}

// Lock implements disktier.FS.
func (f *FS) Lock(path string) (disktier.LockedFile, error) {
	opened, err := call(f, "Lock", func() (disktier.LockedFile, error) { return disktier.OS.Lock(path) })
	if err != nil {
		return nil, err
	}
	return &file{f, opened}, nil
}

type file struct {
	fs     *FS
	opened io.Closer
}

// Close always frees the descriptor and its lock, as the end of a process does.
func (f *file) Close() error {
	err := f.opened.Close()
	return f.fs.do("Close", func(Fault) error { return err })
}

func (f *file) Read(data []byte) (int, error) { return f.read("Read", data, f.opened.(io.Reader).Read) }

func (f *file) Write(data []byte) (int, error) {
	return f.write("Write", data, f.opened.(io.Writer).Write)
}

func (f *file) ReadAt(data []byte, offset int64) (int, error) {
	return f.read("ReadAt", data, func(data []byte) (int, error) { return f.opened.(io.ReaderAt).ReadAt(data, offset) })
}

func (f *file) WriteAt(data []byte, offset int64) (int, error) {
	return f.write("WriteAt", data, func(data []byte) (int, error) { return f.opened.(io.WriterAt).WriteAt(data, offset) })
}

func (f *file) read(operation string, data []byte, read func([]byte) (int, error)) (n int, err error) {
	err = f.fs.do(operation, func(fault Fault) (err error) {
		n, err = read(data)
		switch {
		case fault == Short:
			n, err = n/2, io.EOF
		case fault == Flipped && n > 0:
			data[n/2] ^= 4
		}
		return err
	})
	return n, err
}

func (f *file) write(operation string, data []byte, write func([]byte) (int, error)) (n int, err error) {
	err = f.fs.do(operation, func(fault Fault) (err error) {
		written := data
		switch fault {
		case Short, Torn:
			written = data[:len(data)/2]
		case Flipped:
			written = append([]byte{}, data...)
			written[len(data)/2] ^= 4
		}
		n, err = write(written)
		switch fault {
		case Short:
			err = io.ErrShortWrite
		case Torn:
			n = len(data)
		}
		return err
	})
	return n, err
}
