package doctor

import (
	"math/rand/v2"
	"slices"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/program"
)

// timeRecurrence times the cases on a program of only the convolutions, the recurrences and their gated norms.
// It returns nil for a program without them, and for a rank's part.
func timeRecurrence(device compute.Device, whole *program.Program, capacity compute.Capacity, cases []Case) (map[Case]time.Duration, error) {
	if whole.Recurrence == nil || whole.Rank.IsPart() {
		return nil, nil
	}
	final, _ := whole.Final()
	ops := slices.DeleteFunc(slices.Clone(whole.Ops), func(op program.Op) bool { return !program.IsRecurrent(op) })
	p := whole.WithOps(append(ops, &program.HiddenStates{Hidden: final})...)
	if err := compute.LoadWeights(device, p); err != nil {
		return nil, err
	}
	running, err := compute.Untimed(device).Start(p, capacity)
	if err != nil {
		return nil, err
	}
	defer running.Close()
	if err := fillInputs(running, p, capacity.MaxRows); err != nil {
		return nil, err
	}
	times := map[Case]time.Duration{}
	for _, c := range cases {
		times[c], err = timeSteps(running, p, capacity, c)
		if err != nil {
			return nil, err
		}
	}
	return times, nil
}

// fillInputs writes noise to each tensor that the program reads.
func fillInputs(running compute.Probe, p *program.Program, rows int) error {
	var inputs []program.Tensor
	for _, op := range p.Ops {
		inputs = append(inputs, op.Operands().Reads...)
	}
	slices.Sort(inputs)
	random := rand.New(rand.NewPCG(1, 0))
	for _, t := range slices.Compact(inputs) {
		values := make([]float32, rows*p.Cols(t))
		for i := range values {
			values[i] = 2*random.Float32() - 1
		}
		if err := running.Write(t, values); err != nil {
			return err
		}
	}
	return nil
}
