package scheduler

import (
	"slices"

	"radish/internal/step"
)

// The row after a draft is sampled as if that draft had been accepted, with the penalties and the mask that
// follow from it. This file works those out on a copy of the sampler, and leaves the sampler as it was.

// mostCopiedEdits bounds the edits that are copied for each draft.
const mostCopiedEdits = 1 << 14

// changesEdits reports whether accepting a token may change the edits.
func (s *sampler) changesEdits() bool {
	return penalises(&s.request.Sampling) || s.generated < s.request.MinTokens
}

func (s *sampler) isCostlyToCopy() bool { return len(s.edits) > mostCopiedEdits && s.changesEdits() }

// tryOut calls try with a copy of the constraint. The two share a matcher, which is then moved back.
func (c *constraint) tryOut(try func(*constraint)) {
	if c == nil {
		try(nil)
		return
	}
	if c.matcher != nil {
		defer c.matcher.Restore(c.matcher.Save())
	}
	trial := *c
	trial.recent = slices.Clone(c.recent)
	try(&trial)
}

// allowed counts the first drafts that the request's grammar allows.
func (s *sampler) allowed(drafts []int32) (count int) {
	s.begin()
	s.constraint.tryOut(func(trial *constraint) {
		for count < len(drafts) && trial.accept(drafts[count]) {
			count++
		}
	})
	return count
}

// adjustDrafts adds the adjustments of the rows after a sequence's drafts, which its grammar allows.
func (p *plan) adjustDrafts(seq int, s *sampler, drafts []int32) {
	s.begin()
	ahead := *s
	ahead.inherited = s.tallies
	ahead.tallies = map[int32]tally{}
	s.constraint.tryOut(func(trial *constraint) {
		ahead.constraint = trial
		for i, token := range drafts {
			// Each row needs its own edits and mask until the step has run.
			if ahead.changesEdits() {
				ahead.edits = p.copyEdits(ahead.edits, 1)
			}
			if trial != nil {
				ahead.mask = p.newMask(s.vocab)
			}
			ahead.accept(token, ahead.generated+1)
			if ahead.adjusts(ahead.generated) {
				adjustment := ahead.adjustment(seq)
				adjustment.Drafts = int32(i + 1)
				p.adjustments = append(p.adjustments, adjustment)
			}
		}
	})
}

// copyEdits returns a copy in the plan's memory, with room for some more.
func (p *plan) copyEdits(edits []step.Edit, more int) []step.Edit {
	start, end := len(p.edits), len(p.edits)+len(edits)
	p.edits = append(slices.Grow(p.edits, len(edits)+more), edits...)[:end+more]
	return p.edits[start : end : end+more]
}

// newMask returns a mask in the plan's memory, which may hold anything.
func (p *plan) newMask(vocab int) []uint32 {
	start, words := len(p.masks), step.MaskWords(vocab)
	p.masks = slices.Grow(p.masks, words)[:start+words]
	return slices.Clip(p.masks[start:])
}
