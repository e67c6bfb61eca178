package draft

import "radish/internal/step"

// A standalone model computes nothing until it is asked for drafts. Its first step then also takes the
// tokens that it has missed: a whole prompt, or the one draft that it never fed to itself.

func (p *Pair) draftStandalone() error {
	b, err := p.drafter.next()
	if err != nil {
		return err
	}
	p.planCatchUp(b)
	if err := p.drafter.start(b); err != nil {
		return err
	}
	if len(p.drafting) == 0 { // The caller times this call, and would otherwise blame the target.
		_, err := p.drafter.wait(p.drafter.started - 1)
		return err
	}
	// Each step starts before the tokens of the one before it are known. sampled has that one's proposals.
	var sampled []*step.Proposal
	for drafts := 1; len(p.drafting) > 0; drafts++ {
		previous, previousBatch := p.drafter.started-1, b
		sampled = append(sampled[:0], p.drafting...)
		p.keepDrafting(drafts)
		if len(p.drafting) > 0 {
			if b, err = p.continueDrafts(drafts); err != nil {
				return err
			}
		}
		result, err := p.drafter.wait(previous)
		if err != nil {
			return err
		}
		p.collect(sampled, previousBatch, result)
	}
	return nil
}

// planCatchUp plans the first step, and leaves in p.drafting the proposals that it samples for.
func (p *Pair) planCatchUp(b *batch) {
	proposals := p.drafting
	if p.states != nil {
		proposals = proposals[:min(len(proposals), len(p.states.scratch))]
	}
	p.drafting = p.drafting[:0]
	for i, proposal := range proposals {
		// A few rows are left for each of the others, so that a long prompt does not stop their drafts.
		room := p.maxRows - len(b.Tokens)
		room -= min(2*(len(proposals)-1-i), room/2)
		if room > 0 && p.catchUp(b, proposal, room) {
			p.drafting = append(p.drafting, proposal)
		}
	}
	if p.states != nil {
		p.states.endStep()
	}
	for i, token := range b.Tokens {
		if int(token) >= p.model.Program.Vocab { // The target's embeddings have more padding.
			b.Tokens[i] = 0
		}
	}
}

// catchUp adds up to so many of the rows that the drafter has missed. It reports whether that was all of them.
func (p *Pair) catchUp(b *batch, proposal *step.Proposal, mostRows int) bool {
	l := &p.lanes[proposal.Lane]
	start := p.firstMissing(l)
	l.slots = append(l.slots, proposal.Slots[0])
	p.marks[proposal.Slots[0]] = 0
	var resumed *state
	if p.states != nil {
		resumed, start = p.states.latest(l.slots[:start])
	}
	end := min(len(l.slots), start+mostRows)
	seq := b.add(proposal.Lane, start, proposal.IDs[start:end], l.slots[min(l.sent, start):end])
	l.sent = end
	if p.states != nil {
		seq.States = p.states.plan(proposal.Lane, resumed, l.slots[:end], start)
	}
	// The last token's slot is not the target's yet.
	last := len(l.slots) - 1
	l.slots = l.slots[:last]
	for _, slot := range l.slots[start:min(end, last)] {
		p.marks[slot] |= present
	}
	if end <= last {
		return false
	}
	l.ahead = append(l.ahead, row{proposal.IDs[last], proposal.Slots[0]})
	sample(seq, proposal, 0)
	return true
}

// continueDrafts starts the step that feeds each sequence the latest of so many drafts.
func (p *Pair) continueDrafts(drafts int) (*batch, error) {
	b, err := p.drafter.next()
	if err != nil {
		return nil, err
	}
	for _, proposal := range p.drafting {
		slot := proposal.Slots[drafts : drafts+1]
		p.marks[slot[0]] = 0
		seq := b.add(proposal.Lane, len(proposal.IDs)-1+drafts, []int32{step.LastSampled}, slot)
		sample(seq, proposal, drafts)
		if p.states != nil {
			seq.States = p.states.speculate(proposal.Lane, drafts)
		}
	}
	return b, p.drafter.start(b)
}

// collect gives the proposals, which are those of a batch's sampling sequences, their next drafts.
func (p *Pair) collect(proposals []*step.Proposal, b *batch, result *step.Result) {
	scores := result.Scores
	for i := range b.Seqs {
		seq := &b.Seqs[i]
		if !seq.Sample {
			continue
		}
		proposal := proposals[0]
		proposals = proposals[1:]
		if seq.Logprobs {
			p.breakIfNaN(proposal, &scores[0])
			scores = scores[1:]
		}
		l := &p.lanes[proposal.Lane]
		if l.isBroken {
			continue
		}
		proposal.Tokens = append(proposal.Tokens, result.Tokens[i])
		// The next step has computed this draft's KV, unless it is the last.
		if drafts := len(proposal.Tokens); drafts < len(proposal.Keys) {
			l.ahead = append(l.ahead, row{result.Tokens[i], proposal.Slots[drafts]})
		}
	}
}
