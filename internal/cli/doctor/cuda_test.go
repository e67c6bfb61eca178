//go:build cuda

package doctor

import (
	"cmp"
	"runtime"
	"strings"
	"testing"

	"radish/internal/engine"
	"radish/internal/model"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
	"radish/kernels"
)

func TestCUDAReportPrintsNoSimulatedTime(t *testing.T) {
	if testing.Short() {
		t.Skip("the kernel suite checks the same shapes")
	}
	var out strings.Builder
	options := Options{Model: testmodel.Tiny(t, "llama"), Engine: engine.Options{Device: "cuda"}, Bench: true, Cases: []Case{{2, 1, 40, 0}}}
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err, "\n", out.String())
	}
	report := out.String()
	t.Log(report)
	expectLines(t, report, `In use +cuda`, `NVRTC`, `KV pool`, `^  Attend +ok`, `^  Sample +ok`,
		`Start-up checks +ok`, `Dependent launch +(ok, \d+ logprobs have the same bits|off)`)
	if timed := strings.Contains(report, "floor ms") || strings.Contains(report, "GB/s"); timed == strings.Contains(report, "cuda, gpusim") {
		t.Error("a card must be timed, and a simulator must not")
	}
}

// The simulator's times are thrown away, but it checks every access that the benchmark makes.
func TestCUDABenchmarkStepsRun(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var out strings.Builder
	d := &doctor{Options: Options{Model: testmodel.Tiny(t, "llama"), Cases: []Case{{2, 1, 40, 0}, {1, 9, 9, 0}, {1, 4, 40, 0}}}, out: &out}
	if err := d.findSubjects(t.Context()); err != nil {
		t.Fatal(err)
	}
	model.DummyFormats[0].Apply(d.subjects[0].program)
	device, _, err := engine.OpenDevice(engine.Options{Device: "cuda"}, d.dtype)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	if err := d.benchSubject(device, d.subjects[0], kernels.Ceilings{BytesPerSecond: 1e12, FLOPsPerSecond: 1e14}); err != nil {
		t.Fatal(err)
	}
	expectLines(t, out.String(), `^  decode, batch 2, context 40 +\d`, `^  prefill, batch 1, 9 tokens +\d`, `^  verify 4 rows, batch 1, context 40 +\d`)
}

func TestCUDAModelsThatForgetAreCheckedAndTimed(t *testing.T) {
	gputest.SkipIfShort(t)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	for name, ending := range map[string]string{"qwen3.5-moe": `\d%$`, "gpt-oss": `\d$`} {
		var out strings.Builder
		d := &doctor{
			Options: Options{Model: testmodel.Family(t, name).Dir, Engine: engine.Options{Device: "cuda"}, Cases: []Case{{2, 1, 80, 0}, {1, 9, 9, 0}}},
			out:     &out, info: kernels.Info{Kind: "cuda", Name: "gpusim"},
		}
		if err := d.findSubjects(t.Context()); err != nil {
			t.Fatal(err)
		}
		device, _, err := engine.OpenDevice(d.Engine, d.dtype)
		if err != nil {
			t.Fatal(err)
		}
		err = d.benchSubject(device, d.subjects[0], kernels.Ceilings{BytesPerSecond: 1e12, FLOPsPerSecond: 1e14})
		if err := cmp.Or(err, device.Close(), d.checkSteps()); err != nil {
			t.Fatal(err)
		}
		expectLines(t, out.String(), `^  decode, batch 2, context 80 .*`+ending, `Start-up checks +ok`)
	}
}

func TestCUDAWholeStepsAreWrongIfDependentLaunchChangesThem(t *testing.T) {
	if !gputest.InChild(t, "GPUSIM_CARD=h100", "GPUSIM_FAULTS=early+prefill=skip") {
		return
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var out strings.Builder
	d := &doctor{
		Options: Options{Model: testmodel.Tiny(t, "llama"), Engine: engine.Options{Device: "cuda"}},
		out:     &out, info: kernels.Info{Kind: "cuda", Name: "gpusim"},
	}
	if err := d.findSubjects(t.Context()); err != nil {
		t.Fatal(err)
	}
	if err := d.checkSteps(); err == nil {
		t.Error("it found nothing wrong")
	}
	expectLines(t, out.String(), `WRONG: .* with dependent launch, but`)
}
