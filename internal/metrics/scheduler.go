package metrics

import (
	"math"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"radish/internal/wire"
)

// State is the scheduler as the front end sees it. Its counters run on across restarts.
type State struct {
	wire.Stats
	Info              wire.Info
	Restarts, Flushes int64
}

// TokenUsage is the share of the pool that requests hold, to two decimals.
func (s *State) TokenUsage() float64 {
	return math.Round(100*float64(s.UsedTokens)/float64(max(s.Info.PoolTokens, 1))) / 100
}

// Watch names the function that each scrape calls for the scheduler's state.
func (m *Metrics) Watch(state func() State) {
	m.scheduler.mu.Lock()
	defer m.scheduler.mu.Unlock()
	m.scheduler.state = state
}

// Advanced records what a scheduler process did between two of its updates.
func (m *Metrics) Advanced(before, after *wire.Stats) {
	observeEach(m.evictionTime, after.EvictionTime-before.EvictionTime, after.Evictions-before.Evictions)
	c := m.scheduler
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Since(c.start)
	c.retractions.add(now, after.Retractions-before.Retractions)
	c.acceptance.add(now, before, after)
	c.decoded.add(now, after.DecodeTokens-before.DecodeTokens, after.Running > 0)
}

// Throughput returns the tokens decoded a second over the last second or two, or 0 when idle.
func (m *Metrics) Throughput() float64 { return m.scheduler.throughput() }

// schedulerCollector derives series from a State at each scrape.
type schedulerCollector struct {
	series []derived
	start  time.Time

	mu          sync.Mutex
	state       func() State
	retractions window
	acceptance  acceptanceWindow
	decoded     rate
}

type derived struct {
	desc  *prometheus.Desc
	kind  prometheus.ValueType
	value func(*State) float64
}

func newSchedulerCollector(front, ranked, cache prometheus.Labels) *schedulerCollector {
	c := &schedulerCollector{start: time.Now(), state: func() State { return State{} }}
	c.addGauges(ranked)
	c.addCacheGauges(front, ranked)
	c.addCounters(front, ranked, cache)
	c.addSpeculation(front, ranked)
	c.addDiskSeries(front, ranked)
	return c
}

func (c *schedulerCollector) addGauges(labels prometheus.Labels) {
	gauge := func(name, help string, value func(*State) float64) {
		c.series = append(c.series, derived{prometheus.NewDesc("sglang:"+name, help, nil, labels), prometheus.GaugeValue, value})
	}
	count := func(name, help string, value func(*State) int) {
		gauge(name, help, func(s *State) float64 { return float64(value(s)) })
	}
	count("num_running_reqs", "Requests in the running batch.", func(s *State) int { return s.Running })
	count("num_queue_reqs", "Requests that wait to run.", func(s *State) int { return s.Waiting })
	count("num_used_tokens", "Slots that requests hold.", func(s *State) int { return s.UsedTokens })
	count("kv_used_tokens", "Slots that requests hold.", func(s *State) int { return s.UsedTokens })
	count("kv_available_tokens", "Free slots.", func(s *State) int { return s.FreeTokens })
	count("kv_evictable_tokens", "Cached slots that no request holds.", func(s *State) int { return s.EvictableTokens })
	count("max_total_num_tokens", "Slots in the pool.", func(s *State) int { return s.Info.PoolTokens })
	count("page_size", "Slots in a page.", func(s *State) int { return s.Info.PageSize })
	count("num_pages", "Pages in the pool.", func(s *State) int { return s.Info.PoolTokens / max(s.Info.PageSize, 1) })
	count("context_len", "The longest prompt plus output.", func(s *State) int { return s.Info.ContextTokens })
	count("hicache_host_used_tokens", "Slots in use in the host tier.", func(s *State) int { return s.HostUsedTokens })
	count("hicache_host_total_tokens", "Slots in the host tier.", func(s *State) int { return s.Info.HostTokens })
	gauge("token_usage", "Share of the pool that requests hold; evictable cache does not count.", (*State).TokenUsage)
	gauge("cache_hit_rate", "Cached share of the prompts in the latest step that admitted any.", func(s *State) float64 { return s.LastHitRate })
	gauge("new_token_ratio", "Share of running requests' remaining output that admission reserves.", func(s *State) float64 { return s.NewTokenRatio })
	gauge("gen_throughput", "Output tokens a second; 0 when idle.", func(*State) float64 { return c.throughput() })

	// The pid is the front process's, so that the series survives a restart of the scheduler.
	labels = with(labels, "pid", strconv.Itoa(os.Getpid()))
	gauge("num_retracted_reqs", "Requests retracted in the last minute.", func(*State) float64 { return c.recentRetractions() })
}

func (c *schedulerCollector) addCounters(front, ranked, cache prometheus.Labels) {
	counter := func(name, help string, labels prometheus.Labels, value func(*State) int64) {
		c.series = append(c.series, derived{prometheus.NewDesc(name, help, nil, labels), prometheus.CounterValue, func(s *State) float64 { return float64(value(s)) }})
	}
	counter("sglang:num_retracted_requests_total", "Retractions.", ranked, func(s *State) int64 { return s.Retractions })
	counter("sglang:num_retracted_input_tokens_total", "Prompt tokens of retracted requests.", ranked, func(s *State) int64 { return s.RetractedInputTokens })
	counter("sglang:num_retracted_output_tokens_total", "Output tokens of retracted requests.", ranked, func(s *State) int64 { return s.RetractedOutputTokens })
	counter("sglang:evicted_tokens_total", "Tokens evicted from the pool.", cache, func(s *State) int64 { return s.EvictedTokens })
	counter("radish_scheduler_restarts_total", "Restarts of the scheduler process.", front, func(s *State) int64 { return s.Restarts })
	counter("radish_cache_flushes_total", "Flushes that emptied the cache.", front, func(s *State) int64 { return s.Flushes })

	device, host := func(s *State) int64 { return s.DeviceHitTokens }, func(s *State) int64 { return s.HostHitTokens }
	disk := func(s *State) int64 { return s.DiskHitTokens }
	for mode, value := range map[string]func(*State) int64{
		"input": (*State).ComputedTokens, "device_hit": device, "host_hit": host, "storage_hit": disk,
	} {
		counter("sglang:prefill_effective_tokens_total", "Prompt tokens at first admission, by where their KV came from.", with(ranked, "mode", mode), value)
	}
	for mode, value := range map[string]func(*State) int64{
		"prefill_compute": func(s *State) int64 { return s.PrefillComputedTokens },
		"prefill_cache":   func(s *State) int64 { return s.PrefillCachedTokens },
		"decode":          func(s *State) int64 { return s.DecodeTokens },
	} {
		counter("sglang:realtime_tokens_total", "Tokens of each step, repeats after a retraction included.", with(ranked, "mode", mode), value)
	}
	for tier, value := range map[string]func(*State) int64{"device": device, "host": host, "storage": disk} {
		counter("radish_cache_hit_tokens_total", "Cached prompt tokens at first admission.", with(front, "tier", tier), value)
	}
	for reason := range wire.MissNoState + 1 {
		counter("radish_cache_missed_tokens_total", "Computed prompt tokens at first admission, by why they were not cached.",
			with(front, "reason", reason.String()), func(s *State) int64 { return s.Missed(reason) })
	}
}

// ComputedTokens counts the prompt tokens that missed the cache at first admission.
func (s *State) ComputedTokens() (tokens int64) {
	for reason := range wire.MissNoState + 1 {
		tokens += s.Missed(reason)
	}
	return tokens
}

func (c *schedulerCollector) throughput() float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.decoded.perSecond()
}

func (c *schedulerCollector) recentRetractions() float64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return float64(c.retractions.sum(time.Since(c.start), 60))
}

// Describe implements prometheus.Collector.
func (c *schedulerCollector) Describe(descs chan<- *prometheus.Desc) {
	for _, series := range c.series {
		descs <- series.desc
	}
}

// Collect implements prometheus.Collector. All series come from one State, so they agree.
func (c *schedulerCollector) Collect(metrics chan<- prometheus.Metric) {
	c.mu.Lock()
	read := c.state
	c.mu.Unlock()
	state := read()
	for _, series := range c.series {
		metrics <- prometheus.MustNewConstMetric(series.desc, series.kind, series.value(&state))
	}
}
