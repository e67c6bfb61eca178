package api

import (
	"cmp"
	"fmt"
	"math"
	"slices"
)

// Generation is what the three generation routes have in common.
type Generation struct {
	// Items has an entry for each prompt, and at least one.
	Items []Item
	// Batch says that the prompts came as a list, even a list of one.
	Batch bool
	// RID is the client's id for the whole request, if it gave just one.
	RID string

	Stream      bool
	Priority    int
	BypassCache bool
	Encoding    Encoding
	Labels      Labels

	// Warnings names what the request asks for and does not get.
	Warnings []string
}

// Encoding says how the prompts become token ids. Its zero value is the route's usual way.
type Encoding struct {
	// AddSpecialTokens is nil for the usual choice: a plain prompt gets tokens such as BOS, and a
	// rendered conversation does not.
	AddSpecialTokens *bool
	// TruncateTo, unless 0, is the most tokens of a prompt to keep. AllThatFits keeps as many as leave
	// room for the output.
	TruncateTo int
	// TruncationKeepsStart keeps the first tokens, and not the last.
	TruncationKeepsStart bool
}

// Item is one prompt and all that applies to it.
type Item struct {
	Prompt   Prompt
	Sampling Sampling
	Logprobs Logprobs
	// RID is the client's id for this prompt, if it gave one.
	RID string
	// CacheSalt and ExtraKey select the cache namespace.
	CacheSalt, ExtraKey string
}

// Prompt is token ids, or text if IDs is nil.
type Prompt struct {
	Text string
	IDs  []int32
	// Field is the path of the field that gave the prompt.
	Field string
}

// Logprobs says which log probabilities to return.
type Logprobs struct {
	// Output asks for those of the generated tokens. Without it the other fields are zero.
	Output bool
	// Prompt asks for those of the prompt too, from position PromptStart on.
	Prompt      bool
	PromptStart int
	// Top asks for this many of the likeliest tokens at each position, and TokenIDs for named ones.
	Top      int
	TokenIDs []int32
}

// generationInput is a Generation while it is being read.
type generationInput struct {
	Generation
	rids, salts, extraKeys batch[string]
	conversationID         string
}

func (in *generationInput) fields() fields {
	return slices.Concat(fields{
		bind("stream", &in.Stream, boolean),
		bind("rid", &in.rids, perPrompt(name)),
		bind("cache_salt", &in.salts, perPrompt(orNull(name, ""))),
		bind("extra_key", &in.extraKeys, perPrompt(orNull(name, ""))),
		bind("bypass_cache", &in.BypassCache, boolean),
		bind("priority", &in.Priority, integer(math.MinInt32, math.MaxInt32)),
	}, label("session_id", &in.Labels.Session), label("conversation_id", &in.conversationID),
		label("prompt_cache_key", &in.Labels.CacheKey), unusedSGLangFields)
}

// unusedSGLangFields lists the fields of all three routes that SGLang has and Radish does not implement.
var unusedSGLangFields = slices.Concat(
	unsupported(noAdapters, "lora_path"),
	unsupported(noInternals, "return_hidden_states", "return_routed_experts", "return_sampling_mask"),
	unsupported(noClientCode, "custom_logit_processor"),
	unsupported("send the whole conversation, and the cache reuses its prefix", "session_params"),
	unsupported(noSplitServers, "bootstrap_host", "bootstrap_port", "bootstrap_room"),
	unsupported("logprobs are returned as lists", "return_flat_raw_top_logprobs", "return_flat_raw_output_top_logprobs"),
	ignored("routing_key", "custom_labels", "data_parallel_rank", "routed_dp_rank", "routed_experts_start_len"),
)

var (
	textPrompt = convert(text(maxTextBytes), func(d *decoder, text string) (Prompt, error) {
		if text == "" {
			return Prompt{}, d.invalid("must not be empty")
		}
		return Prompt{Text: text, Field: d.field()}, nil
	})
	idsPrompt = convert(tokenIDs(maxTokens), func(d *decoder, ids []int32) (Prompt, error) {
		if len(ids) == 0 {
			return Prompt{}, d.invalid("must not be empty")
		}
		return Prompt{IDs: ids, Field: d.field()}, nil
	})
	textPrompts = convert(perPrompt(textPrompt), func(d *decoder, prompts batch[Prompt]) (batch[Prompt], error) {
		if len(prompts.values) == 0 {
			return prompts, d.invalid("must not be empty")
		}
		return prompts, nil
	})
	idsPrompts = batchOf(idsPrompt, maxChoices, nestedList)
	// anyPrompts takes a text, a list of ids, or a list of either.
	anyPrompts = choose(func(d *decoder) bool { return d.PeekKind() != '[' || d.firstElement() == '"' }, textPrompts, idsPrompts)
)

// finish makes an item of each prompt: a copy of shared, with the prompt's own id and namespace.
func (in *generationInput) finish(prompts batch[Prompt], shared Item) error {
	in.Batch = prompts.many
	in.Labels.Session = cmp.Or(in.Labels.Session, in.conversationID)
	in.Items = make([]Item, len(prompts.values))
	for i, prompt := range prompts.values {
		in.Items[i] = shared
		in.Items[i].Prompt = prompt
	}
	if !in.rids.many && len(in.rids.values) == 1 {
		in.RID = in.rids.values[0]
	}
	count := len(in.Items)
	return cmp.Or(
		in.salts.distribute("cache_salt", count, func(i int, salt string) { in.Items[i].CacheSalt = salt }),
		in.extraKeys.distribute("extra_key", count, func(i int, key string) { in.Items[i].ExtraKey = key }),
		in.rids.distribute("rid", count, func(i int, rid string) {
			if in.Batch && in.RID != "" {
				rid = fmt.Sprintf("%s_%d", rid, i)
			}
			in.Items[i].RID = rid
		}),
	)
}

// checkChoices bounds the size of a whole batch.
func (g *Generation) checkChoices(field string) error {
	choices := 0
	for i := range g.Items {
		choices += g.Items[i].Sampling.N
	}
	if choices > maxChoices {
		return Invalid(field, "times the number of prompts may be at most %d, not %d", maxChoices, choices)
	}
	return nil
}
