package scheduler

import (
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"

	"radish/internal/step"
	"radish/internal/wire"
)

// journal writes the scheduler's log lines in SGLang's words, which operators' tools parse.
type journal struct {
	log      *zap.Logger
	clock    func() time.Duration
	info     wire.Info
	cuda     bool
	interval int

	// The last line of each kind, and what was decoded since.
	lastPrefill, lastDecode   time.Duration
	decodeSteps, decodeTokens int
	// Of decodeTokens, keptDrafts were drafts, out of so many.
	keptDrafts, drafts int
	warnedOfPolicy     bool
}

func newJournal(config Config) journal {
	return journal{
		log: config.Log, clock: config.Clock, info: config.Info,
		cuda: config.Info.Device == "cuda", interval: config.DecodeLogInterval,
	}
}

// planned notes what a step's lines will say of the scheduler as the step begins.
func (j *journal) planned(p *plan, stats wire.Stats) {
	if !j.log.Core().Enabled(zap.InfoLevel) {
		return
	}
	p.before = stepStats{
		running: stats.Running, waiting: stats.Waiting,
		kvSlots: stats.KV().Used, windowSlots: stats.Windows.Used, stateSlots: stats.States.Used,
		pendingTokens: stats.WaitingUncachedTokens,
	}
	for _, r := range p.requests[p.decodes:] {
		p.before.pendingTokens += len(r.ids) - r.planned
	}
}

// stepStats counts requests and tokens once a step is planned.
type stepStats struct {
	running, waiting, pendingTokens int
	// These are the slots that requests hold.
	kvSlots, windowSlots, stateSlots int
}

// usage says what share of the pool requests hold in each cache, and withCounts how many tokens or states that is.
func (j *journal) usage(stats stepStats, withCounts bool) string {
	var parts []string
	add := func(countName, shareName string, slots, unitSlots int) {
		if withCounts {
			parts = append(parts, fmt.Sprintf("%s: %d", countName, slots/unitSlots))
		}
		parts = append(parts, fmt.Sprintf("%s: %.2f", shareName, float64(slots)/float64(j.info.PoolTokens)))
	}
	caches := j.info.Caches
	if caches.Forgets() {
		add("#full token", "full token usage", stats.kvSlots, 1)
	} else {
		add("#token", "token usage", stats.kvSlots, 1)
	}
	if caches.WindowSlots > 0 {
		add("#swa token", "swa token usage", stats.windowSlots, caches.WindowSlots)
	}
	if caches.StateSlots > 0 {
		add("mamba num", "mamba usage", stats.stateSlots, caches.StatePages(j.info.PageSize)*j.info.PageSize)
	}
	return strings.Join(parts, ", ")
}

// completed writes a step's lines. Only now has the model said how it ran the step.
func (j *journal) completed(p *plan, result *step.Result) {
	if !j.log.Core().Enabled(zap.InfoLevel) {
		return
	}
	stats := p.before
	if p.prefills > 0 {
		j.log.Info(fmt.Sprintf(
			"Prefill batch, #new-seq: %d, #new-token: %d, #cached-token: %d, %s, #running-req: %d, "+
				"#queue-req: %d, #pending-token: %d, %s, input throughput (token/s): %.2f",
			p.prefills, p.prefillTokens, p.cachedTokens, j.usage(stats, false), stats.running-p.prefills,
			stats.waiting, stats.pendingTokens, j.graph(result), j.rate(p.prefillTokens, &j.lastPrefill)))
	}
	if p.decodes == 0 {
		return
	}
	j.decodeSteps++
	j.decodeTokens += p.decodes
	j.drafts += p.draftRows
	for _, kept := range result.KeptDrafts {
		j.decodeTokens += int(kept)
		j.keptDrafts += int(kept)
	}
	if j.decodeSteps%j.interval == 0 {
		j.log.Info(fmt.Sprintf(
			"Decode batch, #running-req: %d, %s, %s%s, gen throughput (token/s): %.2f, #queue-req: %d",
			p.decodes, j.usage(stats, true), j.acceptance(), j.graph(result), j.rate(j.decodeTokens, &j.lastDecode), stats.waiting))
		j.decodeTokens = 0
		j.keptDrafts, j.drafts = 0, 0
	}
}

// acceptance gives the tokens for each request and step, and the share of drafts that were kept, if anything drafts.
func (j *journal) acceptance() string {
	if j.info.MaxDrafts == 0 {
		return ""
	}
	length := float64(j.decodeTokens) / float64(j.decodeTokens-j.keptDrafts)
	return fmt.Sprintf("accept len: %.2f, accept rate: %.2f, ", length, float64(j.keptDrafts)/float64(max(j.drafts, 1)))
}

// rate returns tokens a second since the time in last, which it sets to now.
func (j *journal) rate(tokens int, last *time.Duration) float64 {
	now := j.clock()
	elapsed := max(now-*last, time.Microsecond)
	*last = now
	return float64(tokens) / elapsed.Seconds()
}

// graph says whether a graph ran the step.
func (j *journal) graph(result *step.Result) string {
	switch {
	case !j.cuda:
		return "cpu graph: False"
	case result.FromGraph:
		return "cuda graph: True"
	}
	return "cuda graph: False"
}

func (j *journal) retraction(requests, tokensGained int, oldRatio, newRatio float64) {
	j.log.Warn(fmt.Sprintf(
		"KV cache pool is full. Retract requests. #retracted_reqs: %d, #new_tokens_gained: %d, #new_token_ratio: %.4f -> %.4f",
		requests, tokensGained, oldRatio, newRatio))
}

func (j *journal) failedRestores(count int) {
	j.log.Warn(fmt.Sprintf("%d transfers from the host tier failed, so their tokens are computed again.", count))
}

// badVictims warns, once, that the cache no longer follows the policy that was asked for.
func (j *journal) badVictims(count int64) {
	if count > 0 && !j.warnedOfPolicy {
		j.warnedOfPolicy = true
		j.log.Warn("The eviction policy named a node that cannot be evicted. Whenever it does, the oldest leaf goes instead. " +
			"Check the policy with radixtest.Check.")
	}
}

func (j *journal) flush(flushed, waited bool, stats wire.Stats) {
	switch {
	case flushed:
		j.log.Info("Cache flushed successfully!")
	case waited:
		j.log.Warn("Deferred flush_cache timed out while waiting for idle state.")
	default:
		j.log.Warn(fmt.Sprintf("Cache not flushed because there are pending requests. #queue-req: %d, #running-req: %d",
			stats.Waiting, stats.Running))
	}
}
