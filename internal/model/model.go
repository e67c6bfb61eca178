// Package model turns a checkpoint into a program, which any device can run.
//
// A family is the models that share one architecture, such as Qwen3. Each has a short file with its
// config's fields and its tensors' names, which builds the program from the blocks of blocks.go,
// attention.go, latent.go, recurrent.go and experts.go.
package model

import (
	"bytes"
	"cmp"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/kernels"
)

// Weights gives tensors by the names that transformers saves them under.
type Weights interface {
	// Names is in alphabetical order.
	Names() []string
	// Tensor fails unless there is such a tensor, with that shape, in floating point.
	Tensor(name string, shape ...int) (weight.View, error)
	// Stored returns one of Names as it is, in any shape and type.
	Stored(name string) weight.View
}

// Model is a program whose weights are those of a checkpoint.
type Model struct {
	*program.Program
	// Stored is the element type of the last matrix that is not quantised.
	Stored kernels.DType
	// Quantization names how the matrices were quantised, as --quantization does. It is empty if none was.
	Quantization string
	// Warnings tell the operator where the checkpoint's files disagree, and what was done about it.
	Warnings []string
	// Notes tell the operator of what is as expected.
	Notes []string

	// table is set while the config ties the head to these embeddings, but the checkpoint saves both.
	table *weight.Matrix

	// The rest is for drafters. headOrder is nil, or the order in which the head takes its inputs.
	embedding *program.Embed
	headOrder []int32
	// layerSums has, for each layer, the operation after which the residual is that layer's output.
	layerSums []*program.AddNorm
	// borrowedHead is nil, or the Logits of a drafter that uses this model's head.
	borrowedHead *program.Logits
}

// Build checks that the weights have all that the config describes. It reads no matrix.
func Build(config *Config, weights Weights) (*Model, error) {
	b := newBuilder(config, weights)
	config.architecture.build(b)
	if b.err != nil {
		return nil, b.err
	}
	b.finish()
	return b.Model, nil
}

func (b *builder) finish() {
	b.forgetBeyondWindows()
	b.markOutputRows()
	b.warnOfQuantisation()
	b.reportUnusedTensors()
}

// TieHead settles a head that the config ties to the embeddings although the checkpoint saves it too.
// A copy is dropped, which saves its memory. A head that differs is kept, as in transformers.
func (m *Model) TieHead() error {
	if m.table == nil {
		return nil
	}
	head := m.Head()
	equal, err := equalValues(head.Head.Parts[0].Values, m.table.Parts[0].Values)
	if err != nil {
		return err
	}
	if equal {
		head.Head = m.table
	} else {
		m.Warnings = append(m.Warnings, "config.json sets tie_word_embeddings, but the saved lm_head differs from the embeddings, "+
			"so it is used as the head, as in transformers. Set tie_word_embeddings to false to silence this.")
	}
	if m.borrowedHead != nil {
		m.borrowedHead.Head = head.Head
	}
	m.table = nil
	return nil
}

// equalValues compares two matrices of one shape, a few rows at a time.
func equalValues(a, b weight.View) (bool, error) {
	const blockElements = 1 << 18
	rows := a.Shape[0]
	blockRows := max(1, blockElements/a.Shape[1])
	var readers [2]weight.Reader
	for first := 0; first < rows; first += blockRows {
		end := min(first+blockRows, rows)
		x, y := a.Slice(0, first, end), b.Slice(0, first, end)
		equal, err := equalBlocks(&readers, x, y)
		if err != nil || !equal {
			return false, err
		}
	}
	return true, nil
}

func equalBlocks(readers *[2]weight.Reader, a, b weight.View) (bool, error) {
	if a.Type == b.Type {
		x, errX := readers[0].Bytes(a)
		y, errY := readers[1].Bytes(b)
		return bytes.Equal(x, y), cmp.Or(errX, errY)
	}
	x, errX := readers[0].Floats(a)
	y, errY := readers[1].Floats(b)
	return slices.Equal(x, y), cmp.Or(errX, errY)
}
