package cpu_test

import (
	"reflect"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/internal/testutil/checktest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/testprogram"
	"radish/kernels"
	"radish/kernels/cpu"
	"radish/kernels/cpu/internal/simd"
)

func TestDraftsChangeNoBit(t *testing.T) {
	// The outputs cross the start of attention's second piece, or go round the window ring more than once.
	acrossPieces := kernelcheck.DraftSizes{PromptTokens: 240, OutputTokens: 30, MaxDrafts: step.MaxDrafts}
	roundTheRing := kernelcheck.DraftSizes{PromptTokens: 2, OutputTokens: 150, MaxDrafts: 4}
	short := kernelcheck.DraftSizes{PromptTokens: 5, OutputTokens: 30, MaxDrafts: 6}
	for name, sizes := range map[string]kernelcheck.DraftSizes{
		"mistral3": acrossPieces, "qwen3-moe": short, "kimi-k2": short, "gemma3-text": roundTheRing, "gpt-oss": short,
		"qwen3.5-moe": short, "nemotron-h": short,
	} {
		t.Run(name, func(t *testing.T) {
			device := openDevice(t, cpu.Options{Threads: 2}, simd.Paths()[0])
			checktest.Drafts(t, device, testmodel.Family(t, name).Dir, sizes)
		})
	}
}

// spoiled changes each sequence with drafts before the engine sees it.
type spoiled struct {
	compute.Device
	spoil func(*step.Seq)
}

type spoiledEngine struct {
	compute.Engine
	spoil func(*step.Seq)
}

func (f spoiled) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	engine, err := f.Device.Start(p, capacity)
	return spoiledEngine{engine, f.spoil}, err
}

func (f spoiledEngine) Forward(batch *step.Batch) error {
	for i := range batch.Seqs {
		if len(batch.Seqs[i].DraftKeys) > 0 {
			f.spoil(&batch.Seqs[i])
		}
	}
	return f.Engine.Forward(batch)
}

func TestTheKernelCheckNoticesWrongDrafts(t *testing.T) {
	shape := kernelcheck.Shape{
		Hidden: 32, Intermediate: 32, Heads: 2, KVHeads: 1, HeadSize: 64, Vocab: 70, Rows: 9, ContextTokens: 9, Brief: true, Drafts: true,
		Recurrence: program.Recurrence{KeyHeads: 1, ValueHeads: 2, KeySize: 128, ValueSize: 64},
	}
	device := openDevice(t, cpu.Options{Threads: 1}, simd.Paths()[0])
	for fault, spoil := range map[string]func(*step.Seq){
		"none":            func(*step.Seq) {},
		"the wrong noise": func(seq *step.Seq) { seq.DraftKeys[0]++ },
		"a stale state": func(seq *step.Seq) {
			if seq.Start > 0 {
				seq.States.From = seq.States.To
			}
		},
	} {
		err := kernelcheck.FirstFailure(kernelcheck.Run(spoiled{device, spoil}, kernelcheck.Float64(kernels.BF16), shape))
		if (err == nil) != (fault == "none") || err != nil && !strings.HasPrefix(err.Error(), "kernel Drafts") {
			t.Errorf("with %s as the fault: %v", fault, err)
		}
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
