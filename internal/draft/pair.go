package draft

import (
	"errors"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/step"
)

// mark says what the drafter has in one slot. The zero value is nothing.
type mark uint8

const (
	// present says that the slot has the drafter's KV for the token that the target has there.
	present mark = 1 << iota
	// saved says that the target has saved a recurrent state after that token, and hasState that the drafter has one.
	saved
	hasState
	// awaited says that the KV follows from the hidden states of an open step. Odd steps use the next bit.
	awaited
)

// lane is what the drafter knows of one running request.
type lane struct {
	// slots is the target's table, from positions to slots.
	slots []int32
	// The drafter's own table equals that before position sent. Its KV is present before position checked.
	sent, checked int
	// ahead has the rows that the drafter has just computed, and that the target has yet to.
	ahead []row
	// isBroken says that the drafter's logits were not numbers. The request gets no more drafts.
	isBroken bool

	// sampled is the token that the target sampled last.
	sampled int32
	// hidden is what the target exported for the position before hiddenEnd. Only an MTP head keeps it.
	hidden    []float32
	hiddenEnd int32
}

type row struct{ token, slot int32 }

// Pair runs the target's steps, and drafts between them. It is a compute.Engine and a step.Drafter.
type Pair struct {
	// Engine is the target's.
	compute.Engine
	model   *Model
	drafter runner
	// maxRows bounds the rows of one of the drafter's steps.
	maxRows int

	marks, hostMarks []mark
	lanes            []lane
	// states is nil unless the drafter has recurrent layers.
	states *states

	// Step n of the target has batches[n%2].
	batches           [2]*step.Batch
	forwarded, waited int
	result            step.Result

	// The rest is scratch memory.
	drafting              []*step.Proposal
	moved, movedHostSlots []int32
}

func newPair(m *Model, target, own compute.Engine, capacity compute.Capacity) *Pair {
	p := &Pair{
		Engine: target, model: m, drafter: runner{engine: own}, maxRows: capacity.MaxRows,
		marks: make([]mark, capacity.PoolSlots), hostMarks: make([]mark, capacity.HostSlots), lanes: make([]lane, capacity.Lanes),
	}
	if size := m.Program.StepCaches().StateSlots; size > 0 {
		p.states = newStates(p.marks, capacity.Lanes, size)
	}
	return p
}

// Forward implements step.Model.
func (p *Pair) Forward(batch *step.Batch) error {
	if err := p.Engine.Forward(batch); err != nil {
		return err
	}
	tokens := batch.Tokens
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		p.follow(seq, tokens[:seq.Rows])
		tokens = tokens[seq.Rows:]
	}
	p.batches[p.forwarded%2] = batch
	p.forwarded++
	return nil
}

// follow notes the slots that the target has been given for a sequence, and those that it overwrites.
func (p *Pair) follow(seq *step.Seq, tokens []int32) {
	l := &p.lanes[seq.Lane]
	first := int(seq.Start+seq.Rows) - len(seq.Slots)
	l.slots = append(l.slots[:first], seq.Slots...)
	l.sent = min(l.sent, first)
	l.checked = min(l.checked, first)
	if first == 0 { // A new request has the lane.
		l.ahead = l.ahead[:0]
		l.isBroken = false
	}
	slots := l.slots[seq.Start:]
	matched := 0
	for matched < min(len(l.ahead), len(slots)) && l.ahead[matched] == (row{tokens[matched], slots[matched]}) {
		p.marks[slots[matched]] |= present
		matched++
	}
	l.ahead = l.ahead[:0]
	var overwritten mark
	if p.model.Method != Standalone {
		overwritten = awaited << (p.forwarded % 2)
	}
	for _, slot := range slots[matched:] {
		p.marks[slot] = overwritten
	}
	if seq.States != nil {
		for _, save := range seq.States.Saves {
			p.marks[slots[save.Row]] |= saved
		}
	}
}

// Wait implements step.Model.
func (p *Pair) Wait() (*step.Result, error) {
	result, err := p.Engine.Wait()
	if err != nil {
		return nil, err
	}
	parity := p.waited % 2
	p.waited++
	if p.model.Method == Standalone {
		return result, nil
	}
	if err := p.storeExports(p.batches[parity], result, awaited<<parity); err != nil {
		return nil, err
	}
	p.result = *result
	p.result.Exports = nil
	return &p.result, nil
}

// Draft implements step.Drafter. A sequence for which the drafter has much to catch up on gets no drafts
// until, some calls later, that is done.
func (p *Pair) Draft(proposals []step.Proposal) error {
	p.drafting = p.drafting[:0]
	for i := range proposals {
		proposal := &proposals[i]
		l := &p.lanes[proposal.Lane]
		last := len(proposal.IDs) - 1
		if l.isBroken || last < 1 || last > len(l.slots) {
			continue
		}
		l.slots = l.slots[:last] // The target's rejected drafts follow.
		l.sent = min(l.sent, last)
		l.checked = min(l.checked, last)
		l.ahead = l.ahead[:0]
		p.drafting = append(p.drafting, proposal)
	}
	switch p.model.Method {
	case MTP:
		return p.draftWithHead()
	case Block:
		return p.draftBlocks()
	}
	return p.draftStandalone()
}

// firstMissing returns the first of a lane's positions without the drafter's KV, or else their number.
func (p *Pair) firstMissing(l *lane) int {
	for l.checked < len(l.slots) && p.marks[l.slots[l.checked]]&present != 0 {
		l.checked++
	}
	return l.checked
}

// breakIfNaN looks at a score of a proposal's first draft. If the logits are not numbers, that is minus infinity.
// The KV may then hold NaN, which would spoil every request with the same prefix. So all of it is forgotten.
func (p *Pair) breakIfNaN(proposal *step.Proposal, score *step.Score) {
	if !math.IsInf(float64(score.Value), -1) {
		return
	}
	l := &p.lanes[proposal.Lane]
	for _, slot := range l.slots {
		p.marks[slot] = 0
	}
	l.ahead = l.ahead[:0]
	l.isBroken = true
}

// keepDrafting drops the proposals that have all their drafts after so many, or whose lanes are broken.
func (p *Pair) keepDrafting(drafts int) {
	p.drafting = slices.DeleteFunc(p.drafting, func(proposal *step.Proposal) bool {
		return len(proposal.Keys) <= drafts || p.lanes[proposal.Lane].isBroken
	})
}

// CheckSteps implements compute.StepChecker, for the target.
func (p *Pair) CheckSteps() error {
	if checker, hasWays := p.Engine.(compute.StepChecker); hasWays {
		return checker.CheckSteps()
	}
	return nil
}

// Close releases both engines.
func (p *Pair) Close() error { return errors.Join(p.drafter.engine.Close(), p.Engine.Close()) }
