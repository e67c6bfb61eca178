// Package cuda computes on an NVIDIA GPU. It needs no cgo and no toolkit: it loads the driver, NVRTC
// and cuBLASLt when a device is opened, and compiles its kernels for the card and the model. NCCL is
// loaded when a device joins a group of ranks.
//
// Invariants:
//   - One stream carries weights and steps, so they take effect in call order. Only the host tier
//     has a second.
//   - A step allocates nothing on the device, and the host waits for it only in Wait, unless the
//     step's slot updates or adjustments outgrow their pinned buffers.
//   - A step uses no copy engine, so it never queues behind the host tier's copies.
//   - After a device error every method returns that error.
//
// docs/gpu.md describes the design.
package cuda

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"

	"radish/internal/compute"
	"radish/internal/compute/diskcache"
	"radish/internal/compute/feature"
	"radish/internal/compute/legacy"
	"radish/internal/compute/weight"
	"radish/internal/nvidia"
	"radish/kernels"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

// ErrNoDevice is wrapped by the error of Open when the host has no NVIDIA GPU at all. Any other
// error means that it has one that cannot be used.
var ErrNoDevice = nvidia.ErrNoDevice

// Options say how to use a card. The zero value of each field is its default.
type Options struct {
	// DType is kernels.BF16, the default, or kernels.F16.
	DType kernels.DType
	// Ordinal numbers the card among those that CUDA_VISIBLE_DEVICES leaves.
	Ordinal int
	// AllowNondeterministic takes the fastest matrix product for each batch size, even though a
	// row's bits then depend on its batch.
	AllowNondeterministic bool
	// DisableGraphs launches every kernel of a step by itself.
	DisableGraphs bool
	// GraphMaxBatch is the largest decode batch that runs as a graph. The default is 512. It also
	// bounds the rows of a prefill that does.
	GraphMaxBatch int
	// DisableCublasLt computes every matrix product with Radish's own kernel.
	DisableCublasLt bool
	// CacheDir keeps compiled kernels and timed choices. The default is $RADISH_KERNEL_CACHE, or
	// else radish/cuda in the user's cache folder.
	CacheDir string
}

// Dependent launch came with sm_90, and graphs can hold it from CUDA 12.3.
const overlapArchitecture, overlapDriver = 90, 12030

// sizer is what a device knows without its card.
type sizer struct{ sharesHostMemory bool }

// Sizer returns what is needed to plan for a card that is not present.
func Sizer(sharesHostMemory bool) compute.Sizer { return sizer{sharesHostMemory} }

type device struct {
	sizer
	rank
	options  Options
	features *feature.Set
	context  *nvidia.Context
	// arenas holds the device's own resources first, and then an arena for each weight and for cuBLASLt.
	arenas  []*nvidia.Arena
	stream  *nvidia.Stream
	library *source.Library
	planner *gemm.Planner
	// ltSought is set by loadLt, and ltErr says why that found none.
	ltSought bool
	ltErr    error
	// loader exists from the first weight until Start.
	loader *loader

	// matrices has each *weight.Matrix and each *weight.Stack.
	matrices map[weight.Weight]*matrix
	// vectors are float32 on the device.
	vectors map[*weight.Vector]nvidia.Ptr
	columns map[*weight.Columns]nvidia.Ptr
}

// Open prepares a card. A missing cuBLASLt only costs speed, and is reported among the facts.
func Open(options Options) (kernels.Device, error) {
	options.DType = cmp.Or(options.DType, kernels.BF16)
	options.GraphMaxBatch = cmp.Or(options.GraphMaxBatch, 512)
	if options.DType != kernels.BF16 && options.DType != kernels.F16 {
		return nil, fmt.Errorf("the CUDA back end computes in %s or %s, not %s", kernels.BF16, kernels.F16, options.DType)
	}
	if options.GraphMaxBatch < 0 {
		return nil, fmt.Errorf("the largest batch of a CUDA graph must be positive, not %d", options.GraphMaxBatch)
	}
	context, err := nvidia.Open(options.Ordinal)
	if err != nil {
		return nil, err
	}
	d := &device{
		sizer:    sizer{context.Integrated},
		rank:     newRank(),
		options:  options,
		features: newFeatures(options, context.Card),
		context:  context,
		arenas:   []*nvidia.Arena{context.NewArena()},
		matrices: map[weight.Weight]*matrix{},
		vectors:  map[*weight.Vector]nvidia.Ptr{},
		columns:  map[*weight.Columns]nvidia.Ptr{},
	}
	if err := d.open(); err != nil {
		_ = d.Close() // The first error is the one that explains.
		return nil, err
	}
	return legacy.Wrap(d), nil
}

func (d *device) open() error {
	d.context.Enter()
	defer d.context.Leave()
	card := d.context.Card
	arena := d.arenas[0]
	compiler, err := nvidia.OpenCompiler(card)
	if err != nil {
		return err
	}
	d.stream = arena.Stream()
	d.library = source.New(source.Settings{
		Card: card, Arena: arena, Compiler: compiler, Cache: diskcache.New(d.features.CacheDir),
		Float16: d.options.DType == kernels.F16, Features: d.features,
	})
	d.planner = &gemm.Planner{Context: d.context, Stream: d.stream, Library: d.library, Nondeterministic: d.options.AllowNondeterministic}
	return arena.Err()
}

// newFeatures turns off what the card lacks or the operator declines.
func newFeatures(options Options, card nvidia.Card) *feature.Set {
	features := &feature.Set{Card: fmt.Sprintf("%s with CUDA %s", card.Name, card.DriverRelease()), CacheDir: cacheDir(options)}
	canOverlap := card.Architecture >= overlapArchitecture && card.DriverVersion >= overlapDriver
	if !canOverlap || os.Getenv("RADISH_CUDA_NO_OVERLAP") != "" {
		features.TurnOff(feature.DependentLaunch)
	}
	if options.DisableGraphs {
		features.TurnOff(feature.Graphs)
	}
	if options.DisableCublasLt {
		features.TurnOff(feature.CublasLt)
	}
	return features
}

// Features is what compute.FeaturesOf finds.
func (d *device) Features() *feature.Set { return d.features }

// loadLt gives the planner cuBLASLt, if that is on and can be found. Open leaves this until the first
// need, so that a library that crashes as it loads can still be turned off.
func (d *device) loadLt() {
	if d.ltSought || !d.features.IsOn(feature.CublasLt) {
		return
	}
	d.ltSought = true
	d.context.Enter()
	defer d.context.Leave()
	arena := d.context.NewArena()
	d.arenas = append(d.arenas, arena)
	_ = d.features.Try(feature.CublasLt, func() error {
		d.planner.Lt, d.ltErr = arena.Lt(d.library.Compiler.Path)
		return nil // A missing library is no fault.
	})
}

func (d *device) ltReport() string {
	d.loadLt()
	switch {
	case d.planner.Lt != nil:
		return fmt.Sprintf("%s (%s)", d.planner.Lt.Version, d.planner.Lt.Path)
	case d.ltErr != nil:
		return fmt.Sprintf("unavailable, so prefill may be slower: %v", d.ltErr)
	}
	return "turned off"
}

func cacheDir(options Options) string {
	if dir := cmp.Or(options.CacheDir, os.Getenv("RADISH_KERNEL_CACHE")); dir != "" {
		return dir
	}
	base, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	return filepath.Join(base, "radish", "cuda")
}

func (d *device) Info() kernels.Info {
	card, compiler := d.context.Card, d.library.Compiler
	overlap := "off"
	if d.features.IsOn(feature.DependentLaunch) {
		overlap = "on"
	}
	return kernels.Info{
		Kind: "cuda", Name: card.Name, DType: d.options.DType, SharesHostMemory: card.Integrated,
		Facts: []kernels.Fact{
			fact("architecture", "sm_%d, %d multiprocessors, %d MiB of L2, %d bytes of shared memory a block",
				card.Architecture, card.Multiprocessors, card.L2Bytes>>20, card.SharedBytesPerBlock),
			fact("driver", "CUDA %s (%s)", card.DriverRelease(), d.context.DriverPath()),
			fact("NVRTC", "%s (%s)", compiler.Version, compiler.Path),
			fact("cuBLASLt", "%s", d.ltReport()),
			fact("dependent launch", "%s", overlap),
			fact("kernel cache", "%s", d.library.Cache),
		},
	}
}

func fact(label, format string, args ...any) kernels.Fact {
	return kernels.Fact{Label: label, Value: fmt.Sprintf(format, args...)}
}

func (d *device) Memory() (kernels.Memory, error) {
	d.context.Enter()
	defer d.context.Leave()
	free, total, err := d.context.Memory()
	return kernels.Memory{TotalBytes: total, FreeBytes: free}, err
}

func (d *device) Close() error {
	if d.arenas == nil {
		return nil
	}
	d.context.Enter()
	defer d.context.Leave()
	var err error
	if d.stream != nil {
		err = d.finishLoading()
	}
	d.context.Disconnect()
	for _, arena := range d.arenas {
		err = cmp.Or(err, arena.Close())
	}
	d.arenas = nil
	d.ltSought = true // Info may still be called.
	return cmp.Or(err, d.context.Close())
}

func divideUp(a, b int) int { return (a + b - 1) / b }

func roundUp(a, multiple int) int { return divideUp(a, multiple) * multiple }
