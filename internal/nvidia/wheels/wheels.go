// Package wheels has pip put NVIDIA's own wheels of its libraries into Radish's cache, where the
// search in package locate finds them. Nothing else in Radish downloads code.
package wheels

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"radish/internal/nvidia"
	"radish/internal/nvidia/locate"
)

// ForCard installs the libraries of which a card has no usable copy. A host without a GPU needs none.
// NCCL is among them if the host has several cards, or if forRanks is set.
func ForCard(ctx context.Context, ordinal int, forRanks bool, out io.Writer) error {
	card, err := nvidia.Open(ordinal)
	if errors.Is(err, nvidia.ErrNoDevice) {
		fmt.Fprintln(out, "This host has no NVIDIA GPU, so it needs no CUDA libraries.")
		return nil
	}
	if err != nil {
		return err
	}
	defer card.Close()
	needs := slices.DeleteFunc(slices.Clone(nvidia.Needs), func(need nvidia.Need) bool {
		return need.IsForRanks && !forRanks && card.Cards == 1
	})
	return supplyAll(ctx, card, needs, out)
}

func supplyAll(ctx context.Context, card *nvidia.Context, needs []nvidia.Need, out io.Writer) error {
	for _, need := range needs {
		path, err := supply(ctx, card, need, out)
		if err != nil {
			return err
		}
		fmt.Fprintf(out, "%s: %s\n", need.Title, path)
	}
	return nil
}

// supply returns the path of a usable copy of a library, which it installs if there is none.
func supply(ctx context.Context, card *nvidia.Context, need nvidia.Need, out io.Writer) (string, error) {
	path, err := need.Find(card)
	unusable, isUnusable := errors.AsType[*nvidia.UnusableError](err)
	if !isUnusable || nvidia.IsOutOfMemory(err) {
		return path, err
	}
	fmt.Fprintf(out, "%s needs another %s: %v\n", card.Name, need.Title, unusable.Cause)
	dir, err := install(ctx, need.Library, card.DriverMajor(), out)
	if err != nil {
		return "", err
	}
	path, err = need.Find(card)
	if unusable, isUnusable := errors.AsType[*nvidia.UnusableError](err); isUnusable {
		return "", fmt.Errorf("%s is installed in %s, but no copy is usable: %w; delete that folder to fetch it again, or name another in %s",
			need.Title, dir, unusable.Cause, locate.PathVariable)
	}
	return path, err
}

// ForDriver installs every library for the drivers of a major version of CUDA, without looking at a card.
func ForDriver(ctx context.Context, major int, out io.Writer) error {
	if major < locate.OldestMajor || major > locate.NewestMajor {
		return fmt.Errorf("--cuda %d is not supported; give a major version from %d to %d", major, locate.OldestMajor, locate.NewestMajor)
	}
	for _, need := range nvidia.Needs {
		dir, err := install(ctx, need.Library, major, out)
		if err != nil {
			return err
		}
		path, _ := locate.Installed(need.Library, dir)
		fmt.Fprintf(out, "%s: %s\n", need.Title, path)
	}
	return nil
}

// install puts a library's wheel into the cache, unless it is there, and returns its folder. The
// folder appears whole or not at all.
func install(ctx context.Context, library locate.Library, driverMajor int, out io.Writer) (string, error) {
	wheel := library.Wheel(driverMajor)
	dir := locate.This.InstallDir(wheel)
	if dir == "" {
		return "", errors.New("there is no cache folder to install into; set HOME or XDG_CACHE_HOME to an absolute path")
	}
	if _, found := locate.Installed(library, dir); found {
		return dir, nil
	}
	scratch, err := makeScratch(filepath.Dir(dir))
	if err != nil {
		return "", fmt.Errorf("cannot write to the cache: %w; set XDG_CACHE_HOME to a folder that you can write to", err)
	}
	defer os.RemoveAll(scratch)

	fmt.Fprintf(out, "Installing NVIDIA's %s %s, under NVIDIA's licence, into %s\n", wheel.Name, wheel.Version, dir)
	unpacked := filepath.Join(scratch, "unpacked")
	if err := runPip(ctx, wheel, scratch, unpacked, out); err != nil {
		return "", err
	}
	if _, found := locate.Installed(library, unpacked); !found {
		return "", fmt.Errorf("what pip installed as %s has no %s.so; check which index pip uses", wheel.Name, library.Stem)
	}
	if _, found := locate.Installed(library, dir); !found {
		os.RemoveAll(dir) // What is left of an install whose library was deleted.
	}
	err = os.Rename(unpacked, dir)
	if _, found := locate.Installed(library, dir); found {
		return dir, nil // Perhaps from another process that finished first.
	}
	return "", err
}

func makeScratch(parent string) (string, error) {
	if err := os.MkdirAll(parent, 0o755); err != nil {
		return "", err
	}
	return os.MkdirTemp(parent, "partial-")
}

// runPip installs a wheel into target. pip chooses its build for this machine's architecture.
func runPip(ctx context.Context, wheel locate.Wheel, scratch, target string, out io.Writer) error {
	pip := func(args ...string) *exec.Cmd {
		command := exec.CommandContext(ctx, "python3", append([]string{"-m", "pip"}, args...)...)
		// Python imports from its working folder. /tmp may be too small for a wheel. And a wish for
		// virtual environments is about Python's own packages, which this leaves alone.
		command.Dir = scratch
		command.Env = append(os.Environ(), "TMPDIR="+scratch, "PIP_REQUIRE_VIRTUALENV=0", "PIP_USER=0", "PIP_ROOT_USER_ACTION=ignore")
		return command
	}
	if output, err := pip("--version").CombinedOutput(); err != nil {
		return fmt.Errorf("`python3 -m pip` does not run (%s); install it, on Debian or Ubuntu with `apt install python3-pip`",
			strings.TrimSpace(fmt.Sprintf("%s %v", output, err)))
	}
	command := pip("install", "--no-deps", "--only-binary", ":all:", "--no-cache-dir", "--disable-pip-version-check",
		"--target", target, wheel.Name+"=="+wheel.Version)
	command.Stdout = out
	command.Stderr = out
	if err := command.Run(); err != nil {
		return fmt.Errorf("pip could not install %s %s (%w); its output, above, says why", wheel.Name, wheel.Version, err)
	}
	return nil
}
