package shard

import (
	"cmp"
	"fmt"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// rewriter makes one rank's part of one program. It keeps the first error, and stops after that operation.
type rewriter struct {
	*Divider
	size        Size
	whole, part *program.Program
	attentions  map[*program.Attention]*program.Attention
	// tensors has the part's tensor for each width in which it uses one of the program's.
	tensors map[tensorKey]program.Tensor
	// isTaken marks the program's tensors whose number is in use for some width.
	isTaken []bool
	err     error
}

type tensorKey struct {
	tensor program.Tensor
	cols   int
}

func newRewriter(d *Divider, whole *program.Program, size Size) *rewriter {
	part := whole.WithOps()
	part.Rank = program.Rank{Index: d.index, Count: size.Ranks}
	part.Tensors = slices.Clone(whole.Tensors)
	part.Caches, part.Attentions = nil, nil
	r := &rewriter{
		Divider: d, size: size, whole: whole, part: part,
		attentions: map[*program.Attention]*program.Attention{},
		tensors:    map[tensorKey]program.Tensor{}, isTaken: make([]bool, len(whole.Tensors)),
	}
	r.divideCaches()
	return r
}

func (r *rewriter) refuse(format string, arguments ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, arguments...))
}

func (r *rewriter) add(op program.Op) { r.part.Ops = append(r.part.Ops, op) }

// tensorOf returns the part's tensor that stands for one of the program's in some width.
func (r *rewriter) tensorOf(whole program.Tensor, cols int) program.Tensor {
	key := tensorKey{whole, cols}
	if t, exists := r.tensors[key]; exists {
		return t
	}
	t := whole
	if r.isTaken[whole] {
		t = r.part.NewTensor(r.whole.Tensors[whole])
	}
	r.isTaken[whole] = true
	r.part.Tensors[t].Cols = cols
	r.tensors[key] = t
	return t
}

// tensor returns the one that holds a value on this rank.
func (r *rewriter) tensor(v *value) program.Tensor { return r.tensorOf(v.tensor, v.width()) }

// read is tensor for an operation that cannot take a partial sum.
func (r *rewriter) read(v *value) program.Tensor {
	if v.isPartial {
		r.add(&program.Reduce{Tensor: r.tensor(v)})
		v.isPartial = false
	}
	return r.tensor(v)
}

// readSlice returns where the rank has some columns of a slice.
func (r *rewriter) readSlice(n node, s program.Slice, columns []int32) program.Slice {
	v := n.reads[s.Tensor]
	first := v.place(s.FirstCol + int(columns[0]))
	if last := v.place(s.FirstCol + int(columns[len(columns)-1])); last-first != len(columns)-1 {
		r.refuse("a rank's inputs of operation %s do not lie together", n.op.Name())
	}
	return program.Slice{Tensor: r.read(v), FirstCol: first}
}

func (r *rewriter) rewrite(nodes []node) {
	for _, n := range nodes {
		for _, v := range n.reads {
			r.keepNumberIfWhole(v)
		}
		for _, v := range n.writes {
			r.keepNumberIfWhole(v)
		}
	}
	for _, n := range nodes {
		for _, v := range n.writes {
			if v.isShare {
				r.divide(v.cols, "columns within a block")
			}
		}
		if r.err != nil {
			return
		}
		r.rewriteOp(n)
	}
}

func (r *rewriter) keepNumberIfWhole(v *value) {
	if v.isWhole() {
		r.tensor(v)
	}
}

func (r *rewriter) rewriteOp(n node) {
	switch op := n.op.(type) {
	case *program.Embed:
		embed := *op
		embed.Table = r.vocabularyRows(op.Table)
		r.add(&embed)
		n.writes[op.Residual].isPartial = true
	case *program.Logits:
		r.readAllWhole(n)
		logits := *op
		logits.Head = r.vocabularyRows(op.Head)
		r.add(&logits)
	case *program.Linear:
		r.linear(n, op)
	case *program.HeadLinear:
		heads := r.stackOf(op.Heads, r.share(len(op.Heads.Matrices)), 1, nil)
		r.add(&program.HeadLinear{Dst: r.tensor(n.writes[op.Dst]), Src: r.read(n.reads[op.Src]), Heads: heads})
	case *program.Gather:
		r.gather(n, op)
	case *program.Gate:
		r.add(&program.Gate{Dst: r.tensor(n.writes[op.Dst]), Gate: r.read(n.reads[op.Gate]), Up: r.read(n.reads[op.Up]), Activation: op.Activation})
	case *program.Pointwise:
		r.pointwise(n, op)
	case *program.Experts:
		r.experts(n, op)
	case *program.StoreKV:
		store := *op
		store.AttentionLayer = r.attentionLayer(n, op.AttentionLayer)
		r.add(&store)
	case *program.Attend:
		attend := *op
		attend.AttentionLayer = r.attentionLayer(n, op.AttentionLayer)
		attend.Dst = r.tensor(n.writes[op.Dst])
		attend.Sinks = r.elements(op.Sinks, r.shareOf(op.Attention.Heads))
		r.add(&attend)
	case *program.Convolve:
		r.convolve(n, op)
	case *program.Recur:
		r.recur(n, op)
	case *program.GatedNorm:
		r.gatedNorm(n, op)
	default:
		if operands := op.Operands(); operands.Attention != nil || operands.Recurrence != nil {
			r.refuse("operation %s cannot be divided", op.Name())
		}
		r.readAllWhole(n)
		r.add(op)
	}
}

func (r *rewriter) readAllWhole(n node) {
	for _, t := range n.op.Operands().Reads {
		if !n.reads[t].isWhole() {
			r.refuse("operation %s needs columns that other ranks have", n.op.Name())
		}
		r.read(n.reads[t])
	}
}

func (r *rewriter) linear(n node, op *program.Linear) {
	src, dst := n.reads[op.Src], n.writes[op.Dst]
	linear := *op
	linear.Dst = r.tensor(dst)
	switch {
	case src.isShare && dst.isShare:
		r.refuse("a matrix takes the outputs of heads or of an activation to another activation")
	case src.isShare:
		linear.Matrix = r.termOf(op.Matrix, r.size.Ranks, r.index)
		dst.isPartial = true
	case !dst.isWhole():
		linear.Matrix = r.outputsOf(op.Matrix, spansOf(dst.columns))
		r.read(src)
	case src.isPartial:
		linear.Matrix = r.withOneBias(op.Matrix)
		dst.isPartial = true
	}
	linear.Src = r.tensor(src)
	r.add(&linear)
}

func (r *rewriter) gather(n node, op *program.Gather) {
	src, dst := n.reads[op.Src], n.writes[op.Dst]
	gather := &program.Gather{
		Dst: r.tensor(dst), Src: r.read(src), FirstCol: dst.place(op.FirstCol),
		Columns: &weight.Columns{Indexes: gatheredColumns(op, dst)},
	}
	if src.isShare && !r.staysWithinRanks(op, src, dst) {
		all := r.tensorOf(src.tensor, src.cols)
		r.add(&program.AllGather{Dst: all, Src: gather.Src})
		gather.Src = all
	} else {
		for i, col := range gather.Columns.Indexes {
			gather.Columns.Indexes[i] = int32(src.place(int(col)))
		}
	}
	r.add(gather)
}

// staysWithinRanks reports whether every rank's share of dst comes from its own share of src.
func (r *rewriter) staysWithinRanks(op *program.Gather, src, dst *value) bool {
	for i, col := range op.Columns.Indexes {
		if int(col)/src.width() != (op.FirstCol+i)/dst.width() {
			return false
		}
	}
	return true
}

func (r *rewriter) pointwise(n node, op *program.Pointwise) {
	dst, src := n.reads[op.Dst], n.reads[op.Src]
	addsTerms := op.Function == program.Sum && dst.isPartial && src.isPartial
	if !addsTerms {
		r.read(src)
	}
	if !addsTerms && op.Function != program.SigmoidRowGate {
		r.read(dst)
	}
	r.add(&program.Pointwise{Dst: r.tensor(dst), Src: r.tensor(src), Function: op.Function})
}

func (r *rewriter) experts(n node, op *program.Experts) {
	sets := r.size.ExpertRanks
	ranksInSet := r.size.Ranks / sets
	set, indexInSet := r.index/ranksInSet, r.index%ranksInSet
	src, routerSrc, dst := n.reads[op.Src], n.reads[op.RouterSrc], n.writes[op.Dst]
	switch {
	case op.Count()%sets != 0:
		r.refuse("its %d experts cannot form %d equal sets", op.Count(), sets)
	case op.Width()%ranksInSet != 0:
		r.refuse("%d ranks cannot share the %d columns of an expert equally", ranksInSet, op.Width())
	case ranksInSet > 1 && op.Down.Orders != nil:
		r.refuse("its experts' columns are sorted by group (act-order), so a rank must hold whole experts")
	case src.isShare || routerSrc.isShare || op.Adds && !dst.isPartial:
		r.refuse("its experts read what other ranks have, or add to what is no partial sum")
	}
	if r.err != nil {
		return
	}
	held := runOf(op.Count(), sets, set)
	experts := *op
	experts.FirstExpert = held.From
	experts.Src, experts.RouterSrc = r.read(src), r.read(routerSrc)
	var cutOutputs, cutInputs func(*weight.Matrix) *weight.Matrix
	if ranksInSet > 1 {
		outputs := []weight.Span{runOf(op.Width(), ranksInSet, indexInSet)}
		cutOutputs = func(m *weight.Matrix) *weight.Matrix { return cutRows(m, outputs) }
		cutInputs = func(m *weight.Matrix) *weight.Matrix { return r.cutTerm(m, ranksInSet, indexInSet) }
	}
	experts.GateUp = r.stackOf(op.GateUp, held, ranksInSet, cutOutputs)
	experts.Down = r.stackOf(op.Down, held, ranksInSet, cutInputs)
	r.add(&experts)
	dst.isPartial = true
}

func (r *rewriter) attentionLayer(n node, layer program.AttentionLayer) program.AttentionLayer {
	layer.QKV = r.read(n.reads[layer.QKV])
	layer.Attention = r.attentions[layer.Attention]
	return layer
}

func (r *rewriter) convolve(n node, op *program.Convolve) {
	channels := r.channels()
	var taps []int32
	for tap := range program.ConvolutionTaps {
		taps = append(taps, shifted(channels, tap*op.Recurrence.Channels())...)
	}
	convolve := *op
	convolve.Recurrence = r.part.Recurrence
	convolve.Dst = r.tensor(n.writes[op.Dst])
	convolve.Src = r.readSlice(n, op.Src, channels)
	convolve.Weights = r.elements(op.Weights, taps)
	convolve.Bias = r.elements(op.Bias, channels)
	r.add(&convolve)
}

func (r *rewriter) recur(n node, op *program.Recur) {
	heads := r.shareOf(op.Recurrence.ValueHeads)
	recur := *op
	recur.Recurrence = r.part.Recurrence
	recur.Dst, recur.Src = r.tensor(n.writes[op.Dst]), r.read(n.reads[op.Src])
	recur.Steps = r.readSlice(n, op.Steps, heads)
	if op.Recurrence.Delta {
		recur.Strengths = r.readSlice(n, op.Strengths, heads)
	}
	recur.StepBias = r.elements(op.StepBias, heads)
	recur.LogRates = r.elements(op.LogRates, heads)
	recur.Skips = r.elements(op.Skips, heads)
	r.add(&recur)
}

func (r *rewriter) gatedNorm(n node, op *program.GatedNorm) {
	dst := n.reads[op.Dst]
	r.divide(dst.cols/op.GroupCols, "groups of recurrent heads") // No norm may span two ranks.
	columns := r.shareOf(dst.cols)
	norm := *op
	norm.Dst = r.read(dst)
	norm.Gates = r.readSlice(n, op.Gates, columns)
	if op.Weight.Len() == dst.cols {
		norm.Weight = r.elements(op.Weight, columns)
	}
	r.add(&norm)
}
