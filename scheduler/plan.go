package scheduler

import (
	"slices"
	"sort"
	"time"

	"radish/internal/step"
)

// plan is one step: the batch for the model, and the request behind each of its sequences.
type plan struct {
	batch       step.Batch
	requests    []*request
	adjustments []step.Adjustment
	// slots backs the sequences' Slots. If it grows, the earlier ones keep the old array.
	slots []int32
	// edits and masks back the adjustments of drafts in the same way.
	edits []step.Edit
	masks []uint32

	// decodes counts the sequences that decode, which come first, and draftRows their drafts.
	decodes, draftRows int
	// began is when the model was given the step. Only speculation sets it.
	began time.Duration
	// prefills and prefillTokens count the chunks and their rows. cachedTokens sums the matches of
	// the requests admitted in this step; firstHits and firstTokens only those counted for the first time.
	prefills, prefillTokens, cachedTokens int
	firstHits, firstTokens                int
	// before is kept for the log.
	before stepStats
}

// plan returns the next step, or nil if nothing can run before the step in flight is complete.
func (s *Scheduler) plan() (*plan, error) {
	p := &s.plans[0]
	if p == s.inFlight {
		p = &s.plans[1]
	}
	clear(p.requests)
	clear(p.batch.Seqs)
	*p = plan{
		batch:    step.Batch{Tokens: p.batch.Tokens[:0], Seqs: p.batch.Seqs[:0]},
		requests: p.requests[:0], adjustments: p.adjustments[:0], slots: p.slots[:0], edits: p.edits[:0], masks: p.masks[:0],
	}

	if s.config.Info.Caches.Forgets() {
		for _, r := range s.running {
			s.tree.Advance(r.hold, r.planned)
		}
	}
	s.share.update(s.config.Clock)
	if !s.preempt() || !s.makeRoomForNarrow() {
		return nil, nil
	}
	decodePages, ok := s.makeRoomForDecodes()
	if !ok {
		return nil, nil
	}
	if ok, err := s.planDecodes(p, decodePages); !ok {
		return nil, err
	}
	s.planPrefills(p)
	if len(p.requests) == 0 {
		return nil, nil
	}
	s.account(p)
	return p, nil
}

// planDecodes plans the decode rows, which take so many pages, and their drafts. It reports false if
// those have to wait for the step in flight.
func (s *Scheduler) planDecodes(p *plan, pages int) (ok bool, err error) {
	if s.speculation == nil && !s.share.isExceeded() {
		// The common case needs no list, and one pass over the requests is faster than two.
		for _, r := range s.running {
			if r.decoding && r.wantsToken() {
				s.planDecode(p, r)
			}
		}
		return true, nil
	}
	s.decoders = s.appendDecoders(s.decoders[:0])
	defer clear(s.decoders)
	if s.speculation != nil {
		if ok, err := s.draft(s.decoders, s.tree.AvailablePages()-pages); !ok {
			return false, err
		}
	}
	for _, r := range s.decoders {
		s.planDecode(p, r)
	}
	return true, nil
}

// appendDecoders appends the requests that decode in the next step.
func (s *Scheduler) appendDecoders(decoders []*request) []*request {
	if s.share.isExceeded() {
		return s.appendSharedDecoders(decoders)
	}
	for _, r := range s.running {
		if r.decoding && r.wantsToken() {
			decoders = append(decoders, r)
		}
	}
	return decoders
}

func (s *Scheduler) planDecode(p *plan, r *request) {
	token := step.LastSampled
	if r.pending == 0 {
		token = r.ids[r.planned]
	}
	p.batch.Tokens = append(p.batch.Tokens, token)
	p.decodes++
	drafts := 0
	if r.drafts != nil {
		drafts = r.drafts.length
		p.batch.Tokens = append(p.batch.Tokens, r.drafts.guess[:drafts]...)
		p.draftRows += drafts
	}
	s.addSeq(p, r, 1+drafts, drafts)
}

// planPrefills spends one chunk on the prompts under way and then on new ones. Behind a prompt that
// needs more than this chunk, short prompts may take half of it, and so need not wait for its end.
func (s *Scheduler) planPrefills(p *plan) {
	chunk := s.config.Info.ChunkTokens
	// Requests admitted on the way are appended to running, and planned as they are admitted.
	for _, r := range s.running {
		if r.decoding || !s.isReady(r) {
			continue
		}
		if len(r.ids)-r.planned > chunk && p.prefills == 0 && s.config.MaxPrefillRequests > 1 {
			s.admit(p, min(chunk/2, chunk-s.config.Info.PageSize), s.config.MaxPrefillRequests-1, true)
		}
		if p.prefills == s.config.MaxPrefillRequests || !s.planChunk(p, r, chunk) {
			return
		}
	}
	s.admit(p, chunk, s.config.MaxPrefillRequests, false)
}

// planChunk plans as much of a prompt as the pool and a limit on the step's prefill rows allow,
// cutting at a page boundary. It reports whether that was all of it.
func (s *Scheduler) planChunk(p *plan, r *request, limit int) bool {
	if r.admission != nil {
		s.reportAdmission(p, r)
	}
	rows := s.chunkRows(r, limit-p.prefillTokens)
	if rows <= 0 {
		return false
	}
	start, end := r.planned, r.planned+rows
	p.batch.Tokens = append(p.batch.Tokens, r.ids[start:end]...)
	p.prefills++
	p.prefillTokens += rows
	r.decoding = end == len(r.ids)
	seq := s.addSeq(p, r, rows, 0)
	// The row at position i scores the token at i+1.
	if last := min(end+1, len(r.Prompt)); r.scored < last {
		seq.Targets = r.ids[r.scored:last]
		seq.TargetRow = int32(r.scored - 1 - start)
		r.scored = last
	}
	s.tree.Share(r.hold, r.ids[:end])
	if s.config.Info.Caches.Forgets() && r.usesTree() {
		s.planSaves(r, seq)
	}
	return r.decoding
}

// chunkRows returns the rest of a prompt, or as many whole pages of it as fit the pool and a limit.
// Before its last chunk, a request ends on a page boundary.
func (s *Scheduler) chunkRows(r *request, limit int) int {
	size := s.config.Info.PageSize
	fits := func(rows int) bool {
		return rows <= limit && s.tree.PagesNeeded(r.hold, r.planned+rows) <= s.tree.AvailablePages()
	}
	rest := len(r.ids) - r.planned
	if fits(rest) {
		return rest
	}
	return size * sort.Search(rest/size, func(pages int) bool { return !fits((pages + 1) * size) })
}

// addSeq adds a request's next rows, whose tokens are already in the batch. The last of them may be drafts.
func (s *Scheduler) addSeq(p *plan, r *request, rows, drafts int) *step.Seq {
	end := r.planned + rows
	firstSlot := len(p.slots)
	s.tree.Grow(r.hold, end)
	p.slots = s.tree.AppendSlots(p.slots, r.hold, r.slotsSent, end)
	p.requests = append(p.requests, r)
	// plan cleared the array, and filling an entry in place is much faster than copying one.
	p.batch.Seqs = slices.Grow(p.batch.Seqs, 1)[:len(p.batch.Seqs)+1]
	seq := &p.batch.Seqs[len(p.batch.Seqs)-1]
	seq.Lane = r.lane
	seq.Start, seq.Rows = int32(r.planned), int32(rows)
	seq.Slots = slices.Clip(p.slots[firstSlot:])
	seq.Top, seq.Probes = r.Logprobs.Top, r.Logprobs.Probes
	if s.config.Info.Caches.Forgets() {
		s.tree.Step(r.hold, seq)
	}
	r.planned = end
	r.slotsSent = end
	seq.Hidden = r.decoding && s.config.Info.EmbeddingSize > 0
	if !r.decoding || !r.wantsToken() {
		return seq
	}

	seq.Sample = true
	seq.Sampling = r.sampling(end - drafts)
	seq.Logprobs = r.Logprobs.Output
	for position := end - drafts + 1; position <= end; position++ {
		seq.DraftKeys = append(seq.DraftKeys, r.sampling(position).Key)
	}
	if r.sampler != nil && (r.sampler.adjusts(r.generated()+r.pending) || r.sampler.adjusts(r.generated()+r.pending+drafts)) {
		p.batch.Adjusted = true
	}
	r.pending++
	return seq
}

// account adds a planned step to the counters, the forecast and the log.
func (s *Scheduler) account(p *plan) {
	s.stats.DecodeTokens += int64(p.decodes)
	s.stats.PrefillComputedTokens += int64(p.prefillTokens)
	if p.firstTokens > 0 {
		s.stats.LastHitRate = float64(p.firstHits) / float64(p.firstTokens)
	}
	if p.decodes > 0 {
		s.forecast.decay()
	}
	s.journal.planned(p, s.currentStats())
	s.journal.badVictims(s.tree.Counters().BadVictims)
}

// adjust returns the step's adjustments. All earlier steps have been applied.
func (p *plan) adjust() []step.Adjustment {
	for i, r := range p.requests {
		seq := &p.batch.Seqs[i]
		if !seq.Sample || r.place != running || r.sampler == nil {
			continue
		}
		if r.sampler.adjusts(r.generated()) {
			p.adjustments = append(p.adjustments, r.sampler.adjustment(i))
		}
		if drafts := len(seq.DraftKeys); drafts > 0 {
			p.adjustDrafts(i, r.sampler, r.drafts.guess[:drafts])
		}
	}
	return p.adjustments
}
