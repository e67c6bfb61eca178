package cuda

import (
	"fmt"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

// NCCL moves all data between ranks. It adds only where the order cannot matter, because its order changes with
// the size of a buffer and an element's place in it. Elsewhere add_parts adds in rank order.
//
// A graph's collectives always move its whole bucket of rows. Rows beyond the real ones hold anything, and
// mix with no real row.

// mostGatheredRows bounds the rows of all ranks together for which a reduction gathers them whole. That moves more
// bytes than an exchange of slices, but waits for one collective and not two.
const mostGatheredRows = 32

// rankSlackBytes is the room that a tensor needs beyond its rows, so that it can be cut into equal slices.
func rankSlackBytes(p *program.Program) int {
	if p.Rank.Count <= 2 {
		return 0
	}
	return p.Rank.Count * source.ChunkBytes
}

// allocateRankParts returns the buffer that receives the parts of any one collective.
func allocateRankParts(a allocator, p *program.Program, tensors []tensor, maxRows int) nvidia.Ptr {
	ranks := p.Rank.Count
	if ranks < 2 {
		return 0
	}
	bytes := 0
	for _, op := range p.Ops {
		switch op := op.(type) {
		case *program.Reduce:
			if t := tensors[op.Tensor]; addsItself(p, t) {
				bytes = max(bytes, max(maxRows, mostGatheredRows)*t.rowBytes+rankSlackBytes(p))
			}
		case *program.AllGather:
			bytes = max(bytes, maxRows*tensors[op.Dst].rowBytes)
		case *program.Logits:
			bytes = max(bytes, ranks*min(logitRows, gemm.Room(maxRows))*4*p.VocabRows())
		}
	}
	return a.Alloc(bytes)
}

// addsItself reports whether the order of a tensor's reduction matters.
func addsItself(p *program.Program, t tensor) bool { return p.Rank.Count > 2 && !t.Residual }

func checkCollective(p *program.Program, o program.Op) error {
	if gather, gathers := o.(*program.AllGather); gathers && p.Cols(gather.Src)%octet != 0 {
		return fmt.Errorf("a rank's %d columns are not a multiple of %d", p.Cols(gather.Src), octet)
	}
	return nil
}

func (e *engine) queueReduce(o *program.Reduce, s *shape, narrow bool, rows int) {
	comm, t := e.device.comm, e.tensors[o.Tensor]
	values, bytes := e.input(o.Tensor, s, narrow), rows*t.rowBytes
	switch {
	case t.Residual:
		comm.AllReduce(values, bytes/4, nvidia.Float32)
	case !addsItself(e.program, t):
		comm.AllReduce(values, bytes/2, e.device.datum())
	case rows*comm.Ranks <= mostGatheredRows:
		comm.AllGather(e.rankParts, values, bytes)
		e.queueAddParts(values, bytes)
	default:
		sliceBytes := roundUp(divideUp(bytes, comm.Ranks), source.ChunkBytes)
		own := values.Add(comm.Rank * sliceBytes)
		comm.AllToAll(e.rankParts, values, sliceBytes)
		e.queueAddParts(own, sliceBytes)
		comm.AllGather(values, own, sliceBytes)
	}
}

func (e *engine) queueAddParts(to nvidia.Ptr, partBytes int) {
	k, chunks := e.device.parts.Add, partBytes/source.ChunkBytes
	nvidia.Launch(e.stream, k, line(divideUp(chunks, k.Threads)),
		source.AddPartsArgs{To: to, Parts: e.rankParts, PartChunks: int32(chunks), Ranks: int32(e.program.Rank.Count)})
}

func (e *engine) queueAllGather(o *program.AllGather, s *shape, narrow bool, rows int) {
	from := e.input(o.Src, s, narrow)
	e.queueSideBySide(e.output(o.Dst, narrow), from, rows, e.tensors[o.Dst].rowBytes, e.tensors[o.Src].rowBytes)
}

// queueSideBySide gives each row of `to` that row of every rank's `from`, as far as it has room.
func (e *engine) queueSideBySide(to, from nvidia.Ptr, rows, toRowBytes, fromRowBytes int) {
	k, chunks := e.device.parts.Join, toRowBytes/source.ChunkBytes
	e.device.comm.AllGather(e.rankParts, from, rows*fromRowBytes)
	nvidia.Launch(e.stream, k, nvidia.Grid{X: rows, Y: divideUp(chunks, k.Threads)},
		source.JoinPartsArgs{To: to, Parts: e.rankParts, PartChunks: int32(fromRowBytes / source.ChunkBytes), RowChunks: int32(chunks)})
}

// queueHead fills the tile of logits with whole rows, on every rank.
func (e *engine) queueHead(x nvidia.Ptr, rows int) {
	head, p := e.compiled.head, e.program
	if !p.Rank.IsPart() {
		head.plan.Run(e.operands(&head.product, e.logits, x), rows)
		return
	}
	// A product may write rows beyond its last. They are in the next ranks' places, which the gather then fills.
	rowBytes := 4 * p.VocabRows()
	own := e.rankParts.Add(p.Rank.Index * rows * rowBytes)
	head.plan.Run(e.operands(&head.product, own, x), rows)
	e.queueSideBySide(e.logits, own, rows, 4*e.logitStride, rowBytes)
}

// captureOrPostpone is the last stage of a start. NCCL needs all ranks to capture the same graphs, and a start
// may fail on one rank alone. So a rank captures them at its next step.
func (e *engine) captureOrPostpone() error {
	if !e.program.Rank.IsPart() {
		return e.captureGraphs()
	}
	if e.device.features.IsOn(feature.Graphs) {
		e.device.postponed = append(e.device.postponed, e)
	}
	return nil
}

// capturePostponed serves all engines, whichever takes the step. A drafter's own first step comes only with a
// request. By then a failure could not fail the start, and the target's collectives may be running.
func (d *device) capturePostponed() error {
	if len(d.postponed) == 0 {
		return nil
	}
	engines := d.postponed
	d.postponed = nil
	d.context.Enter()
	defer d.context.Leave()
	for _, e := range engines {
		if err := e.captureGraphs(); err != nil {
			return compute.AsFault(err)
		}
	}
	return nil
}
