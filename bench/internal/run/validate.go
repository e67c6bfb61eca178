package run

import (
	"cmp"
	"slices"
	"strings"

	"radish/bench/internal/client"
	"radish/bench/internal/plan"
	"radish/bench/internal/record"
	"radish/bench/internal/stats"
)

// stallFactor turns --max-client-lag-ms, a percentile, into a limit on the one worst stall.
const stallFactor = 10

// check is a phase with its samples.
type check struct {
	phase
	primers, samples []sample
}

// validate fills in the cache's figures and every reason not to trust the run.
func (r *runner) validate(checks []check, tokenizerErr error) {
	var primers, all []sample
	for i, c := range checks {
		primers, all = append(primers, c.primers...), append(all, c.samples...)
		change := c.ended.Counters.Minus(c.primed.Counters)
		if i > 0 {
			change = change.Plus(r.record.Counters)
		}
		r.record.Counters = change
		r.checkEpochs(c)
		r.checkOthers(c)
		r.checkRefill(c)
	}
	r.checkFailures("priming requests", primers)
	r.checkFailures("requests", all)
	r.checkLag(checks, all)
	r.fillCacheFigures(completed(all))
	if tokenizerErr != nil {
		r.notice("the hits could not be planned, because tokenizing failed: %v", tokenizerErr)
		return
	}
	r.checkHits(checks)
}

func (r *runner) checkFailures(what string, samples []sample) {
	if errs := collect(samples, func(s *sample) *error { return unlessZero(s.Err) }); errs != nil {
		r.invalid("%d of %d %s failed; the first: %v", len(errs), len(samples), what, errs[0])
	}
}

func (r *runner) checkEpochs(c check) {
	seen := []string{c.flushEpoch, c.flushed.Epoch}
	bySent := func(a, b sample) int { return a.Sent.Compare(b.Sent) }
	for _, s := range slices.SortedStableFunc(slices.Values(slices.Concat(c.primers, c.samples)), bySent) {
		seen = append(seen, s.Epoch)
	}
	seen = append(seen, c.ended.Epoch)
	var epochs []string
	newest := 0
	for i, epoch := range seen {
		if epoch != "" && !slices.Contains(epochs, epoch) {
			epochs = append(epochs, epoch)
			newest = i
		}
	}
	r.record.Epochs = slices.Compact(append(r.record.Epochs, epochs...))
	// Behind a router each replica has an epoch, and they all go on. A flush or a restart ends one.
	ended := func(epoch string) bool { return !slices.Contains(seen[newest:], epoch) }
	if len(epochs) > 1 && r.client.Server.Kind != client.Radish && !slices.ContainsFunc(epochs, ended) {
		r.notice("%d replicas answered, each with a cache of its own", len(epochs))
	} else if len(epochs) > 1 {
		r.invalid("the cache epoch changed during the run (%s): someone flushed the cache, the server restarted, or several servers answered",
			strings.Join(epochs[:min(len(epochs), 4)], ", "))
	}
	if r.Protocol == record.AsIs {
		return
	}
	if len(epochs) > 0 && epochs[0] == c.oldEpoch {
		r.invalid("the flush did not change the cache epoch")
	}
	if held := c.flushed.HeldTokens; held != nil && *held > 0 {
		r.invalid("the cache held %d tokens right after the flush", *held)
	}
}

// checkOthers looks for requests that are not the run's. A failed request of its own may or may not
// have been counted, so only an excess proves anything.
func (r *runner) checkOthers(c check) {
	served := c.ended.Counters.Minus(c.flushed.Counters).Requests
	if served == nil {
		return
	}
	if *served < 0 {
		r.invalid("the server's counters went backwards: it restarted during the run")
		return
	}
	own := slices.Concat(c.primers, c.samples)
	foreign := max(*served-len(own), 0) + *cmp.Or(c.flushed.Live, new(0))
	if c.ended.Live != nil && len(completed(own)) == len(own) {
		foreign = max(foreign, *c.ended.Live)
	}
	r.record.ForeignRequests = new(foreign + *cmp.Or(r.record.ForeignRequests, new(0)))
	if foreign > 0 {
		r.invalid("someone else's requests were served during the run: %d besides its own %d", foreign, len(own))
	}
}

func (r *runner) checkLag(checks []check, all []sample) {
	lag := &r.record.ClientLag
	for _, c := range checks {
		lag.LongestStall = max(lag.LongestStall, stats.Milliseconds(c.measured.Stall))
	}
	if r.workload.Scheduled {
		firstTurns := slices.DeleteFunc(slices.Clone(all), func(s sample) bool { return s.Turn > 0 })
		lag.P99Send = stats.Summarize(collect(firstTurns, func(s *sample) *float64 { return new(stats.Milliseconds(s.Lag)) })).P99
		held := slices.DeleteFunc(firstTurns, func(s sample) bool { return stats.Milliseconds(s.Sent.Sub(s.Start)-s.Lag) <= r.MaxLag })
		if len(held) > 0 && r.Concurrency > 0 {
			r.notice("--max-concurrency held %d requests back from their scheduled times; the wait is part of their latency", len(held))
		}
	}
	const remedy = "give it a core of its own, or lower the load"
	if lag.P99Send != nil && *lag.P99Send > r.MaxLag {
		r.invalid("the client fell behind its schedule, by %.1f ms at p99 where --max-client-lag-ms allows %g: %s", *lag.P99Send, r.MaxLag, remedy)
	} else if lag.LongestStall > stallFactor*r.MaxLag {
		r.invalid("the client fell behind: it did not run for %.1f ms; %s", lag.LongestStall, remedy)
	}
}

// fillCacheFigures prefers the replies' counts to the server's counters, which others can move.
func (r *runner) fillCacheFigures(good []sample) {
	rec := r.record
	rec.Retractions = cmp.Or(rec.Counters.Retractions, total(good, func(s *sample) *int { return s.Retractions }))
	rec.CachedTokens = total(good, cachedTokens)
	if n := rec.Counters.Requests; rec.CachedTokens == nil && n != nil && *n == len(good) {
		rec.CachedTokens = rec.Counters.CachedTokens
	}
	rec.CacheHitRate = share(rec.CachedTokens, rec.InputTokens)
	if rec.CacheHitRate == nil {
		return
	}
	report := &record.CacheReport{PromptTokens: rec.InputTokens, CachedTokens: *rec.CachedTokens, HitRatePercent: 100 * *rec.CacheHitRate}
	report.HostTokens = total(good, func(s *sample) *int { return s.HostTokens })
	if report.HostTokens != nil {
		report.DeviceTokens = new(report.CachedTokens - *report.HostTokens - storageTokens(good))
	}
	if i := slices.IndexFunc(good, func(s sample) bool { return s.StorageTokens != nil }); i >= 0 {
		report.StorageTokens = new(storageTokens(good))
		report.StorageBackend = unlessZero(good[i].StorageBackend)
	}
	rec.CacheReport = report
}

func storageTokens(samples []sample) (tokens int) {
	for _, s := range samples {
		tokens += *cmp.Or(s.StorageTokens, new(0))
	}
	return tokens
}

// checkRefill looks for hits on a disk that the flush had emptied. The server reads its own blocks
// back only after it has evicted them.
func (r *runner) checkRefill(c check) {
	evicted := c.ended.Counters.Minus(c.flushed.Counters).EvictedTokens
	stored := storageTokens(c.primers) + storageTokens(c.samples)
	if r.Protocol != record.AsIs && stored > 0 && evicted != nil && *evicted == 0 {
		r.invalid("%d tokens came from the storage tier although the run had evicted none: %s", stored, refilled)
	}
}

const refilled = "another replica has refilled it since the flush, or the flush did not empty it"

func (r *runner) checkHits(checks []check) {
	var planned plan.Range
	for _, c := range checks {
		p := r.plan(c)
		planned = plan.Range{Min: planned.Min + p.Min, Max: planned.Max + p.Max, Fresh: planned.Fresh + p.Fresh, Overflow: planned.Overflow || p.Overflow}
	}
	server, rec := r.client.Server, r.record
	if server.CacheDisabled && r.primedShare() == 0 {
		planned = plan.Range{}
	}
	rec.Planned = &record.Range{Min: planned.Min, Max: planned.Max}
	if planned.Overflow && r.Protocol != record.AsIs {
		r.notice("the run does not fit the pool of %d tokens, so the plan allows for eviction", server.PoolTokens)
	}
	if rec.CachedTokens == nil {
		if rec.Completed > 0 {
			r.notice("the server gave no cache figures, so its cache's state is unverified%s", reportingRemedy[server.Kind])
		}
		return
	}
	rec.Verified = true
	const differ = "hits differ from the plan: %d cached tokens where %d to %d were planned; %s"
	switch hits := *rec.CachedTokens; {
	case hits > planned.Max && rec.CacheReport != nil && *cmp.Or(rec.CacheReport.StorageTokens, new(0)) > 0:
		r.invalid(differ, hits, planned.Min, planned.Max, "some came from the storage tier, so "+refilled)
	case hits > planned.Max:
		r.invalid(differ, hits, planned.Min, planned.Max, "the flush did not empty the cache, or someone else sent these prompts")
	case hits < planned.Min && server.CacheDisabled:
		r.invalid(differ, hits, planned.Min, planned.Max, record.CacheOff)
	case hits < planned.Min:
		r.invalid(differ, hits, planned.Min, planned.Max, "the cache is off, was flushed, is too small, or is split among replicas")
	case hits > planned.Fresh:
		r.notice("the cache was already warm: at least %d of the %d cached tokens were there before the run", hits-planned.Fresh, hits)
	}
}

var reportingRemedy = map[string]string{
	client.SGLang: ": start it with --enable-cache-report",
	client.VLLM:   ": start it with --enable-prompt-tokens-details",
}

func (r *runner) plan(c check) plan.Range {
	var requests []plan.Request
	for i, s := range slices.Concat(c.primers, c.samples) {
		request := plan.Request{
			Prompt: s.prompt, Output: [][]int32{s.reply}, Exact: s.Request.Prompt.IDs != nil && s.input == s.prompt.Len(),
			PromptTokens: s.input, OutputTokens: max(s.output, s.Request.OutputTokens), Sent: s.Sent, Admitted: s.End, End: s.End,
			Measured: i >= len(c.primers) && s.Err == nil, Failed: s.Err != nil,
		}
		if s.OutputIDs != nil && request.Exact {
			request.Output[0] = s.OutputIDs
		}
		if len(s.Chunks) > 0 {
			request.Admitted = s.Sent.Add(s.Chunks[0].After)
		}
		requests = append(requests, request)
	}
	server := r.client.Server
	evicted := c.ended.Counters.Minus(c.flushed.Counters).EvictedTokens
	resumes := plan.Anywhere
	if server.Forgets && server.Kind == client.Radish {
		resumes = plan.AtSaves
	} else if server.Forgets {
		resumes = plan.Unknown
	}
	return plan.Hits(requests, plan.Cache{PageSize: server.PageSize, PoolTokens: server.PoolTokens, Resumes: resumes,
		NothingEvicted: evicted != nil && *evicted == 0, Dirty: r.Protocol == record.AsIs})
}
