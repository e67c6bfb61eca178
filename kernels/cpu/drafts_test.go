package cpu_test

import (
	"reflect"
	"testing"

	"radish/internal/compute"
	"radish/internal/step"
	"radish/internal/testutil/checktest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/testprogram"
	"radish/kernels/cpu"
	"radish/kernels/cpu/internal/simd"
)

func TestDraftsChangeNoBit(t *testing.T) {
	// The outputs cross the start of attention's second piece, or go round the window ring more than once.
	acrossPieces := checktest.DraftSizes{PromptTokens: 240, OutputTokens: 30, MaxDrafts: step.MaxDrafts}
	roundTheRing := checktest.DraftSizes{PromptTokens: 2, OutputTokens: 150, MaxDrafts: 4}
	short := checktest.DraftSizes{PromptTokens: 5, OutputTokens: 30, MaxDrafts: 6}
	for name, sizes := range map[string]checktest.DraftSizes{
		"mistral3": acrossPieces, "qwen3-moe": short, "kimi-k2": short, "gemma3-text": roundTheRing, "gpt-oss": short,
		"qwen3.5-moe": short, "nemotron-h": short,
	} {
		t.Run(name, func(t *testing.T) {
			device := openDevice(t, cpu.Options{Threads: 2}, simd.Paths()[0])
			checktest.Drafts(t, device, checktest.LoadProgram(t, device, testmodel.Family(t, name).Dir), sizes)
		})
	}
}

func startWithDrafts(t *testing.T, draftRows int) compute.Engine {
	device, p := openDevice(t, cpu.Options{Threads: 2}, simd.Paths()[0]), testprogram.Qwen3(testprogram.Sizes{Vocab: 1000})
	must(t, compute.LoadWeights(device, p))
	engine, err := device.Start(p, compute.Capacity{MaxRows: 16, DraftRows: draftRows, Lanes: 2, ContextTokens: 8, PoolSlots: 16})
	must(t, err)
	t.Cleanup(func() { must(t, engine.Close()) })
	return engine
}

func TestTargetsMayBeAmongTheDraftsRows(t *testing.T) {
	engine := startWithDrafts(t, 3)
	batch := batchOf(2, 8, 0, 6)
	batch.Seqs[0].TargetRow, batch.Seqs[0].Targets = 1, []int32{1, 2, 3, 4, 5}
	want := step.CloneScores(runStep(t, engine, batch).Scores)
	batch.Seqs[0].DraftKeys = make([]uint64, 3)
	if got := step.CloneScores(runStep(t, engine, batch).Scores); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if allocations := testing.AllocsPerRun(20, func() { runStep(t, engine, batch) }); allocations > 0 {
		t.Errorf("a step with drafts allocates %v times", allocations)
	}
}

func TestMoreDraftsThanTheCapacityAreRefused(t *testing.T) {
	batch := batchOf(2, 8, 0, 4)
	batch.Seqs[0].DraftKeys, batch.Seqs[1].DraftKeys = make([]uint64, 2), make([]uint64, 2)
	wantError(t, startWithDrafts(t, 3).Forward(batch), "4 drafts; the model takes up to 3")
	wantError(t, startWithDrafts(t, 0).Forward(batch), "cannot verify")
}

func TestTheWorkspaceCountsTheDraftsOfRecurrentLayers(t *testing.T) {
	device := openDevice(t, cpu.Options{Threads: 1}, simd.Paths()[0])
	p := checktest.LoadProgram(t, device, testmodel.Family(t, "nemotron-h").Dir)
	capacity := compute.Capacity{MaxRows: 200, Lanes: 2, ContextTokens: 8}
	plain := device.WorkspaceBytes(p, capacity)
	capacity.DraftRows = 100
	inputs := int64(100 * p.Recurrence.Cache.Layers * p.Recurrence.Channels() * 4)
	if grown := device.WorkspaceBytes(p, capacity) - plain; grown < inputs {
		t.Errorf("100 drafts take %d more bytes, and their inputs have %d", grown, inputs)
	}
}
