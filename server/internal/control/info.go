package control

import (
	"cmp"
	"maps"
	"math"
	"net/http"
	"regexp"
	"runtime"

	"radish/api"
	"radish/internal/version"
)

// Model describes what is served. Empty strings are reported as null.
type Model struct {
	Path, TokenizerPath, ServedName string
	// Dir is the folder that the weights were read from, if Path is a hub id.
	Dir                             string
	Type                            string
	Architectures                   []string
	ReasoningParser, ToolCallParser string
}

// snapshotPattern matches a folder of the hub's cache, which is named after its commit.
var snapshotPattern = regexp.MustCompile(`/snapshots/([0-9a-f]{40})/?$`)

// commit returns the weights' commit on the hub, or nothing for a folder of the user's own.
func (m Model) commit() string {
	if match := snapshotPattern.FindStringSubmatch(cmp.Or(m.Dir, m.Path)); match != nil {
		return match[1]
	}
	return ""
}

func (c *Routes) modelInfo(w http.ResponseWriter, _ *http.Request) {
	writeJSON(w, map[string]any{
		"model_path":                c.Model.Path,
		"served_model_name":         c.Model.ServedName,
		"tokenizer_path":            c.Model.TokenizerPath,
		"is_generation":             c.Link.Info().EmbeddingSize == 0,
		"preferred_sampling_params": c.Settings["preferred_sampling_params"],
		"weight_version":            "default",
		"load_format":               c.Settings["load_format"],
		"reasoning_parser":          nullIfEmpty(c.Model.ReasoningParser),
		"tool_call_parser":          nullIfEmpty(c.Model.ToolCallParser),
		"disaggregation_mode":       "null",
		"has_image_understanding":   false,
		"has_audio_understanding":   false,
		"model_type":                nullIfEmpty(c.Model.Type),
		"architectures":             c.Model.Architectures,
		"embedding":                 nil,
	})
}

func (c *Routes) serverInfo(w http.ResponseWriter, _ *http.Request) {
	state := c.Link.State()
	info := state.Info
	flags := merge(c.Settings, map[string]any{
		"model_path":           c.Model.Path,
		"tokenizer_path":       c.Model.TokenizerPath,
		"served_model_name":    c.Model.ServedName,
		"reasoning_parser":     nullIfEmpty(c.Model.ReasoningParser),
		"tool_call_parser":     nullIfEmpty(c.Model.ToolCallParser),
		"device":               info.Device,
		"dtype":                info.DType,
		"quantization":         nullIfEmpty(info.Quantization),
		"kv_cache_dtype":       cmp.Or(nullIfEmpty(info.KVCacheDType), c.Settings["kv_cache_dtype"]),
		"context_length":       c.Link.Info().ContextTokens,
		"page_size":            info.PageSize,
		"chunked_prefill_size": info.ChunkTokens,
		"max_running_requests": info.MaxRunning,
		"mem_fraction_static":  info.MemFraction,
	})
	if info.MaxDrafts > 0 {
		flags["speculative_num_steps"] = info.MaxDrafts
		flags["speculative_num_draft_tokens"] = info.MaxDrafts + 1
	}
	internal := merge(flags, map[string]any{
		"last_gen_throughput":                   c.Metrics.Throughput(),
		"effective_max_running_requests_per_dp": info.MaxRunning,
		"memory_usage": map[string]any{
			"weight":            gigabytes(info.WeightBytes),
			"kvcache":           gigabytes(int64(info.PoolTokens) * info.BytesPerSlot),
			"startup_available": gigabytes(info.AvailableBytes),
			"token_capacity":    info.PoolTokens,
			"graph":             gigabytes(info.WorkspaceBytes),
		},
	})
	if acceptance := state.Acceptance(); acceptance.Verifications > 0 {
		internal["avg_spec_accept_length"] = acceptance.Length()
		internal["spec_verify_ct"] = acceptance.Verifications
		internal["spec_num_proposed_drafts"] = acceptance.Drafts
		internal["spec_num_correct_drafts"] = acceptance.KeptDrafts
	}
	w.Header().Set(api.EpochHeader, c.Link.Epoch())
	writeJSON(w, merge(flags, map[string]any{
		"status":               "ready",
		"max_total_num_tokens": info.PoolTokens,
		"max_req_input_len":    c.Link.Info().ContextTokens - 1,
		"launch_command":       c.LaunchCommand,
		"startup_time":         map[string]float64{"scheduler_e2e": c.SchedulerStartup.Seconds(), "tokenizer_e2e": c.Startup.Seconds()},
		"version":              version.Version,
		"weights_commit":       nullIfEmpty(c.Model.commit()),
		"cpu_count":            runtime.NumCPU(),
		"frontend":             "radish",
		"kv_events":            c.Settings["kv_events"],
		"caches": map[string]int{
			"state_slots": info.Caches.StateSlots, "window_tokens": info.Caches.WindowTokens, "window_slots": info.Caches.WindowSlots,
		},
		"internal_states": []any{internal},
	}))
}

// merge returns a new map in which more overrides base.
func merge(base, more map[string]any) map[string]any {
	merged := make(map[string]any, len(base)+len(more))
	maps.Copy(merged, base)
	maps.Copy(merged, more)
	return merged
}

func nullIfEmpty(text string) any {
	if text == "" {
		return nil
	}
	return text
}

// gigabytes counts units of 2^30 bytes, to three decimals.
func gigabytes(bytes int64) float64 { return math.Round(float64(bytes)/(1<<30)*1000) / 1000 }
