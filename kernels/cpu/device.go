// Package cpu implements the kernels interface on the host's processor.
//
// Weights and KV are stored in 16 bits or quantised, outside the Go heap. Activations and sums are
// float32, but a product may round its inputs for the processor's dot products. Every call computes
// before it returns, on the calling goroutine and the device's helpers, and needs no particular thread.
//
// A row's bits depend on nothing but its context, because no sum is ever ordered by the work around
// it: see simd.Product for matrix products and attention.go for attention.
package cpu

import (
	"fmt"
	"runtime"
	"strconv"

	"golang.org/x/sys/unix"

	"radish/internal/compute"
	"radish/internal/compute/half"
	"radish/internal/compute/legacy"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/host"
	"radish/kernels"
	"radish/kernels/cpu/internal/offheap"
	"radish/kernels/cpu/internal/simd"
	"radish/kernels/cpu/internal/team"
)

const (
	maxThreads = 1024
	// spareProcs lets the process's other goroutines run while every worker is busy. Without them
	// a socket or the scheduler would wait for Go to preempt a worker, which takes 10 ms.
	spareProcs = 2
)

// Options configure the CPU device.
type Options struct {
	// DType is kernels.BF16, which is also the default, or kernels.F16.
	DType kernels.DType
	// Threads is the number of threads that compute. 0 takes as many as the affinity mask and the
	// cgroup's quota allow.
	Threads int
	// Float32 keeps the inputs of products in float32, where the processor's dot
	// products would round them. It is slower, and gives the same bits on every instruction set.
	Float32 bool
}

type device struct {
	dtype   kernels.DType
	float32 bool
	// simd is for dtype.
	simd, simdF16 *simd.Kernels
	team          *team.Team
	weights       offheap.Arena
	loaders       []loader // one for each worker

	matrices map[*weight.Matrix]*matrix
	stacks   map[*weight.Stack][]*matrix
	vectors  map[*weight.Vector]vector
	// checked has the formats whose products have passed their check on this processor.
	checked map[weight.Format]bool

	member member
}

// Open returns the CPU as a device, on the fastest path that the processor has. It raises GOMAXPROCS,
// if need be, to a little above the number of threads.
func Open(options Options) (kernels.Device, error) {
	d, err := open(options, simd.Paths()[0])
	if err != nil {
		return nil, err
	}
	return legacy.Wrap(d), nil
}

func open(options Options, path simd.Path) (compute.Device, error) {
	if options.DType == "" {
		options.DType = kernels.BF16
	}
	if options.DType != kernels.BF16 && options.DType != kernels.F16 {
		return nil, fmt.Errorf("the CPU cannot compute in %q: use %s or %s", options.DType, kernels.BF16, kernels.F16)
	}
	threads := options.Threads
	if threads < 0 || threads > maxThreads {
		return nil, fmt.Errorf("cannot compute on %d threads: use 1 to %d, or 0 for one on each CPU", threads, maxThreads)
	}
	if threads == 0 {
		threads = availableThreads()
	}
	leaveSpareProcs(threads)
	return &device{
		dtype:    options.DType,
		float32:  options.Float32,
		checked:  map[weight.Format]bool{},
		simd:     path.Kernels(weight.HalfFormat(options.DType)),
		simdF16:  path.Kernels(half.F16),
		team:     team.New(threads),
		loaders:  make([]loader, threads),
		matrices: map[*weight.Matrix]*matrix{},
		stacks:   map[*weight.Stack][]*matrix{},
		vectors:  map[*weight.Vector]vector{},
		member:   member{aborted: make(chan struct{})},
	}, nil
}

func availableThreads() int { return host.Threads(host.Root, min(runtime.NumCPU(), maxThreads)) }

func (d *device) Check(p *program.Program) error { return compute.Check(p) }

func (d *device) InputRounding(format weight.Format) float64 {
	if d.float32 {
		return 0
	}
	return simd.InputRounding(format)
}

// usesPairs reports whether products with 16-bit weights round their inputs to bf16.
func (d *device) usesPairs() bool { return d.simd.HasPairs() && !d.float32 }

func (d *device) Info() kernels.Info {
	return kernels.Info{
		Kind: "cpu", Name: host.ProcessorName(host.Root), DType: d.dtype, SharesHostMemory: true,
		Facts: []kernels.Fact{
			{Label: "Architecture", Value: runtime.GOARCH},
			{Label: "Instructions", Value: d.simd.Name},
			{Label: "Threads", Value: strconv.Itoa(d.team.Size())},
		},
	}
}

func (d *device) Memory() (kernels.Memory, error) {
	var info unix.Sysinfo_t
	if err := unix.Sysinfo(&info); err != nil {
		return kernels.Memory{}, fmt.Errorf("cannot read the size of the host's memory: %w", err)
	}
	unit := int64(info.Unit)
	return kernels.Memory{TotalBytes: int64(info.Totalram) * unit, FreeBytes: int64(info.Freeram) * unit}, nil
}

func (d *device) Close() error {
	d.team.Close()
	return d.weights.Close()
}

func ceilDiv(n, unit int) int { return (n + unit - 1) / unit }

func roundUp(n, unit int) int { return ceilDiv(n, unit) * unit }
