package cpu

import (
	"cmp"
	"errors"
	"fmt"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/sharedprefix"
	"radish/internal/step"
	"radish/kernels"
	"radish/kernels/cpu/internal/offheap"
	"radish/kernels/cpu/internal/sample"
	"radish/kernels/cpu/internal/simd"
)

// warmRows is how many rows of each tensor Start pages in. A longer batch takes so long that its
// page faults do not show.
const warmRows = 512

type engine struct {
	*device
	program  *program.Program
	capacity compute.Capacity
	checker  *step.Checker
	// operations runs the program, up to its Logits. stores runs a batch with StoresOnly.
	operations, stores []func()

	dense, sparse offheap.Arena
	tensors       []tensor
	// rounded holds the inputs of a product that rounds them.
	rounded simd.Rows
	// table has a row of ContextTokens slots for each lane.
	table   []int32
	windows windowTable
	// pools and attentions are in the order of the program's Full caches and kinds of attention.
	pools []*pool
	// home is the pool whose slots also hold windows and states.
	home       *pool
	attentions []*attentionJob
	workers    []*worker
	// offloads and restores count the moves to and from the host tier.
	offloads, restores int

	// rows describes the batch being computed.
	rows    []row
	imports []float32
	// seqRows has the last row of each of its sequences, or noRow. sharing is the finder's view of it.
	seqRows []int
	sharing *sharedprefix.Sharing
	finder  *sharedprefix.Finder
	// Jobs live here so that a step allocates nothing.
	linear     linearJob
	rounding   roundingJob
	experts    expertsJob
	recurrence recurrenceJob
	output     outputJob
}

// tensor is an activation buffer. Its rows are padded, so that a product may write whole panels.
type tensor struct {
	simd.Rows
	cols int
}

func (t tensor) row(i int) []float32 { return t.Row(i, t.cols) }

// worker is the scratch memory of one thread.
type worker struct {
	product simd.Product
	// gates receives a gated product before its activation.
	gates simd.Rows
	// scratch is for quantised products.
	scratch []float32
	// row is as wide as any tensor.
	row     []float32
	pair    [simd.MaxPanelWidth]float32
	halves  [compute.MaxHeadSize]uint16
	sampler *sample.Sampler
}

// allocator hands out workspace and adds up its size. Without an arena it only adds, so that
// WorkspaceBytes and Start cannot disagree.
type allocator struct {
	arena *offheap.Arena
	bytes int64
}

func allocate[T offheap.Element](a *allocator, n int) []T {
	a.bytes += int64(n)*int64(len(offheap.Bytes([]T{0}))) + 64
	if a.arena == nil {
		return nil
	}
	return offheap.Make[T](a.arena, n)
}

// rows pads to an odd number of cache lines, so that the rows of a tile do not compete for one set of the cache.
func (a *allocator) rows(rows, cols int) simd.Rows {
	stride := roundUp(cols, simd.MaxPanelWidth) + 16
	return simd.Rows{Data: allocate[float32](a, rows*stride), Stride: stride}
}

// allocateWorkspace sets up everything but the KV.
func (e *engine) allocateWorkspace(dense, sparse *allocator) {
	widest := 0
	for _, spec := range e.program.Tensors {
		e.tensors = append(e.tensors, tensor{dense.rows(e.capacity.MaxRows, spec.Cols), spec.Cols})
		widest = max(widest, spec.Cols)
	}
	e.rounded = dense.rows(e.capacity.MaxRows, simd.RoundedLength(widest))
	e.table = allocate[int32](sparse, e.capacity.Lanes*e.capacity.ContextTokens)
	e.windows.allocate(e, sparse)
	e.recurrence.allocate(e, dense)
	e.linear.engine = e
	e.experts.allocate(e, dense)
	for _, kind := range e.program.Attentions {
		e.attentions = append(e.attentions, newAttentionJob(e, kind, dense))
	}
	e.output.allocate(e, dense, widest)
	vocab := e.program.Vocab
	for range e.team.Size() {
		e.workers = append(e.workers, &worker{
			gates:   dense.rows(maxBlockRows, runPanels*e.simd.PanelWidth()),
			scratch: allocate[float32](dense, simd.ScratchLength),
			row:     allocate[float32](dense, widest),
			sampler: sample.New(e.simd, vocab, allocate[float32](dense, sample.RowLength(vocab))),
		})
	}
}

func (d *device) WorkspaceBytes(p *program.Program, capacity compute.Capacity) int64 {
	// This covers the lists of rows, tasks and outputs on the Go heap, and partly used huge pages.
	const bytesPerRow, slackBytes = 256, 8 << 20
	var count allocator
	(&engine{device: d, program: p, capacity: capacity}).allocateWorkspace(&count, &count)
	return count.bytes + int64(capacity.MaxRows)*bytesPerRow + slackBytes
}

func (d *device) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	if err := cmp.Or(d.Check(p), d.checkRank(p), capacity.Validate()); err != nil {
		return nil, err
	}
	e := &engine{device: d, program: p, capacity: capacity, checker: capacity.NewChecker(p), sparse: offheap.Arena{Sparse: true}}
	if err := e.prepare(); err != nil {
		return nil, errors.Join(err, e.Close())
	}
	return e, nil
}

func (e *engine) prepare() error {
	e.allocateWorkspace(&allocator{arena: &e.dense}, &allocator{arena: &e.sparse})
	e.allocatePools()
	e.finder = sharedprefix.NewFinder(e.capacity.Lanes)
	err := errors.Join(e.dense.Err(), e.sparse.Err())
	if err != nil {
		return err
	}
	stores, whole := e.program.Split()
	e.stores, err = e.bind(stores)
	if err != nil {
		return err
	}
	e.operations, err = e.bind(whole)
	if err != nil || e.program.Head() == nil {
		return err
	}
	e.recurrence.bindReplay()
	return e.warmUp()
}

// warmUp pages the workspace in, and runs one token.
func (e *engine) warmUp() error {
	for _, t := range e.tensors {
		clear(t.Data[:min(warmRows, e.capacity.MaxRows)*t.Stride])
	}
	batch := &step.Batch{Tokens: []int32{0}, Seqs: []step.Seq{{Rows: 1, Slots: []int32{0}, Sample: true}}}
	slots := compute.DividePool(e.program, e.capacity.PoolSlots, 1)
	if slots.Tokens < 1 {
		return fmt.Errorf("cpu: a pool of %d slots cannot hold one token with its window and its state", e.capacity.PoolSlots)
	}
	if e.program.Rank.IsPart() { // Start may not wait for the other ranks.
		return nil
	}
	slots.Complete(batch)
	if err := e.Forward(batch); err != nil {
		return err
	}
	if err := e.Sample(nil); err != nil {
		return err
	}
	_, err := e.Wait()
	return err
}

func (e *engine) Facts() []kernels.Fact {
	return []kernels.Fact{{Label: "Kernels", Value: fmt.Sprintf("%s, threads: %d", e.simd.Name, e.team.Size())}}
}

func (e *engine) Close() error { return errors.Join(e.dense.Close(), e.sparse.Close()) }
