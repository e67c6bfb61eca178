//go:build cuda

package cuda

import (
	"math"
	"reflect"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/internal/testutil/checktest"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/testprogram"
	"radish/kernels"
)

func TestDraftsChangeNoBit(t *testing.T) {
	// The long request crosses the end of a segment, with drafts that fill several pieces.
	sizes := kernelcheck.DraftSizes{PromptTokens: 250, OutputTokens: 19, MaxDrafts: step.MaxDrafts}
	for _, options := range []Options{{}, {DisableGraphs: true}} {
		d, p := openDevice(t, options), testprogram.Qwen3(testprogram.Sizes{Heads: 6, KVHeads: 2})
		check(t, compute.LoadWeights(d, p))
		graphSteps, err := kernelcheck.Drafts(d, p, sizes)
		check(t, err)
		if (graphSteps == 0) != options.DisableGraphs {
			t.Errorf("with %+v, graphs ran %d steps with drafts", options, graphSteps)
		}
		sizes = kernelcheck.DraftSizes{PromptTokens: 3, OutputTokens: 6, MaxDrafts: 2}
	}
}

func TestDraftsChangeNoBitInAnyFamily(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	for _, name := range []string{"qwen3-moe", "kimi-k2", "gpt-oss", "gemma3-text", "qwen3.5-text", "nemotron-h"} {
		t.Run(name, func(t *testing.T) {
			// The long request outgrows the windows of 70 among its drafts.
			sizes := kernelcheck.DraftSizes{PromptTokens: 68, OutputTokens: 9, MaxDrafts: 3}
			if checktest.Drafts(t, compute.Untimed(openDevice(t, Options{})), testmodel.Family(t, name).Dir, sizes) == 0 {
				t.Error("no step with drafts ran from a graph")
			}
		})
	}
}

// The rows' windows start in two segments, or their own keys are in two, or both.
func TestDraftsAttendAsRowsAloneDo(t *testing.T) {
	gputest.SkipIfShort(t)
	const rows = 7
	d := openDevice(t, Options{})
	for _, headSize := range []int{64, 256} {
		p := testprogram.Qwen3(testprogram.Sizes{Heads: 6, KVHeads: 2, HeadSize: headSize})
		p.Attentions[0].Window = 257
		r := newAttentionRig(t, d, p, limits{rows: storedKeys, lanes: rows, context: 800, slots: storedKeys, drafts: rows}, 0)
		work := &r.Engine.(*engine).attentions[0].work
		for _, start := range []int{253, 509, 700} {
			var alone [][2]int
			for row := range rows {
				alone = append(alone, [2]int{start + row, 1})
			}
			r.verifies = false
			want := r.attend(alone...)
			r.verifies = true
			for _, work.DecodeBlocks = range []int{1, 1000} {
				if got := r.attend([2]int{start, rows}); !sameBits(got, want) || len(work.Prefill) > 0 {
					t.Errorf("heads of %d, from position %d, in %d pieces: the bits differ, or prefill ran", headSize, start, len(work.Decode))
				}
			}
		}
	}
}

func TestAVerificationIsOneGraphAndThreeLaunches(t *testing.T) {
	l := conversation
	l.drafts = 4
	e := startSmall(t, Options{}, l)
	seq := sampling(0, 0, 5)
	seq.Logprobs, seq.DraftKeys = false, make([]uint64, 4)
	before := e.stream.Launches
	run(t, e, &step.Batch{Tokens: count(0, 5), Seqs: []step.Seq{seq}})
	// They are the upload, accept_drafts and the download.
	if launches := e.stream.Launches - before; launches != 3 || !e.result.FromGraph {
		t.Errorf("it took %d launches; from a graph: %t", launches, e.result.FromGraph)
	}
}

func TestTargetsMayBeAmongTheDraftsRows(t *testing.T) {
	l := conversation
	l.drafts = 3
	e := startSmall(t, Options{}, l)
	seq := sampling(0, 0, 6)
	seq.Logprobs, seq.TargetRow, seq.Targets = false, 1, count(1, 5)
	batch := &step.Batch{Tokens: count(0, 6), Seqs: []step.Seq{seq}}
	want := run(t, e, batch)[0].Scores
	batch.Seqs[0].DraftKeys = make([]uint64, 3)
	if got := run(t, e, batch)[0].Scores; !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestTheStepCheckPassesWithAnyRoomForDrafts(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	for _, l := range []limits{
		{rows: 2, lanes: 1, context: 1, slots: 1, drafts: 1},
		{rows: 6, lanes: 1, context: 9, slots: 9, drafts: 4},
		{rows: 24, lanes: 4, context: 40, slots: 100, drafts: 3},
	} {
		if err := startSmall(t, Options{}, l).CheckSteps(); err != nil {
			t.Errorf("%+v: %v", l, err)
		}
	}
}

func TestTheStepCheckCoversVerificationAndReplay(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	d := openDevice(t, Options{GraphMaxBatch: 8})
	p := checktest.LoadProgram(t, d, testmodel.Family(t, "nemotron-h").Dir)
	slots := compute.FixedSlots{Caches: p.StepCaches(), Tokens: 40, States: 3}
	e := start(t, compute.Untimed(d), p, limits{rows: 12, lanes: 2, context: 24, slots: slots.PoolSlots(), drafts: 7}).(*engine)
	want, err := e.runCheckSteps(oneAtATime)
	check(t, err)
	check(t, e.compareCheckSteps(replayed, want))

	d.context.Enter()
	nothing := e.arena.Capture(e.stream, func() { e.queueCopy(e.results, e.tickets, wordBytes) })
	d.context.Leave()
	for name, graph := range map[string]*nvidia.Graph{"replay": e.graphs.replay, "verification": &e.graphs.verify[0].Graph} {
		original := *graph
		*graph = nothing
		if e.compareCheckSteps(replayed, want) == nil {
			t.Errorf("it missed a %s that does nothing", name)
		}
		*graph = original
	}
}

// The steps fill the largest graph, two tiles of logits, and more than accept_drafts has threads. Each sequence
// keeps all its drafts but the last, and the same rows without drafts say what the scores must be.
func TestDraftsAtTheLimitsOfAStep(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	d := openDevice(t, Options{})
	p := testprogram.Qwen3(testprogram.Sizes{Heads: 6, KVHeads: 2, Vocab: 300})
	for _, size := range []struct{ lanes, drafts int }{{verifyGraphRows / 16, step.MaxDrafts}, {258, 2}} {
		own := 1 + size.drafts
		rows := size.lanes * own
		e := start(t, compute.Untimed(d), p, limits{rows: rows, lanes: size.lanes, context: own, slots: rows, drafts: size.lanes * size.drafts})
		plain, drafted := &step.Batch{}, &step.Batch{Adjusted: true}
		for lane := range size.lanes {
			tokens := count(lane, own)
			plain.Tokens = append(plain.Tokens, tokens...)
			seq := step.Seq{Lane: int32(lane), Rows: int32(own), Slots: count(lane*own, own)}
			scored := seq
			scored.Targets = tokens[1:size.drafts]
			plain.Seqs = append(plain.Seqs, scored)
			seq.Sample, seq.Logprobs, seq.DraftKeys = true, true, make([]uint64, size.drafts)
			drafted.Seqs = append(drafted.Seqs, seq)
		}
		drafted.Tokens = plain.Tokens
		got, err := kernelcheck.Step(e, drafted, rejectLastDrafts(drafted))
		check(t, err)
		if got.FromGraph != (rows <= verifyGraphRows) || len(got.Scores) != size.lanes*size.drafts {
			t.Fatalf("%+v: there are %d scores; from a graph: %t", size, len(got.Scores), got.FromGraph)
		}
		for lane, want := range run(t, e, plain) {
			if scores := got.Scores[lane*size.drafts:][:size.drafts-1]; !reflect.DeepEqual(scores, want.Scores) {
				t.Fatalf("%+v: lane %d has the scores %v, and without drafts %v", size, lane, scores, want.Scores)
			}
		}
	}
}

func TestADraftThatIsNotANumberSpoilsNoEarlierRow(t *testing.T) {
	gputest.NeedSimulatedH100(t)
	const vocab, poisoned = 300, 7
	for name, test := range map[string]struct {
		dtype    kernels.DType
		headSize int
	}{"bfloat16": {kernels.BF16, 64}, "float16": {kernels.F16, 64}, "wide heads": {kernels.BF16, 256}} {
		p := testprogram.Qwen3(testprogram.Sizes{Heads: 6, KVHeads: 2, HeadSize: test.headSize, Vocab: vocab})
		embed := p.Ops[0].(*program.Embed)
		cols := embed.Table.Cols()
		table := noise(1, vocab*cols)
		table[poisoned*cols] = float32(math.NaN())
		embed.Table = matrixOf(table, vocab, cols)
		d := openDevice(t, Options{DType: test.dtype, DisableGraphs: true})
		e := start(t, compute.Untimed(d), p, limits{rows: 3, lanes: 1, context: 3, slots: 3, drafts: 1})
		scoreOf := func(drafts int, tokens ...int32) step.Logprob {
			seq := step.Seq{Rows: int32(len(tokens)), Slots: count(0, len(tokens)), Sample: true, Logprobs: true, DraftKeys: make([]uint64, drafts)}
			return run(t, e, &step.Batch{Tokens: tokens, Seqs: []step.Seq{seq}})[0].Scores[0].Logprob
		}
		// With one row before it the draft decodes, and with two it is in a prefill.
		for _, prompt := range [][]int32{{1}, {1, 2}} {
			if got, want := scoreOf(1, append(prompt, poisoned)...), scoreOf(0, prompt...); got != want {
				t.Errorf("%s: after %v it gives %v with the draft, and %v without", name, prompt, got, want)
			}
		}
		// A drafter relies on this to notice that its KV is spoilt.
		if got := scoreOf(0, poisoned, 1); !math.IsInf(float64(got.Value), -1) {
			t.Errorf("%s: a row that attends to NaN gives %v", name, got)
		}
	}
}
