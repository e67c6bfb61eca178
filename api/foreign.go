package api

import (
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
)

// This file lists the fields that clients of OpenAI, vLLM and llama.cpp send, and that Radish does not
// implement. A field that would change the reply's content is refused. One that would only add figures to
// the reply gets a warning. The fields that Radish implements under another name stand beside its own.

// neutralValues describes the values with which a field has no effect.
type neutralValues struct {
	description string
	contains    func(raw []byte) bool
}

func equalTo(neutral float64) neutralValues {
	return numbersWhere(fmt.Sprint(neutral), func(value float64) bool { return value == neutral })
}

func atMost(limit float64) neutralValues {
	return numbersWhere(fmt.Sprint("at most ", limit), func(value float64) bool { return value <= limit })
}

func atLeast(limit float64) neutralValues {
	return numbersWhere(fmt.Sprint("at least ", limit), func(value float64) bool { return value >= limit })
}

var negative = numbersWhere("negative", func(value float64) bool { return value < 0 })

func numbersWhere(description string, isNeutral func(float64) bool) neutralValues {
	return neutralValues{description: description, contains: func(raw []byte) bool {
		value, err := strconv.ParseFloat(string(raw), 64)
		return err == nil && isNeutral(value)
	}}
}

// theString is neutral for a string, and for a list of nothing else.
func theString(neutral string) neutralValues {
	return neutralValues{description: strconv.Quote(neutral), contains: func(raw []byte) bool {
		var list []string
		if raw[0] != '[' {
			raw = fmt.Appendf(nil, "[%s]", raw)
		}
		err := json.Unmarshal(raw, &list)
		return err == nil && !slices.ContainsFunc(list, func(item string) bool { return item != neutral })
	}}
}

// noPatternSize is neutral for vLLM's repetition_detection.
var noPatternSize = neutralValues{description: "its max_pattern_size is 0", contains: func(raw []byte) bool {
	var detection struct {
		MaxPatternSize int `json:"max_pattern_size"`
	}
	return json.Unmarshal(raw, &detection) == nil && detection.MaxPatternSize == 0
}}

// Reasons that several fields share.
const (
	onlyText       = "Radish takes only text and token ids"
	noAdapters     = "Radish serves no LoRA adapters"
	noBeamSearch   = "Radish has no beam search"
	noClientCode   = "Radish runs no client code"
	noGrammars     = "constrain the output with a JSON Schema or a regex"
	noInternals    = "Radish returns no model internals"
	noSplitServers = "Radish does not split prefill and decode across servers"
	noWatermark    = "Radish does not watermark"
	ownSamplers    = "sample with temperature, top_k, top_p and min_p"
	ownPenalties   = "use frequency_penalty, presence_penalty or repetition_penalty"
	ownWhitespace  = "Radish has one rule for the white space in JSON"
)

// foreignFields applies to every route that generates.
var foreignFields = slices.Concat(openAIOnlyFields, vLLMOnlyFields, llamaCppOnlyFields)

var openAIOnlyFields = slices.Concat(
	unsupported("Radish writes only text", "audio"),
	unsupportedUnless(theString("text"), "Radish writes only text", "modalities"),
	unsupported("Radish has no moderation model", "moderation"),
	unsupportedUnless(theString("medium"), "ask for the length that you want in the prompt", "verbosity"),
	// Even an empty object switches the search on.
	inspected([]string{"web_search_options"}, "Refused unless null.", func(d *decoder, _ []byte) error {
		return d.invalid("is not supported: Radish does not search the web")
	}),
	notApplied("Radish stores no replies", "store"),
	ignored("user", "metadata", "safety_identifier", "service_tier", "prediction",
		"prompt_cache_options", "prompt_cache_retention"),
)

var vLLMOnlyFields = slices.Concat(
	unsupported(noBeamSearch, "use_beam_search"),
	unsupported(noGrammars, "guided_grammar"),
	unsupported(ownWhitespace, "guided_whitespace_pattern"),
	unsupported("use logit_bias, or a regex", "allowed_token_ids", "bad_words"),
	unsupported("use echo and logprobs on /v1/completions", "prompt_logprobs"),
	unsupported("use token_ids_logprob on /generate", "logprob_token_ids"),
	unsupported("use return_token_ids", "return_tokens_as_token_ids", "return_prompt_text"),
	unsupported(onlyText, "prompt_embeds"),
	unsupported(noClientCode, "logits_processors", "vllm_xargs"),
	unsupported(noSplitServers, "kv_transfer_params", "ec_transfer_params"),
	unsupported(noWatermark, "watermarking"),
	unsupportedUnless(noPatternSize, ownPenalties, "repetition_detection"),
	unsupportedUnless(negative, "only the maximum length limits reasoning",
		"thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"),
	notApplied("the reply has weight_versions for its first choice", "return_weight_versions"),
	// These tune a feature that is refused, or only label the request.
	ignored("length_penalty", "early_stopping", "guided_decoding_backend", "mm_processor_kwargs", "media_io_kwargs",
		"routed_experts_prompt_start", "return_token_offsets", "request_id"),
)

var llamaCppOnlyFields = slices.Concat(
	unsupported(noGrammars, "grammar", "grammar_lazy"),
	unsupported(noAdapters, "lora"),
	unsupportedUnless(atLeast(1), ownSamplers, "typical_p", "tfs_z"),
	unsupportedUnless(atMost(0), ownSamplers, "mirostat", "mirostat_mode", "dynatemp_range", "xtc_probability", "top_n_sigma"),
	unsupportedUnless(negative, ownSamplers, "adaptive_target"),
	unsupportedUnless(atMost(1), ownSamplers, "min_keep"),
	unsupportedUnless(equalTo(0), ownPenalties, "dry_multiplier"),
	unsupportedUnless(equalTo(0), "use logprobs", "n_probs"),
	unsupported("logprobs are those of the raw logits", "post_sampling_probs"),
	unsupportedUnless(equalTo(0), "use stop_regex", "n_indent"),
	unsupportedUnless(atMost(0), "use the maximum length", "t_max_predict_ms"),
	unsupportedUnless(theString("input_ids"), "name the tokens of logit_bias by their ids", "logit_bias_type"),
	unsupported("use return_token_ids", "return_tokens"),
	unsupported("a reply always has all of its fields", "response_fields"),
	notApplied("the order is always penalties, temperature, then top_k, top_p and min_p", "samplers"),
	notApplied("/generate's meta_info has the timings", "timings_per_token", "return_progress", "verbose"),
	// These tune a sampler that is refused, or say how llama.cpp is to use its own cache.
	ignored("mirostat_tau", "mirostat_eta", "dynatemp_exponent", "xtc_threshold", "adaptive_decay",
		"dry_base", "dry_allowed_length", "dry_penalty_last_n", "dry_sequence_breakers", "grammar_triggers",
		"n_keep", "n_discard", "n_cache_reuse", "id_slot", "backend_sampling"),
)
