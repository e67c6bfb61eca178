package shard

import (
	"fmt"
	"slices"

	"radish/internal/compute/weight"
)

// cutKey names one piece of a weight.
type cutKey struct {
	whole weight.Weight
	piece string
}

// once makes a piece of a weight only at its first use, so that tied weights stay tied.
func once[W weight.Weight](r *rewriter, whole W, piece string, cut func() W) W {
	key := cutKey{whole, piece}
	if made, exists := r.cuts[key]; exists {
		return made.(W)
	}
	made := cut()
	if r.err == nil {
		r.cuts[key] = made
	}
	return made
}

// vocabularyRows returns the rank's rows of the embeddings or the head. Rows beyond the vocabulary repeat the first ones.
func (r *rewriter) vocabularyRows(m *weight.Matrix) *weight.Matrix {
	tokens := columnsOf(weight.Span{To: r.part.VocabRows()}.Shifted(r.part.FirstToken()))
	for i := range tokens {
		tokens[i] %= int32(r.part.Vocab)
	}
	return r.outputsOf(m, spansOf(tokens))
}

// outputsOf returns a matrix that gives only some of another's outputs.
func (r *rewriter) outputsOf(m *weight.Matrix, outputs []weight.Span) *weight.Matrix {
	return once(r, m, fmt.Sprint("outputs", outputs), func() *weight.Matrix { return cutRows(m, outputs) })
}

// cutRows takes one span if the matrix is gated.
func cutRows(m *weight.Matrix, outputs []weight.Span) *weight.Matrix {
	cut := &weight.Matrix{Gated: m.Gated}
	for _, span := range outputs {
		for _, part := range m.Parts {
			if rows := (weight.Span{From: max(0, span.From), To: min(span.To, part.Rows())}); rows.Len() > 0 {
				cut.Parts = append(cut.Parts, part.Cut(rows, weight.Span{To: part.Cols()}))
			}
			if !m.Gated {
				span = span.Shifted(-part.Rows())
			}
		}
	}
	return cut
}

// termOf returns the matrix that multiplies one of some equal runs of another's inputs.
func (r *rewriter) termOf(m *weight.Matrix, runs, index int) *weight.Matrix {
	return once(r, m, fmt.Sprint("term", runs, index), func() *weight.Matrix { return r.cutTerm(m, runs, index) })
}

func (r *rewriter) cutTerm(m *weight.Matrix, runs, index int) *weight.Matrix {
	inputs, format := runOf(m.Cols(), runs, index), m.Format()
	switch {
	case format.GroupCols > 0 && inputs.Len()%format.GroupCols != 0:
		r.refuse("a rank's %d of a matrix's %d columns would split a quantisation group of %d", inputs.Len(), m.Cols(), format.GroupCols)
	case format.Code != weight.Float && inputs.Len()%weight.ColumnMultiple != 0:
		r.refuse("a rank's %d of a quantised matrix's %d columns are no multiple of %d", inputs.Len(), m.Cols(), weight.ColumnMultiple)
	}
	if r.err != nil {
		return m
	}
	cut := &weight.Matrix{}
	for _, part := range m.Parts {
		cut.Parts = append(cut.Parts, part.Cut(weight.Span{To: part.Rows()}, inputs))
	}
	if index > 0 {
		zeroBias(cut)
	}
	return cut
}

// withOneBias returns a whole matrix for a product of partial sums, in which only rank 0 adds the bias.
func (r *rewriter) withOneBias(m *weight.Matrix) *weight.Matrix {
	return once(r, m, "one bias", func() *weight.Matrix {
		own := &weight.Matrix{Parts: slices.Clone(m.Parts)}
		if r.index > 0 {
			zeroBias(own)
		}
		return own
	})
}

// zeroBias leaves a matrix its bias, so that all ranks have one kind of product.
func zeroBias(m *weight.Matrix) {
	for i, part := range m.Parts {
		if part.Bias.Exists() {
			m.Parts[i].Bias = weight.Computed(1, part.Rows(), func() ([]float32, error) { return make([]float32, part.Rows()), nil }).At(0)
		}
	}
}

// stackOf returns some matrices of a stack. If so many ranks divide each of them, cut gives this rank's piece.
func (r *rewriter) stackOf(s *weight.Stack, held weight.Span, ranks int, cut func(*weight.Matrix) *weight.Matrix) *weight.Stack {
	return once(r, s, fmt.Sprint(held, ranks), func() *weight.Stack {
		own := &weight.Stack{Matrices: slices.Clone(s.Matrices[held.From:held.To]), Filler: s.Filler / int64(len(s.Matrices)) * int64(held.Len())}
		if s.Orders != nil {
			own.Orders = s.Orders[held.From:held.To]
		}
		for i := 0; ranks > 1 && i < len(own.Matrices) && r.err == nil; i++ {
			own.Matrices[i] = cut(own.Matrices[i])
		}
		return own
	})
}

// elements returns some elements of a vector, which may be nil. Vectors are small, so all of it is read.
func (r *rewriter) elements(v *weight.Vector, indexes []int32) *weight.Vector {
	if v == nil {
		return nil
	}
	return once(r, v, fmt.Sprint(spansOf(indexes)), func() *weight.Vector {
		own := *v
		own.Values = weight.Computed(1, len(indexes), func() ([]float32, error) {
			all, err := v.Values.Floats()
			if err != nil {
				return nil, err
			}
			picked := make([]float32, len(indexes))
			for i, index := range indexes {
				picked[i] = all[index]
			}
			return picked, nil
		}).At(0)
		return &own
	})
}
