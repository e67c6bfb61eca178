package doctor

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/ranks"
	"radish/internal/compute/shard"
	"radish/internal/engine"
	"radish/kvpool"
)

func (d *doctor) hasRanks() bool { return d.Engine.Parallelism.Ranks > 1 }

// spansNodes reports whether some ranks are on other machines, so that the group cannot be opened here.
func (d *doctor) spansNodes() bool { return d.Engine.Nodes.Count > 1 }

// divide gives a subject the program of one rank, or the reason why there is none.
func (d *doctor) divide(s *subject) {
	size := d.Engine.Parallelism.Size()
	s.undivided = shard.Check(s.whole, size, compute.Check)
	if s.undivided == nil {
		s.program, s.undivided = shard.NewDivider(0).Divide(s.whole, size)
	}
}

// open returns the device or the group of ranks, and the subject with the program that it runs.
func (d *doctor) open(options engine.Options, s subject) (compute.Device, subject, error) {
	if !d.hasRanks() {
		device, _, err := engine.OpenDevice(options, d.dtype)
		return device, s, err
	}
	group, _, err := engine.OpenRanks(options, d.dtype)
	if err != nil {
		return nil, s, err
	}
	s.program, err = group.Divide(s.name, s.whole)
	if err != nil {
		_ = group.Close() // The first error is the one that explains.
		return nil, s, err
	}
	return group, s, nil
}

// examineRanks joins the ranks, reports on each, and returns the memory that all of them have.
func (d *doctor) examineRanks() (kvpool.Memory, error) {
	group, _, err := engine.OpenRanks(d.Engine, d.dtype)
	if err != nil {
		return kvpool.Memory{}, err
	}
	defer group.Close()
	memories, err := engine.RankMemories(group)
	if err != nil {
		return kvpool.Memory{}, err
	}
	d.heading("Ranks")
	for rank, memory := range memories {
		place := fmt.Sprintf("GPU %d", d.Engine.GPUOf(rank))
		if memory.Kind == kvpool.CPU {
			place = "a share of the CPU"
		}
		d.line(fmt.Sprint("Rank ", rank), "%s, %s available of %s", place, kvpool.FormatBytes(memory.AvailableBytes), kvpool.FormatBytes(memory.TotalBytes))
	}
	return engine.ReadMemory(group)
}

// describeRank says what one rank has of a subject.
func (d *doctor) describeRank(s subject) {
	p := s.program
	d.line("Ranks", "%d; each has all of the budget below", p.Rank.Count)
	d.line("Weights of a rank", "%s", kvpool.FormatBytes(p.WeightBytes()))
	for _, a := range p.Attentions {
		d.line("", "%v", a)
	}
	if p.Recurrence != nil {
		d.line("", "%v", p.Recurrence)
	}
	if experts := opsOf[*program.Experts](p); len(experts) > 0 {
		d.line("", "%d of %d experts, with %d columns of each", experts[0].Held(), experts[0].Count(), experts[0].Width())
	}
	d.line("Reductions", "%d in each step", len(opsOf[*program.Reduce](p)))
}

func opsOf[Op program.Op](p *program.Program) (ops []Op) {
	for _, op := range p.Ops {
		if op, isOfType := op.(Op); isOfType {
			ops = append(ops, op)
		}
	}
	return ops
}

// reducedRows are the sizes at which a reduction is timed: one request, a batch, and a chunk of prefill.
var reducedRows = []int{1, 32, 2048}

// benchCollectives times the reduction that follows a subject's first block, on a program of only that block.
func (d *doctor) benchCollectives(group *ranks.Group, s subject) error {
	end := 1 + slices.IndexFunc(s.whole.Ops, func(op program.Op) bool { return op.Name() == "AddNorm" })
	final, _ := s.whole.Final()
	p, err := group.Divide("first block", s.whole.WithOps(append(slices.Clone(s.whole.Ops[:end]), &program.HiddenStates{Hidden: final})...))
	if err == nil {
		err = compute.LoadWeights(group, p)
	}
	if err != nil {
		return err
	}
	mostRows := slices.Max(reducedRows)
	capacity := compute.Capacity{MaxRows: mostRows, Lanes: 1, ContextTokens: mostRows, PoolSlots: poolSlots(p, mostRows, 1)}
	running, err := group.StartUntimed(p, capacity)
	if err != nil {
		return err
	}
	defer running.Close()
	reductions := opsOf[*program.Reduce](p)
	reduce, inStep := reductions[len(reductions)-1], len(opsOf[*program.Reduce](s.program))
	cols := p.Cols(reduce.Tensor)
	if err := running.Write(reduce.Tensor, make([]float32, mostRows*cols)); err != nil {
		return err
	}
	d.heading(fmt.Sprintf("Reductions of %d columns among %d ranks", cols, p.Rank.Count))
	for _, rows := range reducedRows {
		took, err := timeOp(slotsOf(p, capacity).Around(running), rows, reduce)
		if err != nil {
			return err
		}
		d.line(fmt.Sprint("Rows: ", rows), "%.1f µs each, so %.3f ms for the %d of a step", 1e6*took.Seconds(), 1e3*took.Seconds()*float64(inStep), inStep)
	}
	return nil
}

// timeOp returns what one more run of an operation adds to a probe, at best.
func timeOp(running compute.Probe, rows int, op program.Op) (time.Duration, error) {
	const repeats, tries = 32, 5
	batch := newBatch(Case{Batch: 1, NewTokens: rows, ContextTokens: rows}, scatteredSlots(rows), 1)
	best := func(count int) (time.Duration, error) {
		least := time.Duration(math.MaxInt64)
		for range tries {
			start := time.Now()
			if err := running.Run(batch, slices.Repeat([]program.Op{op}, count)...); err != nil {
				return 0, err
			}
			least = min(least, time.Since(start))
		}
		return least, nil
	}
	once, onceErr := best(1)
	many, manyErr := best(1 + repeats)
	return max(0, many-once) / repeats, cmp.Or(onceErr, manyErr)
}
