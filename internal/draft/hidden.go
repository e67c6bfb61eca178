package draft

import (
	"math"
	"slices"

	"radish/internal/step"
)

// An MTP head and a block drafter make their KV from the target's hidden states, which are gone after a
// step. So they write it after every step, asked for drafts or not. That takes only their first projections.
//
// An MTP head's row joins a position's hidden state with the next token. Its KV goes to that next token's
// slot, because a slot's contents must not depend on later tokens. Its positions are thus one behind the
// target's, and the first token's slot has nothing of it.

// shift returns how far the drafter's positions are behind the target's.
func (p *Pair) shift() int {
	if p.model.Method == MTP {
		return 1
	}
	return 0
}

// storeExports writes the drafter's KV for the rows that one of the target's steps has kept. Their slots have
// the step's mark, unless a later step or a load has taken them meanwhile.
func (p *Pair) storeExports(target *step.Batch, result *step.Result, stepMark mark) error {
	b, err := p.drafter.next()
	if err != nil {
		return err
	}
	b.StoresOnly = true
	cols := p.model.Program.ImportCols()
	isTaken := func(slot int32) bool { return p.marks[slot]&stepMark == 0 }
	row, sampled := 0, 0
	for i := range target.Seqs {
		seq := &target.Seqs[i]
		l := &p.lanes[seq.Lane]
		rows := int(seq.Rows) - len(seq.DraftKeys) + result.Sampled(i) - 1
		tokens, exports := target.Tokens[row:][:rows], result.Exports[row*cols:][:rows*cols]
		slots := seq.Slots[len(seq.Slots)-int(seq.Rows):][:rows]
		if tokens[0] == step.LastSampled {
			tokens = []int32{l.sampled}
		}
		if len(seq.Slots) > int(seq.Rows) { // A new request has found a cached prefix, whose hidden states are gone.
			l.hiddenEnd = 0
		}
		if !slices.ContainsFunc(slots, isTaken) {
			p.addStores(b, seq, tokens, slots, exports)
		}
		if p.model.Method == MTP {
			l.hidden = append(l.hidden[:0], exports[(rows-1)*cols:]...)
			l.hiddenEnd = seq.Start + int32(rows)
		}
		row += int(seq.Rows)
		sampled += result.Sampled(i)
		if seq.Sample {
			l.sampled = result.Tokens[sampled-1]
		}
	}
	return p.drafter.start(b)
}

// addStores takes the tokens, slots and hidden states of a sequence's kept rows.
func (p *Pair) addStores(b *batch, seq *step.Seq, tokens, slots []int32, exports []float32) {
	l, cols := &p.lanes[seq.Lane], p.model.Program.ImportCols()
	start := int(seq.Start)
	if p.model.Method == MTP {
		exports = exports[:len(exports)-cols]
		if start > 0 && l.hiddenEnd == seq.Start {
			b.Imports = append(b.Imports, l.hidden...)
		} else if start > 0 {
			b.Imports = append(b.Imports, make([]float32, cols)...)
		}
	}
	b.Imports = append(b.Imports, exports...)
	p.store(b, seq.Lane, start, tokens, slots)
}

// store adds the rows that fill the slots of the target's positions from start on, to a batch with StoresOnly.
func (p *Pair) store(b *batch, lane int32, start int, tokens, slots []int32) {
	for _, slot := range slots {
		p.marks[slot] = present
	}
	l := &p.lanes[lane]
	l.sent = min(l.sent, start)
	if skipped := max(0, p.shift()-start); skipped < len(tokens) {
		b.add(lane, start+skipped-p.shift(), tokens[skipped:], slots[skipped:])
	}
}

// fillGaps writes KV from zeros where the hidden states were missed, which is rare. It drops from p.drafting
// the proposals that still have a gap afterwards.
func (p *Pair) fillGaps() error {
	b, err := p.drafter.next()
	if err != nil {
		return err
	}
	b.StoresOnly = true
	p.drafting = slices.DeleteFunc(p.drafting, func(proposal *step.Proposal) bool {
		l := &p.lanes[proposal.Lane]
		start := p.firstMissing(l)
		end := start
		for end < min(len(l.slots), start+p.maxRows-len(b.Tokens)) && p.marks[l.slots[end]]&present == 0 {
			end++
		}
		if end > start {
			p.store(b, proposal.Lane, start, proposal.IDs[start:end], l.slots[start:end])
		}
		return p.firstMissing(l) < len(l.slots)
	})
	return p.drafter.start(b)
}

// unsent returns the slots that the drafter's table lacks of a lane, and counts them as sent.
func (p *Pair) unsent(l *lane) []int32 {
	slots := l.slots[max(l.sent, p.shift()):]
	l.sent = len(l.slots)
	return slots
}

// draftWithHead feeds each step the hidden states of the one before it. The first takes the target's.
func (p *Pair) draftWithHead() error {
	if err := p.fillGaps(); err != nil {
		return err
	}
	cols := p.model.Program.ImportCols()
	// hidden is the next input of each lane. It points into the last result until the next step starts.
	hidden := map[int32][]float32{}
	for _, proposal := range p.drafting {
		hidden[proposal.Lane] = p.lanes[proposal.Lane].hidden
	}
	for drafts := 0; len(p.drafting) > 0; drafts++ {
		b, err := p.drafter.next()
		if err != nil {
			return err
		}
		for _, proposal := range p.drafting {
			last := len(proposal.IDs) - 1
			token := proposal.IDs[last:]
			if drafts > 0 {
				token = proposal.Tokens[drafts-1:]
			}
			slot := proposal.Slots[drafts : drafts+1]
			p.marks[slot[0]] = 0
			sample(b.add(proposal.Lane, last+drafts-p.shift(), token, p.unsent(&p.lanes[proposal.Lane]), slot), proposal, drafts)
			b.Imports = append(b.Imports, hidden[proposal.Lane]...)
		}
		result, err := p.drafter.run(b)
		if err != nil {
			return err
		}
		for i, proposal := range p.drafting {
			if drafts == 0 {
				p.breakIfNaN(proposal, &result.Scores[i])
			}
			if !p.lanes[proposal.Lane].isBroken {
				proposal.Tokens = append(proposal.Tokens, result.Tokens[i])
				hidden[proposal.Lane] = result.Exports[i*cols:][:cols]
			}
		}
		p.keepDrafting(drafts + 1)
	}
	return nil
}

// blockCandidates is how many of a masked position's most likely tokens a sampled draft is chosen from.
const blockCandidates = 20

// draftBlocks runs each sequence's last token and then a mask for each draft. A mask's row predicts its own position.
func (p *Pair) draftBlocks() error {
	if err := p.fillGaps(); err != nil {
		return err
	}
	b, err := p.drafter.next()
	if err != nil {
		return err
	}
	p.drafting = slices.DeleteFunc(p.drafting, func(proposal *step.Proposal) bool {
		if len(b.Tokens)+len(proposal.Slots) > p.maxRows {
			return true
		}
		p.addBlock(b, proposal)
		return false
	})
	if len(p.drafting) == 0 {
		return nil
	}
	result, err := p.drafter.run(b)
	if err != nil {
		return err
	}
	scores := result.Scores
	for _, proposal := range p.drafting {
		p.breakIfNaN(proposal, &scores[0])
		if !p.lanes[proposal.Lane].isBroken {
			for i, key := range proposal.Keys {
				proposal.Tokens = append(proposal.Tokens, choose(scores[i].Top, proposal.Sampling, key))
			}
		}
		scores = scores[len(proposal.Keys):]
	}
	return nil
}

func (p *Pair) addBlock(b *batch, proposal *step.Proposal) {
	last := len(proposal.IDs) - 1
	tokens := slices.Repeat([]int32{p.model.MaskToken}, len(proposal.Slots))
	tokens[0] = proposal.IDs[last]
	for _, slot := range proposal.Slots {
		p.marks[slot] = 0
	}
	seq := b.add(proposal.Lane, last, tokens, p.unsent(&p.lanes[proposal.Lane]), proposal.Slots)
	// Scores are the way to get at the logits of several rows. Which token they are for does not matter.
	seq.Targets, seq.TargetRow = tokens[1:], 1
	seq.Top = 1
	if proposal.Sampling.Temperature > 0 {
		seq.Top = blockCandidates
	}
}

// choose samples as step.Sampling says, but among the most likely tokens only. They are sorted, best first.
func choose(candidates []step.Logprob, sampling step.Sampling, key uint64) int32 {
	best := candidates[0]
	if sampling.Temperature == 0 {
		return best.Token
	}
	// logWeight is 0 for the best.
	logWeight := func(c step.Logprob) float64 { return float64(c.Value-best.Value) / float64(sampling.Temperature) }
	var total, likelier float64
	for _, c := range candidates {
		total += math.Exp(logWeight(c))
	}
	winner, highest := best.Token, math.Inf(-1)
	for rank, c := range candidates {
		weight := math.Exp(logWeight(c))
		if sampling.TopK > 0 && rank >= int(sampling.TopK) || sampling.FiltersByTopP() && likelier >= float64(sampling.TopP)*total || weight < float64(sampling.MinP) {
			break
		}
		likelier += weight
		if score := logWeight(c) - math.Log(-math.Log(float64(step.Uniform(key, c.Token)))); score > highest {
			winner, highest = c.Token, score
		}
	}
	return winner
}
