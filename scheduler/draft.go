package scheduler

import "radish/internal/step"

// planDrafts adds drafts to the batch, after a request's decode row, and returns how many. A draft is
// kept only if it is the very token that the model samples there, so drafts never change an answer.
func (s *Scheduler) planDrafts(p *plan, r *request) int {
	// Penalties and masks would differ from draft to draft, and a step has one adjustment for a request.
	if r.sampler != nil {
		return 0
	}
	most := min(s.config.Info.DraftRows-p.draftRows, r.MaxTokens-r.generated()-1, step.MaxDrafts)
	if most <= 0 {
		return 0
	}
	first := len(p.batch.Tokens)
	proposals := []step.Proposal{{Lane: r.lane, IDs: r.ids, Keys: make([]uint64, most)}}
	if s.config.Drafter.Draft(proposals) != nil {
		return 0
	}
	p.batch.Tokens = append(p.batch.Tokens, proposals[0].Tokens...)
	pagesFor := func(drafts int) int {
		return s.tree.PagesNeeded(r.hold, r.planned+1+drafts) - s.tree.PagesNeeded(r.hold, r.planned+1)
	}
	drafts := 0
	for _, token := range p.batch.Tokens[first:] {
		// A stop token is never computed, so that a recurrent state ends where the request does.
		usable := token >= 0 && int(token) < s.config.Info.Vocab && !r.stopsAt(token)
		if !usable || drafts == most || pagesFor(drafts+1) > p.sparePages {
			break
		}
		drafts++
	}
	p.batch.Tokens = p.batch.Tokens[:first+drafts]
	p.draftRows += drafts
	p.sparePages -= pagesFor(drafts)
	return drafts
}

// dropRejectedDrafts moves a request back to the end of the rows that its step kept. The slots of the
// others stay its own, and the next step writes to them again.
func (s *Scheduler) dropRejectedDrafts(r *request, seq *step.Seq, kept int) {
	s.stats.DecodeTokens += int64(kept)
	r.planned -= len(seq.DraftKeys) - kept
	r.slotsSent = r.planned
	if s.config.Info.Caches.Forgets() {
		s.tree.Advance(r.hold, r.planned)
	}
}
