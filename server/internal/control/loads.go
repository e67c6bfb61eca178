package control

import (
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"radish/api"
	"radish/internal/version"
)

// sections are what the include parameter may name. Those of features that Radish lacks add nothing.
var sections = []string{"core", "memory", "spec", "lora", "disagg", "queues", "all"}

func (c *Routes) loads(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	include := strings.FieldsFunc(query.Get("include"), func(r rune) bool { return r == ',' || r == ' ' })
	if slices.ContainsFunc(include, func(name string) bool { return !slices.Contains(sections, name) }) {
		api.Invalid("include", "must be a comma-separated list of %s.", strings.Join(sections, ", ")).Write(w)
		return
	}
	if len(include) == 0 || slices.Contains(include, "all") {
		include = sections
	}
	// SGLang has an entry for each data-parallel rank. Here there is only rank 0.
	loads := []map[string]any{c.load(include)}
	if query.Has("dp_rank") {
		rank, err := strconv.Atoi(query.Get("dp_rank"))
		if err != nil {
			api.Invalid("dp_rank", "must be an integer.").Write(w)
			return
		}
		if rank != 0 {
			loads = loads[:0]
		}
	}
	switch query.Get("format") {
	case "prometheus":
		var text strings.Builder
		for _, load := range loads {
			writeGauges(&text, "sglang_", load)
		}
		writeText(w, http.StatusOK, text.String())
	case "", "json":
		writeJSON(w, map[string]any{
			"timestamp":        time.Now().UTC().Format("2006-01-02T15:04:05.000000-07:00"),
			"version":          version.Version,
			"accelerator":      c.Link.Info().DeviceName,
			"num_accelerators": 1,
			"loads":            loads,
		})
	default:
		api.Invalid("format", "must be json or prometheus.").Write(w)
	}
}

func (c *Routes) load(include []string) map[string]any {
	state := c.Link.State()
	info := &state.Info
	load := map[string]any{
		"dp_rank":                     0,
		"num_running_reqs":            state.Running,
		"num_waiting_reqs":            state.Waiting,
		"num_waiting_uncached_tokens": state.WaitingUncachedTokens,
		"num_used_tokens":             state.UsedTokens,
		"num_total_tokens":            state.UsedTokens + state.WaitingTokens,
		"max_total_num_tokens":        info.PoolTokens,
		"max_running_requests":        info.MaxRunning,
		"token_usage":                 state.TokenUsage(),
		"gen_throughput":              c.Metrics.Throughput(),
		"cache_hit_rate":              state.LastHitRate,
		"utilization":                 max(state.TokenUsage(), float64(state.Running)/float64(info.MaxRunning)),
	}
	if slices.Contains(include, "memory") {
		load["memory"] = map[string]any{
			"weight_gb":      gigabytes(info.WeightBytes),
			"kv_cache_gb":    gigabytes(int64(info.PoolTokens) * info.BytesPerSlot),
			"graph_gb":       gigabytes(info.WorkspaceBytes),
			"token_capacity": info.PoolTokens,
		}
	}
	if acceptance := state.Acceptance(); slices.Contains(include, "spec") && acceptance.Verifications > 0 {
		load["speculative"] = map[string]any{"accept_length": acceptance.Length(), "accept_rate": acceptance.Rate()}
	}
	if slices.Contains(include, "queues") {
		load["queues"] = map[string]any{
			"waiting":   max(state.Waiting-state.AwaitingGrammar-state.AwaitingResume, 0),
			"grammar":   state.AwaitingGrammar,
			"paused":    0,
			"retracted": state.AwaitingResume,
		}
	}
	return load
}

func writeGauges(text *strings.Builder, prefix string, values map[string]any) {
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if section, ok := values[name].(map[string]any); ok {
			// SGLang shortens this one name.
			writeGauges(text, prefix+strings.Replace(name, "speculative", "spec", 1)+"_", section)
		} else if name != "dp_rank" {
			fmt.Fprintf(text, "# TYPE %[1]s gauge\n%[1]s{dp_rank=\"0\"} %[2]v\n", prefix+name, values[name])
		}
	}
}

// routerLoad serves /get_load, which SGLang has dropped and its published router still calls.
func (c *Routes) routerLoad(w http.ResponseWriter, _ *http.Request) {
	state := c.Link.State()
	writeJSON(w, []map[string]int{{
		"dp_rank":          0,
		"num_reqs":         state.Running + state.Waiting,
		"num_waiting_reqs": state.Waiting,
		"num_tokens":       state.UsedTokens + state.WaitingTokens,
	}})
}
