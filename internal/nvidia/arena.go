package nvidia

import (
	"fmt"
	"slices"
	"time"
	"unsafe"
)

// Ptr is an address in device memory.
type Ptr uint64

// Add returns the address that lies the given number of bytes further on.
func (p Ptr) Add(bytes int) Ptr { return p + Ptr(bytes) }

// Arena creates resources that are released together. After a failure it returns useless values,
// so Err is checked before any of them is used.
type Arena struct {
	context *Context
	owned   []resource
	err     error
}

type resource struct {
	library *library
	release string
	handle  uintptr
}

// NewArena returns an empty arena.
func (c *Context) NewArena() *Arena { return &Arena{context: c} }

// Err returns the first failure.
func (a *Arena) Err() error { return a.err }

// create calls a function whose first parameter receives a new handle.
//
//go:uintptrescapes
func (a *Arena) create(l *library, name, release string, args ...uintptr) uintptr {
	if a.err != nil {
		return 0
	}
	var handle uintptr
	a.err = l.callWithResult(name, uintptr(pointer(&handle)), args)
	if a.err != nil {
		return 0
	}
	a.owned = append(a.owned, resource{l, release, handle})
	return handle
}

//go:uintptrescapes
func (l *library) callWithResult(name string, result uintptr, args []uintptr) error {
	return l.call(name, append([]uintptr{result}, args...)...)
}

// retryPauses come between the tries of an allocation on a card that shares the host's memory. Its
// driver may refuse memory that the file cache holds, and the system takes time to give that back.
var retryPauses = []time.Duration{50 * time.Millisecond, 100 * time.Millisecond, 200 * time.Millisecond, 400 * time.Millisecond}

// allocate is create for memory.
func (a *Arena) allocate(name, release string, args ...uintptr) uintptr {
	address := a.create(a.context.driver, name, release, args...)
	for _, pause := range retryPauses {
		if !a.context.Integrated || !IsOutOfMemory(a.err) {
			break
		}
		time.Sleep(pause)
		a.err = nil
		address = a.create(a.context.driver, name, release, args...)
	}
	return address
}

// Alloc returns unwritten device memory, aligned to 256 bytes.
func (a *Arena) Alloc(bytes int) Ptr {
	if a.err != nil {
		return 0
	}
	address := a.allocate("cuMemAlloc_v2", "cuMemFree_v2", uintptr(max(bytes, 1)))
	if a.err != nil {
		a.err = fmt.Errorf("cannot allocate %d MiB on %s: %w", bytes>>20, a.context.Name, a.err)
	}
	return Ptr(address)
}

// Pinned returns unwritten host memory that the card can copy to and from while the host goes on.
// Kernels can reach it too: see Mapped.
func (a *Arena) Pinned(bytes int) []byte {
	const deviceMap = 2
	if a.err != nil {
		return nil
	}
	address := a.allocate("cuMemHostAlloc", "cuMemFreeHost", uintptr(max(bytes, 1)), deviceMap)
	if a.err != nil {
		a.err = fmt.Errorf("cannot pin %d MiB of host memory: %w", bytes>>20, a.err)
		return nil
	}
	return foreign(address, int64(bytes))
}

// Mapped returns where a kernel finds a part of what Pinned returned. With unified addressing, which
// every card has on 64-bit Linux, that is the host's own address.
func Mapped(pinned []byte) Ptr { return Ptr(uintptr(pointer(unsafe.SliceData(pinned)))) }

// Close releases everything, newest first. The caller has waited for work that uses any of it.
func (a *Arena) Close() error {
	if a.context.isStuck() {
		return errStuck
	}
	var first error
	for _, r := range slices.Backward(a.owned) {
		if err := r.library.call(r.release, r.handle); first == nil {
			first = err
		}
	}
	a.owned = nil
	return first
}
