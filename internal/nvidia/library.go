// Package nvidia binds the CUDA driver, NVRTC, cuBLASLt and NCCL without cgo. It holds every foreign call
// and every use of unsafe in the CUDA back end.
//
// Invariants:
//   - Whatever touches the device runs between Context.Enter and Context.Leave.
//   - Every resource belongs to an Arena, whose Close is its one release path.
//   - A Stream and an Arena each keep their first error and ignore all later work, so callers queue
//     a run of operations and check once.
package nvidia

import (
	"bytes"
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/ebitengine/purego"

	"radish/internal/compute"
	"radish/internal/nvidia/locate"
)

type pointer = unsafe.Pointer

// library is a loaded shared object. It is never unloaded.
type library struct {
	handle uintptr
	// path is the file behind it.
	path    string
	explain func(status int32) string
	// outOfMemory is its status for a lack of device memory, if it has one.
	outOfMemory int32
	symbols     map[string]uintptr
}

func openLibrary(name string) (*library, error) {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	return &library{handle: handle, path: pathOf(handle, name), symbols: map[string]uintptr{}}, nil
}

// pathOf asks the loader which file it chose for a name. If it cannot say, the name will do.
func pathOf(handle uintptr, name string) string {
	const requestLinkMap = 2
	dlinfo, err := purego.Dlsym(purego.RTLD_DEFAULT, "dlinfo")
	if err != nil {
		return name
	}
	var linkMap *struct{ base, name uintptr }
	if status, _, _ := purego.SyscallN(dlinfo, handle, requestLinkMap, uintptr(pointer(&linkMap))); int32(status) != 0 {
		return name
	}
	return goString(linkMap.name)
}

// openFirst hands each candidate that loads to accept, until one suits. If none does, the error is
// the first refusal, or else says that the library is missing.
func openFirst(which locate.Library, candidates []string, accept func(*library) error) error {
	var refusal error
	for _, name := range candidates {
		for _, companion := range locate.Companions(which, name) {
			_, _ = openLibrary(companion) // NVRTC names it in its own error if it was needed.
		}
		lib, err := openLibrary(name)
		if err == nil {
			err = accept(lib)
		} else if !filepath.IsAbs(name) {
			continue
		}
		if err == nil {
			return nil
		}
		if refusal == nil {
			refusal = err
		}
	}
	if refusal == nil {
		refusal = fmt.Errorf("%s (%s.so) was not found", which.Title, which.Stem)
	}
	return &UnusableError{Cause: refusal, library: which}
}

// UnusableError says that no copy of a library suits the card.
type UnusableError struct {
	Cause   error
	library locate.Library
}

func (e *UnusableError) Error() string { return fmt.Sprintf("%v: %s", e.Cause, e.library.Remedy()) }

func (e *UnusableError) Unwrap() error { return e.Cause }

// StatusError is a foreign call's failure.
type StatusError struct {
	Call   string
	Status int32

	text          string
	isOutOfMemory bool
}

// Is makes a lack of device memory match compute.ErrOutOfMemory.
func (e *StatusError) Is(target error) bool {
	return e.isOutOfMemory && target == compute.ErrOutOfMemory
}

func (e *StatusError) Error() string { return fmt.Sprintf("%s: %s", e.Call, e.text) }

// find returns a function's address.
func (l *library) find(name string) (uintptr, error) {
	function, known := l.symbols[name]
	if !known {
		var err error
		if function, err = purego.Dlsym(l.handle, name); err != nil {
			return 0, fmt.Errorf("%s lacks %s, so it is too old or damaged", l.path, name)
		}
		l.symbols[name] = function
	}
	return function, nil
}

// invoke calls a function and returns its result register. Callers convert pointers to uintptr in
// the argument list itself, which keeps their targets alive and in place.
//
//go:uintptrescapes
func (l *library) invoke(name string, args ...uintptr) (uintptr, error) {
	function, err := l.find(name)
	if err != nil {
		return 0, err
	}
	result, _, _ := purego.SyscallN(function, args...)
	return result, nil
}

// call calls a function that returns a status.
//
//go:uintptrescapes
func (l *library) call(name string, args ...uintptr) error {
	result, err := l.invoke(name, args...)
	if status := int32(result); err == nil && status != 0 {
		return &StatusError{
			Call: name, Status: status,
			text: fmt.Sprintf("%s (status %d)", l.explain(status), status), isOutOfMemory: status == l.outOfMemory,
		}
	}
	return err
}

// explainWith makes an explain function of one that maps a status to a C string.
func (l *library) explainWith(name string) {
	l.explain = func(status int32) string {
		text, _ := l.invoke(name, uintptr(status))
		return goString(text)
	}
}

// foreign views memory that Go does not manage.
func foreign(address uintptr, size int64) []byte {
	return unsafe.Slice(*(**byte)(pointer(&address)), size)
}

func goString(address uintptr) string {
	if address == 0 {
		return "unknown error"
	}
	var text []byte
	for ; foreign(address, 1)[0] != 0; address++ {
		text = append(text, foreign(address, 1)[0])
	}
	return string(text)
}

func cString(text string) *byte { return &append([]byte(text), 0)[0] }

func untilNUL(buffer []byte) string {
	text, _, _ := bytes.Cut(buffer, []byte{0})
	return string(text)
}

// View reinterprets a buffer as whole values of T, which must hold no Go pointer. The buffer must
// be aligned for T.
func View[T any](buffer []byte) []T {
	var zero T
	return unsafe.Slice((*T)(pointer(unsafe.SliceData(buffer))), uintptr(len(buffer))/unsafe.Sizeof(zero))
}

// Bytes reinterprets values as their bytes.
func Bytes[T any](values []T) []byte {
	return unsafe.Slice((*byte)(pointer(unsafe.SliceData(values))), len(values)*SizeOf[T]())
}

// SizeOf returns the size of a T in bytes.
func SizeOf[T any]() int {
	var zero T
	return int(unsafe.Sizeof(zero))
}
