package program

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute/weight"
)

// Op is one operation on the rows of a batch: a pointer to one of this package's structures.
type Op interface {
	// Name is the structure's name, by which errors and the kernel checks know the operation.
	Name() string
	Operands() Operands
	// validate may rely on the operands to exist.
	validate(p *Program) error
}

// Operands is what an operation touches.
type Operands struct {
	Reads, Writes []Tensor
	Weights       []weight.Weight
	// Attention is set if the operation uses a KV cache.
	Attention *Attention
	// Recurrence is set if it uses the recurrent state.
	Recurrence *Recurrence
}

// vectors lists those that are not nil.
func vectors(optional ...*weight.Vector) (weights []weight.Weight) {
	for _, v := range optional {
		if v != nil {
			weights = append(weights, v)
		}
	}
	return weights
}

// Factor is a constant that an operation multiplies by. The zero value stands for 1.
type Factor float32

// Value returns the number to multiply by.
func (f Factor) Value() float32 { return cmp.Or(float32(f), 1) }

// Embed sets each row of Residual to its token's row of Table, times Scale.
//
// A rank's Table has the Program.VocabRows tokens from Program.FirstToken on. Any other token gets
// zeros, and a Reduce follows.
type Embed struct {
	Residual Tensor
	Table    *weight.Matrix
	Scale    Factor
}

// Name implements Op.
func (*Embed) Name() string { return "Embed" }

// Operands implements Op.
func (o *Embed) Operands() Operands {
	return Operands{Writes: []Tensor{o.Residual}, Weights: []weight.Weight{o.Table}}
}

func (o *Embed) validate(p *Program) error {
	if o.Table.Gated || o.Table.Rows() < p.VocabRows() {
		return fmt.Errorf("its table is gated, or has %d rows for %d tokens", o.Table.Rows(), p.VocabRows())
	}
	return p.needCols(o.Table.Cols(), o.Residual)
}

// Norm sets Dst to the RMS norm of Residual, times Weight.
type Norm struct {
	Dst, Residual Tensor
	Weight        *weight.Vector
	Epsilon       float32
}

// Name implements Op.
func (*Norm) Name() string { return "Norm" }

// Operands implements Op.
func (o *Norm) Operands() Operands {
	return Operands{Reads: []Tensor{o.Residual}, Writes: []Tensor{o.Dst}, Weights: []weight.Weight{o.Weight}}
}

func (o *Norm) validate(p *Program) error { return p.needCols(o.Weight.Len(), o.Dst, o.Residual) }

// AddNorm sets Residual to Residual * ResidualScale + Delta * DeltaScale, and then does Norm. Dst and Delta
// may be the same tensor.
type AddNorm struct {
	Norm
	Delta                     Tensor
	ResidualScale, DeltaScale Factor
}

// Name implements Op.
func (*AddNorm) Name() string { return "AddNorm" }

// Operands implements Op.
func (o *AddNorm) Operands() Operands {
	return Operands{Reads: []Tensor{o.Residual, o.Delta}, Writes: []Tensor{o.Dst, o.Residual}, Weights: []weight.Weight{o.Weight}}
}

func (o *AddNorm) validate(p *Program) error {
	return p.needCols(o.Weight.Len(), o.Dst, o.Residual, o.Delta)
}

// InnerNorm is the RMS norm of a tensor within a block. It takes as many leading columns as Weight has
// elements. If there are more, it works in place and keeps those.
type InnerNorm struct {
	Dst, Src Tensor
	Weight   *weight.Vector
	Epsilon  float32
	// Adds adds the result to what Dst holds.
	Adds bool
}

// Name implements Op.
func (*InnerNorm) Name() string { return "InnerNorm" }

// Operands implements Op.
func (o *InnerNorm) Operands() Operands {
	operands := Operands{Reads: []Tensor{o.Src}, Writes: []Tensor{o.Dst}, Weights: []weight.Weight{o.Weight}}
	if o.Adds {
		operands.Reads = append(operands.Reads, o.Dst)
	}
	return operands
}

func (o *InnerNorm) validate(p *Program) error {
	if o.Dst == o.Src && o.Weight.Len() < p.Cols(o.Src) {
		return nil
	}
	return p.needCols(o.Weight.Len(), o.Dst, o.Src)
}

// Linear sets Dst to Src * W^T + bias. With a gated matrix it sets Dst to the activation of gate(Src) and up(Src).
type Linear struct {
	Dst, Src   Tensor
	Matrix     *weight.Matrix
	Activation Activation
}

// Name implements Op. The gated form has a name of its own, since it ends in other code.
func (o *Linear) Name() string {
	if o.Matrix.Gated {
		return "GatedLinear"
	}
	return "Linear"
}

// Operands implements Op.
func (o *Linear) Operands() Operands {
	return Operands{Reads: []Tensor{o.Src}, Writes: []Tensor{o.Dst}, Weights: []weight.Weight{o.Matrix}}
}

func (o *Linear) validate(p *Program) error {
	if o.Dst == o.Src {
		return fmt.Errorf("it cannot write to tensor %d, which it reads", o.Dst)
	}
	return cmp.Or(p.needCols(o.Matrix.Outputs(), o.Dst), p.needCols(o.Matrix.Cols(), o.Src))
}

// HeadLinear multiplies each head of Src by a matrix of its own. It keeps any columns of Dst after the last head.
type HeadLinear struct {
	Dst, Src Tensor
	Heads    *weight.Stack
}

// Name implements Op.
func (*HeadLinear) Name() string { return "HeadLinear" }

// Operands implements Op. Dst is read too, in that its other columns are kept.
func (o *HeadLinear) Operands() Operands {
	return Operands{Reads: []Tensor{o.Src, o.Dst}, Writes: []Tensor{o.Dst}, Weights: []weight.Weight{o.Heads}}
}

func (o *HeadLinear) validate(p *Program) error {
	m, heads := o.Heads.First(), len(o.Heads.Matrices)
	switch {
	case m.Gated || m.Format().Code != weight.Float || o.Heads.Orders != nil:
		return errors.New("its matrices are gated, quantised or reordered")
	case o.Dst == o.Src || p.Cols(o.Dst)%m.Rows() != 0 || p.Cols(o.Dst) < heads*m.Rows():
		return fmt.Errorf("it cannot write %d heads of %d to tensor %d", heads, m.Rows(), o.Dst)
	}
	return p.needCols(heads*m.Cols(), o.Src)
}

// Gather sets consecutive columns of Dst, from FirstCol on, to the listed columns of Src. It puts inputs in
// the order of a matrix whose columns were sorted by group, and joins the outputs of matrices whose
// formats differ.
type Gather struct {
	Dst, Src Tensor
	FirstCol int
	Columns  *weight.Columns
}

// Name implements Op.
func (*Gather) Name() string { return "Gather" }

// Operands implements Op. Dst is read too, in that its other columns are kept.
func (o *Gather) Operands() Operands {
	return Operands{Reads: []Tensor{o.Src, o.Dst}, Writes: []Tensor{o.Dst}, Weights: []weight.Weight{o.Columns}}
}

func (o *Gather) validate(p *Program) error {
	indexes := o.Columns.Indexes
	if o.Dst == o.Src || int(slices.Max(indexes)) >= p.Cols(o.Src) || o.FirstCol < 0 || o.FirstCol+len(indexes) > p.Cols(o.Dst) {
		return fmt.Errorf("it cannot take %d columns of tensor %d to column %d of tensor %d", len(indexes), o.Src, o.FirstCol, o.Dst)
	}
	return nil
}

// Gate sets Dst to the activation of Gate and Up. It ends a gated product whose two matrices could not be stacked.
type Gate struct {
	Dst, Gate, Up Tensor
	Activation    Activation
}

// Name implements Op.
func (*Gate) Name() string { return "Gate" }

// Operands implements Op.
func (o *Gate) Operands() Operands {
	return Operands{Reads: []Tensor{o.Gate, o.Up}, Writes: []Tensor{o.Dst}}
}

func (o *Gate) validate(p *Program) error { return p.needCols(p.Cols(o.Dst), o.Gate, o.Up) }

// OutputRowsOnly says that from here on only the rows that get logits matter. A device may skip the others.
type OutputRowsOnly struct{}

// Name implements Op.
func (*OutputRowsOnly) Name() string { return "OutputRowsOnly" }

// Operands implements Op.
func (*OutputRowsOnly) Operands() Operands { return Operands{} }

func (*OutputRowsOnly) validate(*Program) error { return nil }

// Logits projects the rows that sample or are scored onto the vocabulary, in float32 and in tiles of
// bounded size.
//
// A rank's Head has the Program.VocabRows tokens from Program.FirstToken on. The ranks gather each tile on
// their devices, side by side in rank order, and ignore the columns from Program.Vocab on. Each then has
// whole rows, and adjusts, samples and scores them as a single device does. So each knows the sampled ids.
type Logits struct {
	Hidden Tensor
	Head   *weight.Matrix
	// Cap, unless it is 0, turns each logit x into Cap * tanh(x / Cap).
	Cap float32
}

// Name implements Op.
func (*Logits) Name() string { return "Logits" }

// Operands implements Op.
func (o *Logits) Operands() Operands {
	return Operands{Reads: []Tensor{o.Hidden}, Weights: []weight.Weight{o.Head}}
}

func (o *Logits) validate(p *Program) error {
	if o.Head.Gated || o.Head.Rows() != p.VocabRows() {
		return fmt.Errorf("its matrix is gated, or has %d rows for %d tokens", o.Head.Rows(), p.VocabRows())
	}
	return p.needCols(o.Head.Cols(), o.Hidden)
}

// HiddenStates ends an embedding model's program in place of Logits. It hands the rows that were asked
// for to the host as they are.
type HiddenStates struct{ Hidden Tensor }

// Name implements Op.
func (*HiddenStates) Name() string { return "HiddenStates" }

// Operands implements Op.
func (o *HiddenStates) Operands() Operands { return Operands{Reads: []Tensor{o.Hidden}} }

func (*HiddenStates) validate(*Program) error { return nil }
