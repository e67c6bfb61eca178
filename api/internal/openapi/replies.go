package openapi

// generationSchemas describes the replies of chat, completions, /generate and embeddings, and their errors.
func generationSchemas() object {
	matched := either(count, text, null)
	reasons := []any{"stop", "length", "abort"}
	chatReason := oneOf(append([]any{"tool_calls", "function_call"}, reasons...)...)
	chatLogprob := record(tokenLogprob, object{"top_logprobs": listOf(record(tokenLogprob))})
	chatChoice := object{
		"index": count, "matched_stop": matched, "meta_info?": ref("MetaInfo"),
		"prompt_token_ids? response_token_ids?": ids,
		"logprobs":                              orNull(record(object{"content": listOf(chatLogprob), "refusal": null})),
	}
	completionChoice := object{
		"index": count, "text": text, "matched_stop": matched, "prompt_token_ids? token_ids?": ids,
		"logprobs": orNull(record(object{
			"text_offset": listOf(count), "tokens": listOf(text), "token_logprobs": listOf(orNull(number)),
			"top_logprobs": listOf(orNull(object{"type": "object", "additionalProperties": number})),
		})),
	}
	whole := object{"usage": ref("Usage"), "metadata": record(object{"weight_version": text}), "weight_versions": weightVersions}
	chunk := object{"usage": orNull(ref("Usage"))}
	flatError := object{"object": oneOf("error"), "message type": text, "param": orNull(text), "code": integer}

	return object{
		"ChatCompletion": envelope("chat.completion", whole, record(chatChoice, object{
			"finish_reason": chatReason,
			"message":       record(calls(text), object{"role": oneOf("assistant"), "content": text, "reasoning_content": orNull(text), "refusal": null}),
		})),
		"ChatChunk": envelope("chat.completion.chunk", chunk, record(chatChoice, object{
			"finish_reason": orNull(chatReason),
			"delta":         record(calls(orNull(text)), object{"role?": oneOf("assistant"), "content reasoning_content": orNull(text)}),
		})),
		"Completion":      envelope("text_completion", whole, record(completionChoice, object{"finish_reason": oneOf(reasons...)})),
		"CompletionChunk": envelope("text_completion", chunk, record(completionChoice, object{"finish_reason": orNull(oneOf(reasons...))})),
		"Generation": record(object{
			"text": text, "output_ids prompt_token_ids?": ids, "index?": count, "meta_info": ref("MetaInfo"),
		}),
		"Embeddings": record(object{
			"object": oneOf("list"), "model": text, "sglext?": extension,
			"data":  listOf(record(object{"object": oneOf("embedding"), "index": count, "embedding": either(listOf(number), text)})),
			"usage": record(object{"prompt_tokens total_tokens": count, "prompt_tokens_details": record(object{"cached_tokens": count})}),
		}),
		"MetaInfo": metaInfo(),
		"Usage": record(object{
			"prompt_tokens completion_tokens total_tokens reasoning_tokens": count,

			"prompt_tokens_details":     record(object{"cached_tokens": count}),
			"completion_tokens_details": record(object{"reasoning_tokens": count}),
		}),
		"CachedTokens": record(object{"device host storage?": count, "storage_backend?": oneOf("file")}),
		"Speculation":  record(speculationFigures("")),
		"CacheMiss":    orNull(record(object{"reason": oneOf("bypassed", "no_state", "evicted", "diverged", "new"), "at_token": count})),
		"Error":        record(flatError, object{"error": record(object{"message type": text, "param code": orNull(text)})}),
		"ErrorEvent":   record(object{"error": record(flatError)}),
		"Unauthorized": record(object{"error": oneOf("Unauthorized"), "message?": text}),
	}
}

var (
	tokenLogprob   = object{"token": text, "bytes": ids, "logprob": number}
	weightVersions = listOf(record(object{"version": text, "start end": count}))
	extension      = record(object{
		"cache_miss": ref("CacheMiss"), "cache_misses?": listOf(ref("CacheMiss")), "cached_tokens_details?": ref("CachedTokens"),
		"spec_tokens_details?": either(ref("Speculation"), listOf(ref("Speculation"))),
	})
)

func envelope(kind string, members, choice object) object {
	return record(members, object{
		"id model": text, "object": oneOf(kind), "created": integer, "choices": listOf(choice),
		"sglext?": extension,
	})
}

// calls describes a message's tool calls. In a stream, only a call's first piece has its id and name.
func calls(identity object) object {
	function := record(object{"name": identity, "arguments": text})
	return object{
		"function_call?": function,
		"tool_calls?":    listOf(record(object{"id": identity, "index": count, "type": oneOf("function"), "function": function})),
	}
}

func metaInfo() object {
	triples := listOf(object{
		"type": "array", "description": "A logprob, a token id and the token's text.",
		"prefixItems": []object{orNull(number), count, orNull(text)}, "minItems": 3, "maxItems": 3,
	})
	return record(object{
		"id weight_version": text,
		"finish_reason": either(null,
			record(object{"type": oneOf("stop"), "matched": either(count, text)}),
			record(object{"type": oneOf("length"), "length": count}),
			record(object{"type": oneOf("abort"), "message": text, "status_code? err_type?": null}),
		),
		"cached_tokens_details": ref("CachedTokens"),
		"cache_miss":            ref("CacheMiss"),
		"weight_versions?":      weightVersions,
		"dp_rank":               null,
	}, object{
		"prompt_tokens completion_tokens reasoning_tokens cached_tokens num_retractions": count,

		"queue_time? first_token_latency? e2e_latency? decode_throughput?":         number,
		"request_received_ts? api_server_dispatch_finish_ts? request_finished_ts?": number,
		"forward_entry_time? prefill_finished_time? response_sent_to_client_ts?":   number,
	}, object{
		"input_token_logprobs? output_token_logprobs?":         triples,
		"input_top_logprobs? output_top_logprobs?":             listOf(orNull(triples)),
		"input_token_ids_logprobs? output_token_ids_logprobs?": listOf(orNull(triples)),
		"output_token_logprobs_length?":                        count,
	}, speculationFigures("?"))
}

// speculationFigures describes a choice's counts of drafts. The suffix "?" makes each optional.
func speculationFigures(suffix string) object {
	figures := object{}
	for name, schema := range map[string]object{
		"spec_verify_ct": count, "spec_num_proposed_drafts": count, "spec_num_correct_drafts": count,
		"spec_accept_length": number, "spec_accept_rate": number, "spec_correct_drafts_histogram": listOf(count),
	} {
		figures[name+suffix] = schema
	}
	return figures
}

// informationSchemas describes the replies of the routes that do not generate.
func informationSchemas() object {
	return object{
		"Model":       record(object{"id owned_by root": text, "object": oneOf("model"), "created max_model_len": count, "parent": null}),
		"ModelList":   record(object{"object": oneOf("list"), "data": listOf(ref("Model"))}),
		"Tokenized":   record(object{"tokens": either(ids, listOf(ids)), "count": either(count, listOf(count)), "max_model_len": count}),
		"Detokenized": record(object{"text": either(text, listOf(text))}),
		"ModelInfo": record(object{
			"model_path served_model_name tokenizer_path weight_version disaggregation_mode": text,
			"is_generation has_image_understanding has_audio_understanding":                  boolean,
			"load_format reasoning_parser tool_call_parser model_type":                       orNull(text),
		}, object{"architectures": orNull(listOf(text)), "preferred_sampling_params": object{}, "embedding": null}),
		"ServerInfo": withFlags(object{
			"status launch_command version frontend model_path served_model_name device dtype": text,

			"max_total_num_tokens max_req_input_len context_length page_size max_running_requests": count,
			"caches": record(object{"state_slots window_tokens window_slots": count}),
			"internal_states": listOf(withFlags(object{
				"last_gen_throughput": number, "effective_max_running_requests_per_dp": count,
				"avg_spec_accept_length?": number, "spec_verify_ct? spec_num_proposed_drafts? spec_num_correct_drafts?": count,
				"memory_usage": record(object{"weight kvcache startup_available graph": number, "token_capacity": count}),
			})),
		}),
		"Loads": record(object{"timestamp version accelerator": text, "num_accelerators": count, "loads": listOf(record(object{
			"dp_rank num_running_reqs num_waiting_reqs num_waiting_uncached_tokens":      count,
			"num_used_tokens num_total_tokens max_total_num_tokens max_running_requests": count,
			"token_usage gen_throughput cache_hit_rate utilization":                      number,
		}, object{
			"memory?":      record(object{"weight_gb kv_cache_gb graph_gb": number, "token_capacity": count}),
			"speculative?": record(object{"accept_length accept_rate": number}),
			"queues?":      record(object{"waiting grammar paused retracted": count}),
		}))}),
		"RouterLoad": listOf(record(object{"dp_rank num_reqs num_waiting_reqs num_tokens": count})),
		"CacheInfo": record(object{
			"epoch":          text,
			"pool":           record(object{"total free evictable used host_total host_used": count}),
			"windows states": record(object{"evictable used": count}),
			"disk":           orNull(record(object{"used_bytes max_bytes pending_blocks cached_tokens": count})),
			"tree":           record(object{"namespaces nodes leaves max_depth_tokens max_children shared_tokens": count}),
		}, object{
			"page_size requests prompt_tokens cached_tokens generated_tokens": count,
			"retractions evicted_tokens running waiting restarts":             count,
		}),
	}
}
