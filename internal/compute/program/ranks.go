package program

import (
	"errors"
	"fmt"
)

// Rank says which part of a model a program is, when several devices compute the model together. Each
// device is one rank. The zero value is a whole model on one device.
//
// The programs of all ranks have the same tensors, caches and operations, with the same shapes and formats.
// Only the weights' values, Index and Experts.FirstExpert differ. Every rank gets every batch, so all
// reach the same collective operations in the same order, with the same rows. What they do not divide,
// such as norms, routing and sampling, each computes for itself, and all get the same bits.
//
// The collective operations are Reduce, AllGather and Logits. No norm spans the columns of several ranks.
type Rank struct{ Index, Count int }

// IsPart reports whether there are other ranks.
func (r Rank) IsPart() bool { return r.Count > 1 }

// vocabMultiple divides a rank's share of the vocabulary.
const vocabMultiple = 16

// VocabRows returns how many tokens the program's Embed and Logits have rows for. Ranks have equal shares,
// so the last ones may have rows for tokens beyond the vocabulary. Those rows hold numbers that mean nothing.
func (p *Program) VocabRows() int {
	if !p.Rank.IsPart() {
		return p.Vocab
	}
	unit := p.Rank.Count * vocabMultiple
	return (p.Vocab + unit - 1) / unit * vocabMultiple
}

// FirstToken returns the token of the first of those rows.
func (p *Program) FirstToken() int { return p.Rank.Index * p.VocabRows() }

func (r Rank) validate() error {
	if r.Index < 0 || r.Index >= max(1, r.Count) {
		return fmt.Errorf("there is no rank %d among %d", r.Index, r.Count)
	}
	return nil
}

var errNoRanks = errors.New("the program has no other ranks")

// Reduce sets Tensor, on every rank, to the sum of what all ranks hold in it.
//
// Each element is ((rank 0 + rank 1) + rank 2) + ... in float32, and is then rounded once to the tensor's type.
// The order is thus the same for any number of rows. With two ranks any all-reduce gives that sum.
//
// Tensor is a residual only after Embed. All ranks but one then hold zeros, so any order will do.
type Reduce struct{ Tensor Tensor }

// Name implements Op.
func (*Reduce) Name() string { return "Reduce" }

// Operands implements Op.
func (o *Reduce) Operands() Operands {
	return Operands{Reads: []Tensor{o.Tensor}, Writes: []Tensor{o.Tensor}}
}

func (*Reduce) validate(p *Program) error {
	if !p.Rank.IsPart() {
		return errNoRanks
	}
	return nil
}

// AllGather sets each row of Dst, on every rank, to that row of all ranks' Src, side by side in rank order.
// It feeds a matrix whose columns were sorted by group (act-order), since a rank's columns of that
// take inputs from every rank.
type AllGather struct{ Dst, Src Tensor }

// Name implements Op.
func (*AllGather) Name() string { return "AllGather" }

// Operands implements Op.
func (o *AllGather) Operands() Operands {
	return Operands{Reads: []Tensor{o.Src}, Writes: []Tensor{o.Dst}}
}

func (o *AllGather) validate(p *Program) error {
	if !p.Rank.IsPart() {
		return errNoRanks
	}
	return p.needCols(p.Rank.Count*p.Cols(o.Src), o.Dst)
}
