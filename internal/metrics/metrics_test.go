package metrics

import (
	"math"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"radish/internal/step"
	"radish/internal/wire"
)

func scrape(m *Metrics) string {
	reply := httptest.NewRecorder()
	m.Handler().ServeHTTP(reply, httptest.NewRequest(http.MethodGet, "/metrics", nil))
	return reply.Body.String()
}

func expectLines(t *testing.T, m *Metrics, lines ...string) {
	t.Helper()
	text := scrape(m)
	for _, line := range lines {
		if !strings.Contains(text, "\n"+line+"\n") {
			t.Errorf("no line %s", line)
		}
	}
}

func mustNew(t *testing.T, options Options) *Metrics {
	t.Helper()
	m, err := New(options)
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func TestEverySGLangSeriesExistsFromTheStart(t *testing.T) {
	m := mustNew(t, Options{ModelName: "m"})
	m.Route("/generate", http.MethodPost)
	for kind, names := range map[string]string{
		"histogram": `time_to_first_token_seconds inter_token_latency_seconds e2e_request_latency_seconds request_time_per_output_token_seconds
			queue_time_seconds prompt_tokens_histogram uncached_prompt_tokens_histogram generation_tokens_histogram eviction_duration_seconds`,
		"gauge": `num_queue_reqs num_running_reqs token_usage num_used_tokens kv_used_tokens kv_available_tokens kv_evictable_tokens
			num_retracted_reqs cache_hit_rate gen_throughput new_token_ratio max_total_num_tokens page_size num_pages context_len
			hicache_host_used_tokens hicache_host_total_tokens http_requests_active
			spec_accept_length spec_accept_rate spec_num_steps spec_num_draft_tokens`,
		"counter": `num_retracted_requests_total num_retracted_input_tokens_total num_retracted_output_tokens_total prefill_effective_tokens_total
			realtime_tokens_total prompt_tokens_total generation_tokens_total num_requests_total cached_tokens_total num_aborted_requests_total
			evicted_tokens_total http_requests_total http_responses_total spec_verify_calls_total`,
	} {
		for name := range strings.FieldsSeq(names) {
			expectLines(t, m, "# TYPE sglang:"+name+" "+kind)
		}
	}
}

func TestSeriesHaveSGLangsLabelsAndTheRightValues(t *testing.T) {
	m := mustNew(t, Options{ModelName: `a"b`, ExtraLabels: map[string]string{"zone": "z"}, InterTokenBuckets: []float64{0.015, 1}})
	m.Watch(func() State {
		stats := wire.Stats{UsedTokens: 1000, DeviceHitTokens: 70, HostHitTokens: 20, EvictedTokens: 5}
		stats.MissedTokens[wire.MissNone], stats.MissedTokens[wire.MissEvicted] = 1, 9
		return State{Stats: stats, Info: wire.Info{PoolTokens: 4096, PageSize: 16}, Restarts: 2}
	})
	m.NextTokens(30*time.Millisecond, 3)
	m.Finished(Reply{Streaming: true, Arrival: time.Now(), PromptTokens: 100, CachedTokens: 90, HostTokens: 20, GeneratedTokens: 8, Choices: 2})
	const front, ranks = `engine_type="unified",model_name="a\"b"`, `,moe_ep_rank="0",pp_rank="0",tp_rank="0",zone="z"}`
	expectLines(t, m,
		`sglang:token_usage{`+front+ranks+` 0.24`,
		`sglang:num_pages{`+front+ranks+` 256`,
		`sglang:prefill_effective_tokens_total{engine_type="unified",mode="input",model_name="a\"b"`+ranks+` 10`,
		`sglang:prefill_effective_tokens_total{engine_type="unified",mode="host_hit",model_name="a\"b"`+ranks+` 20`,
		`sglang:evicted_tokens_total{cache_type="RadixCache",dp_rank="0",pp_rank="0",tp_rank="0"} 5`,
		`sglang:cached_tokens_total{cache_source="device",`+front+`,zone="z"} 70`,
		`sglang:generation_tokens_total{engine_type="unified",is_streaming="true",model_name="a\"b",zone="z"} 8`,
		`sglang:generation_tokens_total{engine_type="unified",is_streaming="false",model_name="a\"b",zone="z"} 0`,
		`sglang:inter_token_latency_seconds_bucket{`+front+`,zone="z",le="0.015"} 3`,
		`sglang:uncached_prompt_tokens_histogram_sum{`+front+`,zone="z"} 10`,
		`radish_cache_missed_tokens_total{`+front+`,reason="evicted",zone="z"} 9`,
		`radish_cache_hit_tokens_total{`+front+`,tier="device",zone="z"} 70`,
		`radish_scheduler_restarts_total{`+front+`,zone="z"} 2`,
	)
}

func TestThePoolIsDividedAmongKVWindowsAndStates(t *testing.T) {
	m := mustNew(t, Options{ModelName: "m"})
	m.Watch(func() State {
		return State{
			Info: wire.Info{PoolTokens: 1000, PageSize: 4, Caches: step.Caches{WindowTokens: 8, WindowSlots: 5, StateSlots: 18}},
			Stats: wire.Stats{
				FreeTokens: 500, UsedTokens: 200, EvictableTokens: 300, NoStateTokens: 7,
				Windows: wire.SlotUse{Used: 60, Evictable: 80}, States: wire.SlotUse{Used: 40, Evictable: 120},
			},
		}
	})
	const front = `engine_type="unified",model_name="m"`
	for name, want := range map[string]string{
		"full_token_usage": "0.1", "swa_token_usage": "0.06", "mamba_usage": "0.04",
		"swa_used_tokens": "12", "swa_evictable_tokens": "16", "swa_available_tokens": "100",
		"mamba_used_tokens": "2", "mamba_evictable_tokens": "6", "mamba_available_tokens": "25",
	} {
		expectLines(t, m, "sglang:"+name+"{"+front+`,moe_ep_rank="0",pp_rank="0",tp_rank="0"} `+want)
	}
	expectLines(t, m,
		`radish_pool_slots{cache="kv",`+front+`,use="evictable"} 100`,
		`radish_pool_slots{cache="state",`+front+`,use="used"} 40`,
		`radish_cache_missed_tokens_total{`+front+`,reason="no_state"} 7`,
		`sglang:prefill_effective_tokens_total{engine_type="unified",mode="input",model_name="m",moe_ep_rank="0",pp_rank="0",tp_rank="0"} 7`,
	)
}

func TestRetractionsShowForAMinute(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mustNew(t, Options{})
		m.Advanced(&wire.Stats{Retractions: 4}, &wire.Stats{Retractions: 7})
		time.Sleep(59 * time.Second)
		m.Advanced(&wire.Stats{Retractions: 7}, &wire.Stats{Retractions: 8})
		for _, want := range []float64{4, 1, 1, 0} {
			if got := m.scheduler.recentRetractions(); got != want {
				t.Errorf("got %v, want %v", got, want)
			}
			time.Sleep(25 * time.Second)
		}
	})
}

func TestThroughputFollowsThePaceAndIsZeroWhenIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := mustNew(t, Options{})
		for _, perStep := range []int64{8, 2} {
			for range 300 {
				time.Sleep(10 * time.Millisecond)
				m.Advanced(&wire.Stats{}, &wire.Stats{DecodeTokens: perStep, Running: 1})
			}
			if got := m.Throughput(); math.Abs(got-100*float64(perStep)) > 1e-6 {
				t.Errorf("%v tokens/s at %d a step", got, perStep)
			}
		}
		if m.Advanced(&wire.Stats{}, &wire.Stats{DecodeTokens: 2}); m.Throughput() != 0 {
			t.Errorf("%v tokens/s when idle", m.Throughput())
		}
	})
}

func TestBadOptionsNameTheFlag(t *testing.T) {
	for _, c := range []struct {
		options Options
		want    string
	}{
		{Options{FirstTokenBuckets: []float64{1, 1}}, "--bucket-time-to-first-token"},
		{Options{EndToEndBuckets: []float64{2, 1}}, "--bucket-e2e-request-latency"},
		{Options{ExtraLabels: map[string]string{"le": "x"}}, "--extra-metric-labels"},
		{Options{ExtraLabels: map[string]string{"a-b": "x"}}, "--extra-metric-labels"},
		{Options{ModelName: "\xff"}, "--served-model-name"},
	} {
		if _, err := New(c.options); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: %v", c.options, err)
		}
	}
}
