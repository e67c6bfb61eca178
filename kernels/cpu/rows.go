package cpu

import (
	"math"

	"radish/internal/compute/program"
	"radish/kernels/cpu/internal/team"
)

// rowGrain is enough rows to be worth handing to another core.
const rowGrain = 8

// eachRow returns an operation that treats each row of the batch by itself.
func (e *engine) eachRow(do func(w *worker, row int)) func() {
	job := team.Func(func(worker, first, end int) {
		for row := first; row < end; row++ {
			do(e.workers[worker], row)
		}
	})
	return func() { e.team.Run(len(e.rows), rowGrain, job) }
}

func (e *engine) bindEmbed(op *program.Embed) func() {
	table := e.matrices[op.Table]
	firstToken, tokens := e.program.FirstToken(), e.program.VocabRows()
	return e.eachRow(func(_ *worker, row int) {
		residual := e.tensors[op.Residual].row(row)
		place := int(e.rows[row].token) - firstToken
		if place < 0 || place >= tokens { // Another rank has it.
			clear(residual)
			return
		}
		table.readRow(e.simd, residual, place)
		e.simd.Scale(residual, residual, op.Scale.Value())
	})
}

func (e *engine) bindGather(op *program.Gather) func() {
	return e.eachRow(func(_ *worker, row int) {
		dst, src := e.tensors[op.Dst].row(row)[op.FirstCol:], e.tensors[op.Src].row(row)
		for i, col := range op.Columns.Indexes {
			dst[i] = src[col]
		}
	})
}

func (e *engine) bindGate(op *program.Gate) func() {
	dst, gate, up := e.tensors[op.Dst], e.tensors[op.Gate], e.tensors[op.Up]
	activation := op.Activation.Terms()
	return e.eachRow(func(w *worker, row int) { e.simd.Gate(dst.row(row), gate.row(row), up.row(row), &activation, &w.pair) })
}

func (e *engine) bindPointwise(op *program.Pointwise) func() {
	return e.eachRow(func(_ *worker, row int) {
		dst, src := e.tensors[op.Dst].row(row), e.tensors[op.Src].row(row)
		switch op.Function {
		case program.Sum:
			e.simd.Blend(dst, src, 1, 1)
		case program.SquaredReLU:
			squareReLU(dst, src)
		case program.SigmoidGate:
			e.simd.SigmoidGate(dst, src)
		case program.SigmoidRowGate:
			e.simd.Scale(dst, dst, float32(sigmoid(src[0])))
		}
	})
}

// squareReLU has no branch, since the signs are random.
func squareReLU(dst, src []float32) {
	for i, x := range src {
		positive := max(x, 0)
		dst[i] = positive * positive
	}
}

func (e *engine) bindNorm(op *program.Norm) func() {
	dst, residual := e.tensors[op.Dst], e.tensors[op.Residual]
	weights := e.vectors[op.Weight]
	return e.eachRow(func(_ *worker, row int) { e.rmsNorm(dst.row(row), residual.row(row), weights, op.Epsilon) })
}

func (e *engine) bindAddNorm(op *program.AddNorm) func() {
	dst, residual, delta := e.tensors[op.Dst], e.tensors[op.Residual], e.tensors[op.Delta]
	weights := e.vectors[op.Weight]
	return e.eachRow(func(_ *worker, row int) {
		e.simd.Blend(residual.row(row), delta.row(row), op.ResidualScale.Value(), op.DeltaScale.Value())
		e.rmsNorm(dst.row(row), residual.row(row), weights, op.Epsilon)
	})
}

func (e *engine) bindInnerNorm(op *program.InnerNorm) func() {
	dst, src := e.tensors[op.Dst], e.tensors[op.Src]
	weights := e.vectors[op.Weight]
	return e.eachRow(func(w *worker, row int) {
		x := src.Row(row, len(weights))
		if !op.Adds {
			e.rmsNorm(dst.row(row), x, weights, op.Epsilon)
			return
		}
		e.rmsNorm(w.row, x, weights, op.Epsilon)
		e.simd.Blend(dst.row(row), w.row[:len(x)], 1, 1)
	})
}

func (e *engine) inverseRMS(x []float32, epsilon float32) float32 {
	meanSquare := float64(e.simd.SumSquares(x)) / float64(len(x))
	return float32(1 / math.Sqrt(meanSquare+float64(epsilon)))
}

func (e *engine) rmsNorm(dst, x []float32, weights vector, epsilon float32) {
	e.simd.Weigh(dst, x, weights, e.inverseRMS(x, epsilon))
}
