// Package metrics exports the server's state to Prometheus, under SGLang's names and a few of its own.
//
// Invariants:
//   - A scrape reflects every reply and flush that has been answered: the scheduler's gauges and
//     counters are read at the scrape, not pushed on a timer.
//   - Every series exists from the start, so that a rate over its first change is defined.
//   - No label takes a value that a client chose.
package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"radish/internal/logging"
	"radish/internal/version"
)

// Options are the operator's choices. Buckets that are left out take their defaults.
type Options struct {
	ModelName string
	// ExtraLabels are added to every series that has a model_name.
	ExtraLabels map[string]string

	FirstTokenBuckets, InterTokenBuckets, EndToEndBuckets []float64

	// RequestMemory is read at each scrape. Without it, its series are 0.
	RequestMemory func() RequestMemory
}

// Metrics is one server's set of series. Its methods may be called from any goroutine.
type Metrics struct {
	registry *prometheus.Registry
	// failure is the first error in registering a series.
	failure error

	whole, streamed replySeries

	interToken, queueTime, evictionTime            prometheus.Histogram
	promptLength, uncachedLength, generationLength prometheus.Histogram
	cachedOnDevice, cachedOnHost, cachedOnDisk     prometheus.Counter
	aborted, queueFull                             prometheus.Counter

	httpRequests, httpResponses *prometheus.CounterVec
	httpActive                  *prometheus.GaugeVec

	scheduler *schedulerCollector
	generated atomic.Int64
}

// replySeries are the series of one value of is_streaming.
type replySeries struct {
	firstToken, endToEnd, perToken           prometheus.Observer
	requests, promptTokens, generationTokens prometheus.Counter
}

// New checks the options and creates every series.
func New(options Options) (*Metrics, error) {
	if err := options.Check(); err != nil {
		return nil, err
	}
	front := with(options.ExtraLabels, "model_name", options.ModelName, "engine_type", "unified")
	ranked := with(front, "tp_rank", "0", "pp_rank", "0", "moe_ep_rank", "0")
	cache := with(nil, "cache_type", "RadixCache", "dp_rank", "0", "pp_rank", "0", "tp_rank", "0")

	m := &Metrics{registry: prometheus.NewRegistry(), scheduler: newSchedulerCollector(front, ranked, cache)}
	m.register(m.scheduler)
	m.register(collectors.NewGoCollector())
	m.register(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	m.register(prometheus.NewGaugeFunc(prometheus.GaugeOpts{
		Name: "radish_build_info", Help: "Always 1; the label names the release.", ConstLabels: with(front, "version", version.Version),
	}, func() float64 { return 1 }))

	m.register(prometheus.NewCounterFunc(prometheus.CounterOpts{
		Name: "radish_log_lines_dropped_total", Help: "Lines of either process that standard error did not take.", ConstLabels: front,
	}, func() float64 { return float64(logging.Stderr.Dropped()) }))

	interToken := orDefault(options.InterTokenBuckets, interTokenBuckets)
	for streaming, series := range map[bool]*replySeries{false: &m.whole, true: &m.streamed} {
		labels := with(front, "is_streaming", strconv.FormatBool(streaming))
		*series = replySeries{
			firstToken:       m.histogram("sglang:time_to_first_token_seconds", "Arrival to first token, queueing included.", labels, orDefault(options.FirstTokenBuckets, firstTokenBuckets)),
			endToEnd:         m.histogram("sglang:e2e_request_latency_seconds", "Arrival to finish.", labels, orDefault(options.EndToEndBuckets, endToEndBuckets)),
			perToken:         m.histogram("sglang:request_time_per_output_token_seconds", "A request's mean gap between tokens.", labels, interToken),
			requests:         m.counter("sglang:num_requests_total", "Finished requests, one for each prompt.", labels),
			promptTokens:     m.counter("sglang:prompt_tokens_total", "Prompt tokens of finished requests, cached ones included.", labels),
			generationTokens: m.counter("sglang:generation_tokens_total", "Output tokens of finished requests.", labels),
		}
	}
	m.interToken = m.histogram("sglang:inter_token_latency_seconds", "Gaps between a request's tokens.", front, interToken)
	m.queueTime = m.histogram("sglang:queue_time_seconds", "Queue entry to first admission.", ranked, queueBuckets)
	m.evictionTime = m.histogram("sglang:eviction_duration_seconds", "Time taken to make room in the pool.", cache, evictionBuckets)
	m.promptLength = m.histogram("sglang:prompt_tokens_histogram", "Prompt length of each finished request.", front, lengthBuckets)
	m.uncachedLength = m.histogram("sglang:uncached_prompt_tokens_histogram", "Computed prompt tokens of each finished request.", front, lengthBuckets)
	m.generationLength = m.histogram("sglang:generation_tokens_histogram", "Output length of each finished request.", front, lengthBuckets)
	m.aborted = m.counter("sglang:num_aborted_requests_total", "Requests ended by an abort call or a disconnect.", front)
	m.queueFull = m.counter("radish_queue_full_total", "Calls refused because the queue was full.", front)

	cached := func(source string) prometheus.Counter {
		return m.counter("sglang:cached_tokens_total", "Cached prompt tokens of finished requests.", with(front, "cache_source", source))
	}
	m.cachedOnDevice, m.cachedOnHost = cached("device"), cached("host")
	m.cachedOnDisk = cached("storage")

	m.registerHTTP()
	m.registerMemory(options.RequestMemory, front)
	if m.failure != nil {
		return nil, fmt.Errorf("check --extra-metric-labels and --served-model-name: %w", m.failure)
	}
	return m, nil
}

// Handler answers scrapes.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{DisableCompression: true})
}

// Reply describes the finished choices of one prompt, with the counts that the client was given.
type Reply struct {
	Streaming bool
	// FirstToken is zero if there was none.
	Arrival, FirstToken time.Time
	// HostTokens and DiskTokens are the parts of CachedTokens that came from those tiers.
	PromptTokens, CachedTokens, HostTokens, DiskTokens int
	// GeneratedTokens sums the output of all Choices, of which 0 means 1.
	GeneratedTokens, Choices int
}

// Finished records a reply. Call it before the reply's last byte is written.
func (m *Metrics) Finished(reply Reply) {
	now, series := time.Now(), m.series(reply.Streaming)
	series.requests.Inc()
	series.promptTokens.Add(float64(reply.PromptTokens))
	series.generationTokens.Add(float64(reply.GeneratedTokens))
	series.endToEnd.Observe(now.Sub(reply.Arrival).Seconds())
	length := float64(reply.GeneratedTokens) / float64(cmp.Or(reply.Choices, 1))
	if length > 1 && !reply.FirstToken.IsZero() {
		series.perToken.Observe(now.Sub(reply.FirstToken).Seconds() / (length - 1))
	}
	m.cachedOnDevice.Add(float64(reply.CachedTokens - reply.HostTokens - reply.DiskTokens))
	m.cachedOnDisk.Add(float64(reply.DiskTokens))
	m.cachedOnHost.Add(float64(reply.HostTokens))
	m.promptLength.Observe(float64(reply.PromptTokens))
	m.uncachedLength.Observe(float64(reply.PromptTokens - reply.CachedTokens))
	m.generationLength.Observe(length)
	m.generated.Add(int64(reply.GeneratedTokens))
}

// GeneratedTokens sums the output of every finished reply.
func (m *Metrics) GeneratedTokens() int64 { return m.generated.Load() }

// Aborted records an abort call or a disconnect.
func (m *Metrics) Aborted() { m.aborted.Inc() }

// QueueFull records a call that was refused for want of room in the queue.
func (m *Metrics) QueueFull() { m.queueFull.Inc() }

// Admitted records how long a request waited for its first admission.
func (m *Metrics) Admitted(wait time.Duration) { m.queueTime.Observe(wait.Seconds()) }

// FirstToken records the time from a request's arrival to its first token.
func (m *Metrics) FirstToken(streaming bool, latency time.Duration) {
	m.series(streaming).firstToken.Observe(latency.Seconds())
}

// NextTokens records a gap that brought some tokens, as that many equal gaps.
func (m *Metrics) NextTokens(gap time.Duration, tokens int) {
	observeEach(m.interToken, gap, int64(tokens))
}

func observeEach(histogram prometheus.Observer, total time.Duration, count int64) {
	for range count {
		histogram.Observe(total.Seconds() / float64(count))
	}
}

func (m *Metrics) series(streaming bool) *replySeries {
	if streaming {
		return &m.streamed
	}
	return &m.whole
}

func (m *Metrics) register(collector prometheus.Collector) {
	if err := m.registry.Register(collector); err != nil && m.failure == nil {
		m.failure = err
	}
}

func (m *Metrics) counter(name, help string, labels prometheus.Labels) prometheus.Counter {
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help, ConstLabels: labels})
	m.register(counter)
	return counter
}

func (m *Metrics) histogram(name, help string, labels prometheus.Labels, buckets []float64) prometheus.Histogram {
	histogram := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, ConstLabels: labels, Buckets: buckets})
	m.register(histogram)
	return histogram
}

// with returns a copy of labels with more names and values.
func with(labels prometheus.Labels, pairs ...string) prometheus.Labels {
	more := prometheus.Labels{}
	maps.Copy(more, labels)
	for i := 0; i < len(pairs); i += 2 {
		more[pairs[i]] = pairs[i+1]
	}
	return more
}
