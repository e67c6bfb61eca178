package api

import (
	"cmp"
	"math"
	"slices"

	"radish/internal/step"
)

// GenerateRequest is a request to /generate.
type GenerateRequest struct {
	Generation
	ReturnTextInLogprobs bool
	ReturnPromptTokenIDs bool
	// RequireReasoning says that the output begins with reasoning, which a constraint must leave free.
	RequireReasoning bool
}

// DecodeGenerate reads the body of a request to /generate.
func DecodeGenerate(body []byte, defaults Sampling) (*GenerateRequest, error) {
	in := generateInput{defaults: defaults}
	warnings, err := decode(body, in.fields(), in.finish)
	if err != nil {
		return nil, err
	}
	in.request.Warnings = warnings
	return &in.request, nil
}

// generateInput is a GenerateRequest while it is being read.
type generateInput struct {
	request    GenerateRequest
	generation generationInput
	defaults   Sampling

	texts         batch[Prompt]
	ids           batch[Prompt]
	sampling      batch[Sampling]
	returnLogprob batch[bool]
	logprobStart  batch[int]
	topLogprobs   batch[int]
	logprobTokens batch[[]int32]
}

// samplingParams reads one object of sampling_params.
func (in *generateInput) samplingParams() rule[Sampling] {
	return rule[Sampling]{
		schema: func() schema { return new(samplingInput).nativeFields().schema() },
		read: func(d *decoder) (Sampling, error) {
			params := samplingInput{Sampling: in.defaults}
			if err := params.nativeFields().read(d); err != nil {
				return Sampling{}, err
			}
			err := params.finish(d, "min_new_tokens")
			return params.Sampling, err
		},
	}
}

func (in *generateInput) fields() fields {
	own := fields{
		bind("text", &in.texts, textPrompts),
		bind("input_ids", &in.ids, idsPrompts),
		bind("sampling_params", &in.sampling, perPrompt(in.samplingParams())),
		bind("return_logprob", &in.returnLogprob, perPrompt(boolean)),
		bind("logprob_start_len", &in.logprobStart, perPrompt(integer(-1, math.MaxInt32))),
		bind("top_logprobs_num", &in.topLogprobs, perPrompt(topCount)),
		bind("token_ids_logprob", &in.logprobTokens, batchOf(tokenIDs(step.MaxProbes), maxChoices, nestedList)),
		bind("return_text_in_logprobs", &in.request.ReturnTextInLogprobs, boolean),
		bind("return_prompt_token_ids", &in.request.ReturnPromptTokenIDs, boolean),
		bind("require_reasoning", &in.request.RequireReasoning, boolean),
	}
	return slices.Concat(own, in.generation.fields(), unusedGenerateFields, foreignFields, warnOfOthers)
}

var unusedGenerateFields = slices.Concat(
	unsupported(onlyText, "input_embeds", "image_data", "video_data", "audio_data", "positional_embed_overrides"),
	unsupported(noAdapters, "lora_id"),
	unsupported(noInternals, "return_entropy", "return_indexer_topk"),
	unsupported(noWatermark, "watermark"),
	unsupported("only max_new_tokens limits reasoning", "max_thinking_tokens"),
	unsupported("a request ends with its connection", "background"),
	unsupported("give json_schema or regex inside sampling_params",
		"json_schema", "regex", "ebnf", "structural_tag", "response_format",
		"guided_json", "guided_regex", "guided_choice", "structured_outputs"),
	ignored("model", "log_metrics", "no_logs", "return_bytes", "return_spec_tokens_details"),
)

func (in *generateInput) finish(d *decoder) error {
	prompts := in.texts
	switch {
	case in.texts.values != nil && in.ids.values != nil:
		return Invalid("input_ids", "cannot be combined with text")
	case in.ids.values != nil:
		prompts = in.ids
	case in.texts.values == nil:
		return Invalid("text", "or input_ids is required")
	}
	if err := in.generation.finish(prompts, Item{Sampling: in.defaults}); err != nil {
		return err
	}
	in.request.Generation = in.generation.Generation
	items := in.request.Items
	count := len(items)
	err := cmp.Or(
		in.sampling.distribute("sampling_params", count, func(i int, s Sampling) { items[i].Sampling = s }),
		in.returnLogprob.distribute("return_logprob", count, func(i int, on bool) { items[i].Logprobs.Output = on }),
		in.topLogprobs.distribute("top_logprobs_num", count, func(i, top int) { items[i].Logprobs.Top = top }),
		in.logprobTokens.distribute("token_ids_logprob", count, func(i int, ids []int32) { items[i].Logprobs.TokenIDs = ids }),
		in.logprobStart.distribute("logprob_start_len", count, func(i, start int) {
			items[i].Logprobs.Prompt = start >= 0
			items[i].Logprobs.PromptStart = max(start, 0)
		}),
	)
	if err != nil {
		return err
	}
	dropUnusedLogprobOptions(d, items)
	return in.request.checkChoices("sampling_params.n")
}

// dropUnusedLogprobOptions clears the options of the items that return no logprobs.
func dropUnusedLogprobOptions(d *decoder, items []Item) {
	first := items[0].Logprobs
	anyReturned := slices.ContainsFunc(items, func(item Item) bool { return item.Logprobs.Output })
	if !anyReturned && (first.Top > 0 || len(first.TokenIDs) > 0) {
		d.warn("top_logprobs_num and token_ids_logprob are ignored: they need return_logprob to be true")
	}
	for i := range items {
		if !items[i].Logprobs.Output {
			items[i].Logprobs = Logprobs{}
		}
	}
}
