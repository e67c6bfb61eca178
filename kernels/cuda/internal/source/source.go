// Package source holds the CUDA C++ of the kernels, and compiles it for a card and a model's shape.
// The files include no toolkit header. Compiled code is cached on disk by its source, its options,
// the card and the compiler.
package source

import (
	"embed"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"radish/internal/compute/diskcache"
	"radish/internal/compute/feature"
	"radish/internal/nvidia"
)

//go:embed cu
var folder embed.FS

// Files returns the sources, which the caller leaves unchanged.
var Files = sync.OnceValue(func() []nvidia.File {
	entries, _ := fs.ReadDir(folder, "cu") // Embedded files cannot fail to read.
	var all []nvidia.File
	for _, entry := range entries {
		text, _ := folder.ReadFile("cu/" + entry.Name())
		all = append(all, nvidia.File{Name: entry.Name(), Text: string(text)})
	}
	return all
})

// defines are a file's compile-time constants.
type defines map[string]int

func (d defines) with(name string, value int) defines {
	more := maps.Clone(d)
	more[name] = value
	return more
}

// Library compiles and loads kernels on demand, and keeps them until its arena closes.
type Library struct {
	// Identity is a hash of all that decides what the kernels compute and how fast.
	Identity string
	// Compiled and Cached count the modules that came from the compiler and from the disk.
	Compiled, Cached int
	CompileTime      time.Duration

	Settings
	modules map[string]nvidia.Module
	kernels map[string]*nvidia.Kernel
}

// Settings are what a Library needs.
type Settings struct {
	Card     nvidia.Card
	Arena    *nvidia.Arena
	Compiler *nvidia.Compiler
	Cache    *diskcache.Cache
	Float16  bool
	// Features says whether to compile dependent launch in, which does not change Identity.
	Features *feature.Set
}

// New returns a library that has loaded nothing yet.
func New(settings Settings) *Library {
	return &Library{
		Identity: diskcache.Key(fmt.Sprint(Files()), settings.Card.Name, settings.Compiler.Version, fmt.Sprint(settings.Compiler.Target)),
		Settings: settings,
		modules:  map[string]nvidia.Module{},
		kernels:  map[string]*nvidia.Kernel{},
	}
}

// Loaded lists the kernels in use, by name.
func (l *Library) Loaded() []*nvidia.Kernel {
	return slices.SortedFunc(maps.Values(l.kernels), func(a, b *nvidia.Kernel) int { return strings.Compare(a.Name, b.Name) })
}

// request names a kernel and the block that it runs in.
type request struct {
	into                 **nvidia.Kernel
	name                 string
	threads, sharedBytes int
}

// load fills in kernels of one file.
func (l *Library) load(file string, constants defines, requests ...request) error {
	options := []string{"--std=c++17", "--fmad=false", "--device-as-default-execution-space"}
	if l.Float16 && file != "sample.cu" {
		options = append(options, "-DFLOAT16=1")
	}
	overlaps := l.Features.IsOn(feature.DependentLaunch)
	if overlaps {
		l.Features.Use(feature.DependentLaunch)
		options = append(options, "-DDEPENDENT_LAUNCH=1")
	}
	for _, name := range slices.Sorted(maps.Keys(constants)) {
		options = append(options, fmt.Sprintf("-D%s=%d", name, constants[name]))
	}
	key := diskcache.Key(append([]string{l.Identity, file}, options...)...)
	module, err := l.module(key, file, options)
	if err != nil {
		return err
	}
	for _, r := range requests {
		kernel := l.kernels[key+r.name]
		if kernel == nil {
			kernel, err = module.Kernel(r.name, r.threads, r.sharedBytes)
			if err != nil {
				return err
			}
			kernel.Overlaps = overlaps
			l.kernels[key+r.name] = kernel
		}
		*r.into = kernel
	}
	return nil
}

func (l *Library) module(key, file string, options []string) (nvidia.Module, error) {
	if module, loaded := l.modules[key]; loaded {
		return module, nil
	}
	defer lockModule(key)()
	if cubin, found := l.Cache.Get(key); found {
		// The driver may refuse what another driver accepted; then the compiler gets its turn.
		if module, err := l.Arena.Load(cubin); err == nil {
			l.Cached++
			l.modules[key] = module
			return module, nil
		}
	}
	started := time.Now()
	var main nvidia.File
	var headers []nvidia.File
	for _, f := range Files() {
		if f.Name == file {
			main = f
		} else if strings.HasSuffix(f.Name, ".cuh") {
			headers = append(headers, f)
		}
	}
	cubin, err := l.Compiler.Compile(main, headers, options)
	if err != nil {
		return nvidia.Module{}, err
	}
	module, err := l.Arena.Load(cubin)
	if err != nil {
		return module, fmt.Errorf("the driver (CUDA %s) cannot load %s as NVRTC %s compiled it: %w",
			l.Card.DriverRelease(), file, l.Compiler.Version, err)
	}
	l.Cache.Put(key, cubin)
	l.Compiled++
	l.CompileTime += time.Since(started)
	l.modules[key] = module
	return module, nil
}
