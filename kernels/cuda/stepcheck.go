package cuda

import (
	"bytes"
	"fmt"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/kernelcheck"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

var _ compute.StepChecker = (*engine)(nil)

// CheckSteps runs a prefill, and a step for each graph. They run first one kernel at a time,
// then with dependent launch, and then from the graphs. The checks of single kernels cannot see a
// fault that needs the real matrices, cuBLASLt among the kernels, or a large graph.
func (e *engine) CheckSteps() error {
	if err := e.device.capturePostponed(); err != nil {
		return err
	}
	features := e.device.features
	overlaps := features.IsOn(feature.DependentLaunch)
	if _, hasFinal := e.program.Final(); !hasFinal || !overlaps && len(e.graphs.prefill) == 0 {
		return nil
	}
	want, err := e.runCheckSteps(oneAtATime)
	if err == nil && overlaps {
		err = features.Try(feature.DependentLaunch, func() error { return e.compareCheckSteps(overlapped, want) })
	}
	if err == nil && len(e.graphs.prefill) > 0 {
		err = features.Try(feature.Graphs, func() error { return e.compareCheckSteps(replayed, want) })
	}
	return compute.AsFault(err)
}

// launchMode is a way to launch a step's kernels.
type launchMode int

const (
	oneAtATime launchMode = iota
	overlapped
	replayed
)

func (m launchMode) String() string {
	return [...]string{"with one kernel at a time", "with dependent launch", "from a graph"}[m]
}

// checkedStep is what a step gave: each sequence's token, and its logprob, which depends on every logit.
// An embedding model gives hidden states instead.
type checkedStep struct {
	name    string
	sampled []step.Logprob
	hidden  []float32
}

func (e *engine) compareCheckSteps(mode launchMode, want []checkedStep) error {
	got, err := e.runCheckSteps(mode)
	if err != nil {
		return err
	}
	for i := range want {
		if !bytes.Equal(nvidia.Bytes(got[i].hidden), nvidia.Bytes(want[i].hidden)) {
			return fmt.Errorf("%s gives other hidden states %v than %v", want[i].name, mode, oneAtATime)
		}
		if len(got[i].sampled) != len(want[i].sampled) {
			return fmt.Errorf("%s gives %d tokens %v, but %d %v", want[i].name, len(got[i].sampled), mode, len(want[i].sampled), oneAtATime)
		}
		for row, w := range want[i].sampled {
			g := got[i].sampled[row]
			if g.Token != w.Token || math.Float32bits(g.Value) != math.Float32bits(w.Value) {
				return fmt.Errorf("%s gives token %d with logprob %g %v, but token %d with %g %v",
					want[i].name, g.Token, g.Value, mode, w.Token, w.Value, oneAtATime)
			}
		}
	}
	return nil
}

func (e *engine) runCheckSteps(mode launchMode) (steps []checkedStep, err error) {
	batches := e.checkBatches(int(mode))
	captured := e.graphs
	if mode != replayed {
		e.graphs = graphs{}
	}
	e.stream.OneAtATime = mode == oneAtATime
	defer func() {
		e.graphs = captured
		e.stream.OneAtATime = false
	}()
	for _, batch := range batches {
		checked := checkedStep{name: fmt.Sprintf("a step of %d rows in %d sequences", len(batch.Tokens), len(batch.Seqs))}
		result, err := kernelcheck.Step(e, batch, rejectLastDrafts(batch))
		if err != nil {
			return nil, fmt.Errorf("%s fails %v: %w", checked.name, mode, err)
		}
		for _, score := range result.Scores {
			checked.sampled = append(checked.sampled, score.Logprob)
		}
		checked.hidden = result.Hidden
		steps = append(steps, checked)
	}
	return steps, nil
}

// checkBatches returns short prefills, and then a prompt, and decode and verification steps that all continue it.
// Stale data must not look right, so each step has other tokens than the last, and shift moves the prompts' slots.
func (e *engine) checkBatches(shift int) (batches []*step.Batch) {
	// The prompt passes the first segment's end, so that attention has pieces to merge.
	promptRows, mostLanes, mostShortRows := source.SegmentKeys+16, e.capacity.Lanes, prefillGraphRows
	if e.device.planner.Crawling() {
		promptRows, mostLanes, mostShortRows = 3, 8, 0
	}
	c := e.capacity
	// Each lane needs two tokens' slots and a state, and the prompt one more state.
	caches := e.checker.Caches
	laneSlots := 2*(1+caches.WindowSlots) + caches.StateSlots
	mostLanes = min(mostLanes, c.Lanes, c.MaxRows, max(1, (c.PoolSlots-caches.StateSlots)/laneSlots))
	pool := compute.DividePool(e.program, c.PoolSlots, mostLanes+1)
	promptRows = min(promptRows, c.MaxRows, c.ContextTokens-1, pool.Tokens-mostLanes)
	if c.DraftRows > 0 { // The drafts need positions and slots too.
		promptRows = min(promptRows, max(c.ContextTokens-1-step.MaxDrafts, c.ContextTokens/2), pool.Tokens/2)
	}
	stateOf := func(index int) []int32 { return pool.State((index + shift) % pool.States) }
	// add takes each sequence from the prompt's state to one of its own.
	add := func(batch *step.Batch) {
		pool.Complete(batch)
		for i, seq := range batch.Seqs {
			switch {
			case seq.States == nil:
			case seq.Start == 0 && promptRows > 0:
				seq.States.To = stateOf(0)
			case seq.Start == 0:
				seq.States.To = stateOf(1 + i)
			default:
				seq.States.From, seq.States.To = stateOf(0), stateOf(1+i)
			}
		}
		batches = append(batches, batch)
	}

	samples := e.compiled.head != nil
	token := 0
	nextToken := func() int32 {
		token++
		return int32(token % e.program.Vocab)
	}
	addPrefill := func(rows int) (slots []int32) {
		prefill := &step.Batch{}
		for position := range rows {
			prefill.Tokens = append(prefill.Tokens, nextToken())
			slots = append(slots, int32((position+shift)%rows))
		}
		prefill.Seqs = []step.Seq{{Rows: int32(rows), Slots: slots, Sample: samples, Logprobs: samples, Hidden: !samples}}
		add(prefill)
		return slots
	}
	for _, g := range e.graphs.prefill {
		if g.rows <= min(mostShortRows, c.ContextTokens, pool.Tokens) {
			addPrefill(g.rows)
		}
	}
	var promptSlots []int32
	if promptRows > 0 {
		promptSlots = addPrefill(promptRows)
	}
	sizes := []int{1}
	for _, g := range e.graphs.decode {
		if 1 < g.rows && g.rows <= mostLanes {
			sizes = append(sizes, g.rows)
		}
	}
	for _, lanes := range sizes {
		decode := &step.Batch{}
		for lane := range lanes {
			decode.Tokens = append(decode.Tokens, nextToken())
			decode.Seqs = append(decode.Seqs, step.Seq{
				Lane: int32(lane), Start: int32(promptRows), Rows: 1, Sample: samples, Logprobs: samples, Hidden: !samples,
				Slots: append(slices.Clone(promptSlots), int32(promptRows+lane)),
			})
		}
		add(decode)
	}
	for _, g := range e.graphs.verify {
		lanes := max(divideUp(g.rows, 1+step.MaxDrafts), g.rows-c.DraftRows)
		fits := lanes <= mostLanes && promptRows+divideUp(g.rows, lanes) <= c.ContextTokens && promptRows+g.rows <= pool.Tokens
		tooSlow := e.device.planner.Crawling() && g.rows > mostLanes
		if !fits || tooSlow || promptRows < 1 || g.rows == lanes {
			continue
		}
		verify := verifyBatch(g.rows, lanes, promptSlots, nextToken)
		add(verify)
		after := decodeAfter(verify)
		pool.Complete(after)
		batches = append(batches, after)
	}
	return batches
}

// verifyBatch shares so many rows out among some lanes, all of which continue the prompt.
func verifyBatch(rows, lanes int, promptSlots []int32, nextToken func() int32) *step.Batch {
	batch := &step.Batch{Adjusted: true}
	for lane := range lanes {
		own := (rows + lane) / lanes
		seq := step.Seq{
			Lane: int32(lane), Start: int32(len(promptSlots)), Rows: int32(own), Slots: slices.Clone(promptSlots),
			Sample: true, Logprobs: true, DraftKeys: make([]uint64, own-1),
		}
		for range own {
			seq.Slots = append(seq.Slots, int32(len(promptSlots)+len(batch.Tokens)))
			batch.Tokens = append(batch.Tokens, nextToken())
		}
		batch.Seqs = append(batch.Seqs, seq)
	}
	return batch
}

// rejectLastDrafts returns the adjustments with which each sequence keeps all its drafts but the last.
func rejectLastDrafts(batch *step.Batch) (adjustments []step.Adjustment) {
	tokens := batch.Tokens
	for i, seq := range batch.Seqs {
		drafts := tokens[int(seq.Rows)-len(seq.DraftKeys) : seq.Rows]
		for n, draft := range drafts {
			edit := step.Edit{Token: draft, Repetition: 1, Add: 1e30}
			if n == len(drafts)-1 {
				edit.Add = -edit.Add
			}
			adjustments = append(adjustments, step.Adjustment{Seq: int32(i), Drafts: int32(n), Edits: []step.Edit{edit}})
		}
		tokens = tokens[seq.Rows:]
	}
	return adjustments
}

// decodeAfter returns the step that takes the place of each rejected last draft. It shows the tokens and the
// states that a verification has left on the device.
func decodeAfter(verify *step.Batch) *step.Batch {
	batch := &step.Batch{}
	for _, seq := range verify.Seqs {
		if len(seq.DraftKeys) == 0 {
			continue
		}
		next := step.Seq{Lane: seq.Lane, Start: seq.Start + seq.Rows - 1, Rows: 1, Slots: seq.Slots[len(seq.Slots)-1:], Sample: true, Logprobs: true}
		if seq.States != nil {
			next.States = &step.States{From: seq.States.To, To: seq.States.To}
		}
		batch.Tokens = append(batch.Tokens, step.LastSampled)
		batch.Seqs = append(batch.Seqs, next)
	}
	return batch
}
