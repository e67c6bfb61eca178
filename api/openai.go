package api

import (
	"math"
	"slices"

	"radish/internal/model/bounds"
)

// OpenAI is what chat and completion requests have in common.
type OpenAI struct {
	Generation
	// Model is echoed in the reply. It is empty if the request names none.
	Model string

	// IncludeUsage is nil if the server's default applies.
	IncludeUsage    *bool
	ContinuousUsage bool

	ReturnTokenIDs            bool
	ReturnCachedTokensDetails bool
	ReturnCacheMiss           bool
	ReturnSpecTokensDetails   bool
}

// openAIInput is an OpenAI while it is being read.
type openAIInput struct {
	request    OpenAI
	generation generationInput
	sampling   samplingInput

	maxCompletionTokens int
	// penaltyWindow is llama.cpp's repeat_last_n.
	penaltyWindow *int
}

var (
	// openAITopK also takes 0, by which vLLM and llama.cpp mean all tokens.
	openAITopK = mapped(integer(bounds.AllTokens, math.MaxInt32), func(k int) int {
		if k == 0 {
			return bounds.AllTokens
		}
		return k
	})
	// openAISeed reads -1 as vLLM and llama.cpp do: the server is to draw a seed.
	openAISeed = rule[*uint64]{schema: seed.schema, read: func(d *decoder) (*uint64, error) {
		isNegative := d.firstByte() == '-'
		value, err := seed.read(d)
		if err != nil || isNegative && value == math.MaxUint64 {
			return nil, err
		}
		return &value, nil
	}}
)

// lengthLimit takes a number of tokens, or -1, by which llama.cpp means all that fit.
func lengthLimit(least int) rule[int] {
	count := integer(least, math.MaxInt32)
	unlimited := mapped(integer(-1, -1), func(int) int { return AllThatFits })
	isNegative := func(d *decoder) bool { return d.firstByte() == '-' }
	return choose(isNegative, unlimited, count)
}

// fields lists the shared fields, for a route on which max_tokens is at least leastMaxTokens.
func (in *openAIInput) fields(leastMaxTokens int) fields {
	r := &in.request
	s := &in.sampling
	streamOptions := slices.Concat(
		fields{
			bind("include_usage", &r.IncludeUsage, optional(boolean)),
			bind("continuous_usage_stats", &r.ContinuousUsage, boolean),
		},
		ignored("include_obfuscation"),
		warnOfOthers,
	)
	own := fields{
		bind("model", &r.Model, name),
		s.maxTokens("max_tokens", lengthLimit(leastMaxTokens)),
		bind("max_completion_tokens", &in.maxCompletionTokens, integer(1, math.MaxInt32)),
		bind("min_tokens", &s.MinTokens, tokenCount),
		bind("top_p", &s.TopP, number(bounds.Probability)),
		bind("top_k", &s.TopK, openAITopK),
		bind("seed", &s.Seed, openAISeed),
		nested("stream_options", streamOptions...),
		bind("return_token_ids", &r.ReturnTokenIDs, boolean),
		bind("return_cached_tokens_details", &r.ReturnCachedTokensDetails, boolean),
		bind("return_cache_miss", &r.ReturnCacheMiss, boolean),
		bind("return_spec_tokens_details", &r.ReturnSpecTokensDetails, boolean),
	}
	return slices.Concat(own, in.generation.fields(), s.sharedFields(), s.constraints.openAIFields(),
		in.otherServersFields(), foreignFields, warnOfOthers)
}

// otherServersFields lists the fields of vLLM and llama.cpp that Radish implements.
func (in *openAIInput) otherServersFields() fields {
	s := &in.sampling
	encoding := &in.generation.Encoding
	keepsStart := mapped(enum("left", "right"), func(side string) bool { return side == "right" })
	return fields{
		bind("include_stop_str_in_output", &s.NoStopTrim, boolean).aliasOf("no_stop_trim"),
		bind("add_special_tokens", &encoding.AddSpecialTokens, optional(boolean)),
		bind("truncate_prompt_tokens", &encoding.TruncateTo, lengthLimit(1)),
		bind("truncation_side", &encoding.TruncationKeepsStart, keepsStart),

		s.maxTokens("n_predict", lengthLimit(0)).aliasOf("max_tokens"),
		bind("n_cmpl", &s.N, sampleCount).aliasOf("n"),
		bind("repeat_penalty", &s.RepetitionPenalty, number(bounds.RepetitionPenalty)).aliasOf("repetition_penalty"),
		bind("repeat_last_n", &in.penaltyWindow, optional(integer(-1, math.MaxInt32))),
		bind("cache_prompt", &in.generation.BypassCache, negated).aliasOf("bypass_cache"),
	}
}

// finish completes in.request, given the route's prompts and the logprobs that it asks for.
func (in *openAIInput) finish(d *decoder, prompts batch[Prompt], logprobs Logprobs) error {
	s := &in.sampling
	if in.maxCompletionTokens > 0 {
		s.MaxTokens = in.maxCompletionTokens
		s.MaxTokensField = "max_completion_tokens"
	}
	in.applyPenaltyWindow(d)
	if err := s.finish(d, "min_tokens"); err != nil {
		return err
	}
	if err := in.generation.finish(prompts, Item{Sampling: s.Sampling, Logprobs: logprobs}); err != nil {
		return err
	}
	in.request.Generation = in.generation.Generation
	return in.request.checkChoices("n")
}

// applyPenaltyWindow switches the penalties off for a window of 0 tokens. Radish has no other window.
func (in *openAIInput) applyPenaltyWindow(d *decoder) {
	s := &in.sampling
	hasPenalty := s.RepetitionPenalty != 1 || s.FrequencyPenalty != 0 || s.PresencePenalty != 0
	switch {
	case in.penaltyWindow == nil || !hasPenalty:
	case *in.penaltyWindow == 0:
		s.RepetitionPenalty = 1
		s.FrequencyPenalty = 0
		s.PresencePenalty = 0
	default:
		d.warn("repeat_last_n is ignored: penalties count all of the output, and none of the prompt")
	}
}
