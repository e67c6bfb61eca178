package gemm

// Tuning is what a planner has found out by timing. Another planner that adopts it makes the same plans, if it
// has the same card and libraries.
type Tuning struct {
	Pace pace
	// Measurements has those of all timed plans, by their keys in the cache.
	Measurements map[string]measurement
}

// Tuning returns a value that shares the planner's memory.
func (p *Planner) Tuning() Tuning { return Tuning{Pace: p.pace, Measurements: p.measurements} }

// Adopt puts another planner's measurements before this one's cache, and before any new timing.
func (p *Planner) Adopt(t Tuning) {
	p.pace = t.Pace
	p.measurements = t.Measurements
}

// sharedMeasurementOf is measurementOf that takes from Adopt and gives to Tuning.
func (p *Planner) sharedMeasurementOf(plan *Plan, weights []Operands) (measurement, error) {
	key := p.key(plan.shape)
	if adopted, found := p.measurements[key]; found {
		return adopted, nil
	}
	measured, err := p.measurementOf(plan, weights)
	if err != nil {
		return measured, err
	}
	if p.measurements == nil {
		p.measurements = map[string]measurement{}
	}
	p.measurements[key] = measured
	return measured, nil
}
