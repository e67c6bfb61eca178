// Package fake is a model for tests. It stores token ids in place of KV, windows and states, and
// reads them back through the slots that it is given. So a wrong, freed or unwritten slot shows up as
// an error or a wrong token. It also holds its caller to the rules of package step.
package fake

import (
	"errors"
	"fmt"
	"slices"

	"radish/internal/step"
	"radish/internal/wire"
)

// Options describe a fake model.
type Options struct {
	// Info gives Vocab, ContextTokens, PoolTokens, HostTokens, StagingSlots, ChunkTokens, MaxRunning, Caches, DraftRows and EmbeddingSize.
	Info wire.Info
	// Script names the likeliest token after a context, which it must not keep. The default is Likeliest.
	Script func(context []int32) int32
	// BeforeStep, if set, runs at the start of each Forward. It may block, or fail the step.
	BeforeStep func(*step.Batch) error
	// LoadPolls is how many calls of Poll pass before a load ends.
	LoadPolls int
	// TransferFails, if set, is asked once for each transfer.
	TransferFails func() bool
}

// Model implements step.Model, step.Tiers and step.HostMemory.
type Model struct {
	options Options
	checker *step.Checker
	memory
	lanes []lane
	tiers

	// forwarded is the batch that awaits Sample, and finished the results that await Wait.
	forwarded *step.Batch
	finished  []*step.Result
	context   []int32
}

type lane struct {
	// slots has an entry for each position, and windowSlots has Caches.WindowSlots of them.
	slots, windowSlots []int32
	lastSampled        int32
	// rows holds the cell of each row of the latest step.
	rows []cell
}

// New returns a model with an empty pool.
func New(options Options) *Model {
	info := options.Info
	return &Model{
		options: options,
		checker: step.NewChecker(step.Limits{
			Vocab: info.Vocab, Lanes: info.MaxRunning, ContextTokens: info.ContextTokens,
			MaxRows:   info.ChunkTokens + info.MaxRunning + info.DraftRows,
			PoolSlots: info.PoolTokens, HostSlots: info.HostTokens + info.StagingSlots,
			Caches: info.Caches, DraftRows: info.DraftRows, IsEmbedding: info.EmbeddingSize > 0,
		}),
		memory: memory{pool: make([]cell, info.PoolTokens), stateUses: map[int32]stateUse{}},
		lanes:  make([]lane, info.MaxRunning),
		tiers:  tiers{host: make([]cell, info.HostTokens+info.StagingSlots)},
	}
}

// Forward implements step.Model.
func (m *Model) Forward(batch *step.Batch) error {
	if m.options.BeforeStep != nil {
		if err := m.options.BeforeStep(batch); err != nil {
			return err
		}
	}
	if m.forwarded != nil || len(m.finished) > 1 {
		return errors.New("fake: a step began before an earlier one was sampled or waited for")
	}
	if err := m.checker.CheckBatch(batch); err != nil {
		return fmt.Errorf("fake: %w", err)
	}
	clear(m.stateUses)
	tokens := batch.Tokens
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		if err := m.forward(seq, tokens[:seq.Rows]); err != nil {
			return fmt.Errorf("fake: lane %d: %w", seq.Lane, err)
		}
		tokens = tokens[seq.Rows:]
	}
	m.forwarded = batch
	return nil
}

// forward writes a sequence's rows to every cache but for its last state, which waits for the drafts' fate.
func (m *Model) forward(seq *step.Seq, tokens []int32) error {
	l := &m.lanes[seq.Lane]
	groups := m.options.Info.Caches.WindowSlots
	start, end := int(seq.Start), int(seq.Start+seq.Rows)
	if end-len(seq.Slots) > len(l.slots) {
		return errors.New("it has positions without slots")
	}
	l.slots = append(l.slots[:end-len(seq.Slots)], seq.Slots...)
	kept := end*groups - len(seq.WindowSlots)
	for len(l.windowSlots) < kept {
		l.windowSlots = append(l.windowSlots, 0) // Whatever this slot holds, no row may read it.
	}
	l.windowSlots = append(l.windowSlots[:kept], seq.WindowSlots...)

	var previous cell
	if start > 0 {
		previous = m.pool[l.slots[start-1]]
	}
	if err := m.claimStates(seq, previous); err != nil {
		return err
	}
	l.rows = l.rows[:0]
	for row, token := range tokens {
		if token == step.LastSampled {
			token = l.lastSampled
		}
		previous = previous.followedBy(token)
		l.rows = append(l.rows, previous)
		m.pool[l.slots[start+row]] = previous
		m.write(l.windowSlots[(start+row)*groups:][:groups], previous, windowPart)
	}
	if seq.States != nil {
		for _, save := range seq.States.Saves {
			m.write(save.Slots, l.rows[save.Row], statePart)
		}
	}
	return nil
}

// readContext returns a sequence's tokens. It checks that each slot was computed from those before it,
// and that the rows' windows hold the same.
func (m *Model) readContext(seq *step.Seq) ([]int32, error) {
	l := &m.lanes[seq.Lane]
	caches := m.options.Info.Caches
	m.context = m.context[:0]
	var previous cell
	for position, slot := range l.slots {
		if m.pool[slot] != previous.followedBy(m.pool[slot].token) {
			return nil, fmt.Errorf("fake: slot %d, at position %d of lane %d, holds another context's KV or none", slot, position, seq.Lane)
		}
		previous = m.pool[slot]
		m.context = append(m.context, previous.token)
		isVisible := position > int(seq.Start)-caches.WindowTokens
		if isVisible && !m.holds(l.windowSlots[position*caches.WindowSlots:][:caches.WindowSlots], previous, windowPart) {
			return nil, fmt.Errorf("fake: position %d of lane %d has another context's window KV or none", position, seq.Lane)
		}
	}
	return m.context, nil
}

// Sample implements step.Model.
func (m *Model) Sample(adjustments []step.Adjustment) error {
	batch := m.forwarded
	if batch == nil {
		return errors.New("fake: Sample has no Forward")
	}
	if err := m.checker.CheckAdjustments(batch, adjustments); err != nil {
		return fmt.Errorf("fake: %w", err)
	}
	result := &step.Result{KeptDrafts: make([]int32, len(batch.Seqs))}
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		context, err := m.readContext(seq)
		if err != nil {
			return err
		}
		for j, target := range seq.Targets {
			result.Scores = append(result.Scores, m.logits(context[:int(seq.Start+seq.TargetRow)+j+1]).score(seq, target))
		}
		if seq.Hidden {
			result.Hidden = append(result.Hidden, Hidden(context, m.options.Info.EmbeddingSize)...)
		}
		var byDrafts [step.MaxDrafts + 1]step.Adjustment
		for len(adjustments) > 0 && int(adjustments[0].Seq) == i {
			byDrafts[adjustments[0].Drafts] = adjustments[0]
			adjustments = adjustments[1:]
		}
		if seq.Sample {
			result.KeptDrafts[i] = m.sample(result, seq, context, byDrafts[:])
		} else {
			result.Tokens = append(result.Tokens, 0)
		}
		if seq.States != nil {
			lastKept := int(seq.Rows+result.KeptDrafts[i]) - len(seq.DraftKeys) - 1
			m.write(seq.States.To, m.lanes[seq.Lane].rows[lastKept], statePart)
		}
	}
	m.forwarded = nil
	m.finished = append(m.finished, result)
	return nil
}

// sample adds a sequence's tokens and their scores to a result, and returns how many drafts it kept.
func (m *Model) sample(result *step.Result, seq *step.Seq, context []int32, adjustments []step.Adjustment) (kept int32) {
	sampling := seq.Sampling
	for length := len(context) - len(seq.DraftKeys); ; length++ {
		row := m.logits(context[:length])
		token := row.sample(sampling, adjustments[kept])
		result.Tokens = append(result.Tokens, token)
		m.lanes[seq.Lane].lastSampled = token
		if seq.Logprobs {
			result.Scores = append(result.Scores, row.score(seq, token))
		}
		if length == len(context) || context[length] != token {
			return kept
		}
		sampling.Key = seq.DraftKeys[kept]
		kept++
	}
}

// Wait implements step.Model.
func (m *Model) Wait() (*step.Result, error) {
	if len(m.finished) == 0 {
		return nil, errors.New("fake: Wait has no sampled step")
	}
	result := m.finished[0]
	m.finished = slices.Delete(m.finished, 0, 1)
	return result, nil
}
