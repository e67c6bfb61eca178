//go:build cuda

package cuda

import (
	"math"
	"slices"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testprogram"
	"radish/kernels"
)

// attentionRig stores random keys once, and lets contexts of any length use them over and over.
type attentionRig struct {
	compute.Engine
	t       *testing.T
	program *program.Program
	// store and attention are those of the last layer. The heads are not normed.
	store     *program.StoreKV
	attention *program.Attend
	slots     []int32
	// branch gives lanes different keys at a position. Without it they all share one context.
	branch func(lane, position int) int
	// verifies makes drafts of all of a sequence's rows but the first.
	verifies bool
}

const storedKeys = 307

// startBare starts an engine that is only good for probes, and has loaded no weights.
func startBare(t *testing.T, d compute.Device, p *program.Program, l limits) *attentionRig {
	attention := testprogram.Last[*program.Attend](p)
	return &attentionRig{
		Engine: start(t, d, p.WithOps(), l), t: t, program: p,
		store: &program.StoreKV{AttentionLayer: attention.AttentionLayer}, attention: attention,
	}
}

func (r *attentionRig) qkvCols() int { return r.store.Attention.QKVCols() }

func newAttentionRig(t *testing.T, d compute.Device, p *program.Program, l limits, firstSlot int) *attentionRig {
	r := startBare(t, d, p, l)
	r.fill(firstSlot, noise(1, storedKeys*r.qkvCols()))
	return r
}

func (r *attentionRig) fill(firstSlot int, qkv []float32) {
	r.slots = count(firstSlot, storedKeys)
	check(r.t, r.Write(r.store.QKV, qkv))
	batch := &step.Batch{Tokens: make([]int32, storedKeys), Seqs: []step.Seq{{Rows: storedKeys, Slots: r.slots}}}
	check(r.t, r.Run(batch, r.store))
}

// attend runs sequences of (start, rows). A position's query and key depend on the position alone,
// and keys change slowly, so that each segment has its own peak and its own values.
func (r *attentionRig) attend(runs ...[2]int) []float32 { return r.apply(runs, r.attention) }

func (r *attentionRig) apply(runs [][2]int, ops ...program.Op) []float32 {
	batch, cols := &step.Batch{}, r.qkvCols()
	var queries []float32
	for lane, run := range runs {
		seq := step.Seq{Lane: int32(lane), Start: int32(run[0]), Rows: int32(run[1])}
		if r.verifies {
			seq.Sample, seq.DraftKeys = true, make([]uint64, run[1]-1)
		}
		for position := range run[0] + run[1] {
			key := position%5 + position/97
			if r.branch != nil {
				key += r.branch(lane, position)
			}
			seq.Slots = append(seq.Slots, r.slots[key%storedKeys])
			if position >= run[0] {
				for _, value := range noise(uint64(position), cols) {
					queries = append(queries, 8*value)
				}
			}
		}
		batch.Tokens, batch.Seqs = append(batch.Tokens, make([]int32, run[1])...), append(batch.Seqs, seq)
	}
	check(r.t, r.Write(r.store.QKV, queries))
	check(r.t, r.Run(batch, ops...))
	values, err := r.Read(r.attention.Dst, len(batch.Tokens))
	check(r.t, err)
	return values
}

func sameBits(a, b []float32) bool {
	return slices.EqualFunc(a, b, func(x, y float32) bool { return math.Float32bits(x) == math.Float32bits(y) && x == x })
}

func wantClose(t *testing.T, got, want []float32) {
	t.Helper()
	var largest float64
	for _, value := range want {
		largest = max(largest, math.Abs(float64(value)))
	}
	for i := range want {
		if !(math.Abs(float64(got[i]-want[i])) <= 0.02*largest) {
			t.Fatalf("element %d is %g, and %g on the CPU", i, got[i], want[i])
		}
	}
}

func TestEveryCutOfAContextGivesTheSameBits(t *testing.T) {
	const first, rows = 1000, 50 // The rows cross a segment, and take two prefill pieces.
	r := newAttentionRig(t, openDevice(t, Options{}), testprogram.Qwen3(smallSizes), limits{rows: storedKeys, lanes: rows, context: 1100, slots: storedKeys}, 0)
	work := &r.Engine.(*engine).attentions[0].work
	var singles [][2]int
	for position := first; position < first+rows; position += 7 {
		singles = append(singles, [2]int{position, 1})
	}
	cuts := []struct{ blocks, records int }{{1, 0}, {1000, work.Records}, {1000, 24}, {1000, 130}, {10, work.Records}}
	var want []float32
	var counts []int
	for _, cut := range cuts {
		work.DecodeBlocks, work.PrefillBlocks, work.Records = cut.blocks, cut.blocks, cut.records
		prefilled := r.attend([2]int{first, rows})
		counts = append(counts, len(work.Prefill))
		if want == nil {
			want = prefilled
		} else if !sameBits(prefilled, want) {
			t.Errorf("prefill with %+v differs from whole contexts", cut)
		}
		decoded, cols := r.attend(singles...), len(want)/rows
		counts = append(counts, len(work.Decode))
		for i, single := range singles {
			if !sameBits(decoded[i*cols:][:cols], want[(single[0]-first)*cols:][:cols]) {
				t.Errorf("decode of position %d with %+v differs from prefill", single[0], cut)
			}
		}
	}
	if slices.Sort(counts); len(slices.Compact(counts)) < 6 {
		t.Errorf("the cuts were too much alike: %v pieces", counts)
	}
}

func TestALongContextPastTwoToThe32Bytes(t *testing.T) {
	gputest.SkipIfShort(t)
	const context, slots = 200_000, 1<<25 + 1000 // One head's K alone has more than 2^31 elements.
	p := testprogram.Qwen3(testprogram.Sizes{Layers: 1, Heads: 1})
	d := openDevice(t, Options{})
	if memory, err := d.Memory(); err != nil || memory.FreeBytes < 10<<30 {
		t.Skipf("needs 10 GiB of device memory: %+v, %v", memory, err)
	}
	high := newAttentionRig(t, d, p, limits{rows: storedKeys, lanes: 1, context: context, slots: slots, hostSlots: storedKeys}, slots-storedKeys)
	reference, err := openCPU(kernels.BF16)
	check(t, err)
	t.Cleanup(func() { reference.Close() })
	low := newAttentionRig(t, reference, p, limits{rows: storedKeys, lanes: 1, context: context, slots: storedKeys}, 0)

	prefilled := high.attend([2]int{context - 2, 2})
	wantClose(t, prefilled, low.attend([2]int{context - 2, 2}))

	moved := count(1<<25, storedKeys)
	check(t, high.Offload(high.slots, low.slots))
	check(t, high.Restore(moved, low.slots))
	for restored := 0; restored == 0; {
		restored, err = high.Restored()
		check(t, err)
	}
	high.slots = moved
	if !sameBits(high.attend([2]int{context - 1, 1}), prefilled[len(prefilled)/2:]) {
		t.Error("decode from restored slots differs from prefill")
	}
}

func TestRotationIsAccurateAtTheEndOfALongContext(t *testing.T) {
	const context, rows = 1_000_000, 4
	reference, err := openCPU(kernels.BF16)
	check(t, err)
	t.Cleanup(func() { reference.Close() })
	p := testprogram.Qwen3(smallSizes)
	var queries [2][]float32
	for i, d := range []compute.Device{openDevice(t, Options{}), reference} {
		r := startBare(t, d, p, limits{rows: rows, lanes: 1, context: context, slots: rows})
		check(t, r.Write(r.store.QKV, noise(1, rows*r.qkvCols())))
		batch := &step.Batch{Tokens: make([]int32, rows), Seqs: []step.Seq{{Start: context - rows, Rows: rows, Slots: count(0, rows)}}}
		check(t, r.Run(batch, r.store))
		values, err := r.Read(r.store.QKV, rows)
		check(t, err)
		for row := range slices.Chunk(values, r.qkvCols()) {
			queries[i] = append(queries[i], row[:r.store.Attention.QueryCols()]...)
		}
	}
	wantClose(t, queries[0], queries[1])
}
