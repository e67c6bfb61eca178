package scheduler

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"radish/internal/grammar"
	"radish/internal/step"
	"radish/internal/wire"
)

// oracle drafts from each request's true answer, and spoils some of the drafts. It also holds the scheduler
// to the contract of step.Proposal.
type oracle struct {
	h *harness
	// wrongShare is the share of drafts that are wrong.
	wrongShare float64
	random     *rand.Rand
	answers    map[uint64]answer
	// asked has the proposals that the next batch must bear out.
	asked []step.Proposal
}

func newOracle(wrongShare float64) *oracle {
	return &oracle{wrongShare: wrongShare, random: rand.New(rand.NewPCG(1, 2)), answers: map[uint64]answer{}}
}

// watch connects the oracle to the harness whose drafter it is.
func (o *oracle) watch(h *harness) {
	o.h = h
	clear(o.answers) // An earlier harness gave its requests the same ids.
	h.onBatch = o.checkBatch
}

func (o *oracle) Draft(proposals []step.Proposal) error {
	s := o.h.s
	if s.inFlight != nil || len(o.asked) > 0 {
		return errors.New("a step is open, or the last proposals had no batch")
	}
	for i := range proposals {
		p := &proposals[i]
		r := s.running[slices.IndexFunc(s.running, func(r *request) bool { return r.lane == p.Lane })]
		if len(p.Tokens) > 0 || len(p.Keys) < 1 || len(p.Keys) > s.config.Info.MaxDrafts || len(p.Slots) != len(p.Keys)+1 {
			return errors.New("a proposal has the wrong lengths")
		}
		if _, isKnown := o.answers[r.ID]; !isKnown {
			o.answers[r.ID] = alone(o.h.t, r.Request)
		}
		rest := o.answers[r.ID].Tokens[len(p.IDs)-len(r.Prompt):]
		for _, token := range rest[:min(len(rest), len(p.Keys))] {
			if o.random.Float64() < o.wrongShare {
				token += 1 + o.random.Int32N(5) // This may even lie outside the vocabulary.
			}
			p.Tokens = append(p.Tokens, token)
		}
		o.asked = append(o.asked, *p)
	}
	return nil
}

func (o *oracle) checkBatch(batch *step.Batch) {
	owners := map[int32]int32{}
	for _, seq := range batch.Seqs {
		for _, slot := range seq.Slots {
			owners[slot] = seq.Lane
		}
	}
	for _, p := range o.asked {
		i := slices.IndexFunc(batch.Seqs, func(seq step.Seq) bool { return seq.Lane == p.Lane })
		if i < 0 {
			o.h.t.Fatalf("lane %d was asked for drafts, and is not in the batch", p.Lane)
		}
		seq := &batch.Seqs[i]
		keys := append([]uint64{seq.Sampling.Key}, seq.DraftKeys...)
		keys = keys[:min(len(keys), len(p.Keys))]
		if int(seq.Start) != len(p.IDs)-1 || seq.Sampling != p.Sampling || !isPrefix(keys, p.Keys) || !isPrefix(seq.Slots, p.Slots) {
			o.h.t.Fatalf("the proposal %+v does not describe the sequence %+v", p, *seq)
		}
		for _, slot := range p.Slots {
			if lane, isUsed := owners[slot]; isUsed && lane != p.Lane {
				o.h.t.Fatalf("slot %d is lane %d's and lane %d's", slot, p.Lane, lane)
			}
			owners[slot] = p.Lane
		}
	}
	o.asked = nil
}

// drawDrafter gives a setup a drafter that is always right, always wrong or random, or else n-grams.
func drawDrafter(t *rapid.T, given *setup) {
	given.MaxDrafts = rapid.IntRange(1, 6).Draw(t, "most drafts")
	given.DraftRows = rapid.IntRange(1, 12).Draw(t, "draft rows")
	given.FixedDraftLength = rapid.IntRange(0, 3).Draw(t, "fixed draft length") > 0
	if given.NGram = rapid.IntRange(0, 3).Draw(t, "n-grams") == 3; given.NGram {
		given.NGramTokens = 200
		return
	}
	given.drafter = newOracle(rapid.SampledFrom([]float64{0, 0.3, 1}).Draw(t, "wrong drafts"))
}

// Each turn of a conversation must find just what it would without speculation.
func TestSpeculationLosesNoCacheHit(t *testing.T) {
	var kept int64
	rapid.Check(t, func(t *rapid.T) {
		plain := setup{Info: wire.Info{
			Vocab: tinyVocab, ContextTokens: 2 * tinyContext, Caches: drawCaches(t),
			PageSize: rapid.SampledFrom([]int{1, 2, 4, 16}).Draw(t, "page size"),
		}}
		drafting := plain
		drawDrafter(t, &drafting)
		r := drawRequest(t)
		r.MaxTokens = tinyContext - len(r.Prompt)

		var hits, cached [2]int
		for i, given := range []setup{plain, drafting} {
			h := newHarness(t, given)
			h.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
			next := slices.Concat(r.Prompt, h.serve(r).Tokens, []int32{1, 2})
			cached[i] = h.stats.EvictableTokens
			hits[i] = h.serve(wire.Request{Prompt: next, MaxTokens: 1, Namespace: r.Namespace}).admission.CachedTokens
			kept += h.stats.KeptDrafts
		}
		equal(t, "the next turn's hit", hits[1], hits[0])
		equal(t, "the slots that the tree holds", cached[1], cached[0])
	})
	if kept == 0 {
		t.Error("no draft was kept")
	}
}

// editRecorder keeps the edits of the last row that was sampled at each position, which is the one that counted.
type editRecorder struct {
	step.Model
	// first is the position that the step's only sequence samples first, and rows how many it samples.
	first, rows int
	edits       map[int][]step.Edit
}

func (e *editRecorder) Forward(batch *step.Batch) error {
	seq := &batch.Seqs[0]
	e.first = int(seq.Start+seq.Rows) - len(seq.DraftKeys)
	e.rows = 1 + len(seq.DraftKeys)
	return e.Model.Forward(batch)
}

func (e *editRecorder) Sample(adjustments []step.Adjustment) error {
	for row := range e.rows {
		e.edits[e.first+row] = nil
	}
	for _, adjustment := range adjustments {
		e.edits[e.first+int(adjustment.Drafts)] = slices.Clone(adjustment.Edits)
	}
	return e.Model.Sample(adjustments)
}

// An edit that is a little wrong seldom changes a token, so the edits themselves are compared.
func TestRowsAfterDraftsGetTheEditsOfPlainDecoding(t *testing.T) {
	var kept int64
	rapid.Check(t, func(t *rapid.T) {
		r := wire.Request{Prompt: []int32{3, 4}, MaxTokens: 30, StopTokens: []int32{tinyEOS, 7}, MinTokens: rapid.IntRange(0, 30).Draw(t, "min tokens")}
		r.Sampling = wire.Sampling{
			Temperature: 1, Seed: rapid.Uint64().Draw(t, "seed"),
			FrequencyPenalty:  rapid.SampledFrom([]float32{0, 0.1, -0.3}).Draw(t, "frequency"),
			PresencePenalty:   rapid.SampledFrom([]float32{0, 0.7}).Draw(t, "presence"),
			RepetitionPenalty: rapid.SampledFrom([]float32{0, 1.1}).Draw(t, "repetition"),
			Bias:              []wire.Bias{{Token: 5, Value: 9}, {Token: 7, Value: 1}}[:rapid.IntRange(0, 2).Draw(t, "biases")],
		}
		plain := setup{Info: wire.Info{Vocab: tinyVocab}}
		drafting := setup{drafter: newOracle(0.2), Options: Options{FixedDraftLength: true}, Info: wire.Info{Vocab: tinyVocab, DraftRows: 6, MaxDrafts: 6}}
		var edits [2][][]step.Edit
		for i, given := range []setup{plain, drafting} {
			h := newHarness(t, given)
			recorder := &editRecorder{Model: h.s.config.Model, edits: map[int][]step.Edit{}}
			h.s.config.Model = recorder
			for generated := range h.serve(r).Tokens {
				edits[i] = append(edits[i], recorder.edits[len(r.Prompt)+generated])
			}
			kept += h.stats.KeptDrafts
		}
		if !slices.EqualFunc(edits[0], edits[1], slices.Equal) {
			t.Fatalf("with drafts the edits are\n%v\nand without\n%v", edits[1], edits[0])
		}
	})
	if kept == 0 {
		t.Error("no draft was kept")
	}
}

// Rejected drafts take pages that plain decoding would not. The manual gives this bound on what that evicts.
func TestDraftsEvictNoMoreThanTheirOwnTokens(t *testing.T) {
	const pool, drafts = 100, 6
	var hits [2]int
	for i, given := range []setup{{}, {drafter: newOracle(1), Options: Options{FixedDraftLength: true}, Info: wire.Info{DraftRows: drafts, MaxDrafts: drafts}}} {
		given.Vocab, given.PoolTokens, given.ContextTokens = tinyVocab, pool, pool
		h := newHarness(t, given)
		old := slices.Repeat([]int32{1}, pool)
		h.serve(wire.Request{Prompt: old})
		r := wire.Request{Prompt: []int32{2, 3}, MaxTokens: 40}
		r.StopTokens = []int32{alone(t, r).Tokens[15]}
		h.serve(r)
		hits[i] = h.serve(wire.Request{Prompt: old}).admission.CachedTokens
	}
	if lost := hits[0] - hits[1]; lost > drafts || hits[0] > pool-2 {
		t.Errorf("the older prompt hits %d tokens with drafts, and %d without", hits[1], hits[0])
	}
}

func TestDraftsFollowAGrammarIntoAndOutOfReasoning(t *testing.T) {
	const letterA, letterB = 1, 2
	var kept int64
	for seed := range uint64(30) {
		r := wire.Request{
			Prompt: []int32{3, 4}, MaxTokens: 40, MinTokens: 30,
			Sampling: wire.Sampling{Temperature: 1, Seed: seed, PresencePenalty: 0.5, Bias: []wire.Bias{{Token: letterA, Value: 14}, {Token: letterB, Value: 14}}},
			Grammar:  &wire.Grammar{Kind: grammar.Regex, Source: "(c[d-k]|lm)+", After: []int32{letterA, letterB}, EndTokens: []int32{tinyEOS}},
		}
		h := newHarness(t, setup{
			drafter: newOracle(0.2), Options: Options{FixedDraftLength: true},
			Info: wire.Info{Vocab: tinyVocab, DraftRows: 6, MaxDrafts: 6},
		})
		h.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
		if got, want := h.serve(r).Tokens, alone(t, r).Tokens; !slices.Equal(got, want) {
			t.Fatalf("seed %d: got %v, want %v", seed, got, want)
		}
		kept += h.stats.KeptDrafts
	}
	if kept < 300 {
		t.Errorf("only %d drafts were kept", kept)
	}
}

// A grammar that cannot go on ends the request with an error, after the same tokens as without drafts.
func TestDraftsBeforeADeadEndAreDelivered(t *testing.T) {
	r := wire.Request{Prompt: []int32{3}, MaxTokens: 20, Grammar: &wire.Grammar{Kind: grammar.Regex, Source: "abcd7", EndTokens: []int32{tinyEOS}}}
	h := newHarness(t, setup{
		drafter: newOracle(0), Options: Options{FixedDraftLength: true},
		Info: wire.Info{Vocab: tinyVocab, DraftRows: 6, MaxDrafts: 6},
	})
	h.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
	got := h.serve(r)
	if !slices.Equal(got.Tokens, []int32{1, 2, 3, 4}) || got.Finish.Reason != wire.FinishRefused || h.stats.KeptDrafts != 3 {
		t.Errorf("got %v and %+v with %d drafts", got.Tokens, got.Finish, h.stats.KeptDrafts)
	}
}

type brokenDrafter struct{}

func (brokenDrafter) Draft([]step.Proposal) error { return errors.New("the device is gone") }

func TestADraftersErrorEndsTheScheduler(t *testing.T) {
	h := newHarness(t, setup{drafter: brokenDrafter{}, Options: Options{FixedDraftLength: true}, Info: wire.Info{DraftRows: 2, MaxDrafts: 2}})
	h.submit(wire.Request{Prompt: prompt(1, 5), MaxTokens: 20})
	for range 5 {
		if _, err := h.s.Step(); err != nil {
			equal(t, "the error", strings.Contains(err.Error(), "the device is gone"), true)
			return
		}
	}
	t.Error("no step failed")
}

// The fake model's answers look random, so only an earlier answer to the same prompt can predict one.
func TestNGramsComeOnlyFromTheSameNamespace(t *testing.T) {
	h := newHarness(t, setup{Options: Options{NGram: true}, Info: wire.Info{Vocab: 100_000, DraftRows: 8, MaxDrafts: 8}})
	isDrafted := func(r wire.Request) bool {
		r.Prompt = prompt(1, 20)
		r.MaxTokens = 40
		before := h.stats.KeptDrafts
		h.serve(r)
		return h.stats.KeptDrafts > before
	}
	salted := wire.Request{Namespace: wire.Namespace{Salt: "s"}}
	equal(t, "a request that bypasses the cache", isDrafted(wire.Request{BypassCache: true}), false)
	equal(t, "after one that bypassed the cache", isDrafted(wire.Request{}), false)
	equal(t, "a repeat", isDrafted(wire.Request{}), true)
	equal(t, "a repeat that bypasses the cache", isDrafted(wire.Request{BypassCache: true}), false)
	equal(t, "another salt", isDrafted(salted), false)
	equal(t, "another tenant", isDrafted(wire.Request{Namespace: wire.Namespace{Tenant: "s"}}), false)
	equal(t, "a repeat with the salt", isDrafted(salted), true)
	h.flush(0)
	h.drain()
	equal(t, "after a flush", isDrafted(salted), false)
}
