package doctor

import (
	"math"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/disktier"
	"radish/internal/engine"
	"radish/internal/step"
	"radish/internal/testutil/checktest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/testprogram"
	"radish/kernels"
)

func expectLines(t *testing.T, report string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(`(?m)` + pattern).MatchString(report) {
			t.Errorf("nothing matches %s in:\n%s", pattern, report)
		}
	}
}

// builtins returns a doctor of the built-in shapes that has opened no device.
func builtins(t *testing.T, info kernels.Info, out *strings.Builder) *doctor {
	d := &doctor{info: info, out: out}
	if err := d.findSubjects(t.Context()); err != nil {
		t.Fatal(err)
	}
	return d
}

func TestTheReportHasDeviceBudgetKernelsAndTimes(t *testing.T) {
	dir := testmodel.Tiny(t, "qwen3")
	if err := os.Remove(filepath.Join(dir, "model.safetensors")); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	options := Options{
		Model: dir, Engine: engine.Options{Device: "cpu", MaxTotalTokens: 1000},
		Bench: true, Cases: []Case{{3, 1, 40, 0}, {2, 24, 24, 0}, {2, 4, 40, 0}, {4096, 1, 1 << 20, 0}},
	}
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err, "\n", out.String())
	}
	expectLines(t, out.String(), `In use +cpu, .* in bfloat16$`, `KV pool +2\.0 MiB \(1000 tokens of 2\.0 KiB\)`, `Note +The context length is cut`,
		`^  Attend +ok`, `^  Sample +ok`, `^  HostTier +ok`, `^  Drafts +ok`, `^  verify 4 rows, batch 2, context 40 +\d`, `Memory +\d+\.\d GB/s`,
		`^  decode, batch 3, context 40 +\d+\.\d{3} +\d+\.\d{3} +\d+\.\d\dx +\d+$`, `^  prefill, batch 2, 24 tokens +\d`,
		`Skipped +decode, batch 4096, context 1048576 needs`, `^No problems found`)
}

func TestANamedModelThatDoesNotFitIsAProblem(t *testing.T) {
	var out strings.Builder
	err := Run(t.Context(), Options{Model: testmodel.Tiny(t, "llama"), Engine: engine.Options{Device: "cpu", MemFraction: 1e-9}}, &out)
	if err == nil || !strings.Contains(err.Error(), "does not fit") {
		t.Errorf("the error is %v", err)
	}
	expectLines(t, out.String(), `Refused +the model does not fit`, `^  Linear +ok`)
}

func TestAWrongKernelIsNamed(t *testing.T) {
	var out strings.Builder
	d := builtins(t, kernels.Info{Name: "Test Card"}, &out)
	err := d.checkKernels(checktest.Plant(kernelcheck.Float64(kernels.BF16), "GatedLinear", checktest.WrongValue))
	if err == nil || !strings.Contains(err.Error(), "wrong on Test Card: GatedLinear;") {
		t.Errorf("the error is %v", err)
	}
	expectLines(t, out.String(), `^  Linear +ok`, `^  GatedLinear +WRONG: row \d+`, `^  Sample +not checked`)
}

func TestAGPUTimesTheLargestShapeInPublishedFormats(t *testing.T) {
	d := builtins(t, kernels.Info{Kind: "cuda"}, nil)
	d.dtype = kernels.BF16
	subjects, err := d.benchSubjects()
	if err != nil {
		t.Fatal(err)
	}
	// Qwen3-8B's layers have 6.946e9 weights, and its embeddings and head take 2.489e9 bytes.
	bitsOf := map[string]float64{"Qwen3-8B": 16, "Qwen3-8B in FP8": 8.125, "Qwen3-8B in int4": 4.1875, "Qwen3-8B in NVFP4": 4.5}
	for _, s := range subjects[1:] {
		if s.hasExperts() || s.program.Recurrence != nil {
			continue
		}
		want := 6.946e9*bitsOf[s.name]/8 + 2.489e9
		if got := float64(s.program.WeightBytes()); math.Abs(got/want-1) > 0.002 {
			t.Errorf("%s has %.0f bytes of weights, not %.0f", s.name, got, want)
		}
		delete(bitsOf, s.name)
	}
	if len(bitsOf) > 0 {
		t.Errorf("it does not time %v", bitsOf)
	}
	d.Engine.Quantization = "int8"
	if subjects, _ = d.benchSubjects(); len(subjects) != len(d.subjects) {
		t.Error("it adds formats to the one that was named")
	}
}

// The floors are those that tools/gpu_baseline.py printed on an H100 with these ceilings.
func TestFloorsAreThoseOfTheBaseline(t *testing.T) {
	h100, subjects := kernels.Ceilings{BytesPerSecond: 3.16e12, FLOPsPerSecond: 781e12}, builtins(t, kernels.Info{}, nil).subjects
	for i, floors := range []map[Case]float64{
		{gpuCases[0]: 0.40, gpuCases[3]: 3.06},
		{gpuCases[0]: 4.82, gpuCases[1]: 5.01, gpuCases[2]: 5.66, gpuCases[3]: 8.24, gpuCases[4]: 10.92, gpuCases[5]: 9.21, gpuCases[6]: 171},
	} {
		for c, want := range floors {
			if got := 1e3 * subjects[i].floor(c, h100).Seconds(); math.Abs(got/want-1) > 0.006 {
				t.Errorf("%s, %v: the floor is %.3f ms, not %g", subjects[i].name, c, got, want)
			}
		}
	}
}

func TestASharedPrefixHasOneSetOfSlotsAndIsReadOnce(t *testing.T) {
	c := Case{Batch: 2, NewTokens: 1, ContextTokens: 4, SharedTokens: 3}
	seqs := newBatch(c, []int32{9, 8, 7, 6, 5}, 10).Seqs
	if c.slots() != 5 || !slices.Equal(seqs[0].Slots, []int32{9, 8, 7, 6}) || !slices.Equal(seqs[1].Slots, []int32{9, 8, 7, 5}) {
		t.Errorf("it needs %d slots, and has the sequences %+v", c.slots(), seqs)
	}
	s, slowMemory := builtins(t, kernels.Info{}, nil).subjects[0], kernels.Ceilings{BytesPerSecond: 1e9, FLOPsPerSecond: 1e18}
	if got, want := s.floor(c, slowMemory), s.floor(Case{Batch: 1, NewTokens: 1, ContextTokens: 5}, slowMemory); got != want {
		t.Errorf("its floor is %v, and that of five slots %v", got, want)
	}
}

type smallCard struct{ compute.Device }

func (smallCard) Info() kernels.Info { return kernels.Info{Kind: "cuda"} }

func (smallCard) Memory() (kernels.Memory, error) {
	return kernels.Memory{TotalBytes: 22 << 30, FreeBytes: 22 << 30}, nil
}

func TestASmallSlowCardSkipsWhatItCannotRun(t *testing.T) {
	var out strings.Builder
	d := builtins(t, kernels.Info{Kind: "cuda"}, &out)
	cases, capacity, err := d.chooseCases(smallCard{kernelcheck.Float64(kernels.BF16)}, d.subjects[1], kernels.Ceilings{BytesPerSecond: 250e9, FLOPsPerSecond: 20e12})
	if want := []Case{{1, 1, 576, 0}, {8, 1, 576, 0}, {32, 1, 576, 0}, {1, 512, 512, 0}, {32, 1, 2176, 2048}, {1, 4, 576, 0}}; err != nil || !slices.Equal(cases, want) || capacity.PoolSlots != 32*576 {
		t.Errorf("it chose %v with %d slots, error %v", cases, capacity.PoolSlots, err)
	}
	expectLines(t, out.String(), `batch 128, context 576 needs`, `context 4096 needs`, `8192 tokens would take over`)
}

func TestCasesAreParsedOrRefused(t *testing.T) {
	if got, err := ParseCases("32x1x576, 1x512x512,4x1x9x8"); err != nil || !slices.Equal(got, []Case{{32, 1, 576, 0}, {1, 512, 512, 0}, {4, 1, 9, 8}}) {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "1x1", "1x1x1x1", "2x5x5x1", "2x1x5xa", "2x1x5x1x1", "ax1x5", "0x1x5", "1x6x5", "1x0x5", "1x17x50", "1x1x-5", "1x1x99999999999999999999"} {
		if _, err := ParseCases(text); err == nil || !strings.Contains(err.Error(), "--cases") {
			t.Errorf("%q gives: %v", text, err)
		}
	}
}

// recorder is a model that keeps its batches.
type recorder struct{ batches []*step.Batch }

func (r *recorder) Forward(batch *step.Batch) error {
	r.batches = append(r.batches, batch)
	return nil
}

func (r *recorder) Sample([]step.Adjustment) error { return nil }

func (r *recorder) Wait() (*step.Result, error) { return nil, nil }

func TestTimedStepsHaveScatteredSlotsAndTopP(t *testing.T) {
	var model recorder
	if _, err := timeSteps(&model, testprogram.Qwen3(testprogram.Sizes{}), compute.Capacity{PoolSlots: 1000}, Case{2, 1, 500, 0}); err != nil {
		t.Fatal(err)
	}
	first := model.batches[0]
	slots := slices.Concat(first.Seqs[0].Slots, first.Seqs[1].Slots)
	neighbours := 0
	for i := range slots[1:] {
		if slots[i+1] == slots[i]+1 {
			neighbours++
		}
	}
	if distinct := len(slices.Compact(slices.Sorted(slices.Values(slots)))); neighbours > 10 || distinct != 1000 {
		t.Errorf("of %d distinct slots, %d follow their neighbour", distinct, neighbours)
	}
	for _, seq := range model.batches[len(model.batches)-1].Seqs {
		if !seq.Sample || seq.Sampling.Temperature == 0 || seq.Sampling.TopP != 0.9 {
			t.Errorf("a timed sequence samples with %+v", seq.Sampling)
		}
	}
}

func TestTheDiskTiersFolderIsChecked(t *testing.T) {
	dir := testmodel.Tiny(t, "qwen3")
	options := Options{Model: dir, Engine: engine.Options{Device: "cpu"}, Disk: disktier.Options{Enabled: true, Dir: t.TempDir(), MaxBytes: 1 << 30}}
	var out strings.Builder
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err, "\n", out.String())
	}
	expectLines(t, out.String(), `Size limit +1\.00 GiB`, `Disk buffers +32\.0 MiB`, `Disk tier +524288 tokens`)
	options.Disk.Dir = filepath.Join(dir, "config.json")
	if err := Run(t.Context(), options, &out); err == nil || !strings.Contains(err.Error(), "not a directory") {
		t.Errorf("got %v", err)
	}
}
