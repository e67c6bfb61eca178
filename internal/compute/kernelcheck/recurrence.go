package kernelcheck

import (
	"cmp"
	"math"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/step"
)

// addRecurrence leaves the operations that use a state out of the program. The checks of whole steps start
// sequences wherever they like, as only KV allows.
func (m *model) addRecurrence() {
	const spareCols = 8
	kind := m.shape.Recurrence
	kind.Cache = kind.NewCache(rigLayers)
	m.Recurrence = &kind
	m.Caches = append(m.Caches, kind.Cache)
	layer := program.RecurrentLayer{Recurrence: &kind, Layer: rigLayers - 1}
	channels, heads, cols := kind.Channels(), kind.ValueHeads, kind.ValueCols()

	projected := program.Slice{Tensor: m.newTensor(spareCols + channels + 2*heads), FirstCol: spareCols}
	convolve := &program.Convolve{RecurrentLayer: layer, Dst: m.newTensor(channels), Src: projected, Weights: m.vector(program.ConvolutionTaps * channels)}
	recur := &program.Recur{
		RecurrentLayer: layer, Dst: m.newTensor(cols), Src: convolve.Dst, Steps: projected.From(channels), Strengths: projected.From(channels + heads),
		StepBias: m.vector(heads), LogRates: m.vector(heads),
	}
	recur.LogRates.Scale = -2.5 // A state then lasts for tens of rows.
	norm := &program.GatedNorm{Dst: recur.Dst, Gates: projected, GroupCols: kind.ValueSize, Weight: m.vector(kind.ValueSize), Epsilon: normEps}
	if !kind.Delta {
		convolve.Bias, recur.Skips = m.vector(channels), m.vector(heads)
		norm.GroupCols, norm.Weight, norm.GatesFirst = cols/kind.KeyHeads, m.vector(cols), true
	}
	m.convolve, m.recur = convolve, recur
	m.apart = append(m.apart, convolve, recur, norm)
}

// withRecurrence returns the program with the recurrence, if there is one, as its first layer.
func (m *model) withRecurrence() *program.Program {
	if m.recur == nil {
		return m.Program
	}
	const embedAndNorm = 2
	addNorm := m.Ops[len(m.Ops)-2]
	layer := []program.Op{m.linear(m.convolve.Src.Tensor, hidden), m.convolve, m.recur, m.linear(hidden, m.recur.Dst), addNorm}
	return m.WithOps(slices.Concat(m.Ops[:embedAndNorm], layer, m.Ops[embedAndNorm:])...)
}

// addPointwise adds each function, and a Tap.
func (m *model) addPointwise() {
	const cols = 1064
	x, other, single := m.newTensor(cols), m.newTensor(cols), m.newTensor(1)
	m.apart = append(m.apart,
		&program.Pointwise{Dst: x, Src: other, Function: program.Sum},
		&program.Pointwise{Dst: x, Src: x, Function: program.SquaredReLU},
		&program.Pointwise{Dst: x, Src: other, Function: program.SigmoidGate},
		&program.Pointwise{Dst: x, Src: single, Function: program.SigmoidRowGate},
		&program.Tap{Dst: m.newTensor(3 * m.shape.Hidden), Residual: residual, FirstCol: m.shape.Hidden})
}

// stateful runs an operation that uses a state, on one sequence's inputs.
type stateful struct {
	*checker
	op     program.Op
	inputs map[program.Tensor][]float32
}

// leg is a span with the states that it reads and writes.
type leg struct {
	span
	step.States
}

func (s stateful) apply(r *rig, legs ...leg) []float32 {
	var spans []span
	for _, l := range legs {
		spans = append(spans, l.span)
	}
	for t, values := range s.inputs {
		r.write(t, gather(values, r.Cols(t), spans...))
	}
	batch := batchOf(s.tokens, spans...)
	for i := range legs {
		batch.Seqs[i].States = &legs[i].States
	}
	r.run(batch, s.op)
	return r.read(s.op.Operands().Writes[0], len(batch.Tokens))
}

func (c *checker) checkConvolve() error { return c.checkStateful(c.model.convolve) }

func (c *checker) checkRecur() error { return c.checkStateful(c.model.recur) }

// checkStateful checks a prefill against the reference. It then computes the same rows from the states that the
// prefill saved, from those that decode steps leave, and from one that has been to the host.
func (c *checker) checkStateful(op program.Op) error {
	s := stateful{c, op, map[program.Tensor][]float32{}}
	for _, t := range op.Operands().Reads {
		deviation := 1.0
		if t == c.model.convolve.Dst {
			deviation /= math.Sqrt(float64(c.Recurrence.KeySize)) // Longer keys would make the delta rule diverge.
		}
		s.inputs[t] = c.noise.values(c.Rows*c.model.Cols(t), 0, deviation)
	}
	var states [rigLanes][]int32
	for i := range states {
		slots := c.model.slots.State(i)
		// Half of each state is scattered.
		c.noise.Shuffle(len(slots)/2, func(i, j int) { slots[i], slots[j] = slots[j], slots[i] })
		states[i] = slots
	}
	rows := func(lane, start, end int, from, to []int32, saves ...step.Save) leg {
		return leg{span{lane: lane, start: start, rows: end - start, slots: c.ordered}, step.States{From: from, To: to, Saves: saves}}
	}
	late := c.Rows - 3
	whole := rows(0, 0, c.Rows, nil, states[0], step.Save{Row: 0, Slots: states[1]}, step.Save{Row: int32(late - 1), Slots: states[2]})
	first, cols := s.apply(c.got, whole), c.model.Cols(op.Operands().Writes[0])
	if err := c.near(first, s.apply(c.want, whole), cols, 3); err != nil {
		return err
	}
	same := func(how string, legs ...leg) error {
		var spans []span
		for _, l := range legs {
			spans = append(spans, l.span)
		}
		return sameBits(s.apply(c.got, legs...), gather(first, cols, spans...), cols, how)
	}
	err := cmp.Or(
		same("from saved states, in one batch", rows(3, late, late+1, states[2], states[3]),
			rows(1, 1, 3, states[1], states[4], step.Save{Row: 1, Slots: states[5]}), rows(2, late, c.Rows, states[2], states[6])),
		same("from the states that a step left", rows(3, late+1, late+2, states[3], states[3]), rows(1, 3, 4, states[4], states[1])),
		same("from a state that was updated in place", rows(3, late+2, c.Rows, states[3], states[4])))
	if err != nil {
		return err
	}
	hostSlots := sequence(0, len(states[5]), 1)
	c.got.do(func() error { return c.got.engine.Offload(states[5], hostSlots) })
	c.got.restore(states[7], hostSlots)
	c.got.awaitRestores()
	return same("from a state that came back from the host", rows(1, 3, 7, states[7], states[5]))
}
