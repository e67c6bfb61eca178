package quant

import (
	"io"

	"radish/internal/compute/weight"
)

// Cut implements weight.Cutter.
func (m *packed) Cut(rows, cols weight.Span) weight.Quantised {
	if m.order != nil && cols.Len() != m.cols {
		// Sorted columns lie all over a stored row, so whole rows must be read.
		return weight.Part{Quantised: m.Cut(rows, weight.Span{To: m.cols})}.SliceCols(cols.From, cols.To).Quantised
	}
	rows = rows.Shifted(m.firstRow)
	groups := weight.Span{To: 1}
	if m.scales.Shape[1] > 1 {
		groups = weight.Span{From: cols.From / m.format.GroupCols, To: m.format.Groups(cols.To)}
	}
	blocks := weight.Span{From: rows.From / m.blockRows, To: ceilDiv(rows.To, m.blockRows)}

	part := *m
	part.rows, part.cols = rows.Len(), cols.Len()
	part.firstRow = rows.From
	part.codes = m.codes.cut(rows, cols)
	part.scales.View = m.scales.Cut(blocks.Shifted(-m.firstRow/m.blockRows), groups)
	if m.zeros.Exists() {
		part.zeros = m.zeros.cut(rows, groups)
	}
	return &part
}

// cut keeps the stored elements that hold some rows and columns of integers.
func (p plane) cut(rows, cols weight.Span) plane {
	if p.rowsInWord == nil {
		perElement := 8 * p.Type.Bytes() / p.bits
		cols = weight.Span{From: cols.From / perElement, To: ceilDiv(cols.To, perElement)}
	}
	stored := p.storedRows(rows)
	p.View = p.Cut(stored, cols)
	p.firstStored += stored.From
	return p
}

// Cut implements weight.Cutter. In FP8, a row's scale then follows from the cut's columns alone.
func (m rounded) Cut(rows, cols weight.Span) weight.Quantised {
	m.values.View = m.values.Cut(rows, cols)
	m.firstRow += rows.From
	return m
}

// Cols implements weight.ReadAhead.
func (s *stripes) Cols() int { return s.stored.Shape[0] }

// Crop implements weight.ReadAhead.
func (s *stripes) Crop(rows, cols weight.Span, isShared bool) io.ReaderAt {
	cropped := newStripes(s.stored.Slice(0, cols.From, cols.To).Slice(1, rows.From, rows.To))
	if !isShared {
		return cropped
	}
	shared, _ := s.crops.LoadOrStore([2]weight.Span{rows, cols}, cropped)
	return shared.(*stripes)
}
