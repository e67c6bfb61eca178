// Package mock is a server for the benchmark client's tests, with known delays, a prefix cache of its
// own and faults on request. It imitates Radish, SGLang, vLLM, llama.cpp or a bare OpenAI server.
package mock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"
	"sync"
	"time"

	"radish/bench/internal/client"
)

// Server is an http.Handler. Set its fields before the first request.
type Server struct {
	// Kind is one of package client's; a generic server has no tokenizer, flush or cache figures.
	Kind             string
	APIKey, AdminKey string
	// Model defaults to "mock". Info adds to /server_info, and Hardware is the accelerator of /v1/loads.
	Model, Hardware string
	Info            map[string]any
	// LlamaCpp gives a generic server llama.cpp's /tokenize and /apply-template.
	LlamaCpp bool
	// PageSize defaults to 1. A cache with more than PoolTokens drops its oldest entries.
	PageSize, PoolTokens, ContextTokens int
	DisableCache, NoMetrics             bool
	// IgnoreFlush answers 200 and keeps the cache.
	IgnoreFlush bool
	// FromStorage reports all hits of /generate as those of a storage tier.
	FromStorage bool
	// Offloads gives a vLLM an external cache, from which all hits come, and which only reset_external empties.
	Offloads bool
	// OldVLLM lacks the newer metrics, and fails a reset_external if it has no external cache.
	OldVLLM bool

	// Slots, unless 0, is how many requests run at once; the others wait their turn. MaxOpen, unless 0,
	// is how many may run or wait; the others get 503.
	Slots, MaxOpen int
	// Pace, if set, multiplies all the delays of a request. It gets the number of flushes so far.
	Pace func(flushes int) float64

	// The first token comes after FirstToken plus PerPromptToken for each one that is not cached, and
	// each later one after PerToken.
	FirstToken, PerPromptToken, PerToken time.Duration
	// ChunkTokens go in each event; the default is 1.
	ChunkTokens int
	// Incremental sends deltas on /generate. NoRunningUsage ignores continuous_usage_stats.
	Incremental, NoRunningUsage bool

	// Reply, if set, chooses a reply's words.
	Reply func(prompt string) string
	// Intercept sees generation request n, counted from 0, and reports whether it answered it.
	Intercept func(n int, w http.ResponseWriter) bool

	mu                                            sync.Mutex
	words                                         map[string]int32
	cache                                         [][]int32
	epoch, running, arrived                       int
	requests, promptTokens, cachedTokens, evicted int
	seen                                          []Seen
	open                                          int
	slots                                         chan struct{}
}

// Seen is a generation request as the server took it.
type Seen struct {
	Prompt []int32
	Cached int
	Header http.Header
	Body   map[string]any
}

// Seen returns the generation requests so far.
func (s *Server) Seen() []Seen {
	s.mu.Lock()
	defer s.mu.Unlock()
	return append([]Seen(nil), s.seen...)
}

// Flush empties the cache, as someone else with the admin key might.
func (s *Server) Flush() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cache = nil
	s.epoch++
}

// Refill caches prompts that the server has not served, as a replica that shares its storage might.
func (s *Server) Refill(prompts [][]int32) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, prompt := range prompts {
		s.store(prompt)
	}
}

// Occupy counts as someone else's request, running until the returned function is called.
func (s *Server) Occupy() (finish func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.running++
	s.requests++
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.running--
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	path := r.URL.Path
	key := s.APIKey
	if s.AdminKey != "" && (path == "/flush_cache" || path == "/cache_info") {
		key = s.AdminKey
	}
	given := strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
	if key != "" && path != "/metrics" && given != key && (s.Kind != client.Radish || given == "" || given != s.AdminKey) {
		http.Error(w, `{"error":"Incorrect key `+given+`"}`, http.StatusUnauthorized)
		return
	}
	native := s.Kind == client.Radish || s.Kind == client.SGLang
	if path == client.CompletionsRoute || path == client.ChatRoute || path == client.GenerateRoute && native {
		s.generate(w, r)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setEpoch(w)
	switch {
	case path == "/v1/models":
		reply(w, object{"data": []object{{"id": cmp.Or(s.Model, "mock"), "owned_by": s.Kind, "max_model_len": s.ContextTokens}}})
	case path == "/tokenize" && s.Kind != client.Generic:
		var body request
		_ = json.NewDecoder(r.Body).Decode(&body) // A bad body gives no tokens.
		ids, _ := s.prompt(body)
		reply(w, object{"tokens": ids})
	case s.LlamaCpp && (path == "/tokenize" || path == "/apply-template"):
		var body request
		_ = json.NewDecoder(r.Body).Decode(&body) // A bad body gives no tokens.
		_, templated := s.prompt(body)
		reply(w, object{"tokens": s.encode(body.Content), "prompt": templated})
	case path == "/v1/loads" && s.Hardware != "":
		reply(w, object{"accelerator": s.Hardware, "num_accelerators": 1})
	case path == "/reset_prefix_cache" && s.Kind == client.VLLM:
		s.resetVLLM(w, r.URL.Query().Get("reset_external") == "true")
	case path == "/server_info" && native:
		reply(w, s.serverInfo())
	case path == "/cache_info" && s.Kind == client.Radish:
		reply(w, object{"epoch": fmt.Sprint("e", s.epoch), "pool": object{"evictable": s.held()}, "running": s.running, "requests": s.requests,
			"prompt_tokens": s.promptTokens, "cached_tokens": s.cachedTokens, "retractions": 0, "evicted_tokens": s.evicted})
	case path == "/metrics" && s.Kind != client.Generic && !s.NoMetrics:
		s.metrics(w)
	case path == "/flush_cache" && native:
		if s.running > 0 {
			http.Error(w, "Flush cache failed.", http.StatusBadRequest)
		} else if !s.IgnoreFlush {
			s.cache = nil
			s.epoch++
			s.setEpoch(w)
		}
	default:
		http.NotFound(w, r)
	}
}

func (s *Server) resetVLLM(w http.ResponseWriter, external bool) {
	if s.running == 0 && !s.IgnoreFlush && (external || !s.Offloads) {
		s.cache = nil
	}
	reply(w, object{"success": !s.OldVLLM || s.Offloads || !external})
}

type object = map[string]any

func reply(w http.ResponseWriter, body object) {
	_ = json.NewEncoder(w).Encode(body) // The client may have left.
}

func (s *Server) setEpoch(w http.ResponseWriter) {
	if s.Kind == client.Radish {
		w.Header().Set("X-Radish-Cache-Epoch", fmt.Sprint("e", s.epoch))
	}
}

func (s *Server) serverInfo() object {
	info := object{"page_size": max(s.PageSize, 1), "max_total_num_tokens": s.PoolTokens, "disable_radix_cache": s.DisableCache}
	if s.Kind == client.SGLang {
		info["api_key"], info["launch_command"] = s.APIKey, "serve --api-key "+s.APIKey+" --admin-api-key "+s.AdminKey
		info["internal_states"] = []object{{"admin_api_key": s.AdminKey, "notes": "flush with " + s.AdminKey}}
	}
	maps.Copy(info, s.Info)
	return info
}

func (s *Server) metrics(w http.ResponseWriter) {
	if s.Kind == client.VLLM {
		s.vllmMetrics(w)
		return
	}
	fmt.Fprintf(w, "sglang:num_requests_total{is_streaming=\"true\"} %d\nsglang:cached_tokens_total %d\nsglang:evicted_tokens_total %d\n", s.requests, s.cachedTokens, s.evicted)
}

func (s *Server) vllmMetrics(w http.ResponseWriter) {
	sample := func(name string, value int) { fmt.Fprintf(w, "vllm:%s %d.0\n", name, value) }
	fmt.Fprintln(w, "# TYPE vllm:request_success_total counter")
	sample(`request_success_total{finished_reason="length"}`, s.requests)
	sample("num_requests_running", s.running)
	if s.Offloads {
		sample(`prefix_cache_hits_total{engine="0"}`, 0)
		sample("external_prefix_cache_hits_total", s.cachedTokens)
		sample("external_prefix_cache_queries_total", s.promptTokens)
	} else {
		sample(`prefix_cache_hits_total{engine="0"}`, s.cachedTokens)
	}
	page := max(s.PageSize, 1)
	config := `cache_config_info{block_size="%d",enable_prefix_caching="%t",num_gpu_blocks="%d"%s}`
	if s.OldVLLM {
		sample(fmt.Sprintf(config, page, !s.DisableCache, s.PoolTokens/page, ""), 1)
		return
	}
	// As in a hybrid model, the blocks come to more than the pool.
	sample(fmt.Sprintf(config, page, !s.DisableCache, 4*s.PoolTokens/page, fmt.Sprintf(`,kv_cache_size_tokens="%d"`, s.PoolTokens)), 1)
	sample("prompt_tokens_cached_total", s.cachedTokens)
}

// encode makes a token of each word and each comma.
func (s *Server) encode(text string) []int32 {
	if s.words == nil {
		s.words = map[string]int32{}
	}
	ids := []int32{}
	for word := range strings.FieldsSeq(strings.ReplaceAll(text, ",", " , ")) {
		if s.words[word] == 0 {
			s.words[word] = int32(len(s.words) + 1)
		}
		ids = append(ids, s.words[word])
	}
	return ids
}

func (s *Server) held() (tokens int) {
	for _, entry := range s.cache {
		tokens += len(entry)
	}
	return tokens
}

// lookUp compares prompt with every entry.
func (s *Server) lookUp(prompt []int32) (best int) {
	for _, entry := range s.cache {
		n := 0
		for n < len(entry) && n < len(prompt)-1 && entry[n] == prompt[n] {
			n++
		}
		best = max(best, n)
	}
	return best - best%max(s.PageSize, 1)
}

func (s *Server) store(tokens []int32) {
	if s.DisableCache {
		return
	}
	s.cache = append(s.cache, tokens)
	for s.PoolTokens > 0 && s.held() > s.PoolTokens {
		s.evicted += len(s.cache[0])
		s.cache = s.cache[1:]
	}
}
