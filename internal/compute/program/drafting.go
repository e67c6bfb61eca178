package program

import (
	"errors"
	"fmt"
	"slices"
)

// These operations serve the drafters that read the target's hidden states. The target's program hands
// those to the host, and the drafter's program takes them from there.

// Vanishing is a Factor that stands for 0. What it multiplies is lost in any sum with an activation.
const Vanishing Factor = 0x1p-100

// Export gives every row of Src in the step's Result.Exports. A program has at most one. It comes before
// any OutputRowsOnly, and nothing after it writes Src.
type Export struct{ Src Tensor }

// Name implements Op.
func (*Export) Name() string { return "Export" }

// Operands implements Op.
func (o *Export) Operands() Operands { return Operands{Reads: []Tensor{o.Src}} }

func (o *Export) validate(p *Program) error {
	at := slices.Index(p.Ops, Op(o))
	if _, skipsRows := firstOf[*OutputRowsOnly](p.Ops[:at]); skipsRows {
		return errors.New("it follows OutputRowsOnly")
	}
	for _, later := range p.Ops[at+1:] {
		if _, exports := later.(*Export); exports || slices.Contains(later.Operands().Writes, o.Src) {
			return fmt.Errorf("it is followed by %s, which exports too or writes tensor %d", later.Name(), o.Src)
		}
	}
	return nil
}

// Import sets Dst to the step's Batch.Imports. It is the first operation that a step runs.
type Import struct{ Dst Tensor }

// Name implements Op.
func (*Import) Name() string { return "Import" }

// Operands implements Op.
func (o *Import) Operands() Operands { return Operands{Writes: []Tensor{o.Dst}} }

func (o *Import) validate(p *Program) error {
	stores, whole := p.Split()
	for _, ops := range [][]Op{stores, whole} {
		if slices.Index(ops, Op(o)) > 0 {
			return errors.New("it must come first")
		}
	}
	return p.needCols(p.ImportCols(), o.Dst)
}

// Tap copies Residual to the columns of Dst from FirstCol on.
type Tap struct {
	Dst, Residual Tensor
	FirstCol      int
}

// Name implements Op.
func (*Tap) Name() string { return "Tap" }

// Operands implements Op. Dst is read too, in that its other columns are kept.
func (o *Tap) Operands() Operands {
	return Operands{Reads: []Tensor{o.Residual, o.Dst}, Writes: []Tensor{o.Dst}}
}

func (o *Tap) validate(p *Program) error {
	cols := p.Cols(o.Residual)
	if o.Dst == o.Residual || o.FirstCol < 0 || o.FirstCol%cols != 0 || o.FirstCol+cols > p.Cols(o.Dst) {
		return fmt.Errorf("it cannot copy %d columns to column %d of tensor %d", cols, o.FirstCol, o.Dst)
	}
	return nil
}

// EndOfStores cuts a program in two. A batch with StoresOnly runs the operations before it, which write
// KV and attend to nothing. Any other batch runs those after it.
type EndOfStores struct{}

// Name implements Op.
func (*EndOfStores) Name() string { return "EndOfStores" }

// Operands implements Op.
func (*EndOfStores) Operands() Operands { return Operands{} }

func (*EndOfStores) validate(p *Program) error {
	stores, whole := p.Split()
	_, attends := firstOf[*Attend](stores)
	_, isRepeated := firstOf[*EndOfStores](whole)
	if attends || isRepeated || p.Recurrence != nil {
		return errors.New("it follows Attend, comes twice, or is in a program with recurrence")
	}
	return nil
}

// Split returns the operations before and after EndOfStores. Without one, stores is empty.
func (p *Program) Split() (stores, whole []Op) {
	for i, op := range p.Ops {
		if _, ends := op.(*EndOfStores); ends {
			return p.Ops[:i], p.Ops[i+1:]
		}
	}
	return nil, p.Ops
}

// ImportCols returns the width of a row of Batch.Imports, or 0 if the program has no Import.
func (p *Program) ImportCols() int {
	if op, found := firstOf[*Import](p.Ops); found {
		return p.Cols(op.Dst)
	}
	return 0
}

// ExportCols returns the width of a row of Result.Exports, or 0 if the program has no Export.
func (p *Program) ExportCols() int {
	if op, found := firstOf[*Export](p.Ops); found {
		return p.Cols(op.Src)
	}
	return 0
}

// firstOf returns the first operation of a type.
func firstOf[Kind Op](ops []Op) (first Kind, found bool) {
	for _, op := range ops {
		if first, found = op.(Kind); found {
			break
		}
	}
	return first, found
}
