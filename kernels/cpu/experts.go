package cpu

import (
	"radish/internal/compute/program"
	"radish/kernels/cpu/internal/simd"
	"radish/kernels/cpu/internal/team"
)

// expertsJob computes a mixture of experts. A choice is one row's use of one expert. The choices are sorted
// by expert, so that each expert's inputs lie together and its weights are read once.
type expertsJob struct {
	*engine
	// logits has a row for each row of the batch. The next three have one for each place in the sorted order.
	logits simd.Rows
	// wide holds the experts' inputs, and later their outputs.
	wide, activations, roundedActivations simd.Rows

	// choices has each row's side by side, and sorted has their indexes by place. Only the choices of the
	// experts that this device holds have a place, and those experts are numbered from 0.
	choices []choice
	sorted  []int32
	// ends has, for each expert, the place after its last choice.
	ends []int32
	// routers and reordered have an entry for each worker.
	routers   []router
	reordered simd.Rows
}

// noPlace marks the choice of another rank's expert.
const noPlace = -1

type choice struct {
	expert, place int32
	weight        float32
}

func (j *expertsJob) allocate(e *engine, a *allocator) {
	var count, top, hidden, width int
	for _, op := range e.program.Ops {
		if op, isExperts := op.(*program.Experts); isExperts {
			count = max(count, op.Count())
			top = max(top, op.Routing.Top)
			hidden = max(hidden, e.program.Cols(op.Src))
			width = max(width, op.Width())
		}
	}
	if count == 0 {
		return
	}
	j.engine = e
	places := e.capacity.MaxRows * top
	j.logits = a.rows(e.capacity.MaxRows, count)
	j.wide = a.rows(places, hidden)
	j.activations = a.rows(places, width)
	j.roundedActivations = a.rows(places, width)
	j.sorted = allocate[int32](a, places)
	j.ends = allocate[int32](a, count)
	j.routers = make([]router, e.team.Size())
	j.reordered = a.rows(e.team.Size(), max(hidden, width))
}

func (j *expertsJob) bind(op *program.Experts) func() {
	top, activation := op.Routing.Top, op.Activation.Terms()
	routerMatrix, gateUp, down := j.matrices[op.Router], j.stacks[op.GateUp], j.stacks[op.Down]
	rule := routingRule{Routing: op.Routing, bias: j.vectors[op.Routing.Bias], expertScales: j.vectors[op.Routing.ExpertScales]}
	route := team.Func(func(worker, first, end int) {
		for row := first; row < end; row++ {
			j.routers[worker].route(j.choices[row*top:][:top], j.logits.Row(row, op.Count()), &rule)
		}
	})
	src := j.tensors[op.Src]
	takeInputs := j.inputsOf(j.wide, gateUp[0], op.GateUp.Orders, func(place int) []float32 { return src.row(int(j.sorted[place]) / top) })
	takeActivations := j.inputsOf(j.roundedActivations, down[0], op.Down.Orders, func(place int) []float32 {
		x := j.activations.Row(place, down[0].cols)
		if !gateUp[0].gated {
			squareReLU(x, x)
		}
		return x
	})
	combine := j.eachRow(func(_ *worker, row int) {
		sum := j.tensors[op.Dst].row(row)
		if !op.Adds {
			clear(sum)
		}
		for _, c := range j.choices[row*top:][:top] {
			if c.place != noPlace {
				j.simd.Blend(sum, j.wide.Row(int(c.place), len(sum)), 1, c.weight)
			}
		}
	})
	return func() {
		j.choices = resize(j.choices, len(j.rows)*top)
		j.multiply(j.logits, j.tensors[op.RouterSrc].Rows, len(j.rows), routerMatrix)
		j.team.Run(len(j.rows), rowGrain, route)
		places := j.sort(op.FirstExpert, op.Held())

		j.linear.activation = activation
		j.team.Run(places, rowGrain, takeInputs)
		j.multiplyEach(j.activations, j.wide, gateUp)
		j.team.Run(places, rowGrain, takeActivations)
		j.multiplyEach(j.wide, j.roundedActivations, down)
		combine()
	}
}

// sort gives each choice of the held experts its place, and returns the number of those.
func (j *expertsJob) sort(firstHeld, held int) (places int) {
	next := j.ends[:held]
	clear(next)
	for i := range j.choices {
		c := &j.choices[i]
		c.expert -= int32(firstHeld)
		c.place = noPlace
		if c.expert >= 0 && int(c.expert) < held {
			c.place = 0
			next[c.expert]++
		}
	}
	var first int32
	for expert, count := range next {
		next[expert] = first
		first += count
	}
	for i := range j.choices {
		c := &j.choices[i]
		if c.place == noPlace {
			continue
		}
		c.place = next[c.expert]
		next[c.expert]++
		j.sorted[c.place] = int32(i)
	}
	return int(first)
}

// inputsOf returns a job that sets each place's row of dst to its inputs, in the order and the form
// that matrices like m take.
func (j *expertsJob) inputsOf(dst simd.Rows, m *matrix, orders [][]int32, inputs func(place int) []float32) team.Func {
	return func(worker, first, end int) {
		for place := first; place < end; place++ {
			x := inputs(place)
			if orders != nil {
				reordered := j.reordered.Row(worker, m.cols)
				for i, col := range orders[j.choices[j.sorted[place]].expert] {
					reordered[i] = x[col]
				}
				x = reordered
			}
			if m.round != nil {
				m.round(dst.Row(place, m.inputLength()), x)
			} else {
				copy(dst.Row(place, m.cols), x)
			}
		}
	}
}

// multiplyEach multiplies each expert's rows by its matrix.
func (j *expertsJob) multiplyEach(dst, src simd.Rows, matrices []*matrix) {
	first := 0
	for expert, m := range matrices {
		end := int(j.ends[expert])
		j.linear.add(dst.From(first, 0), src.From(first, 0), end-first, m)
		first = end
	}
	j.linear.run(runPanels)
}
