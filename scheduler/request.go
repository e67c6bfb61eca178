package scheduler

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

type place uint8

const (
	nowhere place = iota
	awaitingGrammar
	waiting
	// parked is out of the queue, to wait for the disk.
	parked
	running
)

// request is a live request. While it runs, its positions are:
//
//	[0, planned)                    have KV, or will once the step in flight is done
//	[planned, len(ids)+pending)     are still to be computed: the rest of a prefill, or one decode row
type request struct {
	wire.Request
	place place
	// number orders requests by arrival.
	number  uint64
	arrival time.Duration
	// rank is Priority turned so that higher is always better, and 0 without priority scheduling.
	rank int
	// ids is the prompt and the output that the host has seen.
	ids []int32
	// scored is the next prompt position that needs a score, or the prompt's length if none does.
	scored int
	// admitted is set once the request has held a lane, and counted once its cache hit has been reported.
	admitted, counted bool
	sampler           *sampler
	// drafts is nil until the request decodes with speculation.
	drafts *draftState

	call *call
	// grammar is nil without a Grammar, and private unless the request bypasses the cache with other choices.
	grammar *grammarUse
	private *privateSpace

	disk diskUse

	// cursor and randomRank belong to the queue.
	cursor     radix.Cursor
	randomRank int32

	// The rest is meaningful only while running.
	hold    *radix.Request
	lane    int32
	planned int
	// slotsSent is how many positions of the lane's slot table are filled.
	slotsSent int
	// matched is how many positions had KV in the tree at admission. For a model that forgets,
	// resumedAt may be less, and the request then writes the same KV to those pages again.
	matched, resumedAt int
	// admission waits here until the matched prefix is on the device, since a restore may fail.
	admission *wire.Admission
	// decoding is set once the last chunk is planned.
	decoding bool
	// pending counts tokens that were sampled in steps not yet applied.
	pending int
}

// checkRequest keeps the scheduler's invariants whatever the front end lets through. It passes over
// the long lists that r shares with a request that has been checked.
func checkRequest(r, checked *wire.Request, info wire.Info) error {
	lists := [][]int32{r.Output, r.StopTokens, r.Logprobs.Probes}
	if !wire.Same(r.Prompt, checked.Prompt) {
		lists = append(lists, r.Prompt)
	}
	if r.Grammar != nil {
		lists = append(lists, r.Grammar.EndTokens)
	}
	var biased []int32
	if !wire.Same(r.Sampling.Bias, checked.Sampling.Bias) {
		for _, bias := range r.Sampling.Bias {
			biased = append(biased, bias.Token)
		}
	}
	for _, ids := range append(lists, biased) {
		for _, id := range ids {
			if id < 0 || int(id) >= info.Vocab {
				return fmt.Errorf("the token id %d is outside the vocabulary of %d", id, info.Vocab)
			}
		}
	}
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt is empty")
	case info.EmbeddingSize > 0 && (r.MaxTokens > 0 || r.Logprobs.PromptFrom > 0):
		return errors.New("an embedding model can neither generate nor score")
	case r.MaxTokens < len(r.Output) || r.MaxTokens > info.ContextTokens-len(r.Prompt):
		return fmt.Errorf("a prompt of %d tokens and an output of %d do not fit the context of %d",
			len(r.Prompt), r.MaxTokens, info.ContextTokens)
	case r.Logprobs.Top < 0 || r.Logprobs.Top > step.MaxTop || len(r.Logprobs.Probes) > step.MaxProbes:
		return fmt.Errorf("a score can list at most %d top tokens and %d named ones", step.MaxTop, step.MaxProbes)
	}
	return nil
}

func newRequest(submitted *wire.Request, number uint64, config *Config) *request {
	r := &request{Request: *submitted, number: number, arrival: config.Clock(), scored: len(submitted.Prompt)}
	// The choices of one prompt may share its array, so ids is clipped and copies when it first grows.
	r.ids = append(slices.Clip(r.Prompt), r.Output...)
	r.BypassCache = r.BypassCache || config.DisableCache
	// Halving the range keeps differences between priorities from overflowing.
	r.Priority = min(max(r.Priority, math.MinInt/2), math.MaxInt/2)
	if config.LowPriorityFirst {
		r.Priority = -r.Priority
	}
	if config.Priorities {
		r.rank = r.Priority
	}
	if from := r.Logprobs.PromptFrom; from >= 1 {
		r.scored = min(from, len(r.Prompt))
	}
	r.Logprobs.Top = min(r.Logprobs.Top, int32(config.Info.Vocab))
	return r
}

func (r *request) generated() int { return len(r.ids) - len(r.Prompt) }

// wantsToken reports whether the output, with the tokens under way, is still short of its limit.
func (r *request) wantsToken() bool { return r.generated()+r.pending < r.MaxTokens }

func (r *request) namespace() radix.Namespace {
	if r.private != nil {
		return r.private.name
	}
	return radix.Namespace(r.Namespace)
}

// usesTree reports whether the request reads and writes the tree, if only a private namespace of it.
func (r *request) usesTree() bool { return !r.BypassCache || r.private != nil }

// matchable returns the part of ids that may come from the cache. The rest must run, because its
// logits are needed: the last token always, and the tokens before those that need a score.
func (r *request) matchable() []int32 {
	switch {
	case !r.usesTree():
		return nil
	case r.scored < len(r.Prompt):
		return r.ids[:r.scored-1]
	}
	return r.ids[:len(r.ids)-1]
}

func (r *request) stopsAt(token int32) bool {
	return slices.Contains(r.StopTokens, token) || r.Grammar != nil && slices.Contains(r.Grammar.EndTokens, token)
}

// accept takes note of the output's count-th token, and returns the request's end if it is the last.
func (r *request) accept(token int32, count int) *wire.Finish {
	stops := r.stopsAt(token)
	switch {
	case stops && (r.Grammar == nil || r.sampler.complete()):
		return &wire.Finish{Reason: wire.FinishStop}
	case stops || r.sampler != nil && !r.sampler.accept(token, count):
		// The mask was empty, so the model's token means nothing.
		return &wire.Finish{Reason: wire.FinishRefused, Message: "the grammar needs a token that is a stop token or not in the vocabulary"}
	case count >= r.MaxTokens:
		return &wire.Finish{Reason: wire.FinishLength}
	}
	return nil
}

// sampling returns how to choose the token at a position.
func (r *request) sampling(position int) step.Sampling {
	given := &r.Sampling
	if given.Temperature == 0 {
		return step.Sampling{}
	}
	return step.Sampling{
		Temperature: given.Temperature, TopK: given.TopK, TopP: given.TopP, MinP: given.MinP,
		Key: step.NoiseKey(given.Seed, given.Choice, position),
	}
}
