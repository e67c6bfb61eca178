package cuda

import (
	"cmp"
	"errors"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/sharedprefix"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

type engine struct {
	device *device
	stream *nvidia.Stream
	arena  *nvidia.Arena

	program  *program.Program
	compiled *compiled
	// planOf is where the plans of compiled came from.
	planOf   planSource
	capacity compute.Capacity
	checker  *step.Checker
	finder   *sharedprefix.Finder

	workspace
	// pools has an entry for each cache.
	pools []pool

	attentions []*attention
	// recurrence is nil in a program without one.
	recurrence *recurrence
	sampling   source.Sampling
	// accept is nil unless the capacity has drafts.
	accept *nvidia.Kernel
	movers source.Movers
	graphs graphs
	tier   *hostTier

	// narrowed says, during a step, which tensors have moved to their narrow buffers.
	narrowed []bool
	// windowEntries is scratch memory for sendWindows.
	windowEntries []int32
	// Step n uses steps[n%2]. The counts say how many steps have passed each call.
	steps                      [2]openStep
	forwarded, sampled, waited int
	result                     step.Result
	resultWords                []int32
}

func (e *engine) Forward(batch *step.Batch) error {
	switch _, hasFinal := e.program.Final(); {
	case !hasFinal:
		return errors.New("the program does not end with Logits or HiddenStates")
	case e.sampled != e.forwarded || e.forwarded-e.waited == len(e.steps):
		return errors.New("a step began before the last was sampled, or while two were open")
	}
	if err := cmp.Or(e.checkBatch(batch), e.device.capturePostponed()); err != nil {
		return err
	}
	defer e.device.watch()()
	e.device.context.Enter()
	defer e.device.context.Leave()
	s := &e.steps[e.forwarded%len(e.steps)]
	e.forwarded++
	e.plan(s, batch)
	e.sendImports(s)
	if batch.StoresOnly {
		e.queueStores(s)
		return e.stream.Err()
	}
	s.replayed = true
	if g := e.graphs.decodeFor(&s.shape); g != nil {
		e.send(s, g)
		e.stream.Replay(g.Graph)
		s.hidden = e.tensors[e.program.Head().Hidden].all
		return e.stream.Err()
	}
	e.send(s, nil)
	if g := e.graphs.prefillFor(&s.shape); g != nil {
		e.stream.Replay(g.Graph)
	} else {
		s.replayed = false
		e.queueLayers(&s.shape)
	}
	s.hidden = e.queueOutputs(&s.shape)
	return e.stream.Err()
}

func (e *engine) Close() error {
	e.device.context.Enter()
	defer e.device.context.Leave()
	e.device.postponed = slices.DeleteFunc(e.device.postponed, func(other *engine) bool { return other == e })
	err := e.stream.Sync()
	if e.tier != nil {
		err = cmp.Or(err, e.tier.stream.Sync())
		e.tier = nil
	}
	return cmp.Or(err, e.arena.Close())
}
