// Package locate lists the places where NVIDIA's libraries may be, and tells whether the host has
// one of its GPUs. It only looks at the file system and loads nothing.
package locate

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
)

// PathVariable names the environment variable that lists folders to search before all others.
const PathVariable = "RADISH_CUDA_LIBRARY_PATH"

// InstallCommand is the subcommand of radish that installs the libraries.
const InstallCommand = "install-libraries"

// NCCLFlag makes that command install NCCL on a host with one card.
const NCCLFlag = "nccl"

// The major versions of CUDA whose libraries Radish can use.
const (
	OldestMajor = 12
	NewestMajor = 13
)

// Library is one of NVIDIA's libraries.
type Library struct {
	// Title is its name in messages, and Stem its file name up to ".so".
	Title, Stem string
	// Wheels has, for each major version of CUDA, a release that exists for x86-64 and for arm64.
	Wheels map[int]Wheel
	// ABI is the number after ".so", if that is not the major version of CUDA.
	ABI int
	// IsForRanks marks one that a single card does not need.
	IsForRanks bool
}

// Wheel is a release of one of NVIDIA's Python packages.
type Wheel struct{ Name, Version string }

// The libraries that Radish uses. Any driver runs the libraries of its own major version.
var (
	NVRTC = Library{Title: "NVRTC", Stem: "libnvrtc", Wheels: map[int]Wheel{
		12: {"nvidia-cuda-nvrtc-cu12", "12.9.86"},
		13: {"nvidia-cuda-nvrtc", "13.0.88"},
	}}
	CublasLt = Library{Title: "cuBLASLt", Stem: "libcublasLt", Wheels: map[int]Wheel{
		12: {"nvidia-cublas-cu12", "12.9.1.4"},
		13: {"nvidia-cublas", "13.0.2.14"},
	}}
	NCCL = Library{Title: "NCCL", Stem: "libnccl", ABI: 2, IsForRanks: true, Wheels: map[int]Wheel{
		12: {"nvidia-nccl-cu12", "2.28.9"},
		13: {"nvidia-nccl-cu13", "2.28.9"},
	}}
)

// Remedy ends the message about a library that is missing or unusable.
func (l Library) Remedy() string {
	command := InstallCommand
	if l.IsForRanks {
		command += " --" + NCCLFlag
	}
	return "run `radish " + command + "` to fetch NVIDIA's wheel of it, or name its folder in " + PathVariable
}

// Wheel returns the release that suits a driver.
func (l Library) Wheel(driverMajor int) Wheel { return l.Wheels[min(driverMajor, NewestMajor)] }

// Host is a file system and an environment.
type Host struct {
	// Root is "/" except in tests.
	Root   string
	Getenv func(string) string
}

// This is the host that the process runs on.
var This = Host{Root: "/", Getenv: os.Getenv}

// Candidates lists what to hand to dlopen, best first: files under PathVariable, those installed with
// the library at the path beside, the bare names, what InstallCommand has installed, and then files in
// toolkits, conda environments and pip wheels. A release newer than the driver's is left out, because
// the driver could not run what it produces.
func (h Host) Candidates(library Library, driverMajor int, beside string) []string {
	var names, installed []string
	for major := min(driverMajor, NewestMajor); major >= OldestMajor; major-- {
		names = append(names, fmt.Sprintf("%s.so.%d", library.Stem, cmp.Or(library.ABI, major)))
		installed = append(installed, glob(h.InstallDir(library.Wheel(major)), wheelFolders)...)
	}
	var found []string
	for _, path := range slices.Concat(
		existing(filepath.SplitList(h.Getenv(PathVariable)), names),
		existing(foldersBeside(beside), names),
		names,
		existing(installed, names),
		existing(h.folders(), names),
	) {
		if !slices.Contains(found, path) {
			found = append(found, path)
		}
	}
	return found
}

// wheelFolders matches the library folders under a folder that wheels were installed in. Those of
// CUDA 13 share one, and those of CUDA 12 have one each.
const wheelFolders = "nvidia/*/lib"

// foldersBeside lists the folder of a library and, if that came in a wheel, those of the wheels next to it.
func foldersBeside(path string) []string {
	folder := filepath.Dir(path)
	site := filepath.Join(folder, "../../..")
	if inWheels := glob(site, wheelFolders); slices.Contains(inWheels, folder) {
		return append([]string{folder}, inWheels...)
	}
	return []string{folder}
}

// InstallDir returns the folder in Radish's cache where a wheel is or would be installed. It is empty
// if the environment names no cache. Hosts of two architectures may share a home folder.
func (h Host) InstallDir(wheel Wheel) string {
	cache := cmp.Or(h.Getenv("XDG_CACHE_HOME"), filepath.Join(h.Getenv("HOME"), ".cache"))
	if !filepath.IsAbs(cache) {
		return ""
	}
	return filepath.Join(cache, "radish", "libraries", wheel.Name+"-"+wheel.Version+"-"+runtime.GOARCH)
}

// Installed returns a library's file in the folder that its wheel was installed in, if it is there.
func Installed(library Library, dir string) (path string, found bool) {
	paths := glob(dir, filepath.Join(wheelFolders, library.Stem+".so.*"))
	if len(paths) == 0 {
		return "", false
	}
	return paths[0], true
}

func existing(folders, names []string) []string {
	var paths []string
	for _, folder := range folders {
		for _, name := range names {
			path := filepath.Join(folder, name)
			if _, err := os.Stat(path); err == nil && filepath.IsAbs(path) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}

// folders lists the library folders of every installation, those that the environment names first.
func (h Host) folders() []string {
	var prefixes []string
	for _, name := range []string{"CUDA_HOME", "CUDA_PATH", "VIRTUAL_ENV", "CONDA_PREFIX"} {
		prefixes = append(prefixes, h.Getenv(name))
	}
	for _, bin := range filepath.SplitList(h.Getenv("PATH")) {
		prefixes = append(prefixes, filepath.Dir(bin))
	}
	prefixes = append(prefixes, glob(h.Root, "usr/local/cuda", "usr/local/cuda-*", "opt/cuda", "opt/conda", "usr/local", "usr")...)
	prefixes = append(prefixes, glob(h.Getenv("HOME"), ".local", "miniforge3", "miniconda3", "anaconda3", "micromamba", ".pyenv/versions/*")...)

	var sites, folders []string
	for _, prefix := range prefixes {
		folders = append(folders, glob(prefix, "lib64", "lib", "targets/*/lib")...)
		sites = append(sites, glob(prefix, "lib*/python3*/*-packages")...)
	}
	for _, site := range append(filepath.SplitList(h.Getenv("PYTHONPATH")), sites...) {
		folders = append(folders, glob(site, wheelFolders)...)
	}
	return folders
}

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`)

// glob matches patterns under an absolute folder, later versions first. A relative folder matches
// nothing, so that no library is ever loaded from the working directory.
func glob(folder string, patterns ...string) []string {
	if !filepath.IsAbs(folder) {
		return nil
	}
	var all []string
	for _, pattern := range patterns {
		matches, _ := filepath.Glob(filepath.Join(globEscaper.Replace(folder), pattern)) // The patterns are well formed.
		slices.Reverse(matches)
		all = append(all, matches...)
	}
	return all
}

// Companions lists the files that NVRTC at this path will ask for by bare name, and which must
// therefore be loaded before it when its folder is not on the loader's path.
func Companions(library Library, path string) []string {
	if library.Stem != NVRTC.Stem {
		return nil
	}
	return glob(filepath.Dir(path), "libnvrtc-builtins.so.1?.*")
}

// HasGPU reports whether an NVIDIA GPU is visible as a device file or on the PCI bus, whether or
// not a driver serves it.
func (h Host) HasGPU() bool {
	if len(glob(h.Root, "dev/nvidia[0-9]*")) > 0 {
		return true
	}
	const nvidia, displayClass = "0x10de", "0x03"
	for _, device := range glob(h.Root, "sys/bus/pci/devices/*") {
		if startsWith(filepath.Join(device, "vendor"), nvidia) && startsWith(filepath.Join(device, "class"), displayClass) {
			return true
		}
	}
	return false
}

func startsWith(path, prefix string) bool {
	text, err := os.ReadFile(path)
	return err == nil && strings.HasPrefix(string(text), prefix)
}
