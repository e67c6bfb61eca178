package cuda

import (
	"math"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/pieces"
	"radish/kernels/cuda/internal/source"
)

// attention is the kernels and the step's work of one kind of attention.
type attention struct {
	*program.Attention
	rotation
	// index is the kind's place in the program's list.
	index   int
	pool    pool
	kernels source.Attention
	work    pieces.Plan
}

// rotation holds a kind of attention's frequencies, each row's cosines and sines, and if its queries
// grow, each row's factor.
type rotation struct{ frequencies, turns, growths nvidia.Ptr }

// attentionShape counts one kind of attention's work in a step.
type attentionShape struct{ decodePieces, members, prefillPieces, merges int }

func shapeOf(work *pieces.Plan) attentionShape {
	return attentionShape{
		decodePieces: len(work.Decode), members: len(work.Members),
		prefillPieces: len(work.Prefill), merges: len(work.Merges),
	}
}

// bytes returns the size of its lists.
func (s attentionShape) bytes() int {
	return s.decodePieces*nvidia.SizeOf[source.DecodePiece]() + s.prefillPieces*nvidia.SizeOf[source.Piece]() +
		s.members*nvidia.SizeOf[source.Member]() + s.merges*nvidia.SizeOf[source.Merge]()
}

func headsOf(kind *program.Attention) source.Heads {
	cache := kind.Cache
	return source.Heads{
		Query: kind.Heads, KV: cache.KVHeads, Size: cache.HeadSize, FP8: cache.FP8, Latent: cache.Latent,
		Windowed: kind.Window > 0, WindowSlots: cache.Kind == program.Window,
	}
}

func (e *engine) loadAttention(index int, kind *program.Attention) (*attention, error) {
	loaded, err := e.device.library.Attention(headsOf(kind))
	if err != nil {
		return nil, err
	}
	multiprocessors := e.device.context.Multiprocessors
	return &attention{
		Attention: kind, index: index, kernels: loaded,
		work: pieces.Plan{
			Heads:         headsOf(kind),
			Window:        int32(kind.Window),
			Bidirectional: kind.Bidirectional,
			DecodeBlocks:  multiprocessors * loaded.Decode.ResidentBlocks,
			PrefillBlocks: multiprocessors * loaded.Prefill.ResidentBlocks,
		},
	}, nil
}

func (e *engine) attentionOf(kind *program.Attention) *attention {
	return e.attentions[slices.Index(e.program.Attentions, kind)]
}

// foldStores marks each StoreKV whose work the Attend after it can do. Q is then not rotated in its
// tensor, so nothing later may read it there.
func (c *compiled) foldStores() {
	for i := 1; i < len(c.ops); i++ {
		store, isStore := c.ops[i-1].Op.(*program.StoreKV)
		attend, isAttend := c.ops[i].Op.(*program.Attend)
		if isStore && isAttend && store.AttentionLayer == attend.AttentionLayer && !headsOf(store.Attention).IsWide() && !isReadBy(store.QKV, c.ops[i+1:]) {
			c.ops[i-1].foldable = store
			c.ops[i].foldable = store
		}
	}
}

// isReadBy reports whether operations read what a tensor holds before the first of them.
func isReadBy(t program.Tensor, ops []op) bool {
	for _, o := range ops {
		operands := o.Operands()
		if slices.Contains(operands.Reads, t) {
			return true
		}
		if slices.Contains(operands.Writes, t) {
			return false
		}
	}
	return false
}

// canDecodeStore reports whether decode may write a batch's KV itself. It may if every sequence has one
// row, and no prefix has the slot of another's row, as happens in a burst. A slot belongs to one position.
func canDecodeStore(batch *step.Batch) bool {
	if len(batch.Tokens) != len(batch.Seqs) {
		return false
	}
	for i := range batch.Seqs {
		reader := &batch.Seqs[i]
		prefix := reader.Slots[:len(reader.Slots)-1]
		if len(prefix) == 0 {
			continue
		}
		for j := range batch.Seqs {
			writer := &batch.Seqs[j]
			at := len(prefix) - int(reader.Start-writer.Start)
			if 0 <= at && at < len(prefix) && prefix[at] == writer.Slots[len(writer.Slots)-1] {
				return false
			}
		}
	}
	return true
}

// queueBegin enters the rows' slots in the table, and computes their rotations.
func (e *engine) queueBegin(s *shape) {
	for _, a := range e.attentions {
		k := a.kernels.Begin
		nvidia.Launch(e.stream, k, line(divideUp(s.rows*a.Cache.HeadSize/2, k.Threads)), source.BeginArgs{
			Header: e.upload, Rows: s.at.rows, Frequencies: a.frequencies, Turns: a.turns, Growths: a.growths,
			Table: e.table, TableStride: int32(e.tableStride), Pairs: int32(a.Cache.HeadSize / 2), Scale: a.Rope.Scale, Growth: a.Growth,
		})
	}
	if s.decodeStores {
		e.stream.Fence() // Decode then reads the table before its wait.
	}
}

func (e *engine) poolOf(l program.AttentionLayer) source.Pool {
	pool := source.Pool{Layer: e.attentionOf(l.Attention).pool.layers[l.Layer], Slots: int32(e.capacity.PoolSlots), KeyScale: 1, ValueScale: 1}
	pool.WindowSlots = int32(e.checker.Caches.WindowSlots)
	if l.Attention.Cache.FP8 {
		pool.KeyScale, pool.ValueScale = l.KeyScale, l.ValueScale
	}
	return pool
}

func (e *engine) rotationOf(o *program.StoreKV) source.Rotation {
	a := e.attentionOf(o.Attention)
	return source.Rotation{
		Turns: a.turns, Growths: a.growths, NormsValues: source.Bit(o.NormsValues),
		QNorm: e.device.vectors[o.QNorm], KNorm: e.device.vectors[o.KNorm], Epsilon: o.Epsilon,
	}
}

func (e *engine) queueStore(o *program.StoreKV, s *shape) {
	a := e.attentionOf(o.Attention)
	k := a.kernels.Store
	qkv := e.tensors[o.QKV]
	table, tableStride := e.tableOf(o.Attention)
	nvidia.Launch(e.stream, k, nvidia.Grid{X: s.rows, Y: divideUp(a.work.Heads.StoreThreads(), k.Threads)}, source.StoreArgs{
		Header: e.upload, Rows: s.at.rows, QKV: qkv.all, Rotation: e.rotationOf(o), Pool: e.poolOf(o.AttentionLayer),
		Table: table, TableStride: tableStride,
	})
}

// queueAttention also does the work of store, unless that is nil.
func (e *engine) queueAttention(o *program.Attend, store *program.StoreKV, s *shape) {
	const warpThreads = 32
	a := e.attentionOf(o.Attention)
	counts := s.attentions[a.index]
	pool := e.poolOf(o.AttentionLayer)
	table, tableStride := e.tableOf(o.Attention)
	args := source.AttentionArgs{
		Out: e.tensors[o.Dst].all, QKV: e.tensors[o.QKV].all, Pool: pool,
		Table: table, Work: s.at.workOf(a.index),
		RecordValues: e.recordValues, RecordScales: e.recordScales, Tickets: e.tickets, Arrivals: e.arrivals,
		TableStride: tableStride, ScoreScale: math.Log2E * float32(a.Scale) * pool.KeyScale,
		Window: int32(a.Window), Sinks: e.device.vectors[o.Sinks], SharesPool: source.Bit(e.checker.Caches.Forgets()),
	}
	if store != nil {
		args.Stores = 1
		args.Rotation = e.rotationOf(store)
	}
	k := a.kernels
	nvidia.Launch(e.stream, k.Prefill, line(counts.prefillPieces*a.work.Heads.PieceBlocks()), args)
	nvidia.Launch(e.stream, k.Decode, line(min(counts.decodePieces*a.Cache.KVHeads, a.work.DecodeBlocks)), args)
	nvidia.Launch(e.stream, k.Merge, nvidia.Grid{X: counts.merges, Y: divideUp(a.Heads*a.work.Heads.Slices()*warpThreads, k.Merge.Threads)}, args)
}
