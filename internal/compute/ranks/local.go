package ranks

import (
	"errors"
	"fmt"
	"runtime"
	"sync"

	"radish/internal/compute"
	"radish/internal/compute/feature"
	"radish/internal/compute/program"
	"radish/internal/compute/shard"
	"radish/internal/compute/weight"
	"radish/internal/step"
)

// LocalOptions describe a rank in this process. Its thread calls the functions.
type LocalOptions struct {
	// Index is the rank's number in the whole group.
	Index int
	// Open returns a device that is a compute.Joiner.
	Open func() (compute.Device, error)
	// Program returns a whole program by the name that Group.Divide gave it. Only a rank whose group is in
	// another process needs it.
	Program func(name string) (*program.Program, error)
	// CheckKernels and HostMemory answer the calls of those names. Either may be nil.
	CheckKernels func(compute.Device, *program.Program) error
	HostMemory   func() HostMemory
}

// queuedCalls is how far a group can run ahead of a rank. Only a flood of moves fills it, and then waits.
const queuedCalls = 1024

// Local is a Rank in this process. It has a goroutine, locked to its thread, which alone uses the device.
type Local struct {
	options LocalOptions
	device  compute.Device
	joiner  compute.Joiner
	divider *shard.Divider
	parts   []part

	calls chan func()
	// running counts the rank's goroutine, and the calls that run beside it.
	running  sync.WaitGroup
	closeErr error

	// mu guards engines against the calls that run beside the others.
	mu      sync.RWMutex
	engines map[int]started
}

// part is the rank's part of a program.
type part struct {
	*program.Program
	weights []weight.Weight
}

type started struct {
	compute.Engine
	program *program.Program
}

// OpenLocal starts the rank's thread, and opens its device there.
func OpenLocal(options LocalOptions) (*Local, error) {
	l := &Local{options: options, divider: shard.NewDivider(options.Index), calls: make(chan func(), queuedCalls), engines: map[int]started{}}
	opened := make(chan error)
	l.running.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		err := l.open()
		opened <- err
		if err != nil {
			return
		}
		for call := range l.calls {
			call()
		}
		l.closeErr = l.release()
	})
	if err := <-opened; err != nil {
		return nil, err
	}
	return l, nil
}

func (l *Local) open() (err error) {
	l.device, err = l.options.Open()
	if err != nil {
		return err
	}
	var joins bool
	l.joiner, joins = l.device.(compute.Joiner)
	if !joins {
		return errors.Join(fmt.Errorf("%s cannot be one of several ranks; leave out --tp-size", l.device.Info().Name), l.device.Close())
	}
	return nil
}

func (l *Local) release() (err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, e := range l.engines {
		err = errors.Join(err, e.Close())
	}
	clear(l.engines)
	return errors.Join(err, l.device.Close())
}

// Send implements Rank.
func (l *Local) Send(call *Call, done func(*Reply)) {
	answer := func(run func(*Call, *Reply) error) {
		reply := &Reply{}
		if err := run(call, reply); err != nil {
			reply = &Reply{Failure: FailureOf(err)}
		}
		done(reply)
	}
	if call.Method.RunsBeside() {
		l.running.Go(func() { answer(l.runBeside) })
		return
	}
	l.calls <- func() { answer(l.run) }
}

// Features returns those of the rank's device, or nil. It is called while no call runs.
func (l *Local) Features() *feature.Set { return compute.FeaturesOf(l.device) }

// Abort implements Rank.
func (l *Local) Abort(cause error) { l.joiner.Abort(cause) }

// Close implements Rank.
func (l *Local) Close() error {
	close(l.calls)
	l.running.Wait()
	return l.closeErr
}

// at returns an element by a number that may have come from another machine.
func at[T any](list []T, index int, noun string) (element T, err error) {
	if index < 0 || index >= len(list) {
		return element, fmt.Errorf("there is no %s %d among %d", noun, index, len(list))
	}
	return list[index], nil
}

func (l *Local) run(call *Call, reply *Reply) (err error) {
	switch call.Method {
	case Info:
		reply.Info = l.device.Info()
	case Memory:
		reply.Memory, err = l.device.Memory()
		if l.options.HostMemory != nil {
			reply.HostMemory = l.options.HostMemory()
		}
	case Ceilings:
		reply.Ceilings, err = l.device.Ceilings()
	case InputRounding:
		reply.Rounding = l.device.InputRounding(call.Format)
	case NewGroupID:
		reply.Bytes, err = l.joiner.NewGroupID()
	case Join:
		return l.joiner.Join(compute.Membership{GroupID: call.Bytes, Rank: l.options.Index, Ranks: call.Ranks, Timeout: call.Timeout})
	case Divide:
		return l.divide(call)
	case CheckKernels, Load, Tune, Start:
		p, err := at(l.parts, call.Program, "program")
		if err != nil {
			return err
		}
		return l.runOnProgram(p, call, reply)
	default:
		e, exists := l.engines[call.Engine]
		if !exists {
			return fmt.Errorf("there is no engine %d", call.Engine)
		}
		return l.runOnEngine(e, call, reply)
	}
	return err
}

func (l *Local) divide(call *Call) (err error) {
	whole := call.whole
	if whole == nil && l.options.Program == nil {
		return fmt.Errorf("there is no program %q", call.Name)
	}
	if whole == nil {
		whole, err = l.options.Program(call.Name)
		if err != nil {
			return err
		}
	}
	p, err := l.divider.Divide(whole, shard.Size{Ranks: call.Ranks, ExpertRanks: call.ExpertRanks})
	if err == nil {
		l.parts = append(l.parts, part{p, p.Weights()})
	}
	return err
}

func (l *Local) runOnProgram(p part, call *Call, reply *Reply) error {
	switch call.Method {
	case CheckKernels:
		if l.options.CheckKernels == nil {
			return nil
		}
		return l.options.CheckKernels(l.device, p.Program)
	case Load:
		for _, index := range call.Indexes {
			w, err := at(p.weights, index, "weight")
			if err == nil {
				err = l.device.Load(w)
			}
			if err != nil {
				return err
			}
		}
		return nil
	case Tune:
		return l.tune(p.Program, call, reply)
	}
	return l.start(p.Program, call, reply)
}

func (l *Local) tune(p *program.Program, call *Call, reply *Reply) (err error) {
	tuner, tunes := l.device.(compute.Tuner)
	if !tunes {
		return nil
	}
	sharer, shares := l.device.(compute.TuningSharer)
	if !shares {
		return errors.New("the device cannot share its choice of kernels with other ranks")
	}
	if l.options.Index > 0 {
		if err := sharer.UseTuning(call.Bytes); err != nil {
			return err
		}
	}
	reply.Warnings, err = tuner.Tune(p, call.Rows)
	if err == nil && l.options.Index == 0 {
		reply.Bytes, err = sharer.Tuning()
	}
	return err
}

func (l *Local) start(p *program.Program, call *Call, reply *Reply) error {
	device := l.device
	if call.IsUntimed {
		device = compute.Untimed(device)
	}
	e, err := device.Start(p, call.Capacity)
	if err != nil {
		return err
	}
	reply.Facts = e.Facts()
	reply.Arithmetic = e.Arithmetic()
	reply.Count = e.HostSlotBytes()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.engines[call.Engine] = started{e, p}
	return nil
}

func (l *Local) runOnEngine(e started, call *Call, reply *Reply) (err error) {
	switch call.Method {
	case CloseEngine:
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.engines, call.Engine)
		err = e.Close()
	case CheckSteps:
		if checker, hasWays := e.Engine.(compute.StepChecker); hasWays {
			err = checker.CheckSteps()
		}
	case Forward:
		err = e.Forward(call.Batch)
	case Sample:
		err = e.Sample(call.Adjustments)
	case Wait:
		reply.Result, err = e.Wait()
		if err == nil && l.options.Index > 0 {
			reply.Result = &step.Result{Tokens: reply.Result.Tokens, KeptDrafts: reply.Result.KeptDrafts}
		}
	case Offload:
		err = e.Offload(call.Slots, call.HostSlots)
	case Restore:
		err = e.Restore(call.Slots, call.HostSlots)
	case Offloaded:
		reply.Count, err = e.Offloaded()
	case Restored:
		reply.Count, err = e.Restored()
	case Write:
		err = e.Write(call.Tensor, call.Values)
	case Read:
		reply.Values, err = e.Read(call.Tensor, call.Rows)
	case Run:
		err = e.runOps(call)
	default:
		err = fmt.Errorf("there is no method %d", call.Method)
	}
	return err
}

func (e started) runOps(call *Call) error {
	var ops []program.Op
	for _, index := range call.Indexes {
		op, err := at(e.program.Ops, index, "operation")
		if err != nil {
			return err
		}
		ops = append(ops, op)
	}
	return e.Run(call.Batch, ops...)
}

func (l *Local) runBeside(call *Call, reply *Reply) error {
	l.mu.RLock()
	defer l.mu.RUnlock()
	e, exists := l.engines[call.Engine]
	switch {
	case !exists || call.Rows < 0:
		return fmt.Errorf("there is no engine %d with %d host slots", call.Engine, call.Rows)
	case call.Method == WriteHostSlots:
		return e.WriteHostSlots(call.Bytes, call.FirstSlot)
	}
	reply.Bytes = make([]byte, call.Rows*e.HostSlotBytes())
	return e.ReadHostSlots(reply.Bytes, call.FirstSlot)
}
