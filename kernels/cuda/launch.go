package cuda

import (
	"cmp"
	"fmt"

	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

// queueLayers queues the operations that every row needs, which end with the last attention or recurrence.
func (e *engine) queueLayers(s *shape) {
	p := e.compiled
	e.queueBegin(s)
	for i := range p.ops[:p.narrowFrom] {
		e.queueOp(&p.ops[i], s, false)
	}
}

// queueOutputs queues the rest of what needs nothing more from the host: the network's end, the scores
// of targets, and the first tile of sampling. It returns where the head's input rows are.
func (e *engine) queueOutputs(s *shape) nvidia.Ptr {
	if s.outputs == 0 {
		return 0
	}
	p := e.compiled
	clear(e.narrowed)
	narrow := s.narrows()
	for i := p.narrowFrom; i < len(p.ops); i++ {
		e.queueOp(&p.ops[i], s, narrow)
	}
	final, _ := e.program.Final()
	hidden := e.input(final, s, narrow)
	if p.head == nil {
		e.queueHidden(s, hidden)
		return hidden
	}

	for first := s.samples; first < s.outputs; first += logitRows {
		count := min(logitRows, s.outputs-first)
		e.queueLogits(s, hidden, first, count)
		e.queueScores(s, first, count)
	}
	if count := min(logitRows, s.samples); count > 0 {
		e.queueLogits(s, hidden, 0, count)
		if !s.mayAdjust {
			e.queueSample(s, 0, 0, count, 0)
		}
	}
	return hidden
}

// narrows reports whether the last operations run on a copy of the output rows alone.
func (s *shape) narrows() bool { return s.gathers && s.outputs <= narrowRows && s.outputs < s.rows }

func line(blocks int) nvidia.Grid { return nvidia.Grid{X: blocks, Y: 1} }

// input returns the buffer that an operation reads. The first to want a tensor narrow gathers it.
func (e *engine) input(t program.Tensor, s *shape, narrow bool) nvidia.Ptr {
	if narrow && !e.narrowed[t] {
		e.queueGather(e.tensors[t].narrow, e.tensors[t].all, e.tensors[t].rowBytes, s.at.picks, s.outputs)
	}
	return e.output(t, narrow)
}

func (e *engine) output(t program.Tensor, narrow bool) nvidia.Ptr {
	if !narrow {
		return e.tensors[t].all
	}
	e.narrowed[t] = true
	return e.tensors[t].narrow
}

// target returns the buffer that an operation writes. If it keeps some of what is there, that is an input too.
func (e *engine) target(t program.Tensor, keeps bool, s *shape, narrow bool) nvidia.Ptr {
	if keeps {
		return e.input(t, s, narrow)
	}
	return e.output(t, narrow)
}

func (e *engine) queueGather(to, from nvidia.Ptr, rowBytes int, picks nvidia.Ptr, count int) {
	nvidia.Launch(e.stream, e.movers.Gather, line(count),
		source.GatherArgs{To: to, From: from, Picks: picks, RowChunks: int32(rowBytes / source.ChunkBytes)})
}

func (e *engine) operands(p *product, y, x nvidia.Ptr) gemm.Operands {
	return gemm.Operands{Y: y, X: x, W: p.matrix.weights, Bias: p.matrix.bias, Scratch: e.productScratch}
}

func (e *engine) queueOp(o *op, s *shape, narrow bool) {
	rows, realRows := s.rows, e.upload.Add(source.HeaderRows)
	if narrow {
		rows, realRows = s.outputs, e.upload.Add(source.HeaderOutputs)
	}
	switch given := o.Op.(type) {
	case *program.Embed:
		e.queueEmbed(o, given, s)
	case *program.Norm:
		nvidia.Launch(e.stream, o.kernels.Norm, line(rows), e.normArgs(given, s, narrow, realRows))
	case *program.AddNorm:
		delta := e.input(given.Delta, s, narrow)
		args := e.normArgs(&given.Norm, s, narrow, realRows)
		args.Delta = delta
		args.ResidualScale, args.DeltaScale = given.ResidualScale.Value(), given.DeltaScale.Value()
		nvidia.Launch(e.stream, o.kernels.Norm, line(rows), args)
	case *program.Linear:
		x := e.input(given.Src, s, narrow)
		o.plan.Run(e.operands(&o.product, e.output(given.Dst, narrow), x), rows)
	case *program.InnerNorm:
		nvidia.Launch(e.stream, o.kernels.InnerNorm, line(rows), source.InnerNormArgs{
			Rows: realRows, Weights: e.device.vectors[given.Weight], Epsilon: given.Epsilon, Adds: source.Bit(given.Adds),
			From: e.input(given.Src, s, narrow), To: e.target(given.Dst, given.Adds, s, narrow), Stride: int32(e.tensors[given.Src].rowBytes / quadBytes),
		})
	case *program.HeadLinear:
		heads, yHeads := len(given.Heads.Matrices), e.tensors[given.Dst].Cols/o.matrix.Rows()
		x := e.input(given.Src, s, narrow)
		o.plan.RunHeads(e.operands(&o.product, e.target(given.Dst, heads < yHeads, s, narrow), x), rows, heads, yHeads)
	case *program.Experts:
		e.queueExperts(o, given, s, narrow, rows, realRows)
	case *program.Reduce:
		e.queueReduce(given, s, narrow, rows)
	case *program.AllGather:
		e.queueAllGather(given, s, narrow, rows)
	case *program.Gather:
		e.queueColumns(given, s, narrow, rows)
	case *program.Gate:
		gate, up := e.input(given.Gate, s, narrow), e.input(given.Up, s, narrow)
		chunks := rows * e.tensors[given.Dst].rowBytes / source.ChunkBytes
		nvidia.Launch(e.stream, e.movers.Gate, line(divideUp(chunks, e.movers.Gate.Threads)),
			source.GateArgs{To: e.output(given.Dst, narrow), Gate: gate, Up: up, Chunks: int32(chunks), Stride: 1, Activation: given.Activation.Terms()})
	case *program.StoreKV:
		if s.foldedStore(o) == nil {
			e.queueStore(given, s)
		}
	case *program.Attend:
		e.queueAttention(given, s.foldedStore(o), s)
	case *program.Convolve:
		e.queueConvolve(given, s)
	case *program.Recur:
		e.queueRecur(given, s)
	case *program.GatedNorm:
		e.queueGatedNorm(o.pointwise.GatedNorm, given, s, narrow, rows)
	case *program.Tap:
		e.queueTap(o.pointwise.Tap, given, s, narrow, rows)
	case *program.Pointwise:
		e.queuePointwise(o.pointwise.Apply, rows, source.PointwiseArgs{
			From: e.input(given.Src, s, narrow), To: e.input(given.Dst, s, narrow), Function: given.Function,
			Quads: int32(e.tensors[given.Dst].rowBytes / quadBytes), FromStride: int32(e.tensors[given.Src].rowBytes / quadBytes),
		})
	default:
		e.stream.Fail(fmt.Errorf("CUDA has no kernel for operation %s", o.Name()))
	}
}

func (e *engine) queuePointwise(k *nvidia.Kernel, rows int, args source.PointwiseArgs) {
	nvidia.Launch(e.stream, k, nvidia.Grid{X: rows, Y: divideUp(int(args.Quads), k.Threads)}, args)
}

func (e *engine) queueEmbed(o *op, embed *program.Embed, s *shape) {
	args := source.EmbedArgs{
		Header: e.upload, Rows: s.at.rows, LastSampled: e.lastSampled,
		Table: e.device.matrices[embed.Table].weights, Residual: e.tensors[embed.Residual].all,
		Scale: embed.Scale.Value(), Columns: int32(embed.Table.Cols()),
		FirstToken: int32(e.program.FirstToken()), Tokens: int32(e.program.VocabRows()),
	}
	nvidia.Launch(e.stream, cmp.Or(o.packedEmbed, o.kernels.Embed), line(s.rows), args)
}

func (e *engine) queueColumns(o *program.Gather, s *shape, narrow bool, rows int) {
	k, count := e.movers.GatherColumns, len(o.Columns.Indexes)
	from := e.input(o.Src, s, narrow)
	to := e.target(o.Dst, count < e.tensors[o.Dst].Cols, s, narrow)
	nvidia.Launch(e.stream, k, nvidia.Grid{X: rows, Y: divideUp(count, k.Threads)}, source.ColumnArgs{
		To: to.Add(2 * o.FirstCol), From: from, Picks: e.device.columns[o.Columns], Count: int32(count),
		ToStride: int32(e.tensors[o.Dst].rowBytes / 2), FromStride: int32(e.tensors[o.Src].rowBytes / 2),
	})
}

// foldedStore returns the StoreKV that decode does in this step, given it or the Attend after it.
func (s *shape) foldedStore(o *op) *program.StoreKV {
	if !s.decodeStores {
		return nil
	}
	return o.foldable
}

func (e *engine) normArgs(o *program.Norm, s *shape, narrow bool, realRows nvidia.Ptr) source.NormArgs {
	return source.NormArgs{
		Rows: realRows, Weights: e.device.vectors[o.Weight], Epsilon: o.Epsilon, ResidualScale: 1,
		Residual: e.input(o.Residual, s, narrow), Out: e.output(o.Dst, narrow),
	}
}

// queueLogits fills the tile of logits from outputs [first, first+count).
func (e *engine) queueLogits(s *shape, hidden nvidia.Ptr, first, count int) {
	rowBytes := e.tensors[e.program.Head().Hidden].rowBytes
	x := hidden.Add(first * rowBytes)
	if s.gathers && !s.narrows() {
		x = e.picked
		e.queueGather(x, hidden, rowBytes, s.at.picks.Add(first*wordBytes), count)
	}
	e.queueHead(x, count)
	if k, limit := e.sampling.Cap, e.program.Head().Cap; limit != 0 {
		nvidia.Launch(e.stream, k, nvidia.Grid{X: divideUp(e.logitStride, k.Threads), Y: count},
			source.CapArgs{Logits: e.logits, Stride: int32(e.logitStride), Limit: limit})
	}
}
