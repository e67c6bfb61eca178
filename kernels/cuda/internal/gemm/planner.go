// Package gemm computes matrix products with Radish's own kernel or with cuBLASLt, whichever is
// faster on the card, without letting a row's bits depend on the batch. Quantised weights always get
// Radish's own.
//
// At the first start on a card, every candidate is timed at every bucket of rows, and run on a probe
// whose result is nothing but rounding error, so that any change in the order of a sum shows. A
// plan uses only candidates whose probes agree, at all their row positions. The measurements are
// cached, even those that were cut short, so that later starts make the same choice.
package gemm

import (
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"radish/internal/compute/diskcache"
	"radish/internal/compute/feature"
	"radish/internal/compute/half"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/source"
)

// Planner makes and keeps the plans of one device.
type Planner struct {
	Context *nvidia.Context
	Stream  *nvidia.Stream
	Library *source.Library
	// Lt is nil if there is no cuBLASLt.
	Lt *nvidia.Lt
	// Nondeterministic takes the fastest candidate at each bucket, whatever its bits.
	Nondeterministic bool

	// TuneTime is what measuring has taken, apart from compiling.
	TuneTime time.Duration

	plans map[planKey]*Plan
	pace  pace
	// measurements is Tuning.Measurements.
	measurements map[string]measurement
	// budget replaces shapeBudget in tests.
	budget time.Duration
}

type planKey struct {
	shape Shape
	timed bool
}

// Timed returns the fastest plan of a shape. If it must be measured, that is done on the given weights,
// of which only W and Bias are set; with several, the timing does not profit from the L2 cache.
func (p *Planner) Timed(shape Shape, weights []Operands) (*Plan, error) {
	return p.plan(planKey{shape, true}, func(plan *Plan) (measurement, error) { return p.sharedMeasurementOf(plan, weights) })
}

// Untimed returns a plan that needs no measuring. It uses only Radish's own kernel.
func (p *Planner) Untimed(shape Shape, _ []Operands) (*Plan, error) {
	return p.plan(planKey{shape, false}, func(*Plan) (measurement, error) { return measurement{}, nil })
}

func (p *Planner) plan(key planKey, measure func(*Plan) (measurement, error)) (*Plan, error) {
	if plan := p.plans[key]; plan != nil {
		return plan, nil
	}
	plan, err := p.newPlan(key.shape)
	if err != nil {
		return nil, err
	}
	measured, err := measure(plan)
	if err != nil {
		return nil, err
	}
	plan.cutShort = measured.CutShort
	plan.choose(measured.Trials)
	if p.plans == nil {
		p.plans = map[planKey]*Plan{}
	}
	p.plans[key] = plan
	return plan, nil
}

func (p *Planner) newPlan(shape Shape) (*Plan, error) {
	movers, err := p.Library.Movers()
	plan := &Plan{
		planner: p, shape: shape, gate: movers.Gate,
		tiles: map[source.Tile]*nvidia.Kernel{}, products: map[int]*nvidia.Product{},
	}
	if err == nil && shape.Packed.FP8Inputs {
		plan.round, err = p.Library.RoundInputs()
	}
	return plan, err
}

// measurementOf returns a shape's measurement. The first that is stored holds for every later start,
// since another could choose other bits.
func (p *Planner) measurementOf(plan *Plan, weights []Operands) (measurement, error) {
	stored, found := p.stored(plan.shape)
	if found && stored.CutShort == "" {
		return stored, nil
	}
	if err := p.findPace(); err != nil || found {
		return stored, err
	}
	elapsed := p.stopwatch()
	measured, err := p.measure(plan, weights)
	p.TuneTime += elapsed()
	if err != nil {
		return measurement{}, fmt.Errorf("cannot time the products of a %v matrix: %w", plan.shape, err)
	}
	// Another process that shares the cache may have finished first.
	if stored, found := p.stored(plan.shape); found {
		return stored, nil
	}
	text, err := json.Marshal(measured)
	p.Library.Cache.Put(p.key(plan.shape), text)
	return measured, err
}

// stopwatch returns a function that tells the time since now, apart from compiling.
func (p *Planner) stopwatch() func() time.Duration {
	started := time.Now()
	compileTimeBefore := p.Library.CompileTime
	return func() time.Duration { return time.Since(started) - (p.Library.CompileTime - compileTimeBefore) }
}

// key leaves out dependent launch and graphs, so that turning either off changes no bit.
func (p *Planner) key(shape Shape) string {
	library := "none"
	if p.Lt != nil {
		library = p.Lt.Version
	}
	return diskcache.Key("measurement 2", p.Library.Identity, library,
		fmt.Sprintf("%#v", []any{p.Context.Card, p.Library.Float16, shape, p.tiles(shape), buckets}))
}

func (p *Planner) stored(shape Shape) (m measurement, found bool) {
	text, found := p.Library.Cache.Get(p.key(shape))
	found = found && json.Unmarshal(text, &m) == nil
	return m, found
}

// tiles returns the tiles for a shape that fit the card and are not turned off. There is always one.
func (p *Planner) tiles(shape Shape) []source.Tile {
	all := slices.Clone(Tiles)
	if shape.Packed.IsQuantised() {
		all = slices.Clone(PackedTiles)
	}
	for i := range all {
		all[i].Grouped = shape.Grouped
	}
	on := slices.DeleteFunc(slices.Clone(all), func(tile source.Tile) bool {
		return !p.Library.Features.IsOn(method{Tile: tile}.feature()) || tile.Packed && !p.Library.Fits(tile, shape.Packed)
	})
	if len(on) == 0 {
		return all[:1]
	}
	return on
}

// try runs work that tests a method, so that a failure is laid to that method. The last tile is
// not optional.
func (p *Planner) try(shape Shape, m method, work func() error) error {
	if m.isOwn() && len(p.tiles(shape)) == 1 {
		return work()
	}
	p.Library.Features.Use(m.feature())
	return p.Library.Features.Try(m.feature(), work)
}

// Time returns the shortest of several runs of what queue puts on the stream.
func (p *Planner) Time(runs int, queue func()) (time.Duration, error) {
	fromGraph := p.Library.Features.IsOn(feature.Graphs)
	if fromGraph {
		p.Library.Features.Use(feature.Graphs)
	}
	return p.Context.Time(p.Stream, runs, fromGraph, queue)
}

func (p *Planner) format() half.Format {
	if p.Library.Float16 {
		return half.F16
	}
	return half.BF16
}
