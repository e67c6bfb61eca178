//go:build deploy

package deploy

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

// simulatorFolder builds the simulator, and returns the folder of its libraries.
func simulatorFolder(t *testing.T) string {
	return filepath.SplitList(run(t, ".", nil, "../tools/gpusim/run", "printenv", "LD_LIBRARY_PATH"))[0]
}

func writeProgram(t *testing.T, dir, name, script string) {
	check(t, os.Chmod(write(t, dir, name, "#!/bin/sh\n"+script), 0o700))
}

func TestQualifyArchiveRunsUnderTheSimulatorWithoutGo(t *testing.T) {
	dir := t.TempDir()
	t.Log(run(t, "..", nil, "make", "qualify", "DIST="+dir, "VERSION=v1.2.3"))
	name := "radish-qualify-v1.2.3-linux-" + runtime.GOARCH
	run(t, dir, nil, "tar", "-xzf", name+".tar.gz")

	python := os.Getenv("PYTHON")
	if python == "" {
		python = filepath.Join(run(t, ".", nil, "../tools/sglang_reference"), "bin", "python")
	}
	programs := t.TempDir()
	writeProgram(t, programs, "go", "exit 1")
	// NVIDIA's needs a card. This one runs its program for one tool, and finds an error with another.
	writeProgram(t, programs, "compute-sanitizer", `case $2 in memcheck) shift 6; exec "$@" ;; racecheck) exit "$4" ;; esac`)

	command := exec.Command(filepath.Join(dir, name, "qualify"), "--short", "--seconds", "1700")
	command.Dir = dir
	command.Env = []string{
		"PATH=" + programs + ":/usr/bin:/bin", "HOME=" + t.TempDir(), "PYTHON=" + python,
		"LD_LIBRARY_PATH=" + simulatorFolder(t), "GPUSIM_CARD=h100",
	}
	output, _ := command.CombinedOutput()
	_, summary, _ := strings.Cut(string(output), "==== Summary")
	t.Log(summary)
	if failures := strings.Count(summary, "FAILED") + strings.Count(summary, "OUT OF TIME"); failures != 1 {
		t.Errorf("%d parts failed, where only racecheck should:\n%s", failures, output)
	}
	wantLines(t, read(t, filepath.Join(dir, "report.txt")),
		`^doctor +ok`, `^--- PASS: TestKernelsAgreeWithTheCPU `, `^--- PASS: TestCUDASameTokens`,
		`^--- PASS: TestEveryKernel`, `^sanitizer/racecheck +FAILED`, `^Qwen3-8B: ok`, `^transformers +ok`,
		`^--- PASS: TestCUDAEqualBitsUnderLoad`, `^bench +ok`, `^bench/pytorch +skipped`, `^ranks +skipped`, `^features +ok`)
}

// The simulator times nothing and PyTorch cannot run on it, so the steps are a CPU's and the baseline is a stand-in.
func TestQualifyPutsEachTimedStepBesidePyTorchs(t *testing.T) {
	dir := t.TempDir()
	model := testmodel.Tiny(t, "qwen3")
	report := run(t, ".", nil, servetest.Binary(t), "doctor", "--device", "cpu", "--model-path", model, "--cases", "3x1x40,2x24x24")
	baseline := write(t, dir, "baseline.py", `
import json, sys, unittest.mock
torch = unittest.mock.Mock()
SHAPES = ["tiny"]
if __name__ == "__main__":
    for case in sys.argv[3].split(","):
        batch, new, context = map(int, case.split("x"))
        print(json.dumps(dict(batch=batch, new=new, context=context, torch_ms=batch * 1000)))
`)
	steps := write(t, dir, "report", strings.ReplaceAll(report, model, "Tiny")+"\n"+strings.ReplaceAll(report, model, "Other"))
	wantLines(t, run(t, ".", nil, "python3", "../tools/qualify/beside_pytorch.py", baseline, steps),
		`^  3x1x40 +\d+\.\d{3} +3000\.000 +0\.\d\d$`, `^  2x24x24 +\d+\.\d{3} +2000\.000 `, `^Other\n.*no such model`)
}

// NVIDIA's cuBLASLt starts only on a card, so here the simulator brings its own.
func TestInstallLibrariesFetchesNVIDIAsWheels(t *testing.T) {
	simulator, dir := simulatorFolder(t), t.TempDir()
	for _, file := range []string{"libcuda.so.1", "libcublasLt.so.13"} {
		check(t, os.Symlink(filepath.Join(simulator, file), filepath.Join(dir, file)))
	}
	install := func(args ...string) string {
		variables := []string{"XDG_CACHE_HOME=" + dir, "LD_LIBRARY_PATH=" + dir}
		return run(t, ".", variables, append([]string{servetest.Binary(t), "install-libraries"}, args...)...)
	}
	for _, major := range []string{"12", "13"} {
		wantLines(t, install("--cuda", major), `^NVRTC: .*/libnvrtc\.so\.`+major+`$`, `^cuBLASLt: .*/libcublasLt\.so\.`+major+`$`,
			`^NCCL: .*/nvidia-nccl-cu`+major+`.*/libnccl\.so\.2$`)
		// The real NVRTC and NCCL load, and NVRTC knows the card.
		if output := install("--nccl"); strings.Contains(output, "Installing") {
			t.Errorf("the NVRTC or NCCL of CUDA %s is not usable:\n%s", major, output)
		}
	}
}
