package nvidia

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"radish/internal/compute"
	"radish/internal/nvidia/locate"
)

// ErrNoDevice means that the host has no NVIDIA GPU, as opposed to one that cannot be used.
var ErrNoDevice = errors.New("no NVIDIA GPU was found")

const (
	statusOutOfMemory = 2
	statusStubLibrary = 34
	statusNoDevice    = 100
	statusNotReady    = 600

	oldestDriver = 12000
	// The kernels need cp.async and bfloat16 tensor cores.
	oldestArchitecture = 80
)

func hasStatus(err error, status int32) bool {
	failure, ok := errors.AsType[*StatusError](err)
	return ok && failure.Status == status
}

// IsOutOfMemory reports whether an allocation failed for lack of room, which harms nothing else.
func IsOutOfMemory(err error) bool { return errors.Is(err, compute.ErrOutOfMemory) }

// Card is what the driver says of a GPU.
type Card struct {
	Name string
	// Architecture is the compute capability as it is written after "sm_".
	Architecture int
	// DriverVersion is the newest CUDA that the driver runs, as 1000 * major + 10 * minor.
	DriverVersion int
	// Integrated is set if the card has no memory of its own.
	Integrated bool

	Multiprocessors              int
	SharedBytesPerBlock, L2Bytes int
}

// Context is a card's primary context. It is not safe for concurrent use.
type Context struct {
	Card
	// Cards counts those that CUDA_VISIBLE_DEVICES leaves.
	Cards  int
	driver *library
	device int32
	handle uintptr
	// comm is set by Join.
	comm *Communicator
}

// Open loads the driver and retains a card's context.
func Open(ordinal int) (*Context, error) {
	driver, err := openLibrary("libcuda.so.1")
	if err != nil {
		return nil, withoutDriver(errors.New("the NVIDIA driver's libcuda.so.1 cannot be loaded"))
	}
	driver.outOfMemory = statusOutOfMemory
	driver.explain = func(status int32) string {
		var text uintptr
		_, _ = driver.invoke("cuGetErrorString", uintptr(status), uintptr(pointer(&text)))
		return goString(text)
	}
	switch err := driver.call("cuInit", 0); {
	case hasStatus(err, statusNoDevice) && hidden():
		return nil, fmt.Errorf("%w: CUDA_VISIBLE_DEVICES hides them all", ErrNoDevice)
	case hasStatus(err, statusNoDevice), hasStatus(err, statusStubLibrary):
		return nil, withoutDriver(err)
	case err != nil:
		return nil, fmt.Errorf("the NVIDIA driver does not start: %w; check it with nvidia-smi, and reboot if it was just upgraded", err)
	}
	c := &Context{driver: driver}
	if err := c.describe(ordinal); err != nil {
		return nil, err
	}
	if c.Architecture < oldestArchitecture {
		return nil, fmt.Errorf("%s is sm_%d, and Radish needs sm_%d (Ampere) or later; use --device cpu", c.Name, c.Architecture, oldestArchitecture)
	}
	if err := driver.call("cuDevicePrimaryCtxRetain", uintptr(pointer(&c.handle)), uintptr(c.device)); err != nil {
		return nil, fmt.Errorf("cannot use %s: %w; nvidia-smi shows what else holds it", c.Name, err)
	}
	return c, nil
}

func hidden() bool {
	_, set := os.LookupEnv("CUDA_VISIBLE_DEVICES")
	return set
}

func withoutDriver(cause error) error {
	if locate.This.HasGPU() {
		return fmt.Errorf("this host has an NVIDIA GPU, but %w; install the driver, or start the container with --gpus all", cause)
	}
	return fmt.Errorf("%w (%w)", ErrNoDevice, cause)
}

func (c *Context) describe(ordinal int) error {
	var version, count int32
	if err := errors.Join(
		c.driver.call("cuDriverGetVersion", uintptr(pointer(&version))),
		c.driver.call("cuDeviceGetCount", uintptr(pointer(&count)))); err != nil {
		return err
	}
	c.DriverVersion = int(version)
	c.Cards = int(count)
	switch {
	case version < oldestDriver:
		return fmt.Errorf("the NVIDIA driver runs CUDA %s, and Radish needs 12.0 or later: install driver 525 or newer", c.DriverRelease())
	case count == 0:
		return ErrNoDevice
	case ordinal < 0 || ordinal >= int(count):
		return fmt.Errorf("there is no GPU %d: this host's are numbered 0 to %d", ordinal, count-1)
	}
	if err := c.driver.call("cuDeviceGet", uintptr(pointer(&c.device)), uintptr(ordinal)); err != nil {
		return err
	}
	name := make([]byte, 256)
	err := c.driver.call("cuDeviceGetName", uintptr(pointer(&name[0])), uintptr(len(name)), uintptr(c.device))
	attribute := func(id uintptr) int {
		var value int32
		if err == nil {
			err = c.driver.call("cuDeviceGetAttribute", uintptr(pointer(&value)), id, uintptr(c.device))
		}
		return int(value)
	}
	const multiprocessors, integrated, l2Bytes, major, minor, sharedBytesOptIn = 16, 18, 38, 75, 76, 97
	c.Name = untilNUL(name)
	c.Architecture = 10*attribute(major) + attribute(minor)
	c.Integrated = attribute(integrated) != 0
	c.Multiprocessors = attribute(multiprocessors)
	c.SharedBytesPerBlock = attribute(sharedBytesOptIn)
	c.L2Bytes = attribute(l2Bytes)
	return err
}

// DriverRelease returns DriverVersion as it is usually written, such as "13.0".
func (c Card) DriverRelease() string {
	return fmt.Sprintf("%d.%d", c.DriverVersion/1000, c.DriverVersion%1000/10)
}

// DriverMajor returns the first number of DriverRelease.
func (c Card) DriverMajor() int { return c.DriverVersion / 1000 }

// DriverPath returns the driver library's file.
func (c *Context) DriverPath() string { return c.driver.path }

// Enter binds the calling goroutine to its thread and makes the context current there. Calls nest.
func (c *Context) Enter() {
	runtime.LockOSThread()
	_ = c.driver.call("cuCtxSetCurrent", c.handle) // If this fails, so does the next call.
}

// Leave undoes Enter.
func (c *Context) Leave() { runtime.UnlockOSThread() }

// Memory returns the card's free and total bytes.
func (c *Context) Memory() (free, total int64, err error) {
	err = c.driver.call("cuMemGetInfo_v2", uintptr(pointer(&free)), uintptr(pointer(&total)))
	return free, total, err
}

// Close releases the context. Its arenas are closed first.
func (c *Context) Close() error {
	if c.isStuck() || c.comm != nil && !c.comm.awaitRelease() {
		return errStuck
	}
	return c.driver.call("cuDevicePrimaryCtxRelease_v2", uintptr(c.device))
}
