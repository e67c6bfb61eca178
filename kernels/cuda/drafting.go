package cuda

import (
	"slices"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// Import and Export launch nothing among a step's operations, and so are in no graph. The imported tensor
// is filled before those operations run, and the exported one is read after them. Both cross the bus in 16 bits.

// exchange is what a list of operations imports and exports. Either may be nil.
type exchange struct {
	imports *program.Import
	exports *program.Export
}

// exchangeBytes returns the size of so many rows that are imported or exported.
func exchangeBytes(rows, cols int) int { return rows * 2 * roundUp(cols, octet) }

// endStores sets aside all that has been compiled so far, for the batches with StoresOnly.
func (c *compiled) endStores() { *c = compiled{stores: &compiled{ops: c.ops, exchange: c.exchange}} }

// opsFor returns the operations that a batch runs.
func (e *engine) opsFor(batch *step.Batch) *compiled {
	if batch.StoresOnly {
		return e.compiled.stores
	}
	return e.compiled
}

// queueStores runs a planned batch with StoresOnly. That is a few launches, so it has no graph.
func (e *engine) queueStores(s *openStep) {
	s.replayed = false
	e.send(s, nil)
	e.queueBegin(&s.shape)
	for i := range e.compiled.stores.ops {
		e.queueOp(&e.compiled.stores.ops[i], &s.shape, false)
	}
}

func (e *engine) sendImports(s *openStep) {
	op := e.opsFor(s.batch).imports
	if op == nil {
		return
	}
	t := e.tensors[op.Dst]
	staged := s.imports[:len(s.batch.Tokens)*t.rowBytes]
	if len(s.batch.Imports) == 0 {
		clear(staged)
	}
	format := weight.HalfFormat(e.device.options.DType)
	for row := range len(s.batch.Imports) / t.Cols {
		format.EncodeBytes(staged[row*t.rowBytes:], s.batch.Imports[row*t.Cols:][:t.Cols])
	}
	e.queueUpload(t.all, staged)
}

func (e *engine) queueExports(s *openStep) {
	if op := e.opsFor(s.batch).exports; op != nil {
		t := e.tensors[op.Src]
		e.queueDownload(s.exports[:len(s.batch.Tokens)*t.rowBytes], t.all)
	}
}

// appendExports appends the rows that a finished step has exported.
func (e *engine) appendExports(values []float32, s *openStep) []float32 {
	op := e.opsFor(s.batch).exports
	if op == nil {
		return values
	}
	t := e.tensors[op.Src]
	format := weight.HalfFormat(e.device.options.DType)
	for row := range slices.Chunk(s.exports[:len(s.batch.Tokens)*t.rowBytes], t.rowBytes) {
		first := len(values)
		values = slices.Grow(values, t.Cols)[:first+t.Cols]
		format.DecodeBytes(values[first:], row[:2*t.Cols])
	}
	return values
}

func (e *engine) queueTap(k *nvidia.Kernel, o *program.Tap, s *shape, narrow bool, rows int) {
	quads := e.tensors[o.Residual].Cols / 4
	nvidia.Launch(e.stream, k, nvidia.Grid{X: rows, Y: divideUp(quads, k.Threads)}, source.TapArgs{
		From: e.input(o.Residual, s, narrow), To: e.input(o.Dst, s, narrow).Add(2 * o.FirstCol),
		Quads: int32(quads), ToStride: int32(e.tensors[o.Dst].rowBytes / quadBytes),
	})
}
