package step

import (
	"errors"
	"fmt"
	"slices"
)

// Limits are the sizes that a model's batches must keep within.
type Limits struct {
	Vocab int
	// MaxRows bounds a batch's rows, Lanes its sequences, and ContextTokens their positions.
	MaxRows, Lanes, ContextTokens int
	PoolSlots, HostSlots          int
	Caches                        Caches
	// DraftRows bounds a batch's drafts. It is 0 if the model cannot verify any.
	DraftRows int
	// IsEmbedding is set if the model gives hidden states in place of logits.
	IsEmbedding bool
	// ImportCols is the width of a row of Batch.Imports. CanStoreOnly allows Batch.StoresOnly.
	ImportCols   int
	CanStoreOnly bool
}

// Checker refuses what would make a model stray outside its buffers. Every model uses it, so that
// all of them accept the same batches.
type Checker struct {
	Limits
	// laneUsed is scratch memory, by lane.
	laneUsed []bool
}

// NewChecker returns a checker for one goroutine.
func NewChecker(limits Limits) *Checker {
	return &Checker{Limits: limits, laneUsed: make([]bool, limits.Lanes)}
}

// CheckBatch checks the argument of Model.Forward.
func (c *Checker) CheckBatch(batch *Batch) error {
	if len(batch.Seqs) < 1 || len(batch.Seqs) > c.Lanes || len(batch.Tokens) > c.MaxRows {
		return fmt.Errorf("a batch has %d sequences and %d rows; the model takes 1 to %d, and up to %d",
			len(batch.Seqs), len(batch.Tokens), c.Lanes, c.MaxRows)
	}
	if err := c.checkDrafterFields(batch); err != nil {
		return err
	}
	clear(c.laneUsed)
	tokens, drafts := batch.Tokens, 0
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		if err := c.checkSeq(seq, tokens); err != nil {
			return fmt.Errorf("sequence %d of a batch: %w", i, err)
		}
		c.laneUsed[seq.Lane] = true
		tokens = tokens[seq.Rows:]
		drafts += len(seq.DraftKeys)
	}
	if drafts > c.DraftRows {
		return fmt.Errorf("a batch has %d drafts; the model takes up to %d", drafts, c.DraftRows)
	}
	if len(tokens) > 0 {
		return fmt.Errorf("a batch has %d tokens that belong to no sequence", len(tokens))
	}
	return nil
}

func (c *Checker) checkDrafterFields(batch *Batch) error {
	needsLogits := func(seq Seq) bool { return seq.Sample || len(seq.Targets) > 0 }
	switch {
	case len(batch.Imports) > 0 && len(batch.Imports) != len(batch.Tokens)*c.ImportCols:
		return fmt.Errorf("a batch imports %d values for %d rows; the model takes %d for each", len(batch.Imports), len(batch.Tokens), c.ImportCols)
	case batch.StoresOnly && (!c.CanStoreOnly || slices.ContainsFunc(batch.Seqs, needsLogits)):
		return errors.New("a batch asks for KV alone, but it needs logits or the model has no such operations")
	}
	return nil
}

// checkSeq takes the batch's tokens from the sequence's first row on.
func (c *Checker) checkSeq(seq *Seq, tokens []int32) error {
	rows := int(seq.Rows)
	end := int(seq.Start) + rows
	switch {
	case rows < 1 || rows > len(tokens):
		return fmt.Errorf("it has %d rows, with %d tokens left", rows, len(tokens))
	case seq.Lane < 0 || int(seq.Lane) >= c.Lanes:
		return fmt.Errorf("lane %d is not one of %d", seq.Lane, c.Lanes)
	case c.laneUsed[seq.Lane]:
		return fmt.Errorf("lane %d appears twice", seq.Lane)
	case seq.Start < 0 || end > c.ContextTokens:
		return fmt.Errorf("positions %d to %d do not fit a context of %d", seq.Start, end, c.ContextTokens)
	case len(seq.Slots) < rows || len(seq.Slots) > end:
		return fmt.Errorf("it has %d slots, and needs %d to %d", len(seq.Slots), rows, end)
	case !below(seq.Slots, c.PoolSlots) || !below(seq.WindowSlots, c.PoolSlots):
		return fmt.Errorf("a slot is outside the pool of %d", c.PoolSlots)
	case !below(tokens[:rows], c.Vocab) && (rows > 1 || tokens[0] != LastSampled):
		return fmt.Errorf("a token is outside the vocabulary of %d", c.Vocab)
	case len(seq.DraftKeys) > 0 && c.DraftRows == 0:
		return errors.New("it has drafts, which the model cannot verify")
	case len(seq.DraftKeys) > 0 && (!seq.Sample || len(seq.DraftKeys) >= rows):
		return fmt.Errorf("its %d drafts need a sampling row before them", len(seq.DraftKeys))
	case len(seq.DraftKeys) > MaxDrafts:
		return fmt.Errorf("it has %d drafts; the limit is %d", len(seq.DraftKeys), MaxDrafts)
	case seq.Hidden && !c.IsEmbedding:
		return errors.New("it asks for a hidden state, which only an embedding model gives")
	case c.IsEmbedding && (seq.Sample || len(seq.Targets) > 0):
		return errors.New("it needs logits, which an embedding model does not have")
	}
	groups := c.Caches.WindowSlots
	if n := len(seq.WindowSlots); n < rows*groups || n > end*groups || groups > 0 && n%groups != 0 {
		return fmt.Errorf("it has %d window slots, and needs %d for each of %d to %d positions", n, groups, rows, end)
	}
	if err := c.checkStates(seq); err != nil {
		return err
	}
	return c.checkScores(seq)
}

func (c *Checker) checkScores(seq *Seq) error {
	switch {
	case !below(seq.Targets, c.Vocab) || !below(seq.Probes, c.Vocab):
		return fmt.Errorf("a target or a probe is outside the vocabulary of %d", c.Vocab)
	case len(seq.Targets) > 0 && (seq.TargetRow < 0 || int(seq.TargetRow)+len(seq.Targets) > int(seq.Rows)):
		return fmt.Errorf("%d targets from row %d do not fit %d rows", len(seq.Targets), seq.TargetRow, seq.Rows)
	case seq.Top < 0 || seq.Top > MaxTop || len(seq.Probes) > MaxProbes:
		return fmt.Errorf("it asks for %d top tokens and %d probes; the limits are %d and %d", seq.Top, len(seq.Probes), MaxTop, MaxProbes)
	}
	return nil
}

func (c *Checker) checkStates(seq *Seq) error {
	states, size := seq.States, c.Caches.StateSlots
	if (states != nil) != (size > 0) {
		return errors.New("it must have states if the model has a recurrent cache, and only then")
	}
	if states == nil {
		return nil
	}
	if (states.From == nil) != (seq.Start == 0) {
		return errors.New("it must have a state to start from, unless it starts at position 0")
	}
	isState := func(slots []int32) bool { return len(slots) == size && below(slots, c.PoolSlots) }
	valid := isState(states.To) && (states.From == nil || isState(states.From))
	previous := int32(-1)
	for _, save := range states.Saves {
		if save.Row <= previous || int(save.Row) >= int(seq.Rows)-len(seq.DraftKeys) {
			return fmt.Errorf("its save after row %d is out of order, or outside the rows that are no drafts", save.Row)
		}
		valid = valid && isState(save.Slots)
		previous = save.Row
	}
	if !valid {
		return fmt.Errorf("a state is not %d slots inside the pool of %d", size, c.PoolSlots)
	}
	return nil
}

// CheckAdjustments checks the argument of Model.Sample.
func (c *Checker) CheckAdjustments(batch *Batch, adjustments []Adjustment) error {
	if len(adjustments) > 0 && !batch.Adjusted {
		return errors.New("a batch got adjustments that it had not announced")
	}
	outside := func(edit Edit) bool { return uint32(edit.Token) >= uint32(c.Vocab) }
	previous := &Adjustment{Seq: -1}
	for i := range adjustments {
		a := &adjustments[i]
		switch {
		case a.Seq < 0 || a.Seq < previous.Seq || a.Seq == previous.Seq && a.Drafts <= previous.Drafts || int(a.Seq) >= len(batch.Seqs):
			return fmt.Errorf("an adjustment of sequence %d follows one of %d, in a batch of %d", a.Seq, previous.Seq, len(batch.Seqs))
		case a.Drafts < 0 || int(a.Drafts) > len(batch.Seqs[a.Seq].DraftKeys):
			return fmt.Errorf("sequence %d has no row after %d drafts to adjust", a.Seq, a.Drafts)
		case a.Mask != nil && len(a.Mask) < MaskWords(c.Vocab):
			return fmt.Errorf("a mask has %d words, and a vocabulary of %d needs %d", len(a.Mask), c.Vocab, MaskWords(c.Vocab))
		case len(a.Edits) > c.Vocab || slices.ContainsFunc(a.Edits, outside):
			return fmt.Errorf("the edits of sequence %d go outside the vocabulary of %d", a.Seq, c.Vocab)
		}
		previous = a
	}
	return nil
}

// CheckMove checks the arguments of HostTier.Offload and HostTier.Restore.
func (c *Checker) CheckMove(slots, hostSlots []int32) error {
	switch {
	case c.HostSlots == 0:
		return errors.New("the model has no host tier")
	case len(slots) != len(hostSlots) || !below(slots, c.PoolSlots) || !below(hostSlots, c.HostSlots):
		return fmt.Errorf("cannot pair %d slots with %d host slots inside pools of %d and %d", len(slots), len(hostSlots), c.PoolSlots, c.HostSlots)
	}
	return nil
}

// CheckHostBytes checks the arguments of HostMemory's reads and writes, and returns the number of slots.
// Any goroutine may call it.
func (c *Checker) CheckHostBytes(bytes, slotBytes, first int) (slots int, err error) {
	slots = bytes / slotBytes
	if bytes%slotBytes != 0 || first < 0 || first+slots > c.HostSlots {
		return 0, fmt.Errorf("%d bytes from host slot %d are not whole slots of %d bytes among the %d", bytes, first, slotBytes, c.HostSlots)
	}
	return slots, nil
}

// below reports whether every value is in [0, limit).
func below(values []int32, limit int) bool {
	for _, value := range values {
		if uint32(value) >= uint32(limit) {
			return false
		}
	}
	return true
}
