//go:build deploy

package deploy

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

const maxBinaryBytes = 40e6

// serveAnywhere runs a binary in an empty folder with an empty environment.
func serveAnywhere(t *testing.T, binary string, variables ...string) *servetest.Server {
	command := exec.Command(binary, "serve", "--port", "0", "--device", "cpu", "--model-path", testmodel.Tiny(t, "qwen3"))
	command.Dir, command.Env = t.TempDir(), append([]string{}, variables...)
	return servetest.Run(t, command).AwaitReady()
}

func TestDistArchivesServeWhereverTheyAreUnpacked(t *testing.T) {
	dist, elsewhere := t.TempDir(), filepath.Join(t.TempDir(), "any odd place")
	check(t, os.Mkdir(elsewhere, 0o700))
	run(t, "..", nil, "make", "dist", "DIST="+dist, "VERSION=v1.2.3")
	verdicts := run(t, dist, nil, "sha256sum", "--check", "--strict", "SHA256SUMS")

	for architecture, machine := range map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64} {
		name := "radish-v1.2.3-linux-" + architecture
		if !strings.Contains(verdicts, name+".tar.gz: OK") {
			t.Errorf("%s has no checksum: %s", name, verdicts)
		}
		run(t, elsewhere, nil, "tar", "-xzf", filepath.Join(dist, name+".tar.gz"))
		for file, want := range map[string]string{
			"docs/install.md": "# Install", "deploy/prometheus/alerts.yaml": "RadishDown", "THIRD_PARTY_LICENSES": "go.uber.org/zap",
		} {
			if !strings.Contains(read(t, filepath.Join(elsewhere, name, file)), want) {
				t.Errorf("%s/%s lacks %q", name, file, want)
			}
		}
		binary := filepath.Join(elsewhere, name, "radish")
		header, err := elf.Open(binary)
		check(t, err)
		header.Close()
		size := len(read(t, binary))
		if t.Logf("%s: %.1f MB", name, float64(size)/1e6); size >= maxBinaryBytes || header.Machine != machine {
			t.Errorf("%s has %d bytes, for %v", name, size, header.Machine)
		}

		command := []string{binary, "--version"}
		switch architecture {
		case runtime.GOARCH:
			wantCacheHit(t, serveAnywhere(t, binary))
			// The archive's own source is enough to build a policy.
			home := t.TempDir()
			run(t, home, nil, binary, "new-policy", "mine")
			run(t, filepath.Join(home, "mine"), nil, "go", "vet", ".")
		case "arm64":
			command = append([]string{"../tools/run_arm64"}, command...)
		default:
			continue
		}
		if version := run(t, ".", nil, command...); version != "radish v1.2.3" {
			t.Errorf("%s says %q", name, version)
		}
	}
}

func TestDistInstallOutlivesItsClone(t *testing.T) {
	clone, prefix := filepath.Join(t.TempDir(), "a clone"), filepath.Join(t.TempDir(), "a prefix")
	run(t, ".", nil, "git", "clone", "--quiet", "file://"+run(t, ".", nil, "git", "rev-parse", "--show-toplevel"), clone)
	commit := run(t, clone, nil, "git", "describe", "--tags", "--always")
	run(t, clone, nil, "make", "install", "PREFIX="+prefix)
	check(t, os.RemoveAll(clone))

	binary := filepath.Join(prefix, "bin", "radish")
	if version := run(t, prefix, nil, binary, "--version"); version != "radish "+commit {
		t.Errorf("the commit %s says %q", commit, version)
	}
	wantCacheHit(t, serveAnywhere(t, binary))

	run(t, "..", nil, "make", "uninstall", "PREFIX="+prefix)
	if _, err := os.Stat(binary); err == nil {
		t.Error("make uninstall left the binary")
	}
}
