package draft

import (
	"slices"

	"radish/internal/compute"
	"radish/internal/step"
)

// runner runs the drafter's steps. Like the target's, two may be open, so that the device need not wait
// for the host. A step whose result is of no interest is simply left open.
type runner struct {
	engine compute.Engine
	// Step n has batches[n%2].
	batches         [2]batch
	started, waited int
}

// batch owns the slots that its sequences point to.
type batch struct {
	step.Batch
	slots []int32
}

// next returns the empty batch of the next step.
func (r *runner) next() (*batch, error) {
	if r.started-r.waited == len(r.batches) {
		if _, err := r.wait(r.waited); err != nil {
			return nil, err
		}
	}
	b := &r.batches[r.started%len(r.batches)]
	*b = batch{Batch: step.Batch{Tokens: b.Tokens[:0], Seqs: b.Seqs[:0], Imports: b.Imports[:0]}, slots: b.slots[:0]}
	return b, nil
}

// start runs that batch, unless it is still empty.
func (r *runner) start(b *batch) error {
	if len(b.Seqs) == 0 {
		return nil
	}
	r.started++
	if err := r.engine.Forward(&b.Batch); err != nil {
		return err
	}
	return r.engine.Sample(nil)
}

// wait returns the result of an open step, and drops those of earlier ones.
func (r *runner) wait(number int) (result *step.Result, err error) {
	for err == nil && r.waited <= number {
		result, err = r.engine.Wait()
		r.waited++
	}
	return result, err
}

// run is start and wait, for a batch that is not empty.
func (r *runner) run(b *batch) (*step.Result, error) {
	if err := r.start(b); err != nil {
		return nil, err
	}
	return r.wait(r.started - 1)
}

// add adds a sequence with a row for each token, from a position on. The slots end with those of its rows.
func (b *batch) add(lane int32, start int, tokens []int32, slots ...[]int32) *step.Seq {
	first := len(b.slots)
	for _, part := range slots {
		b.slots = append(b.slots, part...)
	}
	b.Tokens = append(b.Tokens, tokens...)
	b.Seqs = append(b.Seqs, step.Seq{Lane: lane, Start: int32(start), Rows: int32(len(tokens)), Slots: slices.Clip(b.slots[first:])})
	return &b.Seqs[len(b.Seqs)-1]
}

// sample makes a sequence choose one of a proposal's drafts, with the noise that the target will have there.
// The first draft also gets a score, which shows whether the logits are numbers.
func sample(seq *step.Seq, proposal *step.Proposal, draft int) {
	seq.Sample = true
	seq.Logprobs = draft == 0
	seq.Sampling = proposal.Sampling
	seq.Sampling.Key = proposal.Keys[draft]
}
