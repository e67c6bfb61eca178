package cuda

import (
	"bytes"
	"cmp"
	"fmt"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// A kernel finds a state through the list of its slots, of which there are thousands. The device keeps
// two lists for each lane, since a running request alternates between two states. So decoding uploads none.
// After those come the lists of the step's saves.
const laneLists = 2

// recurrentWaves is how many times a grid may fill the card. Its blocks take further work in turn, so a
// graph starts few that have none.
const recurrentWaves = 4

// recurrence is the kernels and the step's work of the recurrent layers.
type recurrence struct {
	kernels source.Recurrent
	// slots is the length of a list.
	slots int
	// planes holds the addresses of the home's planes on the device.
	planes nvidia.Ptr
	// sent has a copy of each lane's lists.
	sent [][laneLists][]int32

	runs      []source.Run
	stops     []source.Stop
	stretches []source.Stretch
	// drafts lists the rows that are drafts.
	drafts []int32
}

// recurrentShape counts the recurrent layers' work in a step.
type recurrentShape struct{ runs, stops, stretches, drafts int }

// bytes returns the size of its lists.
func (s recurrentShape) bytes() int {
	return s.runs*nvidia.SizeOf[source.Run]() + s.stops*nvidia.SizeOf[source.Stop]() + s.stretches*nvidia.SizeOf[source.Stretch]() +
		s.drafts*wordBytes
}

// mostRecurrentWork bounds a step of so many rows and sequences.
func mostRecurrentWork(p *program.Program, rows, seqs int) recurrentShape {
	if p.Recurrence == nil {
		return recurrentShape{}
	}
	return recurrentShape{runs: seqs, stops: rows + seqs, stretches: seqs + (rows-seqs)/source.ConvolveRows, drafts: rows}
}

// mostSaves is as many as a step has rows, or as the pool holds states.
func mostSaves(caches step.Caches, c compute.Capacity) int {
	return min(c.MaxRows, c.PoolSlots/caches.StateSlots)
}

func (e *engine) loadRecurrence() (err error) {
	if e.program.Recurrence == nil {
		return nil
	}
	r := &recurrence{slots: e.checker.Caches.StateSlots, sent: make([][laneLists][]int32, e.capacity.Lanes)}
	r.kernels, err = e.device.library.Recurrent(e.program.Recurrence, planeBytes(e.program.Home()))
	e.recurrence = r
	return err
}

// checkBatch is the checker's, and also refuses more saves than there is room for.
func (e *engine) checkBatch(batch *step.Batch) error {
	if err := e.checker.CheckBatch(batch); err != nil || e.recurrence == nil {
		return err
	}
	saves := 0
	for i := range batch.Seqs {
		saves += len(batch.Seqs[i].States.Saves)
	}
	if most := mostSaves(e.checker.Caches, e.capacity); saves > most {
		return fmt.Errorf("a batch saves %d states, and the pool holds %d", saves, most)
	}
	return nil
}

// sendStates lists a step's recurrent work, and sends the lists of slots that the device lacks.
func (e *engine) sendStates(s *openStep) {
	r := e.recurrence
	if r == nil {
		return
	}
	r.runs, r.stops, r.stretches = r.runs[:0], r.stops[:0], r.stretches[:0]
	r.drafts = r.drafts[:0]
	var firstRow int32
	verifications := s.verifications
	nextSave := laneLists * e.capacity.Lanes
	for i := range s.batch.Seqs {
		seq := &s.batch.Seqs[i]
		states := seq.States
		run := source.Run{FirstRow: firstRow, Rows: seq.Rows, From: source.NoState, FirstStop: int32(len(r.stops))}
		if states.From != nil {
			run.From = e.laneList(s, seq.Lane, states.From, states.To)
		}
		for _, save := range states.Saves {
			e.sendList(s, nextSave, save.Slots)
			r.stops = append(r.stops, source.Stop{End: save.Row + 1, List: int32(nextSave)})
			nextSave++
		}
		to := source.Stop{End: seq.Rows - int32(len(seq.DraftKeys)), List: e.laneList(s, seq.Lane, states.To, states.From)}
		r.stops = append(r.stops, to)
		if to.End < seq.Rows {
			r.stops = append(r.stops, source.Stop{End: seq.Rows, List: source.NoState})
			verifications[0].FirstDraft = int32(len(r.drafts))
			verifications[0].List = to.List
			verifications = verifications[1:]
		}
		for row := to.End; row < seq.Rows; row++ {
			r.drafts = append(r.drafts, firstRow+row)
		}
		run.Stops = int32(len(r.stops)) - run.FirstStop
		r.runs = append(r.runs, run)
		firstRow += seq.Rows
	}
	// The longest start first.
	slices.SortStableFunc(r.runs, func(a, b source.Run) int { return cmp.Compare(b.Rows, a.Rows) })
	for i, run := range r.runs {
		for first := int32(0); first < run.Rows; first += source.ConvolveRows {
			r.stretches = append(r.stretches, source.Stretch{Run: int32(i), First: first})
		}
	}
	s.shape.recurrent = recurrentShape{runs: len(r.runs), stops: len(r.stops), stretches: len(r.stretches), drafts: len(r.drafts)}
}

// laneList returns the number of a lane's list with these slots. If it has none, one that does not hold keep gets them.
func (e *engine) laneList(s *openStep, lane int32, slots, keep []int32) int32 {
	sent := &e.recurrence.sent[lane]
	holds := func(slots []int32) func([]int32) bool {
		return func(list []int32) bool { return len(list) > 0 && bytes.Equal(nvidia.Bytes(list), nvidia.Bytes(slots)) }
	}
	i := slices.IndexFunc(sent[:], holds(slots))
	if i < 0 {
		i = 0
		if holds(keep)(sent[0]) {
			i = 1
		}
		sent[i] = append(sent[i][:0], slots...)
		e.sendList(s, laneLists*int(lane)+i, slots)
	}
	return laneLists*lane + int32(i)
}

func (e *engine) sendList(s *openStep, list int, slots []int32) {
	e.queueUpload(e.stateLists.Add(list*len(slots)*wordBytes), e.stage(s, slots))
}

func (e *engine) statesAt(offset int) source.States {
	r := e.recurrence
	return source.States{Planes: r.planes, Lists: e.stateLists, Slots: uint32(r.slots), Reciprocal: math.MaxUint32 / uint32(r.slots), Offset: uint32(offset)}
}

// mostBlocks bounds the grid of a kernel whose blocks take work in turn.
func (e *engine) mostBlocks(k *nvidia.Kernel) int {
	return recurrentWaves * e.device.context.Multiprocessors * k.ResidentBlocks
}

// sliceOf returns the address of a slice's first element, and the elements from row to row.
func (e *engine) sliceOf(s program.Slice) (nvidia.Ptr, int32) {
	t := e.tensors[s.Tensor]
	return t.all.Add(2 * s.FirstCol), int32(t.rowBytes / 2)
}

func (e *engine) queueConvolve(o *program.Convolve, s *shape) {
	kind, k := o.Recurrence, e.recurrence.kernels.Convolve
	kept := e.drafts.layers[o.Layer]
	args := source.ConvolveArgs{
		To: e.tensors[o.Dst].all, Weights: e.device.vectors[o.Weights], Bias: e.device.vectors[o.Bias],
		Work: s.at.recurrentWork, States: e.statesAt(o.HistoryOffset()), Channels: int32(kind.Channels()), DraftInputs: kept.channels,
	}
	args.From, args.FromStride = e.sliceOf(o.Src)
	if s.replaysDrafts {
		args.From, args.FromStride = kept.channels, args.Channels
	}
	if kind.Delta {
		args.QueryChannels, args.UnitChannels = int32(kind.KeyCols()), int32(2*kind.KeyCols())
	}
	across := divideUp(kind.Channels()/4, k.Threads)
	nvidia.Launch(e.stream, k, nvidia.Grid{X: min(s.recurrent.stretches, divideUp(e.mostBlocks(k), across)), Y: across}, args)
}

func (e *engine) queueRecur(o *program.Recur, s *shape) {
	kind, k := o.Recurrence, e.recurrence.kernels.Recur
	src := e.tensors[o.Src].all
	kept := e.drafts.layers[o.Layer]
	queries, keys, values := kind.FirstCols()
	args := source.RecurArgs{
		To: e.tensors[o.Dst].all, Queries: src.Add(2 * queries), Keys: src.Add(2 * keys), Values: src.Add(2 * values),
		StepBias: e.device.vectors[o.StepBias], LogRates: e.device.vectors[o.LogRates], Skips: e.device.vectors[o.Skips],
		Work: s.at.recurrentWork, States: e.statesAt(o.MatrixOffset()), DraftGates: kept.gates,
		Channels: int32(kind.Channels()), Heads: int32(kind.ValueHeads), Group: int32(kind.Group()),
	}
	args.Steps, args.StepStride = e.sliceOf(o.Steps)
	if kind.Delta {
		args.Strengths, args.StrengthStride = e.sliceOf(o.Strengths)
	}
	if s.replaysDrafts {
		args.Steps, args.StepStride = kept.gates, 2*args.Heads
		args.Strengths, args.StrengthStride = kept.gates.Add(2*kind.ValueHeads), 2*args.Heads
	}
	nvidia.Launch(e.stream, k, line(min(s.recurrent.runs*kind.ValueCols()/source.RecurColumns, e.mostBlocks(k))), args)
}

func (e *engine) queueGatedNorm(k *nvidia.Kernel, o *program.GatedNorm, s *shape, narrow bool, rows int) {
	const warpThreads = 32
	groups := e.tensors[o.Dst].Cols / o.GroupCols
	args := source.GatedNormArgs{
		Values: e.input(o.Dst, s, narrow), Gates: e.input(o.Gates.Tensor, s, narrow).Add(2 * o.Gates.FirstCol), Weights: e.device.vectors[o.Weight],
		Groups: int32(groups), GroupQuads: int32(o.GroupCols / 4), GateStride: int32(e.tensors[o.Gates.Tensor].rowBytes / quadBytes),
		GatesFirst: source.Bit(o.GatesFirst), Epsilon: o.Epsilon,
	}
	if o.Weight.Len() > o.GroupCols {
		args.WeightStride = args.GroupQuads
	}
	nvidia.Launch(e.stream, k, nvidia.Grid{X: rows, Y: divideUp(groups*warpThreads, k.Threads)}, args)
}
