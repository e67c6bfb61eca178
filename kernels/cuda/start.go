package cuda

import (
	"cmp"
	"fmt"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/sharedprefix"
	"radish/internal/nvidia"
)

var _ compute.Tuner = (*device)(nil)

func (d *device) Tune(p *program.Program, maxRows int) (warnings []string, err error) {
	if err := d.checkLoaded(p); err != nil {
		return nil, err
	}
	d.loadLt()
	d.context.Enter()
	defer d.context.Leave()
	c, err := d.prepare(p, maxRows, d.planner.Timed)
	if err != nil {
		return nil, err
	}
	if d.ltErr != nil {
		warnings = append(warnings, fmt.Sprintf("cuBLASLt is %s.", d.ltReport()))
	}
	return append(warnings, d.planner.Warnings(c.plans())...), nil
}

// prepare compiles a program, and loads and checks the kernels of its products.
func (d *device) prepare(p *program.Program, maxRows int, planOf planSource) (*compiled, error) {
	if err := d.finishLoading(); err != nil {
		return nil, compute.AsFault(err)
	}
	c, err := d.compile(p, planOf)
	if err != nil {
		return nil, compute.AsFault(err)
	}
	for o := range c.products {
		if err := o.plan.Prepare(o.rowsUpTo(maxRows), o.weights()); err != nil {
			return nil, compute.AsFault(err)
		}
	}
	return c, nil
}

func (d *device) Start(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	d.loadLt()
	return d.start(p, capacity, d.planner.Timed)
}

func (d *device) StartUntimed(p *program.Program, capacity compute.Capacity) (compute.Engine, error) {
	return d.start(p, capacity, d.planner.Untimed)
}

func (d *device) start(p *program.Program, capacity compute.Capacity, planOf planSource) (compute.Engine, error) {
	if err := cmp.Or(d.checkLoaded(p), d.checkRank(p), checkCapacity(capacity), checkWindowTable(p, capacity)); err != nil {
		return nil, err
	}
	d.context.Enter()
	defer d.context.Leave()
	// Measuring and checking products borrows memory, so it comes before the pool.
	c, err := d.prepare(p, capacity.MaxRows, planOf)
	if err != nil {
		return nil, err
	}
	e := &engine{
		device: d, stream: d.stream, arena: d.context.NewArena(),
		program: p, compiled: c, planOf: planOf, capacity: capacity, checker: capacity.NewChecker(p),
		finder: sharedprefix.NewFinder(capacity.Lanes),
	}
	for _, stage := range []func() error{e.loadKernels, e.loadRecurrence, e.startHostTier, e.allocate, e.captureOrPostpone} {
		if err := stage(); err != nil {
			d.stream.ForgetOutOfMemory()
			_ = e.Close() // The first error is the one that explains.
			return nil, compute.AsFault(err)
		}
	}
	return e, nil
}

func (e *engine) loadKernels() (err error) {
	library := e.device.library
	for i, kind := range e.program.Attentions {
		a, err := e.loadAttention(i, kind)
		if err != nil {
			return err
		}
		e.attentions = append(e.attentions, a)
	}
	e.sampling, err = library.Sampling()
	if err != nil {
		return err
	}
	if e.capacity.DraftRows > 0 {
		e.accept, err = library.Accept()
		if err != nil {
			return err
		}
	}
	e.movers, err = library.Movers()
	return err
}

func (e *engine) allocate() error {
	e.workspace = newWorkspace(e.arena, e.program, e.capacity)
	e.narrowed = make([]bool, len(e.tensors))
	for i := range e.steps {
		e.steps[i] = openStep{hostBuffers: e.host[i], done: e.arena.Event(), doneAsleep: e.arena.BlockingEvent()}
	}
	if err := e.allocatePools(); err != nil {
		return err
	}
	for i, a := range e.attentions {
		a.rotation = e.rotations[i]
		a.pool = e.pools[slices.Index(e.program.Caches, a.Cache)]
		a.work.Records = e.records
		if err := e.stream.Write(a.frequencies, nvidia.Bytes(a.Rope.InvFreq)); err != nil {
			return err
		}
	}
	e.stream.Fill(e.tickets, 0, wordBytes)
	e.stream.Fill(e.arrivals, 0, e.arrivalBytes)
	e.stream.Fill(e.lastSampled, 0, e.capacity.Lanes*wordBytes)
	return e.stream.Sync()
}
