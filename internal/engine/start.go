package engine

import (
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"go.uber.org/zap"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/ranks"
	"radish/internal/compute/weight"
	"radish/internal/model"
	"radish/internal/model/checkpoint"
	"radish/internal/step"
	"radish/kernels/cuda"
	"radish/kvpool"
)

// Status is where a start stands. If the process fails, dies or hangs, its last Status says whether a
// start without some feature could do better.
type Status struct {
	feature.Usage
	Record feature.Record
	// ReadingWeights is set while the start waits for files rather than for the device.
	ReadingWeights bool
	// Fault is set when the start has failed through the device's fault, and says how.
	Fault string
}

// starter is an engine on its way to being ready.
type starter struct {
	Engine
	options Options
	config  *model.Config
	built   *model.Model
	// group is the device, if that is made of ranks.
	group *ranks.Group
	// files is nil for dummy weights.
	files    *checkpoint.Checkpoint
	identity identity
	drafter  drafter

	log    *zap.Logger
	phases phases
	status Status
	watch  func(Status)
}

func (s *starter) openDevice() (err error) {
	var device compute.Device
	var passedOver error
	switch dtype := s.options.ChooseDType(s.config, s.built.Stored); {
	case s.options.Nodes.Count > 1:
		s.group, err = s.openAsHead(dtype)
		device = s.group
	case s.options.Parallelism.Ranks > 1:
		s.group, passedOver, err = OpenRanks(s.options, dtype)
		device = s.group
	default:
		device, passedOver, err = OpenDevice(s.options, dtype)
	}
	if err != nil {
		return err
	}
	s.device = device
	if passedOver != nil && !errors.Is(passedOver, cuda.ErrNoDevice) {
		s.log.Warn(fmt.Sprintf("A GPU IS PRESENT BUT UNUSABLE, so the model runs on the CPU, far more slowly: %v. Run `radish doctor` for details, or pass --device cuda to make this an error.", passedOver))
	}
	if features := compute.FeaturesOf(device); features != nil {
		s.status.Record = features.Record()
		features.OnChange = func(usage feature.Usage) {
			s.status.Usage = usage
			s.watch(s.status)
		}
	}
	info := device.Info()
	s.phases.done("open the device", zap.String("device", info.Kind), zap.String("name", info.Name))
	logFacts(s.log, info.Facts)
	logWarnings(s.log, RememberedFaults(device))
	return nil
}

func (s *starter) start() error {
	if err := s.buildDraftModel(s.device.Info().Kind == "cpu"); err != nil {
		return err
	}
	if err := s.fitProgram(); err != nil {
		return err
	}
	p := s.built.Program
	logWarnings(s.log, slices.Concat(s.config.Warnings, s.built.Warnings))
	for _, note := range s.built.Notes {
		s.log.Info(note)
	}
	budget, err := s.planBudget(0)
	if err != nil {
		return err
	}
	for _, p := range s.programs() {
		if err := s.checkKernels(p); err != nil {
			return err
		}
	}
	s.phases.done("check the kernels")

	if err := s.readWeights(func() error { return compute.LoadWeights(s.loader(budget.Memory, s.files), p) }); err != nil {
		return err
	}
	if err := s.readWeights(func() error { return s.loadDrafter(budget.Memory) }); err != nil {
		return err
	}
	// Loading leaves tens of MB of garbage, and serving makes too little to get that collected soon.
	debug.FreeOSMemory()
	s.phases.done("load the weights", zap.String("architecture", s.config.Architecture),
		zap.Int64("parameters", p.Parameters()), zap.String("dtype", string(s.device.Info().DType)))
	s.log.Info(fmt.Sprintf("Weights: %s, %s", kvpool.FormatBytes(p.WeightBytes()), strings.Join(s.built.Formats(), ", ")))
	if err := s.tune(budget); err != nil {
		return err
	}
	if budget.Memory.Kind != kvpool.CPU {
		// Libraries, their kernels, padding and rounded allocations are now known instead of guessed.
		budget, err = s.planBudget(budget.WeightBytes)
		if err != nil {
			return err
		}
	}
	budget, err = s.allocate(budget)
	if err != nil {
		return err
	}
	s.phases.done("allocate and prepare")
	logFacts(s.log, s.running.Facts())

	if err := CheckSteps(s.running); err != nil {
		return err
	}
	if err := warmUp(s.running, p, budget.capacity()); err != nil {
		return err
	}
	s.phases.done("warm up")

	s.Info = budget.info(s.device.Info(), s.built)
	if err := s.identify(); err != nil {
		return err
	}
	s.Model, s.Host = s.running, s.running
	s.Memory = s.running
	if s.Info.Device == "cpu" {
		s.async = step.Async(s.running)
		s.Model, s.Host = s.async, s.async
		s.Memory = s.async.MemoryOf(s.running)
		if s.Drafter != nil {
			s.Drafter = s.async.DrafterOf(s.Drafter)
		}
	}
	if features := compute.FeaturesOf(s.device); features != nil {
		features.OnChange = nil
	}
	logBudget(s.log, budget, s.Info)
	return nil
}

// fitProgram refuses a program that the device cannot run, and settles its head. With ranks it then replaces
// the program with rank 0's part, so that all sizes are those of one rank.
func (s *starter) fitProgram() (err error) {
	if s.group == nil {
		err = s.device.Check(s.built.Program)
	} else {
		err = s.group.CheckDivides(s.built.Program)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", s.options.Dir, err)
	}
	if err := s.checkDrafter(s.device); err != nil {
		return err
	}
	if err := s.readWeights(s.tieHeads); err != nil || s.group == nil {
		return err
	}
	s.built.Program, err = s.group.Divide(targetProgram, s.built.Program)
	s.log.Info(fmt.Sprintf("The sizes that follow are those of each of the %d ranks.", s.group.Size().Ranks))
	if err != nil {
		return err
	}
	return s.divideDrafter()
}

// readWeights runs work that reads the checkpoint.
func (s *starter) readWeights(work func() error) error {
	s.status.ReadingWeights = true
	s.watch(s.status)
	if err := work(); err != nil {
		return fmt.Errorf("cannot load the weights of %s: %w", s.options.Dir, err)
	}
	s.status.ReadingWeights = false
	s.watch(s.status)
	return nil
}

// loader returns the device to load the weights through. A GPU that shares the host's memory may be
// refused what the file cache holds, so there the checkpoint's pages go as soon as they are read.
// Elsewhere they stay, and speed the next start.
func (s *starter) loader(memory kvpool.Memory, files *checkpoint.Checkpoint) compute.Device {
	if memory.Kind != kvpool.Integrated || files == nil {
		return s.device
	}
	files.DropCachedPages()
	return pageDropper{s.device, files}
}

type pageDropper struct {
	compute.Device
	files *checkpoint.Checkpoint
}

func (d pageDropper) Load(w weight.Weight) error {
	defer d.files.DropCachedPages()
	return d.Device.Load(w)
}

func (s *starter) tune(budget Budget) error {
	tuner, tunes := s.device.(compute.Tuner)
	if !tunes {
		return nil
	}
	var warnings []string
	for _, p := range s.programs() {
		more, err := tuner.Tune(p, budget.capacity().MaxRows)
		if err != nil {
			return err
		}
		warnings = append(warnings, slices.DeleteFunc(more, func(warning string) bool { return slices.Contains(warnings, warning) })...)
	}
	s.phases.done("choose the kernels")
	logWarnings(s.log, warnings)
	return nil
}

// planBudget divides the memory as it is now, of which the weights already hold loadedBytes.
func (s *starter) planBudget(loadedBytes int64) (Budget, error) {
	memory, err := ReadMemory(s.device)
	if err != nil {
		return Budget{}, err
	}
	memory.AvailableBytes = min(memory.TotalBytes, memory.AvailableBytes+loadedBytes)
	return planBudget(s.device, memory, s.built.Program, s.drafter.Model, s.config.ContextTokens, s.options)
}

// allocate starts the program. If the device refuses memory that seemed to be available, the pool
// shrinks until it fits. It returns the budget that did.
func (s *starter) allocate(planned Budget) (Budget, error) {
	const smallestPoolTokens = 256
	budget := planned
	for {
		running, err := s.startPrograms(budget.capacity())
		if err == nil {
			s.running = running
			break
		}
		refusal, mayFit := errors.AsType[*compute.PoolError](err)
		smallest := max(smallestPoolTokens, budget.PageSize) + budget.Caches.ExtraPages(budget.PageSize)*budget.PageSize
		if !mayFit || budget.PoolTokens <= smallest {
			return budget, fmt.Errorf("cannot start the model with a pool of %s: %w", kvpool.FormatBytes(budget.PoolBytes()), err)
		}
		// An eighth is left for what the driver allocates later.
		tokens := refusal.FittingSlots - refusal.FittingSlots/8
		if tokens == 0 {
			tokens = budget.PoolTokens / 2
		}
		options := s.options
		options.MaxTotalTokens = max(smallest, tokens)
		budget, err = planBudget(s.device, budget.Memory, s.built.Program, s.drafter.Model, s.config.ContextTokens, options)
		if err != nil {
			return budget, err
		}
	}
	if budget.PoolTokens < planned.PoolTokens {
		budget.Notes = append(budget.Notes, fmt.Sprintf(
			"The device refused memory that seemed to be available, so the KV pool is cut from %d to %d tokens. For the whole pool, %s.",
			planned.PoolTokens, budget.PoolTokens, s.remedyForMemory()))
	}
	return budget, nil
}

func (s *starter) remedyForMemory() string {
	if info := s.device.Info(); info.Kind != "cpu" && info.SharesHostMemory {
		return "empty the file cache with `sync; echo 3 | sudo tee /proc/sys/vm/drop_caches` and start again"
	}
	return "stop what else is using the memory and start again"
}

// explain adds the remedy to a failure of the device, and reports a fault to the watcher.
func (s *starter) explain(err error) error {
	switch {
	case errors.Is(err, compute.ErrOutOfMemory):
		return fmt.Errorf("%w; %s", err, s.remedyForMemory())
	case !errors.Is(err, compute.ErrFault):
		return err
	}
	s.status.Fault = err.Error()
	s.watch(s.status)
	remedy := "run `radish doctor` and report its output"
	if s.device.Info().Kind != "cpu" {
		remedy += ", and use --device cpu meanwhile"
	}
	return fmt.Errorf("%w; %s", err, remedy)
}
