// Package program is a model as plain data: its activation buffers, its caches, and its operations
// with their weights. A model family writes one. The back ends, memory sizing, the kernel checks and
// the benchmark's floor read it, and none of them knows an architecture.
//
// Every operation keeps the "same bits" rule: a row's output depends only on that row's input and
// its context, never on the number of rows, its place among them, the slots or the thread count.
package program

import (
	"cmp"
	"fmt"
	"slices"

	"radish/internal/compute/weight"
	"radish/kernels"
)

// Tensor names an activation buffer by its index in Program.Tensors. It has a row for each row of the batch.
type Tensor = kernels.Tensor

// Program is what a device runs for each batch.
type Program struct {
	Vocab   int
	Tensors []kernels.TensorSpec
	Caches  []*Cache
	// Attentions lists the kinds of attention that the operations use.
	Attentions []*Attention
	// Recurrence is nil, or describes the recurrent layers.
	Recurrence *Recurrence
	// Ops run in order. A program that samples ends with Logits, and one that embeds with HiddenStates.
	Ops []Op
	// Rank is set if the program is one device's part of a model.
	Rank Rank
}

// NewTensor adds an activation buffer.
func (p *Program) NewTensor(spec kernels.TensorSpec) Tensor {
	p.Tensors = append(p.Tensors, spec)
	return Tensor(len(p.Tensors) - 1)
}

// Cols returns a tensor's width.
func (p *Program) Cols(t Tensor) int { return p.Tensors[t].Cols }

// WithOps returns a program with the same buffers and caches, and other operations.
func (p *Program) WithOps(ops ...Op) *Program {
	other := *p
	other.Ops = ops
	return &other
}

// Head returns the closing Logits, or nil if there is none.
func (p *Program) Head() *Logits {
	if len(p.Ops) == 0 {
		return nil
	}
	head, _ := p.Ops[len(p.Ops)-1].(*Logits)
	return head
}

// Final returns the tensor that the closing Logits or HiddenStates reads, or false if there is neither.
func (p *Program) Final() (Tensor, bool) {
	if len(p.Ops) == 0 {
		return 0, false
	}
	return finalOf(p.Ops[len(p.Ops)-1])
}

func finalOf(op Op) (Tensor, bool) {
	switch op := op.(type) {
	case *Logits:
		return op.Hidden, true
	case *HiddenStates:
		return op.Hidden, true
	}
	return 0, false
}

// EmbeddingSize returns the width of the closing HiddenStates, or 0 if there is none.
func (p *Program) EmbeddingSize() int {
	final, hasFinal := p.Final()
	if !hasFinal || p.Head() != nil {
		return 0
	}
	return p.Cols(final)
}

// Weights lists the weights in the order of their first use, each once.
func (p *Program) Weights() (weights []weight.Weight) {
	seen := map[weight.Weight]bool{}
	for _, op := range p.Ops {
		for _, w := range op.Operands().Weights {
			if !seen[w] {
				seen[w] = true
				weights = append(weights, w)
			}
		}
	}
	return weights
}

// Parameters counts the weights' numbers. A head that is tied to the embeddings counts once.
func (p *Program) Parameters() (count int64) {
	for _, w := range p.Weights() {
		count += w.Parameters()
	}
	return count
}

// WeightBytes returns the weights' size on a device.
func (p *Program) WeightBytes() (bytes int64) {
	for _, w := range p.Weights() {
		bytes += w.DeviceBytes()
	}
	return bytes
}

// Validate checks that the operations fit their tensors, weights and caches. It reads no weights.
func (p *Program) Validate() error {
	if p.Vocab < 1 {
		return fmt.Errorf("a program cannot have a vocabulary of %d", p.Vocab)
	}
	for i, spec := range p.Tensors {
		if spec.Cols < 1 {
			return fmt.Errorf("tensor %d has %d columns", i, spec.Cols)
		}
	}
	if err := cmp.Or(p.Rank.validate(), p.validateCaches(), p.validateRecurrence()); err != nil {
		return err
	}
	for _, a := range p.Attentions {
		if err := p.validateAttention(a); err != nil {
			return err
		}
	}
	for i, op := range p.Ops {
		if err := p.validateOp(op, i == len(p.Ops)-1); err != nil {
			return fmt.Errorf("operation %d (%s): %w", i, op.Name(), err)
		}
	}
	return nil
}

func (p *Program) validateOp(op Op, isLast bool) error {
	operands := op.Operands()
	for _, t := range slices.Concat(operands.Reads, operands.Writes) {
		if t < 0 || int(t) >= len(p.Tensors) {
			return fmt.Errorf("there is no tensor %d", t)
		}
	}
	for _, w := range operands.Weights {
		if err := w.Validate(); err != nil {
			return err
		}
	}
	if _, closes := finalOf(op); closes && !isLast {
		return fmt.Errorf("it is followed by %s, but must come last", p.Ops[len(p.Ops)-1].Name())
	}
	return op.validate(p)
}

// needCols checks that tensors have a width.
func (p *Program) needCols(cols int, tensors ...Tensor) error {
	for _, t := range tensors {
		if p.Cols(t) != cols {
			return fmt.Errorf("it needs tensor %d to have %d columns, not %d", t, cols, p.Cols(t))
		}
	}
	return nil
}
