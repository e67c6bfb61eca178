package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/program"
	"radish/internal/engine"
	"radish/internal/step"
	"radish/kvpool"
)

// simulatedParameters bounds the models whose whole steps are worth a simulator's time.
const simulatedParameters = 10e6

// checkSteps runs whole steps of the first subject on a GPU: with the checks of a server's start, and
// again with dependent launch compiled out, which must change no bit.
func (d *doctor) checkSteps() error {
	if d.info.Kind == "cpu" {
		return nil
	}
	s := d.subjects[0]
	d.heading("Whole steps of " + s.name + " on random weights")
	if d.simulated() && s.program.Parameters() > simulatedParameters {
		d.line("Skipped", "the model is too large for a simulator")
		return nil
	}
	with, err := d.runSteps(s, d.Engine)
	if unfit, isUnfit := errors.AsType[unfitError](err); isUnfit {
		d.line("Skipped", "the model cannot run here: %v", unfit)
		return nil
	}
	if err != nil {
		d.line("Start-up checks", "WRONG: %v", err)
		return d.wrongSteps(err)
	}
	d.line("Start-up checks", "ok")
	for _, warning := range with.warnings {
		d.line("Note", "%s", warning)
	}
	if !with.overlapped {
		d.line("Dependent launch", "off, so there is nothing to compare")
		return nil
	}

	options := d.Engine
	options.FeaturesOff = string(feature.DependentLaunch)
	without, err := d.runSteps(s, options)
	if err == nil && !slices.EqualFunc(with.sampled, without.sampled, sameBits) {
		err = errors.New("the logprobs with and without dependent launch differ")
	}
	if err != nil {
		d.line("Dependent launch", "WRONG: %v", err)
		return d.wrongSteps(err)
	}
	d.line("Dependent launch", "ok, %d logprobs have the same bits without it", len(with.sampled))
	return nil
}

func (d *doctor) wrongSteps(cause error) error {
	return fmt.Errorf("whole steps are wrong on %s: %w; %s", d.info.Name, cause, d.remedyForFault())
}

func (d *doctor) remedyForFault() string {
	if d.info.Kind == "cpu" {
		return "do not serve on it, and report this output"
	}
	return "report this output. If its own checks find the fault, `radish serve` starts without the feature that causes it"
}

func sameBits(a, b step.Logprob) bool {
	return a.Token == b.Token && math.Float32bits(a.Value) == math.Float32bits(b.Value)
}

// unfitError says why a device cannot run a model at all.
type unfitError struct{ error }

// stepRun is what runSteps found.
type stepRun struct {
	sampled    []step.Logprob
	overlapped bool
	warnings   []string
}

// runSteps opens the device, and runs a prefill and then decode steps.
func (d *doctor) runSteps(s subject, options engine.Options) (run stepRun, err error) {
	device, s, err := d.open(options, s)
	if err != nil {
		return run, err
	}
	defer device.Close()
	p := s.program
	prompts, decodeSteps := Case{Batch: 8, NewTokens: 300, ContextTokens: 300}, 16
	if d.simulated() {
		prompts, decodeSteps = Case{Batch: 2, NewTokens: 5, ContextTokens: 5}, 2
	}
	contextTokens := prompts.ContextTokens + decodeSteps
	capacity := compute.Capacity{
		MaxRows: prompts.Batch * prompts.NewTokens, DraftRows: 3 * prompts.Batch, Lanes: prompts.Batch,
		ContextTokens: contextTokens, PoolSlots: poolSlots(p, prompts.Batch*contextTokens, prompts.Batch),
	}
	memory, err := engine.ReadMemory(device)
	if err != nil {
		return run, err
	}
	if err := cmp.Or(device.Check(p), checkFit(device, memory, p, capacity)); err != nil {
		return run, unfitError{err}
	}
	run.overlapped = compute.FeaturesOf(device).IsOn(feature.DependentLaunch)
	running, warnings, err := start(device, p, capacity)
	if err != nil {
		return run, err
	}
	defer running.Close()
	run.warnings = warnings
	if err := engine.CheckSteps(running); err != nil {
		return run, err
	}

	pool := slotsOf(p, capacity)
	slots := scatteredSlots(pool.Tokens)
	batch := newBatch(prompts, slots, p.Vocab)
	slots = slots[len(batch.Tokens):]
	for position := prompts.ContextTokens; position <= contextTokens; position++ {
		for i := range batch.Seqs {
			batch.Seqs[i].Sample = true
			batch.Seqs[i].Logprobs = true
		}
		result, err := kernelcheck.Step(pool.Around(running), batch, nil)
		if err != nil {
			return run, err
		}
		for _, score := range result.Scores {
			run.sampled = append(run.sampled, score.Logprob)
		}
		if position == contextTokens {
			break
		}
		batch = &step.Batch{Tokens: result.Tokens}
		for lane := range prompts.Batch {
			batch.Seqs = append(batch.Seqs, step.Seq{Lane: int32(lane), Start: int32(position), Rows: 1, Slots: slots[lane : lane+1]})
		}
		slots = slots[prompts.Batch:]
	}
	return run, nil
}

// checkFit says what a program would need, if that is more than there is.
func checkFit(device compute.Device, memory kvpool.Memory, p *program.Program, capacity compute.Capacity) error {
	poolBytes := int64(capacity.PoolSlots) * p.SlotBytes()
	needed := p.WeightBytes() + device.WorkspaceBytes(p, capacity) + poolBytes + memory.ReserveBytes()
	if needed > memory.AvailableBytes {
		return fmt.Errorf("needs %s, and %s is available", kvpool.FormatBytes(needed), kvpool.FormatBytes(memory.AvailableBytes))
	}
	return nil
}

// start loads and starts a program as a server would.
func start(device compute.Device, p *program.Program, capacity compute.Capacity) (running compute.Engine, warnings []string, err error) {
	if err := compute.LoadWeights(device, p); err != nil {
		return nil, nil, err
	}
	if tuner, tunes := device.(compute.Tuner); tunes {
		warnings, err = tuner.Tune(p, capacity.MaxRows)
		if err != nil {
			return nil, nil, err
		}
	}
	running, err = device.Start(p, capacity)
	return running, warnings, err
}
