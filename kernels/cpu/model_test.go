package cpu_test

import (
	"slices"
	"testing"

	"radish/internal/compute"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
	"radish/kernels/cpu"
	"radish/kernels/cpu/internal/simd"
)

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func openDevice(tb testing.TB, options cpu.Options, path simd.Path) compute.Device {
	tb.Helper()
	device, err := cpu.OpenPath(options, path)
	must(tb, err)
	tb.Cleanup(func() { must(tb, device.Close()) })
	return device
}

// load starts an engine for the checkpoint in dir, in which each lane has a context's worth of slots.
func load(tb testing.TB, device compute.Device, dir string, lanes, context int) compute.Engine {
	tb.Helper()
	return loadStored(tb, device, dir, model.Storage{}, lanes, context)
}

func loadStored(tb testing.TB, device compute.Device, dir string, storage model.Storage, lanes, context int) compute.Engine {
	tb.Helper()
	config, err := model.LoadConfig(dir)
	must(tb, err)
	must(tb, storage.Apply(config))
	weights, err := checkpoint.Open(dir)
	must(tb, err)
	defer weights.Close()
	m, err := model.Build(config, weights)
	must(tb, err)
	must(tb, compute.LoadWeights(device, m.Program))
	engine, err := device.Start(m.Program, compute.Capacity{
		Lanes: lanes, ContextTokens: context, MaxRows: min(lanes*context, 4096), DraftRows: min(context-1, step.MaxDrafts), PoolSlots: lanes * context,
	})
	must(tb, err)
	tb.Cleanup(func() { must(tb, engine.Close()) })
	return engine
}

// batchOf gives each of so many lanes the positions [start, start+rows), with arbitrary tokens below 1,000.
func batchOf(lanes, context, start, rows int) *step.Batch {
	batch := &step.Batch{}
	for lane := range lanes {
		seq := step.Seq{Lane: int32(lane), Start: int32(start), Rows: int32(rows), Sample: true}
		for position := start; position < start+rows; position++ {
			batch.Tokens = append(batch.Tokens, int32((position*position+lane*31+7)%997))
			seq.Slots = append(seq.Slots, int32(lane*context+position))
		}
		batch.Seqs = append(batch.Seqs, seq)
	}
	return batch
}

func runStep(tb testing.TB, engine compute.Engine, batch *step.Batch) *step.Result {
	must(tb, engine.Forward(batch))
	must(tb, engine.Sample(nil))
	result, err := engine.Wait()
	must(tb, err)
	return result
}

func TestTheRealModelContinuesAPattern(t *testing.T) {
	engine := load(t, openDevice(t, cpu.Options{}, simd.Paths()[0]), testmodel.SmolLM2(t), 1, 32)
	pattern := []int32{5021, 731, 9384, 12007, 288}
	batch := batchOf(1, 32, 0, 3*len(pattern))
	batch.Tokens = slices.Repeat(pattern, 3)
	for i, want := range pattern {
		if got := runStep(t, engine, batch).Tokens[0]; got != want {
			t.Fatalf("token %d is %d, want %d", i, got, want)
		}
		batch = batchOf(1, 32, 3*len(pattern)+i, 1)
		batch.Tokens[0] = step.LastSampled
	}
}
