//go:build deploy

package deploy

import (
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
)

// runStage runs a stage's commands in a folder of this host, with the defaults of its arguments.
// The host must already have the packages that the stage would install.
func runStage(t *testing.T, stage, dir string) {
	var arguments []string
	for _, argument := range instructions(t, stage, "ARG") {
		arguments = append(arguments, strings.ReplaceAll(argument, `"`, ""))
	}
	for _, command := range instructions(t, stage, "RUN") {
		if !strings.HasPrefix(command, "apt-get") {
			run(t, dir, arguments, "sh", "-c", command)
		}
	}
}

// buildContext copies the files that .dockerignore lets through.
func buildContext(t *testing.T) string {
	list := []string{"git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", "--"}
	for _, pattern := range strings.Fields(read(t, "../.dockerignore")) {
		list = append(list, ":(exclude,glob)"+pattern, ":(exclude,glob)"+pattern+"/**")
	}
	dir := t.TempDir()
	run(t, "..", nil, "xargs", "-0", "-a", write(t, t.TempDir(), "files", run(t, "..", nil, list...)), "cp", "--parents", "-t", dir)
	return dir
}

func TestImageBinaryServesAndPassesItsHealthCheck(t *testing.T) {
	dir := buildContext(t)
	runStage(t, "build", dir)
	binary := filepath.Join(dir, "radish")
	if libraries := run(t, dir, nil, "ldd", binary); !strings.Contains(libraries, "libzmq.so.5") {
		t.Errorf("the binary does not use libzmq:\n%s", libraries)
	}
	s := serveAnywhere(t, binary)
	wantCacheHit(t, s)

	probe := imageCommand(t, "HEALTHCHECK")
	healthy := func(path string) bool {
		command := exec.Command(probe[0], probe[1:]...)
		command.Env = append(command.Environ(), "HEALTH_URL="+s.URL+path)
		return command.Run() == nil
	}
	if !healthy("/health") || healthy("/missing") {
		t.Error("the health check does not follow the status")
	}
	s.Signal(syscall.SIGTERM)
	if status := s.Wait(); status != 0 || healthy("/health") {
		t.Errorf("the server exited with %d, or still counts as healthy", status)
	}
}

func TestImageTakesOnlyThreeLibrariesFromTheWheels(t *testing.T) {
	dir := t.TempDir()
	runStage(t, "cuda-libraries", dir)
	paths, err := filepath.Glob(filepath.Join(dir, "lib", "*.so*"))
	check(t, err)
	var stems []string
	for _, path := range paths {
		stem, _, _ := strings.Cut(filepath.Base(path), ".")
		stems = append(stems, stem)
		if needs := run(t, dir, nil, "ldd", path); strings.Contains(needs, "not found") {
			t.Errorf("%s needs more:\n%s", path, needs)
		}
	}
	if !slices.Equal(stems, []string{"libcublasLt", "libnccl", "libnvrtc-builtins", "libnvrtc"}) {
		t.Errorf("the stage keeps %q", paths)
	}
	t.Log(run(t, dir, nil, "du", "--si", "--summarize", "lib"))
}
