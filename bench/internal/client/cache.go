package client

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"
)

// Counters are a server's cumulative counts, or the change in them.
type Counters struct {
	Requests        *int `json:"requests"`
	PromptTokens    *int `json:"prompt_tokens"`
	CachedTokens    *int `json:"cached_tokens"`
	GeneratedTokens *int `json:"generated_tokens"`
	Retractions     *int `json:"retractions"`
	EvictedTokens   *int `json:"evicted_tokens"`
}

// Minus returns c less earlier, for the counts that both have.
func (c Counters) Minus(earlier Counters) Counters { return c.combine(earlier, -1) }

// Plus returns the sum of the counts that both have.
func (c Counters) Plus(other Counters) Counters { return c.combine(other, 1) }

func (c Counters) combine(o Counters, sign int) Counters {
	f := func(a, b *int) *int {
		if a == nil || b == nil {
			return nil
		}
		return new(*a + sign**b)
	}
	return Counters{f(c.Requests, o.Requests), f(c.PromptTokens, o.PromptTokens), f(c.CachedTokens, o.CachedTokens),
		f(c.GeneratedTokens, o.GeneratedTokens), f(c.Retractions, o.Retractions), f(c.EvictedTokens, o.EvictedTokens)}
}

// Snapshot is the server's state at one moment.
type Snapshot struct {
	Epoch    string
	Counters Counters
	// HeldTokens counts the tokens in every tier of the cache, and Live the requests that run or wait.
	// Only a server that keeps them current has them.
	HeldTokens, Live *int
	// A Radish that drafts counts each request's decode steps, and the drafts that those kept.
	Verifications, KeptDrafts int
}

// Snapshot reads Radish's /cache_info if the admin key opens it, and else /metrics. A server with
// neither gives an empty snapshot.
func (c *Client) Snapshot(ctx context.Context) (s Snapshot) {
	defer c.addDraftCounts(ctx, &s)
	if c.Server.Kind == Radish {
		if body, _, err := c.get(ctx, "/cache_info", c.admin.header()); err == nil {
			return parseCacheInfo(gjson.ParseBytes(body))
		}
		_, header, _ := c.get(ctx, "/server_info", c.inference.header()) // A failure leaves the epoch unknown.
		s.Epoch = header.Get(epochHeader)
	}
	m := c.scrape(ctx)
	switch {
	case m.has("sglang:max_total_num_tokens") || m.has("sglang:num_requests_total"):
		// SGLang creates each of these series at its first increment, so absent means 0.
		sum := func(name string) *int { return cmp.Or(m.sum("sglang:"+name), new(0)) }
		s.Counters = Counters{sum("num_requests_total"), sum("prompt_tokens_total"), sum("cached_tokens_total"),
			sum("generation_tokens_total"), sum("num_retracted_requests_total"), sum("evicted_tokens_total")}
	case m.has("vllm:request_success_total"):
		s.Counters = Counters{
			Requests: m.sum("vllm:request_success_total"), PromptTokens: m.sum("vllm:prompt_tokens_total"),
			CachedTokens:    vllmCachedTokens(m),
			GeneratedTokens: m.sum("vllm:generation_tokens_total"), Retractions: m.sum("vllm:num_preemptions_total"),
		}
	}
	return s
}

// vllmCachedTokens counts the hits in every tier. Older versions count the device's and those of an
// offloading connector apart.
func vllmCachedTokens(m metrics) *int {
	if all := m.sum("vllm:prompt_tokens_cached_total"); all != nil {
		return all
	}
	device := cmp.Or(m.sum("vllm:prefix_cache_hits_total"), m.sum("vllm:gpu_prefix_cache_hits_total"))
	external := m.sum("vllm:external_prefix_cache_hits_total")
	if device == nil || external == nil {
		return device
	}
	return new(*device + *external)
}

func parseCacheInfo(info gjson.Result) Snapshot {
	field := func(path string) *int { return integer(info.Get(path)) }
	return Snapshot{
		Epoch: info.Get("epoch").String(),
		Counters: Counters{field("requests"), field("prompt_tokens"), field("cached_tokens"),
			field("generated_tokens"), field("retractions"), field("evicted_tokens")},
		HeldTokens: new(int(info.Get("pool.evictable").Int() + info.Get("pool.used").Int() + info.Get("pool.host_used").Int())),
		Live:       new(int(info.Get("running").Int() + info.Get("waiting").Int())),
	}
}

var errBusy = errors.New("requests are still running or waiting")

// Flush empties the cache, waiting up to timeout for the server to be idle. It returns the new epoch,
// if the server has one.
func (c *Client) Flush(ctx context.Context, timeout time.Duration) (epoch string, err error) {
	deadline := time.Now().Add(timeout)
	limited, cancel := context.WithDeadline(ctx, deadline.Add(controlTimeout))
	defer cancel()
	// Routers and older servers drop the timeout, so the client does the waiting for them.
	for {
		epoch, err = c.flushOnce(limited, max(time.Until(deadline), 0))
		busy := errors.Is(err, errBusy) || statusOf(err) == http.StatusBadRequest
		switch {
		case err == nil || ctx.Err() != nil:
			return epoch, ctx.Err()
		case Unauthorized(err) && c.admin.advance():
			continue
		case busy && time.Now().Before(deadline):
			pause(ctx, 100*time.Millisecond)
		case busy:
			return "", fmt.Errorf("cannot flush the cache: the server did not go idle within %v (%w): "+
				"stop its other clients, or raise --flush-cache-timeout", timeout, err)
		default:
			return "", fmt.Errorf("cannot flush the cache (%w)%s", err, c.flushRemedy(err))
		}
	}
}

func (c *Client) flushRemedy(err error) string {
	const asIs = "measure without a flush by --cache-protocol as-is"
	switch {
	case Unauthorized(err) && c.options.AdminKey != "":
		return ": the server refused --admin-api-key"
	case Unauthorized(err) && slices.ContainsFunc(c.admin.keys, func(key Key) bool { return key.Source == adminKeyVariable }):
		return ": the server refused " + adminKeyVariable
	case Unauthorized(err):
		return ": pass the server's --admin-api-key, set " + adminKeyVariable + ", or " + asIs
	case NoSuchRoute(err) && c.Server.Kind == VLLM:
		return ": start vLLM with VLLM_SERVER_DEV_MODE=1, or " + asIs
	case NoSuchRoute(err):
		return ": this server has no flush route; " + asIs
	}
	return ""
}

func (c *Client) flushOnce(ctx context.Context, wait time.Duration) (string, error) {
	if c.Server.Kind != VLLM {
		_, header, err := c.call(ctx, http.MethodPost, fmt.Sprintf("/flush_cache?timeout=%.1f", wait.Seconds()), c.admin.header(), nil)
		return header.Get(epochHeader), err
	}
	// A busy vLLM refuses the reset but answers 200, so idleness is checked first.
	m := c.scrape(ctx)
	for _, name := range []string{"vllm:num_requests_running", "vllm:num_requests_waiting"} {
		if n := m.sum(name); n != nil && *n > 0 {
			return "", errBusy
		}
	}
	// Without reset_external, what was offloaded to the host survives the reset.
	err := c.resetVLLM(ctx, "?reset_external=true")
	external := m.sum("vllm:external_prefix_cache_queries_total")
	if errors.Is(err, errBusy) && (external == nil || *external == 0) {
		// Some versions call it a failure that there is no external cache to reset.
		err = c.resetVLLM(ctx, "")
	}
	return "", err
}

func (c *Client) resetVLLM(ctx context.Context, query string) error {
	body, _, err := c.call(ctx, http.MethodPost, "/reset_prefix_cache"+query, c.admin.header(), nil)
	if gjson.GetBytes(body, "success").Type == gjson.False {
		return errBusy
	}
	return err
}

// metrics holds a Prometheus scrape's samples by name. Prometheus's own parser is not used because it
// rejects a whole scrape for one repeated TYPE line, as routers that merge scrapes produce.
type metrics map[string][]sample

type sample struct {
	labels string
	value  float64
}

var (
	samplePattern = regexp.MustCompile(`^([\w:]+)(\{.*\})?\s+(\S+)`)
	labelPattern  = regexp.MustCompile(`(\w+)="((?:[^"\\]|\\.)*)"`)
)

func (c *Client) scrape(ctx context.Context) metrics {
	body, _, err := c.get(ctx, "/metrics", c.inference.header())
	if statusOf(err) == http.StatusTemporaryRedirect {
		// A Python server that mounts its metrics as an application serves them under a slash.
		body, _, _ = c.get(ctx, "/metrics/", c.inference.header())
	}
	m := metrics{}
	for line := range bytes.Lines(body) {
		if match := samplePattern.FindStringSubmatch(string(line)); match != nil {
			if value, err := strconv.ParseFloat(match[3], 64); err == nil {
				m[match[1]] = append(m[match[1]], sample{match[2], value})
			}
		}
	}
	return m
}

func (m metrics) has(name string) bool { return len(m[name]) > 0 }

func (m metrics) sum(name string) *int {
	if !m.has(name) {
		return nil
	}
	var total float64
	for _, s := range m[name] {
		// Each tensor-parallel rank repeats the same counts.
		if !strings.Contains(s.labels, `tp_rank="`) || strings.Contains(s.labels, `tp_rank="0"`) {
			total += s.value
		}
	}
	return new(int(total))
}

func (m metrics) labels(name string) map[string]string {
	if !m.has(name) {
		return nil
	}
	labels := map[string]string{}
	for _, match := range labelPattern.FindAllStringSubmatch(m[name][0].labels, -1) {
		labels[match[1]] = match[2]
	}
	return labels
}
