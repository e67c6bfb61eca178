package run

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"
	"time"

	"radish/bench/internal/record"
	"radish/bench/internal/stats"
	"radish/bench/internal/workload"
	"radish/internal/version"
)

// fillRecord works out every figure of the run, and whether it can be trusted.
func (r *runner) fillRecord(ctx context.Context, phases []phase) {
	rec := r.record
	e := &encoder{runner: r}
	var all []sample
	var checks []check
	var tokenizerErr error
	for _, p := range phases {
		priming, primingErr := e.samples(ctx, p.priming.Outcomes)
		measured, err := e.samples(ctx, p.measured.Outcomes)
		tokenizerErr = cmp.Or(tokenizerErr, primingErr, err)
		all = append(all, measured...)
		checks = append(checks, check{p, priming, measured})
		rec.Duration += p.measured.End.Sub(p.measured.Start).Seconds()
	}
	good := completed(all)
	r.fillTotals(good, len(all))
	if tokenizerErr == nil && r.hasTokenizer() {
		rec.Retokenized = total(good, func(s *sample) *int { return new(len(s.reply)) })
	}
	r.fillAcceptLength(ctx, phases)
	r.fillLatencies(good)
	r.fillLengths(good)
	r.fillGoodput(all)
	r.fillTurns(good)
	r.fillAccuracy(all)
	r.validate(checks, tokenizerErr)
	if r.Workload.Dataset == workload.LongContext {
		r.fillLongContext(all)
	}
	if r.Details {
		r.fillDetails(all, phases[0].measured.Start)
	}
	r.noticeUnreachedLoad()
	rec.InvalidReasons = r.redacted(rec.InvalidReasons)
	rec.Notices = r.redacted(rec.Notices)
	rec.Valid = len(rec.InvalidReasons) == 0
}

// redacted returns texts without their keys, and an empty list in place of nil.
func (r *runner) redacted(texts []string) []string {
	clean := []string{}
	for _, text := range texts {
		clean = append(clean, redactor(r.client.Secrets()).text(text))
	}
	return clean
}

func (r *runner) noticeUnreachedLoad() {
	if sent := len(r.workload.Phases[0]); sent < r.Concurrency && len(r.workload.Phases) == 1 {
		r.notice("the run has only %d prompts, so it never had the %d users of --max-concurrency: raise %s", sent, r.Concurrency, r.record.CountFlags())
	}
}

// fillSettings records what is known before any load is sent.
func (r *runner) fillSettings() {
	rec := r.record
	options := r.Workload
	rec.Version = record.Version
	rec.RadishVersion = version.Version
	rec.Seed = options.Seed
	rec.Backend = r.Backend
	rec.Dataset = options.Dataset
	rec.DatasetSHA256 = unlessZero(r.workload.SHA256)
	rec.MaxConcurrency = unlessZero(r.Concurrency)
	rec.ShareGPTOutputLen = unlessZero(options.File.Output)
	if options.IsRandom() {
		rec.RandomInputLen = &options.Random.Input
		rec.RandomOutputLen = &options.Random.Output
		rec.RandomRangeRatio = &options.Random.RangeRatio
	}
	if options.Rate > 0 {
		rec.RequestRate = options.Rate
	} else if r.workload.Scheduled {
		rec.RequestRate = "trace"
	}
	rec.CacheProtocol = r.Protocol
	rec.FlushedCache = r.Protocol != record.AsIs
	if r.Protocol == record.Primed {
		rec.PrimedShare = &r.PrimedShare
	}
	server := r.client.Server
	rec.Server = record.Server{
		URL: r.BaseURL, Kind: server.Kind, Model: server.Model,
		Hardware: unlessZero(server.Hardware), WeightsCommit: unlessZero(server.WeightsCommit),
		ContextTokens: unlessZero(server.ContextTokens), PoolTokens: unlessZero(server.PoolTokens), PageSize: unlessZero(server.PageSize),
	}

	secrets := redactor(r.client.Secrets())
	shown := r.Config
	shown.Tag = secrets.text(r.Tag)
	shown.ExtraBody = secrets.text(r.ExtraBody)
	rec.Tag = unlessZero(shown.Tag)
	rec.Command = "radish bench " + strings.Join(shown.Arguments(), " ")
	rec.ServerInfo = server.Info
	secrets.value(rec.ServerInfo)
}

func unlessZero[T comparable](v T) *T {
	var zero T
	if v == zero {
		return nil
	}
	return &v
}

func (r *runner) perSecond(n float64) float64 {
	if r.record.Duration <= 0 {
		return 0
	}
	return n / r.record.Duration
}

func (r *runner) fillTotals(good []sample, sent int) {
	t := &r.record.Totals
	t.Completed, t.Failed = len(good), sent-len(good)
	var busy time.Duration
	var starts, ends []time.Time
	for _, s := range good {
		t.InputTokens += s.input
		t.OutputTokens += s.output
		busy += s.End.Sub(s.Sent)
		starts, ends = append(starts, s.Sent), append(ends, s.End)
	}
	t.InputTextTokens = t.InputTokens
	t.RequestThroughput = r.perSecond(float64(t.Completed))
	t.Concurrency = r.perSecond(busy.Seconds())
	t.InputThroughput, t.OutputThroughput = r.perSecond(float64(t.InputTokens)), r.perSecond(float64(t.OutputTokens))
	t.TotalThroughput = t.InputThroughput + t.OutputThroughput

	slices.SortFunc(starts, time.Time.Compare)
	slices.SortFunc(ends, time.Time.Compare)
	for i, start := range starts {
		ended, _ := slices.BinarySearchFunc(ends, start, time.Time.Compare)
		t.PeakConcurrency = max(t.PeakConcurrency, i+1-ended)
	}
	bySecond := map[time.Duration]int{}
	for _, s := range good {
		for _, c := range s.Chunks {
			bySecond[(s.Sent.Sub(starts[0])+c.After)/time.Second] += int(c.Tokens)
		}
	}
	if len(bySecond) > 0 {
		t.PeakOutput = new(float64(slices.Max(slices.Collect(maps.Values(bySecond)))))
	}
}

func (r *runner) fillLatencies(good []sample) {
	var gaps []float64
	for i := range good {
		gaps = good[i].appendGaps(gaps)
	}
	r.record.ITL = record.ITL(stats.Summarize(gaps))
	r.record.E2E = record.E2E(stats.Summarize(collect(good, (*sample).e2e)))
	r.record.TTFT = record.TTFT(stats.Summarize(collect(good, (*sample).ttft)))
	r.record.TPOT = record.TPOT(stats.Summarize(collect(good, (*sample).tpot)))
}

func (r *runner) fillLengths(good []sample) {
	spread := func(count func(*sample) *int) *record.Spread {
		counts := collect(good, count)
		if counts == nil {
			return nil
		}
		return &record.Spread{Min: slices.Min(counts), Max: slices.Max(counts), Mean: float64(*total(good, count)) / float64(len(counts))}
	}
	l := record.Lengths{
		AskedInput:     spread(func(s *sample) *int { return &s.AskedTokens }),
		ObservedInput:  spread(func(s *sample) *int { return s.PromptTokens }),
		AskedOutput:    spread(func(s *sample) *int { return &s.Request.OutputTokens }),
		ObservedOutput: spread(func(s *sample) *int { return s.OutputTokens }),
	}
	r.record.Lengths = l
	if len(good) == 0 {
		return
	}
	if l.ObservedInput == nil || l.ObservedOutput == nil {
		r.notice("the server gave no token counts, so the totals are the client's own")
		return
	}
	if l.ObservedInput.Mean != l.AskedInput.Mean {
		r.notice("the server counted %.1f input tokens a request, any template included, where %.1f were asked for", l.ObservedInput.Mean, l.AskedInput.Mean)
	}
	if l.ObservedOutput.Mean != l.AskedOutput.Mean && !r.AllowEOS && !good[0].Request.Natural {
		r.notice("the server gave %.1f output tokens a request where %.1f were asked for", l.ObservedOutput.Mean, l.AskedOutput.Mean)
	}
}

func (r *runner) fillGoodput(all []sample) {
	limits, _ := r.limits() // Check has passed them.
	if len(limits) == 0 {
		return
	}
	g := &record.Goodput{Limits: limits}
	tokens := 0
	for _, s := range completed(all) {
		// A reply of one chunk has no time per token to exceed.
		times := map[string]*float64{"ttft": cmp.Or(s.ttft(), s.e2e()), "tpot": cmp.Or(s.tpot(), new(0.0)), "e2e": s.e2e()}
		met := true
		for name, limit := range limits {
			met = met && *times[name] <= limit
		}
		if met {
			g.Requests++
			tokens += s.output
		}
	}
	g.Share = float64(g.Requests) / float64(len(all))
	g.RequestThroughput, g.OutputThroughput = r.perSecond(float64(g.Requests)), r.perSecond(float64(tokens))
	r.record.Goodput = g
}

func cachedTokens(s *sample) *int { return s.CachedTokens }

func share(part *int, whole int) *float64 {
	if part == nil || whole == 0 {
		return nil
	}
	return new(float64(*part) / float64(whole))
}

func (r *runner) fillTurns(good []sample) {
	if !r.Workload.HasTurns() {
		return
	}
	var byTurn [][]sample
	for _, s := range good {
		if s.Turn == len(byTurn) {
			byTurn = append(byTurn, nil)
		}
		byTurn[s.Turn] = append(byTurn[s.Turn], s)
	}
	for i, samples := range byTurn {
		input := *total(samples, func(s *sample) *int { return &s.input })
		cached := total(samples, cachedTokens)
		r.record.Turns = append(r.record.Turns, record.Turn{
			Turn: i + 1, Completed: len(samples), InputTokens: input, CachedTokens: cached, CacheHitRate: share(cached, input),
			TTFT: record.TTFT(stats.Summarize(collect(samples, (*sample).ttft))),
		})
	}
}

// correct is nil outside the accuracy workload.
func (r *runner) correct(s *sample) *bool {
	if r.Workload.Dataset != workload.Accuracy {
		return nil
	}
	return new(s.Err == nil && answerOf(s) == r.workload.Phases[0][s.Conversation].Answer)
}

// answerOf ends the reply where the next question begins, in case the server ran past its stop string.
func answerOf(s *sample) string {
	text, _, _ := strings.Cut(s.Text, s.Request.Stop[0])
	return workload.FinalNumber(text)
}

func (r *runner) fillAccuracy(all []sample) {
	if r.Workload.Dataset != workload.Accuracy {
		return
	}
	a := &record.Accuracy{Shots: r.Workload.Accuracy.Shots, Questions: len(all)}
	for i := range all {
		if *r.correct(&all[i]) {
			a.Correct++
		} else if answerOf(&all[i]) == "" {
			a.NoNumber++
		}
	}
	a.Score = float64(a.Correct) / float64(a.Questions)
	r.record.Accuracy = a
}

func (r *runner) fillDetails(all []sample, start time.Time) {
	d := &r.record.Details
	for _, s := range all {
		row := record.Request{
			Conversation: s.Conversation + 1, Turn: s.Turn + 1, Start: s.Start.Sub(start).Seconds(), Sent: s.Sent.Sub(start).Seconds(),
			InputTokens: s.PromptTokens, CachedTokens: s.CachedTokens, OutputTokens: s.OutputTokens,
			TTFT: s.ttft(), TPOT: s.tpot(), E2E: s.e2e(), Correct: r.correct(&s),
		}
		message := ""
		if s.Err != nil {
			message = redactor(r.client.Secrets()).text(s.Err.Error())
			row.Error = &message
		}
		var ttft *float64
		if row.TTFT != nil {
			ttft = new(*row.TTFT / 1000)
		}
		gaps := s.appendGaps([]float64{})
		for i := range gaps {
			gaps[i] /= 1000
		}
		d.Requests = append(d.Requests, row)
		d.TTFTs = append(d.TTFTs, ttft)
		d.ITLs = append(d.ITLs, gaps)
		d.InputLens = append(d.InputLens, s.input)
		d.OutputLens = append(d.OutputLens, s.output)
		d.Texts = append(d.Texts, s.Text)
		d.Errors = append(d.Errors, message)
	}
}
