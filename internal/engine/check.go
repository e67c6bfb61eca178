package engine

import (
	"fmt"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/step"
)

// checkKernels compares the program's kernels with a reference, around small matrices.
func checkKernels(device compute.Device, p *program.Program, options Options) error {
	reference, err := OpenReference(device, options)
	if err != nil {
		return err
	}
	defer reference.Close()
	for _, shape := range kernelcheck.Short(p) {
		shape.VaryingBits = options.AllowNondeterministic
		shape.Drafts = options.Speculation.Algorithm != ""
		if err := kernelcheck.FirstFailure(kernelcheck.Run(compute.Untimed(device), reference, shape)); err != nil {
			return compute.AsFault(fmt.Errorf("the kernel check failed on %s: %w", device.Info().Name, err))
		}
	}
	return nil
}

// CheckSteps checks that all of an engine's ways to launch a step give the same bits.
func CheckSteps(running compute.Engine) error {
	checker, hasWays := running.(compute.StepChecker)
	if !hasWays {
		return nil
	}
	if err := checker.CheckSteps(); err != nil {
		return fmt.Errorf("the step check failed: %w", err)
	}
	return nil
}

// warmUp runs a short prefill and a decode step, so that the first request pays for no first use,
// and proves that the real weights give numbers.
func warmUp(running step.Model, p *program.Program, capacity compute.Capacity) error {
	slots := compute.DividePool(p, capacity.PoolSlots, 1)
	prefillRows := int32(min(4, capacity.MaxRows, capacity.ContextTokens-1, slots.Tokens-1))
	for _, seq := range []step.Seq{{Rows: prefillRows}, {Start: prefillRows, Rows: 1}} {
		if seq.Rows == 0 {
			continue
		}
		seq.Hidden = p.EmbeddingSize() > 0
		seq.Sample = !seq.Hidden
		seq.Logprobs = seq.Sample
		batch := &step.Batch{}
		for position := seq.Start; position < seq.Start+seq.Rows; position++ {
			batch.Tokens = append(batch.Tokens, (position+1)%int32(p.Vocab))
			seq.Slots = append(seq.Slots, position)
		}
		batch.Seqs = []step.Seq{seq}
		slots.Complete(batch)
		result, err := kernelcheck.Step(running, batch, nil)
		if err != nil {
			return compute.AsFault(fmt.Errorf("the model's first step failed: %w", err))
		}
		values, name := result.Hidden, "hidden states"
		if seq.Sample {
			values, name = []float32{result.Scores[0].Value}, "logits"
		}
		if slices.ContainsFunc(values, isNotFinite) {
			return fmt.Errorf("the model's %s are not numbers, so its weights are damaged or overflow the element type; download them again, or try --dtype bfloat16", name)
		}
	}
	return nil
}

func isNotFinite(value float32) bool {
	return math.IsNaN(float64(value)) || math.IsInf(float64(value), 0)
}
