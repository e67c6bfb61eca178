package wheels

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"radish/internal/nvidia/locate"
)

// unpackAll is a pip that puts all libraries of CUDA 13 into its --target, whatever it is asked for.
const unpackAll = `while [ "$1" != --target ]; do shift; done
mkdir -p "$2/nvidia/cu13/lib" && cd "$2/nvidia/cu13/lib" && touch libnvrtc.so.13 libcublasLt.so.13 libnccl.so.2`

// usePip gives the test an empty cache, and a python3 whose pip runs a script to install. It returns
// the folder of the libraries, and the file that gets the arguments of each install.
func usePip(t *testing.T, install string) (libraries, calls string) {
	t.Helper()
	dir := t.TempDir()
	calls = filepath.Join(dir, "calls")
	script := "#!/bin/sh\n[ \"$3\" = --version ] && exit\necho \"$*\" >>'" + calls + "'\n" + install
	if err := os.WriteFile(filepath.Join(dir, "python3"), []byte(script), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	t.Setenv("XDG_CACHE_HOME", dir)
	return filepath.Join(dir, "radish", "libraries"), calls
}

func TestPinnedWheelsAreInstalledOnceWhereTheSearchFindsThem(t *testing.T) {
	libraries, calls := usePip(t, unpackAll)
	for range 2 {
		if err := ForDriver(t.Context(), 13, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	text, _ := os.ReadFile(calls)
	if lines := strings.Split(strings.TrimSpace(string(text)), "\n"); len(lines) != 3 || !strings.Contains(lines[2], " nvidia-nccl-cu13==2.") ||
		!strings.Contains(lines[0], " nvidia-cuda-nvrtc==13.") || !strings.Contains(lines[1], " nvidia-cublas==13.") {
		t.Errorf("pip was called with %q", lines)
	}
	isInstalled := func(path string) bool { return strings.HasPrefix(path, libraries) }
	for _, library := range []locate.Library{locate.NVRTC, locate.CublasLt, locate.NCCL} {
		for driver, want := range map[int]bool{12: false, 13: true} {
			if found := locate.This.Candidates(library, driver, ""); slices.ContainsFunc(found, isInstalled) != want {
				t.Errorf("a driver of CUDA %d finds %q", driver, found)
			}
		}
	}
}

func TestAFailedInstallSaysWhyAndLeavesNothing(t *testing.T) {
	for install, want := range map[string]string{
		unpackAll + "; exit 1": "pip could not install nvidia-cuda-nvrtc",
		"exit 0":               "has no libnvrtc.so",
	} {
		libraries, _ := usePip(t, install)
		err := ForDriver(t.Context(), 13, io.Discard)
		if left, _ := os.ReadDir(libraries); err == nil || !strings.Contains(err.Error(), want) || len(left) > 0 {
			t.Errorf("the error is %v, want %q; the cache holds %v", err, want, left)
		}
	}
}

func TestAHostThatCannotInstallIsToldWhatItLacks(t *testing.T) {
	for _, c := range []struct {
		major           int
		variable, value string
		want            string
	}{
		{13, "PATH", t.TempDir(), "apt install python3-pip"},
		{13, "XDG_CACHE_HOME", os.DevNull, "cannot write to the cache"},
		{13, "XDG_CACHE_HOME", "relative", "no cache folder"},
		{11, "LANG", "C", "--cuda 11 is not supported"},
	} {
		t.Run(c.want, func(t *testing.T) {
			usePip(t, unpackAll)
			t.Setenv(c.variable, c.value)
			if err := ForDriver(t.Context(), c.major, io.Discard); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("the error is %v", err)
			}
		})
	}
}
