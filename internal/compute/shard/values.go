package shard

import (
	"slices"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// value is what a tensor holds from one write until another replaces it. An operation that works in place
// continues a value. A rank has the same columns of it throughout.
type value struct {
	tensor program.Tensor
	cols   int
	// written counts the columns that have been written, since some operations write only a few.
	written int
	// isShare marks the output of heads, or of an MLP's activation. Each rank has an equal run of its columns.
	isShare bool

	// columns lists those that the rank has, in ascending order. It is nil for all.
	columns []int32
	// isNeededWhole overrules what is asked for column by column.
	isNeededWhole bool
	// isPartial is set while each rank holds only one term of a sum.
	isPartial bool
}

// node is an operation with its values.
type node struct {
	op            program.Op
	reads, writes map[program.Tensor]*value
}

// trace follows the values through a program's tensors.
func trace(p *program.Program) []node {
	current := map[program.Tensor]*value{}
	start := func(t program.Tensor) { current[t] = &value{tensor: t, cols: p.Cols(t)} }
	var nodes []node
	for _, op := range p.Ops {
		n := node{op, map[program.Tensor]*value{}, map[program.Tensor]*value{}}
		operands := op.Operands()
		for _, t := range operands.Reads {
			if current[t] == nil {
				start(t)
			}
			n.reads[t] = current[t]
		}
		for _, t := range operands.Writes {
			written, isPiecewise := piecewiseCols(op)
			if v := n.reads[t]; v == nil || isPiecewise && v.written >= v.cols {
				start(t)
			}
			v := current[t]
			v.written += written
			if !isPiecewise {
				v.written = v.cols
			}
			v.isShare = v.isShare || n.writesShare()
			n.writes[t] = v
		}
		nodes = append(nodes, n)
	}
	return nodes
}

// piecewiseCols returns how many columns an operation writes, if it keeps the rest of its output as it is.
func piecewiseCols(op program.Op) (cols int, isPiecewise bool) {
	switch op := op.(type) {
	case *program.Gather:
		return len(op.Columns.Indexes), true
	case *program.HeadLinear:
		return len(op.Heads.Matrices) * op.Heads.First().Rows(), true
	}
	return 0, false
}

func (n node) writesShare() bool {
	switch op := n.op.(type) {
	case *program.Attend, *program.Recur, *program.Gate:
		return true
	case *program.Linear:
		return op.Matrix.Gated
	case *program.Pointwise:
		return op.Function == program.SquaredReLU
	case *program.Gather:
		return n.reads[op.Src].isShare
	case *program.HeadLinear:
		return n.reads[op.Src].isShare
	}
	return false
}

// need notes that a rank reads some columns.
func (v *value) need(columns []int32) { v.columns = append(v.columns, columns...) }

// isWhole reports whether the rank has all the columns.
func (v *value) isWhole() bool { return v.columns == nil }

// width returns the number of the rank's columns.
func (v *value) width() int {
	if v.isWhole() {
		return v.cols
	}
	return len(v.columns)
}

// place returns where the rank has a column, or the next one that it has.
func (v *value) place(col int) int {
	if v.isWhole() {
		return col
	}
	place, _ := slices.BinarySearch(v.columns, int32(col))
	return place
}

// within returns the rank's columns in a span.
func (v *value) within(span weight.Span) []int32 {
	if v.isWhole() {
		return columnsOf(span)
	}
	return v.columns[v.place(span.From):v.place(span.To)]
}

// columnsOf lists the indexes in some spans.
func columnsOf(spans ...weight.Span) (columns []int32) {
	for _, span := range spans {
		for col := span.From; col < span.To; col++ {
			columns = append(columns, int32(col))
		}
	}
	return columns
}

// spansOf is the inverse of columnsOf.
func spansOf(columns []int32) (spans []weight.Span) {
	for _, col := range columns {
		if last := len(spans) - 1; last >= 0 && spans[last].To == int(col) {
			spans[last].To++
		} else {
			spans = append(spans, weight.Span{From: int(col), To: int(col) + 1})
		}
	}
	return spans
}

func shifted(columns []int32, by int) []int32 {
	moved := make([]int32, len(columns))
	for i, col := range columns {
		moved[i] = col + int32(by)
	}
	return moved
}

// demand settles the columns that the rank has of each value. All readers of a value come after its first
// writer, so its columns are known by the time that they decide what the writer reads.
func (r *rewriter) demand(nodes []node) {
	for _, n := range slices.Backward(nodes) {
		for _, v := range n.writes {
			r.settle(v)
		}
		r.demandFor(n)
	}
	for _, n := range nodes {
		for _, v := range n.reads {
			r.settle(v)
		}
		for _, v := range n.writes {
			r.settle(v)
		}
	}
}

// settle puts the columns that have been asked for so far in order. A value that nothing reads is whole.
func (r *rewriter) settle(v *value) {
	if v.isShare {
		v.columns = r.shareOf(v.cols)
		return
	}
	slices.Sort(v.columns)
	v.columns = slices.Compact(v.columns)
	if len(v.columns) == v.cols {
		v.isNeededWhole = true
	}
	if v.isNeededWhole {
		v.columns = nil
	}
}

func (r *rewriter) demandFor(n node) {
	needSlice := func(s program.Slice, columns []int32) { n.reads[s.Tensor].need(shifted(columns, s.FirstCol)) }
	needShare := func(t program.Tensor) { n.reads[t].need(r.shareOf(n.reads[t].cols)) }
	switch op := n.op.(type) {
	case *program.Linear:
		src, dst := n.reads[op.Src], n.writes[op.Dst]
		src.isNeededWhole = true
		dst.isNeededWhole = dst.isNeededWhole || src.isShare
	case *program.HeadLinear:
		needShare(op.Src)
	case *program.Gather:
		n.reads[op.Src].need(gatheredColumns(op, n.writes[op.Dst]))
	case *program.Gate:
		needShare(op.Gate)
		needShare(op.Up)
	case *program.StoreKV:
		n.reads[op.QKV].need(r.qkvColumns(op.Attention))
	case *program.Attend:
		n.reads[op.QKV].need(r.qkvColumns(op.Attention))
	case *program.Convolve:
		needSlice(op.Src, r.channels())
	case *program.Recur:
		heads := r.shareOf(op.Recurrence.ValueHeads)
		n.reads[op.Src].need(r.channels())
		needSlice(op.Steps, heads)
		if op.Recurrence.Delta {
			needSlice(op.Strengths, heads)
		}
	case *program.GatedNorm:
		needSlice(op.Gates, r.shareOf(n.reads[op.Dst].cols))
	case *program.Pointwise:
		if n.reads[op.Dst].isShare && op.Function != program.SigmoidRowGate {
			needShare(op.Src)
		} else {
			n.needAllWhole()
		}
	default:
		n.needAllWhole()
	}
}

func (n node) needAllWhole() {
	for _, v := range n.reads {
		v.isNeededWhole = true
	}
	for _, v := range n.writes {
		v.isNeededWhole = true
	}
}

// gatheredColumns returns the source's columns that go to those that the rank has of dst.
func gatheredColumns(op *program.Gather, dst *value) (columns []int32) {
	for _, col := range dst.within(weight.Span{From: op.FirstCol, To: op.FirstCol + len(op.Columns.Indexes)}) {
		columns = append(columns, op.Columns.Indexes[int(col)-op.FirstCol])
	}
	return columns
}
