package cuda

import (
	"slices"

	"radish/internal/compute/feature"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/source"
)

const (
	// prefillGraphRows is the most rows of a prefill graph. Beyond it a step takes long enough to hide
	// its launches, and padding it to a bucket would cost arithmetic.
	prefillGraphRows = 256
	// prefillGraphWaves is how many times a prefill graph's attention can fill the card. Every replay
	// starts all of those blocks.
	prefillGraphWaves = 2
	// verifyGraphRows is the most rows of a verification graph. Beyond it a step is bound by arithmetic, and drafts seldom pay.
	verifyGraphRows = 256
)

// graph serves steps up to its shape.
type graph struct {
	nvidia.Graph
	shape
	launches int
}

// graphs are in ascending order of rows.
type graphs struct {
	// decode runs a whole step in which each sequence has one row, and samples.
	decode []graph
	// verify is the same for a step in which sequences may also have drafts.
	verify []graph
	// replay is nil, or takes recurrent states through the kept drafts.
	replay *nvidia.Graph
	// prefill runs the layers of any step. What follows them depends on which rows are outputs.
	prefill []graph
}

func smallestWith(rows int, list []graph) *graph {
	for i := range list {
		if list[i].rows >= rows {
			return &list[i]
		}
	}
	return nil
}

// decodeFor returns the decode or verification graph that can run a whole step, or nil.
func (g *graphs) decodeFor(s *shape) *graph {
	if s.samples != s.rows || s.outputs != s.rows {
		return nil
	}
	if !s.decodeStores {
		return smallestWith(s.rows, g.verify)
	}
	return smallestWith(s.rows, g.decode)
}

// prefillFor returns the prefill graph that can run a step's layers, or nil.
func (g *graphs) prefillFor(s *shape) *graph {
	found := smallestWith(s.rows, g.prefill)
	if found == nil {
		return nil
	}
	for i, a := range s.attentions {
		if a.prefillPieces > found.attentions[i].prefillPieces {
			return nil
		}
	}
	return found
}

// mostPieces returns into how many pieces a context can be cut.
func (e *engine) mostPieces() int { return divideUp(e.capacity.ContextTokens, source.SegmentKeys) }

func (e *engine) queueDecodeGraph(rows int) shape { return e.queueSamplingRows(rows, true) }

// A draft needs the keys of the rows before it, so store_kv must have written them.
func (e *engine) queueVerifyGraph(rows int) shape { return e.queueSamplingRows(rows, false) }

// queueSamplingRows queues a whole step in which every row samples.
func (e *engine) queueSamplingRows(rows int, decodeStores bool) shape {
	s := shape{rows: rows, samples: rows, outputs: rows, decodeStores: decodeStores, isGraph: true}
	s.recurrent = mostRecurrentWork(e.program, rows, min(rows, e.capacity.Lanes))
	for _, a := range e.attentions {
		s.attentions = append(s.attentions, attentionShape{decodePieces: rows * e.mostPieces() * a.work.Heads.DecodePieces(1)})
	}
	s.place(e.upload, 0)
	e.queueLayers(&s)
	e.queueOutputs(&s)
	return s
}

func (e *engine) queuePrefillGraph(rows int) shape {
	s := shape{rows: rows, isGraph: true}
	seqs := min(rows, e.capacity.Lanes)
	s.recurrent = mostRecurrentWork(e.program, rows, seqs)
	for _, a := range e.attentions {
		bound := attentionShape{
			decodePieces:  min(rows, mostSamples(e.capacity)) * e.mostPieces() * a.work.Heads.DecodePieces(1),
			prefillPieces: min(rows*e.mostPieces(), divideUp(prefillGraphWaves*a.work.PrefillBlocks, a.work.Heads.PieceBlocks())),
		}
		if e.records > 0 && a.Window == 0 {
			bound.merges = rows
		}
		s.attentions = append(s.attentions, bound)
	}
	s.place(e.upload, 0)
	e.queueLayers(&s)
	return s
}

// captureGraphs records the graphs, and runs one of each kind with no real rows.
func (e *engine) captureGraphs() error {
	features := e.device.features
	if _, hasFinal := e.program.Final(); !hasFinal || !features.IsOn(feature.Graphs) {
		return nil
	}
	mostRows := min(e.device.options.GraphMaxBatch, e.capacity.MaxRows)
	decodeRows, prefillRows := min(mostRows, e.capacity.Lanes), min(mostRows, prefillGraphRows)
	features.Use(feature.Graphs)
	err := features.Try(feature.Graphs, func() error {
		if e.compiled.head != nil {
			e.graphs.decode = e.capture(slices.Concat([]int{1}, gemm.Buckets(decodeRows), []int{decodeRows}), e.queueDecodeGraph)
		}
		if e.compiled.head != nil && e.capacity.DraftRows > 0 {
			e.captureVerification(min(mostRows, mostSamples(e.capacity), verifyGraphRows))
		}
		e.graphs.prefill = e.capture(append(gemm.Buckets(prefillRows), prefillRows), e.queuePrefillGraph)
		if e.program.Rank.IsPart() && e.stream.Err() == nil {
			e.stream.Fail(e.device.meetNeighbors())
		}
		e.stream.Fill(e.upload, 0, int(e.graphs.prefill[0].at.rows-e.upload))
		if e.compiled.head != nil {
			e.stream.Replay(e.graphs.decode[0].Graph)
		}
		if len(e.graphs.verify) > 0 {
			e.stream.Replay(e.graphs.verify[0].Graph)
		}
		e.stream.Replay(e.graphs.prefill[0].Graph)
		return e.stream.Sync()
	})
	return asPoolError(err, e.capacity.PoolSlots)
}

func (e *engine) captureVerification(mostRows int) {
	e.graphs.verify = e.capture(append(gemm.Buckets(mostRows), mostRows), e.queueVerifyGraph)
	if e.recurrence != nil {
		e.graphs.replay = new(e.arena.Capture(e.stream, e.queueReplay))
	}
}

func (e *engine) capture(sizes []int, queue func(rows int) shape) (list []graph) {
	for _, rows := range slices.Compact(sizes) {
		var g graph
		before := e.stream.Launches
		g.Graph = e.arena.Capture(e.stream, func() { g.shape = queue(rows) })
		g.launches = e.stream.Launches - before
		list = append(list, g)
	}
	return list
}
