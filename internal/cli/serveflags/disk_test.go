package serveflags

import (
	"reflect"
	"strings"
	"testing"

	"radish/internal/disktier"
)

func TestTheDiskTierTakesSGLangsVariablesAndItsOwnFlags(t *testing.T) {
	t.Setenv("SGLANG_HICACHE_FILE_BACKEND_STORAGE_DIR", "/from/env")
	t.Setenv("SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE", "1.5G")
	t.Setenv("SGLANG_HICACHE_FILE_BACKEND_MIN_FREE_SPACE", "0")
	const on = "--enable-hierarchical-cache --hicache-storage-backend file "
	for flags, want := range map[string]disktier.Options{
		"": {Dir: "/from/env", MaxBytes: 1.5e9, MinFreeBytes: disktier.None},
		"--hicache-storage-dir d --hicache-storage-max-size 0 --hicache-storage-min-free-space 2Gi": {Dir: "d", MaxBytes: disktier.None, MinFreeBytes: 2 << 30},
		`--hicache-storage-backend-extra-config {"max_size":"200G","min_free_space":4096}`:          {Dir: "/from/env", MaxBytes: 200e9, MinFreeBytes: 4096},
	} {
		want.Enabled = true
		if w := mustParse(t, on+flags).Worker; !reflect.DeepEqual(w.Disk, want) || !w.Engine.HostTier || w.Scheduler.AwaitDisk {
			t.Errorf("%s: got %+v", flags, w)
		}
	}
	if w := mustParse(t, on+"--hicache-host-memory-mode buffer_only --hicache-storage-prefetch-policy wait_complete").Worker; w.Engine.HostTier || !w.Scheduler.AwaitDisk {
		t.Errorf("got %+v", w)
	}
	if mustParse(t, "").Worker.Disk.Enabled {
		t.Error("the variables alone turn the tier on")
	}
	if result, err := parse(on + `--hicache-storage-backend-extra-config {"prefetch_threshold":256}`); err != nil || len(result.Notes) != 1 {
		t.Errorf("a key of another back end: %+v, %v", result, err)
	}
}

func TestMistakesInTheDiskTiersFlagsAreNamed(t *testing.T) {
	expect := func(flags, want string) {
		if _, err := parse(flags); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", flags, err, want)
		}
	}
	const on = "--hicache-storage-backend file "
	expect("--hicache-storage-dir d", "--hicache-storage-dir needs --hicache-storage-backend file")
	expect("--hicache-host-memory-mode buffer_only", "needs --hicache-storage-backend file")
	expect(on+"--disable-radix-cache", "conflicts with --disable-radix-cache")
	expect(on+"--hicache-storage-max-size -5", "--hicache-storage-max-size must be a size")
	expect(on+`--hicache-storage-backend-extra-config {"max_size":true}`, "has a max_size that must be a size")
	t.Setenv("SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE", "lots")
	expect(on, "SGLANG_HICACHE_FILE_BACKEND_MAX_SIZE, which sets --hicache-storage-max-size, must be a size")
}
