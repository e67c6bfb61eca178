package cpu

import (
	"math"

	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/kernels/cpu/internal/offheap"
	"radish/kernels/cpu/internal/simd"
	"radish/kernels/cpu/internal/team"
)

// A worker takes one part of one sequence's state: a run of the convolution's channels, or a panel of a
// head's matrix. It copies that part out of the pool, takes it through all of the sequence's rows, and
// copies it to each state that is to be written. So a step reads and writes each state once.
const (
	// runChannels is a multiple of a DeltaNet's key size, so that no head is cut.
	runChannels = 512
	// leastDecay is the smallest that is not taken for 0. Less would leave subnormal numbers, which are slow.
	leastDecay = 0x1p-60
)

// recurrenceJob computes any of the program's recurrent layers.
type recurrenceJob struct {
	*engine
	kind      *program.Recurrence
	sequences []sequence
	// gates has, for each row, the decay of each value head and then the strength of each.
	gates   simd.Rows
	noBias  [runChannels]float32
	scratch []*recurrenceScratch
	// draftInputs has an entry for each layer.
	draftInputs      []draftInputs
	replayOperations []func()
}

// sequence is the rows [firstRow, firstRow+rows) of the batch. The last of them may be drafts.
type sequence struct {
	firstRow, rows, drafts int
	states                 step.States
}

func (seq *sequence) endRow() int { return seq.firstRow + seq.rows }

type recurrenceScratch struct {
	panel    []float32
	token    simd.Token
	recalled [simd.MaxPanelWidth]float32
	// inputs are the convolution's, oldest first. The last is free between rows.
	inputs [program.ConvolutionTaps][]uint16
}

func (j *recurrenceJob) allocate(e *engine, a *allocator) {
	j.engine = e
	j.kind = e.program.Recurrence
	if j.kind == nil {
		return
	}
	j.gates = a.rows(e.capacity.MaxRows, 2*j.kind.ValueHeads)
	for range j.kind.Cache.Layers {
		j.draftInputs = append(j.draftInputs, draftInputs{
			channels: a.rows(e.capacity.DraftRows, j.kind.Channels()),
			gates:    a.rows(e.capacity.DraftRows, 2*j.kind.ValueHeads),
		})
	}
	for range e.team.Size() {
		s := &recurrenceScratch{panel: allocate[float32](a, j.kind.KeySize*e.simd.PanelWidth())}
		for tap := range s.inputs {
			s.inputs[tap] = allocate[uint16](a, runChannels)
		}
		j.scratch = append(j.scratch, s)
	}
}

// eachPart returns a loop over the parts of each sequence's state. A worker's share has the same parts of all
// sequences, so the shares are equal although the sequences are not.
func (j *recurrenceJob) eachPart(parts int, do func(s *recurrenceScratch, seq *sequence, part int)) func() {
	job := team.Func(func(worker, first, end int) {
		for item := first; item < end; item++ {
			do(j.scratch[worker], &j.sequences[item%len(j.sequences)], item/len(j.sequences))
		}
	})
	return func() { j.team.Run(parts*len(j.sequences), 1, job) }
}

// stops counts the runs of rows into which the states to write cut the sequence.
func (seq *sequence) stops() int { return len(seq.states.Saves) + 1 + min(seq.drafts, 1) }

// stop returns the end of the i-th run, and the state to write there. To is written before the drafts, and
// none after them.
func (seq *sequence) stop(i int) (endRow int, slots []int32) {
	switch saves := seq.states.Saves; {
	case i < len(saves):
		return seq.firstRow + int(saves[i].Row) + 1, saves[i].Slots
	case i == len(saves):
		return seq.endRow() - seq.drafts, seq.states.To
	}
	return seq.endRow(), nil
}

func (j *recurrenceJob) bindConvolve(op *program.Convolve) func() {
	src := j.tensors[op.Src.Tensor].From(0, op.Src.FirstCol)
	convolve := j.convolve(op, src)
	return func() {
		j.keepDrafts(j.draftInputs[op.Layer].channels, src, j.kind.Channels())
		convolve()
	}
}

// convolve returns the operation with src in place of its Src.
func (j *recurrenceJob) convolve(op *program.Convolve, src simd.Rows) func() {
	const history = program.ConvolutionTaps - 1
	dst := j.tensors[op.Dst]
	weights, biases := j.vectors[op.Weights], j.vectors[op.Bias]
	channels := j.kind.Channels()
	return j.eachPart(ceilDiv(channels, runChannels), func(s *recurrenceScratch, seq *sequence, run int) {
		first := run * runChannels
		count := min(runChannels, channels-first)
		offsetOf := func(tap int) int { return op.HistoryOffset() + 2*(history*first+tap*count) }
		bias := j.noBias[:]
		if biases != nil {
			bias = biases[first:]
		}
		for tap := range history {
			j.home.readState(offheap.Bytes(s.inputs[tap][:count]), seq.states.From, offsetOf(tap))
		}
		row := seq.firstRow
		for i := range seq.stops() {
			end, slots := seq.stop(i)
			for ; row < end; row++ {
				out := dst.row(row)[first:][:count]
				j.simd.Narrow(s.inputs[history], src.Row(row, channels)[first:][:count])
				j.simd.Convolve(out, &s.inputs, weights[first:], channels, bias)
				if j.kind.Delta {
					j.scaleHeads(out, first)
				}
				oldest := s.inputs[0]
				copy(s.inputs[:], s.inputs[1:])
				s.inputs[history] = oldest
			}
			for tap := range history {
				j.home.writeState(offheap.Bytes(s.inputs[tap][:count]), slots, offsetOf(tap))
			}
		}
	})
}

// scaleHeads gives the query and key heads among some channels of a DeltaNet their lengths.
func (j *recurrenceJob) scaleHeads(x []float32, firstChannel int) {
	size := j.kind.KeySize
	_, firstKey, firstValue := j.kind.FirstCols()
	for at := 0; at < len(x) && firstChannel+at < firstValue; at += size {
		head := x[at:][:size]
		squares := float64(j.simd.SumSquares(head)) + program.UnitEpsilon
		if firstChannel+at < firstKey {
			squares *= float64(size)
		}
		j.simd.Scale(head, head, float32(1/math.Sqrt(squares)))
	}
}

func softplus(x float64) float64 { return max(x, 0) + math.Log1p(math.Exp(-math.Abs(x))) }

// bindGates returns the operation that fills gates.
func (j *recurrenceJob) bindGates(op *program.Recur) func() {
	heads, bias := j.kind.ValueHeads, j.vectors[op.StepBias]
	var rates []float64
	for _, logRate := range j.vectors[op.LogRates] {
		rates = append(rates, math.Exp(float64(logRate)))
	}
	return j.eachRow(func(_ *worker, row int) {
		gates := j.gates.Row(row, 2*heads)
		for head, x := range j.tensors[op.Steps.Tensor].row(row)[op.Steps.FirstCol:][:heads] {
			stepSize := softplus(float64(x + bias[head]))
			gates[head] = float32(math.Exp(-rates[head] * stepSize))
			if gates[head] < leastDecay {
				gates[head] = 0
			}
			gates[heads+head] = float32(stepSize)
			if j.kind.Delta {
				gates[heads+head] = float32(sigmoid(j.tensors[op.Strengths.Tensor].row(row)[op.Strengths.FirstCol+head]))
			}
		}
	})
}

func (j *recurrenceJob) bindRecur(op *program.Recur) func() {
	fillGates, recur := j.bindGates(op), j.recur(op, j.gates)
	return func() {
		fillGates()
		j.keepDrafts(j.draftInputs[op.Layer].gates, j.gates, 2*j.kind.ValueHeads)
		recur()
	}
}

// recur returns the operation for gates that have been filled.
func (j *recurrenceJob) recur(op *program.Recur, rowGates simd.Rows) func() {
	kind, width := j.kind, j.simd.PanelWidth()
	dst, src, skips := j.tensors[op.Dst], j.tensors[op.Src], j.vectors[op.Skips]
	firstQuery, firstKey, firstValue := kind.FirstCols()
	return j.eachPart(kind.ValueCols()/width, func(s *recurrenceScratch, seq *sequence, panel int) {
		column := panel * width
		head := column / kind.ValueSize
		keyCol := head / kind.Group() * kind.KeySize
		keyOf := func(row int) []float32 { return src.row(row)[firstKey+keyCol:][:kind.KeySize] }
		bytes := offheap.Bytes(s.panel)
		offset := op.MatrixOffset() + panel*len(bytes)

		j.home.readState(bytes, seq.states.From, offset)
		row, lastRow := seq.firstRow, seq.endRow()-1
		if kind.Delta {
			j.simd.Recall(&s.recalled, s.panel, keyOf(row))
		}
		for i := range seq.stops() {
			end, slots := seq.stop(i)
			for ; row < end; row++ {
				inputs, gates := src.row(row), rowGates.Row(row, 2*kind.ValueHeads)
				s.token = simd.Token{
					Query: inputs[firstQuery+keyCol:], Key: keyOf(row), Value: inputs[firstValue+column:], Out: dst.row(row)[column:],
					Decay: gates[head], Strength: gates[kind.ValueHeads+head],
				}
				if kind.Delta {
					j.simd.RecurDelta(s.panel, &s.token, &s.recalled, keyOf(min(row+1, lastRow)))
				} else {
					j.simd.RecurPlain(s.panel, &s.token, skips[head])
				}
			}
			j.home.writeState(bytes, slots, offset)
		}
	})
}

func (e *engine) bindGatedNorm(op *program.GatedNorm) func() {
	dst, weights := e.tensors[op.Dst], e.vectors[op.Weight]
	return e.eachRow(func(_ *worker, row int) {
		x, gates := dst.row(row), e.tensors[op.Gates.Tensor].row(row)[op.Gates.FirstCol:]
		if op.GatesFirst {
			e.simd.SiLUGate(x, gates)
		}
		for first := 0; first < len(x); first += op.GroupCols {
			group := x[first:][:op.GroupCols]
			e.rmsNorm(group, group, weights[first%len(weights):], op.Epsilon)
		}
		if !op.GatesFirst {
			e.simd.SiLUGate(x, gates)
		}
	})
}
