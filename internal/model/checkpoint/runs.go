package checkpoint

import (
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"radish/internal/compute/weight"
)

// A rank's columns of an expert are a hundred bytes of each row, and a large model has hundreds of millions of
// rows. A system call for each takes a microsecond. Mapping their pages for a moment takes a seventh of that.
const (
	leastMappedRuns   = 64
	widestMappedBytes = 8 << 10
)

// tensorData is a tensor's part of a file.
type tensorData struct{ *io.SectionReader }

// ReadRuns implements weight.RunReader.
func (d tensorData) ReadRuns(dst []byte, runs weight.Runs) (done bool) {
	outer, start, size := d.Outer()
	file, isFile := outer.(*os.File)
	span := (runs.Count-1)*runs.Stride + runs.Bytes
	if !isFile || runs.Count < leastMappedRuns || runs.Stride > widestMappedBytes || runs.Offset+span > size {
		return false
	}
	start += runs.Offset
	skipped := start % int64(os.Getpagesize())
	mapped, err := unix.Mmap(int(file.Fd()), start-skipped, int(skipped+span), unix.PROT_READ, unix.MAP_SHARED|unix.MAP_POPULATE)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(mapped) }() // It fails only for what is not mapped.
	// If the file has shrunk or its disk fails, the copy faults. Plain reads then find the error.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() { _ = recover() }()
	for run := range runs.Count {
		copy(dst[run*runs.DstStride:][:runs.Bytes], mapped[skipped+run*runs.Stride:])
	}
	// Past the end of a file, the rest of its last page reads as zeros, without a fault.
	info, err := file.Stat()
	return err == nil && info.Size() >= start+span
}
