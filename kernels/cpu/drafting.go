package cpu

import (
	"radish/internal/compute/program"
)

// This file has the operations that pass hidden states from a target to its drafter.

func (e *engine) bindImport(op *program.Import) func() {
	dst := e.tensors[op.Dst]
	return e.eachRow(func(_ *worker, row int) {
		if len(e.imports) == 0 {
			clear(dst.row(row))
		} else {
			copy(dst.row(row), e.imports[row*dst.cols:])
		}
	})
}

func (e *engine) bindExport(op *program.Export) func() {
	src := e.tensors[op.Src]
	return func() {
		r := e.output.current()
		r.Exports = r.Exports[:0]
		for row := range e.rows {
			r.Exports = append(r.Exports, src.row(row)...)
		}
	}
}

func (e *engine) bindTap(op *program.Tap) func() {
	dst, residual := e.tensors[op.Dst], e.tensors[op.Residual]
	return e.eachRow(func(_ *worker, row int) { copy(dst.row(row)[op.FirstCol:], residual.row(row)) })
}

// lastPosition returns that of the last row of a row's sequence.
func (e *engine) lastPosition(r row) int {
	last := r.position
	for _, other := range e.rows {
		if other.lane == r.lane {
			last = other.position
		}
	}
	return int(last)
}
