package cuda

import (
	"fmt"
	"math"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/pieces"
	"radish/kernels/cuda/internal/source"
)

const (
	// logitRows is how many rows have their logits at a time.
	logitRows = gemm.MaxFloatRows
	// narrowRows is the most output rows for which a step's last operations leave the others out.
	narrowRows = 64
	wordBytes  = 4
	// quadBytes is the size of four activations.
	quadBytes = 8
)

// tensor is an activation buffer. Its rows are padded to whole octets.
type tensor struct {
	kernels.TensorSpec
	rowBytes int
	// all has a row for each row of the batch, and narrow one for each of a few output rows.
	all, narrow nvidia.Ptr
}

// hostBuffers are the pinned buffers of one open step.
type hostBuffers struct{ upload, prefixes, adjustments, results, imports, exports []byte }

// workspace is all the memory of an engine but for weights and KV.
type workspace struct {
	tensors []tensor
	// productScratch takes a gated product's two factors from cuBLASLt, or a product's inputs in FP8.
	productScratch nvidia.Ptr
	// picked holds a tile of output rows on their way to logits.
	picked, logits nvidia.Ptr
	logitStride    int
	experts        expertBuffers
	drafts         draftBuffers

	// rankParts receives what a collective brings from each rank.
	rankParts nvidia.Ptr

	// table maps each lane's positions to slots. Its rows are whole tiles of keys.
	table       nvidia.Ptr
	tableStride int
	// windowTable is described in windows.go, and stateLists in recurrence.go.
	windowTable, stateLists nvidia.Ptr
	windowRing              int
	// rotations has an entry for each kind of attention. They share the records.
	rotations                  []rotation
	records                    int
	recordValues, recordScales nvidia.Ptr
	// tickets and arrivals are decode's counters. They start at 0.
	tickets, arrivals nvidia.Ptr
	arrivalBytes      int
	lastSampled       nvidia.Ptr

	// The stream orders the steps, so they share one device buffer of each kind.
	upload, adjustments, results nvidia.Ptr
	host                         [2]hostBuffers
	// staging holds the host tier's offload buffers and then its restore buffer.
	staging nvidia.Ptr
}

// allocator is an arena, or a tally of what one would be asked for.
type allocator interface {
	Alloc(bytes int) nvidia.Ptr
	Pinned(bytes int) []byte
}

func newWorkspace(a allocator, p *program.Program, l compute.Capacity) workspace {
	w := workspace{
		logitStride: roundUp(p.Vocab, octet),
		tableStride: roundUp(l.ContextTokens, source.TileKeys),
		records:     pieces.Records(l.MaxRows, l.DraftRows, l.ContextTokens),
	}
	var widestBytes int
	for _, spec := range p.Tensors {
		t := tensor{TensorSpec: spec, rowBytes: 2 * roundUp(spec.Cols, octet)}
		if spec.Residual {
			t.rowBytes *= 2
		} else {
			widestBytes = max(widestBytes, t.rowBytes)
		}
		t.all = a.Alloc(gemm.Room(l.MaxRows)*t.rowBytes + rankSlackBytes(p))
		t.narrow = a.Alloc(gemm.Room(narrowRows)*t.rowBytes + rankSlackBytes(p))
		w.tensors = append(w.tensors, t)
	}
	w.productScratch = a.Alloc(gemm.ScratchBytes(l.MaxRows, widestBytes/2))
	tileRows := min(logitRows, gemm.Room(l.MaxRows))
	w.picked, w.logits = a.Alloc(tileRows*widestBytes), a.Alloc(tileRows*4*w.logitStride)
	w.experts = newExpertBuffers(a, p, l.MaxRows)
	w.rankParts = allocateRankParts(a, p, w.tensors, l.MaxRows)
	w.drafts = newDraftBuffers(a, p, l)

	w.table = a.Alloc(l.Lanes * w.tableStride * wordBytes)
	var mostHeads, mostQueryCols int
	for _, kind := range p.Attentions {
		size := kind.Cache.HeadSize
		r := rotation{frequencies: a.Alloc(size / 2 * 4), turns: a.Alloc(l.MaxRows * size * 4)}
		if kind.Growth.Rate != 0 {
			r.growths = a.Alloc(l.MaxRows * 4)
		}
		w.rotations = append(w.rotations, r)
		mostHeads = max(mostHeads, kind.Heads*slicesOf(kind.Cache))
		mostQueryCols = max(mostQueryCols, kind.QueryCols())
	}
	w.recordValues = a.Alloc(w.records * mostQueryCols * 4)
	w.recordScales = a.Alloc(w.records * mostHeads * 2 * 4)
	w.tickets, w.lastSampled = a.Alloc(wordBytes), a.Alloc(l.Lanes*wordBytes)

	seqs, samples := min(l.Lanes, l.MaxRows), mostSamples(l)
	w.arrivalBytes = samples * mostHeads * wordBytes
	w.arrivals = a.Alloc(w.arrivalBytes)
	upload := uploadBytes(l.MaxRows, seqs, samples, w.records, p)
	// Room for a few long cached prefixes, and for a mask and 2,048 edits a row, or one row of any size.
	prefixes := min(seqs*l.ContextTokens, max(2*l.ContextTokens, 1<<20)) * wordBytes
	// And for the windows and the states of a few requests that start together.
	const starting = 8
	caches := p.StepCaches()
	prefixes += (2*caches.WindowSlots*(l.MaxRows+min(seqs, starting)*caches.WindowTokens) + 3*min(seqs, starting)*caches.StateSlots) * wordBytes
	if caches.WindowSlots > 0 {
		w.windowRing = l.WindowRing(caches)
		w.windowTable = a.Alloc(l.Lanes * caches.WindowSlots * w.windowRing * wordBytes)
	}
	if caches.StateSlots > 0 {
		w.stateLists = a.Alloc((laneLists*l.Lanes + mostSaves(caches, l)) * caches.StateSlots * wordBytes)
	}
	editBytes := nvidia.SizeOf[step.Edit]()
	adjustments := p.Vocab*editBytes + min(samples, logitRows)*(nvidia.SizeOf[source.Adjustment]()+step.MaskWords(p.Vocab)*wordBytes+min(p.Vocab, 2048)*editBytes)
	results := (samples + seqs + (l.MaxRows+samples)*scoreWords(step.MaxTop, step.MaxProbes)) * wordBytes
	results = max(results, seqs*hiddenBytes(p))
	w.upload, w.adjustments, w.results = a.Alloc(upload), a.Alloc(adjustments), a.Alloc(results)
	for i := range w.host {
		w.host[i] = hostBuffers{upload: a.Pinned(upload), prefixes: a.Pinned(prefixes), adjustments: a.Pinned(adjustments), results: a.Pinned(results)}
		if cols := p.ImportCols(); cols > 0 {
			w.host[i].imports = a.Pinned(exchangeBytes(l.MaxRows, cols))
		}
		if cols := p.ExportCols(); cols > 0 {
			w.host[i].exports = a.Pinned(exchangeBytes(l.MaxRows, cols))
		}
	}
	if l.HostSlots > 0 {
		slotBytes := int(p.SlotBytes())
		w.staging = a.Alloc((offloadBuffers + 1) * stagingSlots(l.HostSlots, slotBytes) * slotBytes)
	}
	return w
}

// tally adds up allocations as the driver makes them: large ones in granules of 2 MiB.
type tally struct{ deviceBytes, hostBytes int64 }

const granule = 2 << 20

func (t *tally) Alloc(bytes int) nvidia.Ptr {
	t.deviceBytes += int64(min(roundUp(bytes, granule), 2*roundUp(bytes, 512)))
	return 0
}

func (t *tally) Pinned(bytes int) []byte {
	t.hostBytes += int64(bytes)
	return nil
}

func (s sizer) WorkspaceBytes(p *program.Program, capacity compute.Capacity) int64 {
	// What the driver keeps for the kernels that Tune has not loaded, and for the graphs of one layer.
	const codeBytes, graphBytes = 96 << 20, 3 << 20
	var t tally
	newWorkspace(&t, p, capacity)
	if s.sharesHostMemory {
		t.deviceBytes += t.hostBytes
	}
	for _, cache := range p.Caches {
		t.deviceBytes += int64(cache.Layers) * graphBytes
		if capacity.DraftRows > 0 {
			t.deviceBytes += int64(cache.Layers) * graphBytes / 2 // There are up to half as many more graphs.
		}
		if cache.Kind == program.Full {
			t.deviceBytes += int64(cache.Layers) * granule // Each layer's pool is rounded up too.
		}
	}
	return t.deviceBytes + codeBytes
}

func checkCapacity(c compute.Capacity) error {
	if max(c.PoolSlots, c.HostSlots, 2*c.ContextTokens, 2*c.MaxRows*scoreWords(step.MaxTop, step.MaxProbes)) > math.MaxInt32 {
		return fmt.Errorf("%d slots, %d host slots, %d positions or %d rows a step are more than the kernels can count",
			c.PoolSlots, c.HostSlots, c.ContextTokens, c.MaxRows)
	}
	return c.Validate()
}
