package doctor

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/compute/ranks"
	"radish/internal/engine"
	"radish/internal/model"
	"radish/internal/step"
	"radish/kernels"
)

// A case is timed up to mostRuns times, and stops at leastRuns once it has taken caseBudget.
const (
	warmRuns, leastRuns, mostRuns = 2, 3, 20
	caseBudget                    = 3 * time.Second
	// slowestFloor keeps the default cases to a few minutes on any card.
	slowestFloor = 4 * time.Second
)

func (d *doctor) bench() error {
	if d.simulated() {
		d.heading("Benchmark")
		d.line("Skipped", "this device is a simulator, and its times say nothing about a card")
		return nil
	}
	subjects, err := d.benchSubjects()
	if err != nil {
		return err
	}
	var ceilings kernels.Ceilings
	for i, s := range subjects {
		if i > 0 && d.info.Kind == "cpu" {
			d.heading("Steps of " + s.name)
			d.line("Skipped", "a CPU times it only with --model-path %s", s.name)
			continue
		}
		// Only closing a device frees its weights.
		device, s, err := d.open(d.Engine, s)
		if err != nil {
			return err
		}
		if i == 0 {
			ceilings, err = device.Ceilings()
			if err == nil {
				d.heading("Measured ceilings")
				d.line("Memory", "%.1f GB/s", ceilings.BytesPerSecond/1e9)
				d.line("Matrix products", "%.3g TFLOP/s", ceilings.FLOPsPerSecond/1e12)
			}
		}
		if group, isGroup := device.(*ranks.Group); isGroup && err == nil {
			err = d.benchCollectives(group, s)
		}
		if err == nil {
			err = d.benchSubject(device, s, ceilings)
		}
		if err := cmp.Or(err, device.Close()); err != nil {
			return fmt.Errorf("the benchmark of %s failed: %w", s.name, err)
		}
	}
	return nil
}

// benchSubjects adds the largest dense built-in shape in the formats of published checkpoints, on a GPU for
// which no model, format or ranks were named.
func (d *doctor) benchSubjects() ([]subject, error) {
	if d.info.Kind == "cpu" || d.Model != "" || d.Engine.Quantization != "" || d.hasRanks() {
		return d.subjects, nil
	}
	subjects := slices.Clone(d.subjects)
	largest := subjects[slices.IndexFunc(subjects, subject.hasExperts)-1]
	for _, format := range model.DummyFormats {
		built, err := model.Build(largest.config, model.Dummy(d.dtype))
		if err != nil {
			return nil, err
		}
		format.Apply(built.Program)
		subjects = append(subjects, subject{name: largest.name + " in " + format.Name, program: built.Program, cases: fewCases})
	}
	return subjects, nil
}

func (d *doctor) benchSubject(device compute.Device, s subject, ceilings kernels.Ceilings) error {
	d.heading("Steps of " + s.name + " on random weights")
	cases, capacity, err := d.chooseCases(device, s, ceilings)
	if err != nil || len(cases) == 0 {
		return err
	}
	recurrence, err := timeRecurrence(device, s.program, capacity, cases)
	if err != nil {
		return err
	}
	running, warnings, err := start(device, s.program, capacity)
	if err != nil {
		return err
	}
	defer running.Close()
	d.facts(running.Facts())
	for _, warning := range warnings {
		d.line("Note", "%s", warning)
	}
	if err := fillPool(running, s.program, capacity); err != nil {
		return err
	}
	const row = "  %-44s %10s %10s %9s %10s%s\n"
	share := ""
	if recurrence != nil {
		share = fmt.Sprintf(" %11s", "recurrence")
	}
	fmt.Fprintf(d.out, row, "Step", "ms", "floor ms", "of floor", "tokens/s", share)
	for _, c := range cases {
		took, err := timeSteps(running, s.program, capacity, c)
		if err != nil {
			return fmt.Errorf("%v: %w", c, err)
		}
		floor := s.floor(c, ceilings).Seconds()
		if recurrence != nil {
			share = fmt.Sprintf(" %10.1f%%", 100*recurrence[c].Seconds()/took.Seconds())
		}
		fmt.Fprintf(d.out, row, c, fmt.Sprintf("%.3f", 1e3*took.Seconds()), fmt.Sprintf("%.3f", 1e3*floor),
			fmt.Sprintf("%.2fx", took.Seconds()/floor), fmt.Sprintf("%.0f", float64(c.Batch*c.NewTokens)/took.Seconds()), share)
	}
	return nil
}

// fillPool writes plausible but wrong KV to every slot, since memory that was never written reads
// faster than real KV does. It computes one layer of each kind of attention, and stores that in all.
func fillPool(running compute.Engine, p *program.Program, capacity compute.Capacity) error {
	var ops []program.Op
	computed := map[*program.Attention]bool{}
	for _, op := range p.Ops {
		store, isStore := op.(*program.StoreKV)
		if isStore || len(computed) < len(p.Attentions) {
			ops = append(ops, op)
		}
		if isStore {
			computed[store.Attention] = true
		}
	}
	pool := slotsOf(p, capacity)
	running = pool.Around(running)
	if p.Recurrence != nil {
		// One token through every layer gives each lane's state numbers.
		first := newBatch(Case{Batch: capacity.Lanes, NewTokens: 1, ContextTokens: 1}, scatteredSlots(pool.Tokens), p.Vocab)
		if _, err := kernelcheck.Step(running, first, nil); err != nil {
			return err
		}
	}
	most := min(capacity.MaxRows, capacity.ContextTokens)
	for slots := range slices.Chunk(scatteredSlots(pool.Tokens), most) {
		if err := running.Run(newBatch(Case{Batch: 1, NewTokens: len(slots), ContextTokens: len(slots)}, slots, p.Vocab), ops...); err != nil {
			return err
		}
	}
	return nil
}

// chooseCases returns the cases that the device can run, and one capacity that serves them all.
func (d *doctor) chooseCases(device compute.Device, s subject, ceilings kernels.Ceilings) ([]Case, compute.Capacity, error) {
	var capacity compute.Capacity
	memory, err := engine.ReadMemory(device)
	if err != nil {
		return nil, capacity, err
	}
	cases := d.Cases
	switch {
	case cases != nil:
	case d.info.Kind == "cpu":
		cases = cpuCases
	case s.cases != nil:
		cases = s.cases
	default:
		cases = gpuCases
	}
	var chosen []Case
	for _, c := range cases {
		grown := compute.Capacity{
			MaxRows:       max(capacity.MaxRows, c.Batch*c.NewTokens),
			DraftRows:     max(capacity.DraftRows, c.Batch*c.drafts()),
			Lanes:         max(capacity.Lanes, c.Batch),
			ContextTokens: max(capacity.ContextTokens, c.ContextTokens),
		}
		grown.PoolSlots = poolSlots(s.program, max(slotsOf(s.program, capacity).Tokens, c.slots(), grown.Lanes), grown.Lanes)
		switch unfit := checkFit(device, memory, s.program, grown); {
		case unfit != nil:
			d.line("Skipped", "%v %v", c, unfit)
		case s.floor(c, ceilings) > slowestFloor && d.Cases == nil:
			d.line("Skipped", "%v would take over %.0f s a step; name it in --cases to time it", c, slowestFloor.Seconds())
		default:
			chosen = append(chosen, c)
			capacity = grown
		}
	}
	return chosen, capacity, nil
}

// poolSlots returns the size of a pool with a window's slots for each of so many tokens, and a state for each lane.
func poolSlots(p *program.Program, tokens, lanes int) int {
	return compute.FixedSlots{Caches: p.StepCaches(), Tokens: tokens, States: lanes}.PoolSlots()
}

// slotsOf is the inverse of poolSlots.
func slotsOf(p *program.Program, capacity compute.Capacity) compute.FixedSlots {
	return compute.DividePool(p, capacity.PoolSlots, capacity.Lanes)
}

// scatteredSlots returns a pool's slots in a random order, as a server that has run for long gives them out.
func scatteredSlots(poolSlots int) []int32 {
	slots := make([]int32, poolSlots)
	for i, slot := range rand.New(rand.NewPCG(1, 0)).Perm(poolSlots) {
		slots[i] = int32(slot)
	}
	return slots
}

// newBatch gives each sequence the shared slots and then the next of the others, and sends them all.
func newBatch(c Case, slots []int32, vocab int) *step.Batch {
	random := rand.New(rand.NewPCG(uint64(slots[0]), 0))
	batch := &step.Batch{}
	shared, others := slots[:c.SharedTokens], slots[c.SharedTokens:]
	ownTokens := c.ContextTokens - c.SharedTokens
	for lane := range c.Batch {
		batch.Seqs = append(batch.Seqs, step.Seq{
			Lane: int32(lane), Start: int32(c.ContextTokens - c.NewTokens), Rows: int32(c.NewTokens),
			Slots: slices.Concat(shared, others[lane*ownTokens:][:ownTokens]),
		})
		for range c.NewTokens {
			batch.Tokens = append(batch.Tokens, random.Int32N(int32(vocab)))
		}
	}
	return batch
}

// timeSteps repeats a step as the scheduler would, with the next one started before the last is
// waited for, and returns the median time from one result to the next. The step samples as most
// chat clients ask.
func timeSteps(running step.Model, p *program.Program, capacity compute.Capacity, c Case) (time.Duration, error) {
	pool := slotsOf(p, capacity)
	first := newBatch(c, scatteredSlots(pool.Tokens), p.Vocab)
	for i := range first.Seqs {
		first.Seqs[i].Sample = p.Head() != nil
		first.Seqs[i].Sampling = step.Sampling{Temperature: 0.7, TopP: 0.9, Key: step.NoiseKey(1, i, c.ContextTokens)}
		if first.Seqs[i].Sample {
			first.Seqs[i].DraftKeys = make([]uint64, c.drafts())
		}
	}
	later := &step.Batch{Tokens: slices.Clone(first.Tokens), Seqs: slices.Clone(first.Seqs)}
	for i := range later.Seqs {
		later.Seqs[i].Slots = later.Seqs[i].Slots[c.ContextTokens-c.NewTokens:]
		if c.NewTokens == 1 {
			later.Tokens[i] = step.LastSampled
		}
	}
	pool.Complete(first)
	pool.Complete(later)
	launch := func(batch *step.Batch) error {
		if err := running.Forward(batch); err != nil {
			return err
		}
		return running.Sample(nil)
	}
	began := time.Now()
	if err := launch(first); err != nil {
		return 0, err
	}
	var times []time.Duration
	for len(times) < warmRuns+leastRuns || len(times) < warmRuns+mostRuns && time.Since(began) < caseBudget {
		start := time.Now()
		if err := launch(later); err != nil {
			return 0, err
		}
		if _, err := running.Wait(); err != nil {
			return 0, err
		}
		times = append(times, time.Since(start))
	}
	_, err := running.Wait()
	times = times[warmRuns:]
	slices.Sort(times)
	return times[len(times)/2], err
}
