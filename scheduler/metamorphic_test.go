package scheduler

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"radish/internal/grammar"
	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

// The metamorphic test's model is small, so that prompts share prefixes and the pool is always full.
const (
	tinyVocab   = 40
	tinyContext = 48
	tinyEOS     = 0
)

// tinyVocabulary gives the ids 1 to 26 the letters a to z.
func tinyVocabulary() *wire.Vocabulary {
	tokens := make([][]byte, tinyVocab)
	for i := range 26 {
		tokens[i+1] = []byte{byte('a' + i)}
	}
	return &wire.Vocabulary{Tokens: tokens}
}

func drawRequest(t *rapid.T) wire.Request {
	oneIn := func(n int, label string) bool { return rapid.IntRange(1, n).Draw(t, label) == n }
	stem := prompt(rapid.IntRange(1, 3).Draw(t, "stem"), rapid.IntRange(0, 30).Draw(t, "stem length"))
	for i := range stem {
		stem[i] %= tinyVocab
	}
	r := wire.Request{Prompt: append(stem, rapid.SliceOfN(rapid.Int32Range(1, 3), 1, 18).Draw(t, "tail")...)}
	r.MaxTokens = rapid.IntRange(0, tinyContext-len(r.Prompt)).Draw(t, "max tokens")
	if r.IgnoreEOS = rapid.Bool().Draw(t, "ignore eos"); !r.IgnoreEOS {
		r.StopTokens = []int32{tinyEOS, 7}
	}
	r.Logprobs = wire.Logprobs{Output: true, Top: 2}
	r.Priority = rapid.IntRange(0, 3).Draw(t, "priority")
	r.BypassCache = oneIn(8, "bypass")
	if oneIn(4, "marked") {
		r.SaveAt = []int32{int32(len(stem))}
	}
	if oneIn(5, "salted") {
		r.Namespace.Salt = "s"
	}
	if oneIn(5, "scored") {
		r.Logprobs.PromptFrom = rapid.IntRange(1, len(r.Prompt)).Draw(t, "scored from")
	}
	if oneIn(3, "sampled") {
		r.Sampling = wire.Sampling{Temperature: 1, Seed: rapid.Uint64Range(0, 3).Draw(t, "seed")}
	}
	if oneIn(4, "adjusted") {
		r.MinTokens = rapid.IntRange(0, r.MaxTokens).Draw(t, "min tokens")
		r.Sampling.FrequencyPenalty = rapid.SampledFrom([]float32{2, 2, 0}).Draw(t, "penalty")
		if !oneIn(3, "unbiased") {
			r.Sampling.Bias = []wire.Bias{{Token: 5, Value: 9}}
		}
	}
	if oneIn(6, "constrained") {
		r.Grammar = &wire.Grammar{Kind: grammar.Regex, Source: "[a-f]{2,5}[g-k]{0,4}", EndTokens: []int32{tinyEOS}}
	}
	return r
}

// drawCall gives some prompts several choices, and a few so many that the call is wide.
func drawCall(t *rapid.T) []wire.Request {
	r := drawRequest(t)
	switch kind := rapid.IntRange(0, 39).Draw(t, "choices"); {
	case kind == 39:
		r.MaxTokens = min(r.MaxTokens, 6)
		r.MinTokens = min(r.MinTokens, r.MaxTokens)
		return choices(r, narrowCallRequests+8)
	case kind >= 32:
		r.BypassCache = kind%2 == 0
		return choices(r, 3)
	}
	return choices(r, 1)
}

// drawCaches gives half of the models a window, a recurrent state or both.
func drawCaches(t *rapid.T) (caches step.Caches) {
	kind := rapid.SampledFrom([]string{"full", "full", "full", "window", "recurrent", "window and recurrent"}).Draw(t, "caches")
	if strings.Contains(kind, "window") {
		caches.WindowTokens = rapid.IntRange(2, 20).Draw(t, "window")
		caches.WindowSlots = rapid.IntRange(1, 3).Draw(t, "window slots")
	}
	if strings.Contains(kind, "recurrent") {
		caches.StateSlots = rapid.IntRange(1, 20).Draw(t, "state slots")
	}
	return caches
}

func drawSetup(t *rapid.T) setup {
	size := rapid.SampledFrom([]int{1, 1, 2, 4, 16}).Draw(t, "page size")
	pages := func(least, most int, label string) int {
		return size * rapid.IntRange((least+size-1)/size, (most+size-1)/size).Draw(t, label)
	}
	policy := rapid.SampledFrom(radix.Policies()).Draw(t, "eviction policy")
	configs := map[string]string{"tlru": `{"threshold": 8}`}
	caches := drawCaches(t)
	leastPool := tinyContext + caches.ExtraPages(size)*size
	hostTokens := rapid.IntRange(0, 1).Draw(t, "has host") * pages(1, 4*leastPool, "host")
	if caches.Forgets() && rapid.Bool().Draw(t, "large host") {
		hostTokens = pages(8*leastPool, 9*leastPool, "host") // A smaller one seldom keeps a save until its reuse.
	}
	transfers := 0
	failEvery := rapid.SampledFrom([]int{math.MaxInt, 3, 10}).Draw(t, "failing transfers")
	given := setup{
		transferFails: func() bool {
			transfers++
			return transfers%failEvery == 0
		},
		Options: Options{
			Order:              rapid.SampledFrom(Orders()).Draw(t, "order"),
			MaxWait:            20 * stepTime,
			Conservativeness:   rapid.SampledFrom([]float64{0.01, 0.3, 1}).Draw(t, "conservativeness"),
			MaxPrefillRequests: rapid.IntRange(0, 2).Draw(t, "prefill requests"),
			Priorities:         rapid.Bool().Draw(t, "priorities"),
			RetractByPriority:  rapid.Bool().Draw(t, "retract by priority"),
			DisableCache:       rapid.IntRange(0, 7).Draw(t, "no cache") == 7,
			DisableOverlap:     rapid.Bool().Draw(t, "no overlap"),
		},
		Info: wire.Info{
			Vocab: tinyVocab, ContextTokens: tinyContext, PageSize: size, Caches: caches,
			PoolTokens: pages(leastPool, 3*leastPool, "pool"), ChunkTokens: pages(1, tinyContext, "chunk"),
			HostTokens: hostTokens,
			MaxRunning: rapid.SampledFrom([]int{1, 2, 3, 4, 6, 8, narrowCallRequests + 4}).Draw(t, "lanes"),
			Device:     rapid.SampledFrom([]string{"cpu", "cuda"}).Draw(t, "device"),
		},
		restorePolls: rapid.IntRange(0, 3).Draw(t, "restore polls"),
		newPolicy: func() radix.Policy {
			made, err := radix.NewPolicy(policy, []byte(configs[policy]))
			if err != nil {
				t.Fatal(err)
			}
			return made
		},
	}
	if rapid.Bool().Draw(t, "speculation") {
		drawDrafter(t, &given)
	}
	return given
}

// alone returns a request's answer from a scheduler that does nothing clever.
func alone(t failer, r wire.Request) answer {
	h := newHarness(t, setup{
		Options: Options{DisableCache: true, DisableOverlap: true},
		Info:    wire.Info{Vocab: tinyVocab, PoolTokens: tinyContext, MaxRunning: 1},
	})
	h.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
	return h.serve(r).answer
}

func isPrefix[T any](part, whole []T) bool {
	return len(part) == 0 || len(part) <= len(whole) && reflect.DeepEqual(part, whole[:len(part)])
}

// A failure prints its seed and the shrunk operations; -rapid.seed repeats it.
func TestAnswersDoNotDependOnScheduling(t *testing.T) {
	// seen counts what must happen for the runs to mean anything.
	seen := map[string]int64{}
	rapid.Check(t, func(t *rapid.T) { checkScheduling(t, newHarness(t, drawSetup(t)), seen) })
	requireSeen(t, seen)
}

// checkScheduling sends a scheduler random traffic, and compares each answer with that of the request alone.
func checkScheduling(t *rapid.T, h *harness, seen map[string]int64) {
	h.s.Handle(&wire.Command{Vocabulary: tinyVocabulary()})
	var requests []wire.Request
	for range 60 {
		switch operation := rapid.IntRange(0, 19).Draw(t, "operation"); {
		case operation < 8:
			call := drawCall(t)
			requests = append(requests, call...)
			h.submitCall(call...)
		case operation < 17:
			for range rapid.IntRange(1, 12).Draw(t, "steps") {
				h.step()
			}
		case operation < 19:
			h.s.Handle(&wire.Command{Abort: []uint64{uint64(len(requests) - rapid.IntRange(0, 4).Draw(t, "abort"))}})
		case h.disk != nil && rapid.IntRange(0, 9).Draw(t, "disk event") > 0:
			h.disk.disturb(t)
		default:
			h.flush(time.Duration(rapid.IntRange(0, 50).Draw(t, "flush")) * stepTime)
		}
	}
	h.drain()

	var prompted, cached int64
	for i, r := range requests {
		got, want := h.replies[uint64(i+1)], alone(t, r)
		cut := got.Finish.Reason == wire.FinishAbort && isPrefix(got.Tokens, want.Tokens) &&
			isPrefix(got.Scores, want.Scores) && isPrefix(got.PromptScores, want.PromptScores)
		if !cut && !reflect.DeepEqual(got.answer, want) {
			t.Fatalf("request %d:\n got %+v\nwant %+v", i+1, got.answer, want)
		}
		if got.admission != nil && !r.Uncounted {
			prompted, cached = prompted+int64(len(r.Prompt)), cached+int64(got.admission.CachedTokens)
		}
	}
	equal(t, "hits counted", h.stats.DeviceHitTokens+h.stats.HostHitTokens+h.stats.DiskHitTokens, cached)
	equal(t, "misses counted", sum(h.stats.MissedTokens[:])+h.stats.NoStateTokens, prompted-cached)
	if h.s.config.DisableCache {
		equal(t, "free without a cache", h.stats.FreeTokens, h.s.config.Info.PoolTokens)
	}
	equal(t, "bad victims", h.s.tree.Counters().BadVictims, 0)
	h.disk.keepThroughFlush()
	h.flush(0)
	h.drain()
	equal(t, "free after a flush", h.stats.FreeTokens, h.s.config.Info.PoolTokens)
	equal(t, "on the host after a flush", h.stats.HostUsedTokens, 0)
	kind := "with full attention"
	if h.s.config.Info.Caches.Forgets() {
		kind = "with a model that forgets"
		seen["misses for want of a state"] += h.stats.NoStateTokens
	}
	seen["retractions "+kind] += h.stats.Retractions
	seen["device hits "+kind] += h.stats.DeviceHitTokens
	seen["host hits "+kind] += h.stats.HostHitTokens
	seen["evictions "+kind] += h.stats.Evictions
	countDrafts(h, requests, seen)
	seen["failed restores"] += int64(h.log.FilterMessageSnippet("transfers from the host tier failed").Len())
}

func requireSeen(t *testing.T, seen map[string]int64) {
	for what, count := range seen {
		if count == 0 && !t.Failed() {
			t.Errorf("the runs were too easy: there were no %s", what)
		}
	}
}

// countDrafts checks a run's counts of drafts, and adds to what has been seen.
func countDrafts(h *harness, requests []wire.Request, seen map[string]int64) {
	var kept int64
	for i, r := range requests {
		count := int64(h.replies[uint64(i+1)].keptDrafts)
		kept += count
		for what, applies := range map[string]bool{
			"of n-grams": h.s.config.NGram, "with a grammar": r.Grammar != nil, "with penalties": r.Sampling.FrequencyPenalty != 0,
			"with noise": r.Sampling.Temperature > 0, "with a model that forgets": h.s.config.Info.Caches.Forgets(),
		} {
			if applies {
				seen["kept drafts "+what] += count
			}
		}
	}
	seen["rejected drafts"] += h.stats.Drafts - h.stats.KeptDrafts
	equal(h.t, "kept drafts", h.stats.KeptDrafts, kept)
	if o, isOracle := h.s.config.Drafter.(*oracle); isOracle && (o.wrongShare == 0 || o.wrongShare == 1) {
		equal(h.t, "drafts of the oracle that were kept", kept, int64(1-o.wrongShare)*h.stats.Drafts)
	}
}

func sum(values []int64) (total int64) {
	for _, value := range values {
		total += value
	}
	return total
}

func TestResumingFromAnyPointGivesTheRestOfTheAnswer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRequest(t)
		whole := alone(t, r)
		r.Output = slices.Clone(whole.Tokens[:rapid.IntRange(0, len(whole.Tokens)).Draw(t, "resumed at")])
		rest := alone(t, r)
		if !slices.Equal(append(r.Output, rest.Tokens...), whole.Tokens) || *rest.Finish != *whole.Finish {
			t.Fatalf("after %v came %+v, but the whole is %+v", r.Output, rest, whole)
		}
	})
}
