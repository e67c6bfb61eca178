package weight

import "io"

// Slicing a weight is for reading all of it, a piece at a time: a layout may then read ahead, or read whole
// rows. Cutting is for one who needs only that piece, such as a rank. A cut reads no more of the files than
// its layout forces it to, and keeps nothing of the rest in memory.

// Cutter is a Quantised that can do better than slicing.
type Cutter interface {
	// Cut takes columns that start a group and a multiple of ColumnMultiple, and end so or end the row.
	Cut(rows, cols Span) Quantised
}

// Cut keeps some outputs and some inputs of a part. The columns of a quantised one are as Cutter says.
func (p Part) Cut(rows, cols Span) Part {
	if p.Quantised == nil {
		p.Values = p.Values.Cut(rows, cols)
	} else {
		p.Quantised = cut(p.Quantised, rows, cols)
	}
	if p.Bias.Exists() {
		p.Bias = p.Bias.Slice(0, rows.From, rows.To)
	}
	return p
}

func cut(m Quantised, rows, cols Span) Quantised {
	if cutter, cuts := m.(Cutter); cuts {
		return cutter.Cut(rows, cols)
	}
	return sliced{m, rows, cols}
}

// Shifted adds to both ends.
func (s Span) Shifted(by int) Span { return Span{s.From + by, s.To + by} }

func (s sliced) Cut(rows, cols Span) Quantised {
	return cut(s.Quantised, rows.Shifted(s.rows.From), cols.Shifted(s.cols.From))
}

func (a alternate) Cut(rows, cols Span) Quantised {
	return alternate{cut(a.Quantised, Span{2 * rows.From, 2 * rows.To}, cols), a.first}
}

// ReadAhead is the data of a row-major matrix that reads more than it is asked for, and keeps that until it is.
type ReadAhead interface {
	Cols() int
	// Crop returns the data of a smaller matrix, which reads ahead only within that. If isShared, calls with
	// equal spans return the same, since their views take its rows in turn.
	Crop(rows, cols Span, isShared bool) io.ReaderAt
}

// Cut keeps some rows and columns of a matrix.
func (v View) Cut(rows, cols Span) View {
	v = v.Slice(0, rows.From, rows.To).Slice(1, cols.From, cols.To)
	source, readsAhead := v.data.(ReadAhead)
	if !readsAhead || v.strides[1] != 1 {
		return v
	}
	width := source.Cols()
	rowStep := int(v.strides[0]) / width
	row, col := int(v.offset)/width, int(v.offset)%width
	firstRow, height := row-row%rowStep, rows.Len()*rowStep
	data := source.Crop(Span{firstRow, firstRow + height}, Span{col, col + cols.Len()}, rowStep > 1)
	return NewView(v.Type, data, height, cols.Len()).Every(0, row-firstRow, rowStep)
}
