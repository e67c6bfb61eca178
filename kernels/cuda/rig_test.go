//go:build cuda

package cuda

import (
	"bytes"
	"cmp"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/half"
	"radish/internal/compute/legacy"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/step"
	"radish/internal/testutil/testprogram"
)

func TestMain(m *testing.M) {
	// Enough for offsets past 2^32. The simulator pays only for what is written.
	os.Setenv("GPUSIM_MEMORY", cmp.Or(os.Getenv("GPUSIM_MEMORY"), "24G"))
	os.Exit(m.Run())
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, fragment string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), fragment) {
		t.Errorf("got the error %v, want one that mentions %q", err, fragment)
	}
}

func openDevice(t *testing.T, options Options) *device {
	t.Helper()
	d, err := legacy.Unwrap(Open(options))
	check(t, err)
	t.Cleanup(func() { d.Close() })
	return d.(*device)
}

// smallSizes has the heads of the generic suite's first shape, so that they share compiled kernels.
var smallSizes = testprogram.Sizes{Heads: 6, KVHeads: 2, Vocab: 4099}

type limits struct{ rows, lanes, context, slots, hostSlots, drafts int }

func (l limits) capacity() compute.Capacity {
	return compute.Capacity{MaxRows: l.rows, Lanes: l.lanes, ContextTokens: l.context, PoolSlots: l.slots, HostSlots: l.hostSlots, DraftRows: l.drafts}
}

// start loads those of a program's weights that the device lacks, and starts it.
func start(t *testing.T, d compute.Device, p *program.Program, l limits) compute.Engine {
	t.Helper()
	check(t, compute.LoadWeights(d, p))
	e, err := d.Start(p, l.capacity())
	check(t, err)
	t.Cleanup(func() { e.Close() })
	return e
}

// startSmall starts smallSizes with random weights, which are the same every time.
func startSmall(t *testing.T, options Options, l limits) *engine {
	t.Helper()
	return start(t, openDevice(t, options), testprogram.Qwen3(smallSizes), l).(*engine)
}

// outcome is a result that outlives the next call, an entry for each sequence.
type outcome struct {
	Token  int32
	Scores []step.Score
}

func wait(t *testing.T, e compute.Engine, batch *step.Batch) []outcome {
	t.Helper()
	result, err := e.Wait()
	check(t, err)
	outcomes, scores := make([]outcome, len(batch.Seqs)), result.Scores
	for i, seq := range batch.Seqs {
		count := len(seq.Targets)
		if seq.Sample && seq.Logprobs {
			count++
		}
		outcomes[i].Token = result.Tokens[i]
		for _, score := range scores[:count] {
			score.Top, score.Probes = slices.Clone(score.Top), slices.Clone(score.Probes)
			outcomes[i].Scores = append(outcomes[i].Scores, score)
		}
		scores = scores[count:]
	}
	return outcomes
}

func run(t *testing.T, e compute.Engine, batch *step.Batch, adjustments ...step.Adjustment) []outcome {
	t.Helper()
	batch.Adjusted = len(adjustments) > 0
	check(t, e.Forward(batch))
	check(t, e.Sample(adjustments))
	return wait(t, e, batch)
}

func count(first, n int) []int32 {
	values := make([]int32, n)
	for i := range values {
		values[i] = int32(first + i)
	}
	return values
}

// noise returns values in (-1, 1) that bfloat16 holds exactly.
func noise(seed uint64, n int) []float32 {
	random, values := rand.New(rand.NewPCG(seed, 0)), make([]float32, n)
	for i := range values {
		values[i] = half.BF16.Round(2*random.Float32() - 1)
	}
	return values
}

func matrixOf(values []float32, rows, cols int) *weight.Matrix {
	data := make([]byte, 2*len(values))
	half.BF16.EncodeBytes(data, values)
	return &weight.Matrix{Parts: []weight.Part{{Values: weight.NewView(weight.BF16, bytes.NewReader(data), rows, cols)}}}
}
