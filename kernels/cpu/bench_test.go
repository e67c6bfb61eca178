package cpu_test

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"testing"
	"time"

	"radish/internal/model"
	"radish/internal/model/hub"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
	"radish/kernels/cpu"
	"radish/kernels/cpu/internal/simd"
)

var (
	modelID      = flag.String("model", testmodel.SmolLM2ID, "the hub id or the folder of the model to benchmark")
	quantization = flag.String("quantization", "", "as for radish serve")
	kvCacheDType = flag.String("kv-cache-dtype", "", "as for radish serve")
)

func benchmarkedModel(b *testing.B) (dir string, storage model.Storage) {
	dir, err := hub.Resolve(b.Context(), *modelID, hub.Options{Weights: true, Progress: os.Stderr})
	must(b, err)
	return dir, model.Storage{Quantization: *quantization, KVCacheDType: *kvCacheDType}
}

// BenchmarkStep times a model's steps without a server around them, for profiling.
func BenchmarkStep(b *testing.B) {
	const lanes, context = 32, 4096
	dir, storage := benchmarkedModel(b)
	engine := loadStored(b, openDevice(b, cpu.Options{}, simd.Paths()[0]), dir, storage, lanes, context)
	decode := func(streams, shared, length int) func(b *testing.B) *step.Batch {
		return func(b *testing.B) *step.Batch {
			branches := slices.Repeat([]branch{{0, shared, length}}, streams)
			branches[0].shared = 0
			return decodeBatch(grow(b, engine, context, branches)...)
		}
	}
	for _, shape := range []struct {
		name    string
		prepare func(b *testing.B) *step.Batch
	}{
		{"prefill512", func(*testing.B) *step.Batch { return batchOf(1, context, 0, 512) }},
		{"prefill4096", func(*testing.B) *step.Batch { return batchOf(1, context, 0, 4096) }},
		{"decode1", decode(1, 0, 545)},
		{"decode4", decode(4, 0, 81)},
		{"decode8", decode(8, 0, 81)},
		{"decode32", decode(32, 0, 81)},
		{"shared32", decode(32, 2048, 2048+17)},
	} {
		b.Run(shape.name, func(b *testing.B) {
			batch := shape.prepare(b)
			var seconds []float64
			for b.Loop() {
				start := time.Now()
				runStep(b, engine, batch)
				seconds = append(seconds, time.Since(start).Seconds())
			}
			slices.Sort(seconds)
			b.ReportMetric(float64(len(batch.Tokens))/seconds[len(seconds)/2], "median-tokens/s")
			b.ReportMetric(float64(len(batch.Tokens))/seconds[0], "best-tokens/s")
		})
	}
}

// BenchmarkVerify times one sequence's step with several numbers of drafts. They take turns, so that a
// change in the machine's speed touches all alike.
func BenchmarkVerify(b *testing.B) {
	const context, prompt = 512, 200
	dir, storage := benchmarkedModel(b)
	engine := loadStored(b, openDevice(b, cpu.Options{}, simd.Paths()[0]), dir, storage, 1, context)
	runStep(b, engine, batchOf(1, context, 0, prompt))
	seconds := map[int][]float64{}
	for b.Loop() {
		for _, rows := range []int{1, 2, 3, 5, 9, 12, 16} {
			batch := batchOf(1, context, prompt, rows)
			batch.Seqs[0].DraftKeys = make([]uint64, rows-1)
			start := time.Now()
			runStep(b, engine, batch)
			seconds[rows] = append(seconds[rows], time.Since(start).Seconds())
		}
	}
	for rows, times := range seconds {
		slices.Sort(times)
		b.ReportMetric(1e3*times[len(times)/2], fmt.Sprintf("ms/%02d-rows", rows))
	}
}

func BenchmarkLoad(b *testing.B) {
	dir, storage := benchmarkedModel(b)
	for range b.N {
		loadStored(b, openDevice(b, cpu.Options{}, simd.Paths()[0]), dir, storage, 1, 512)
	}
}
