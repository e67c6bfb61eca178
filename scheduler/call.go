package scheduler

import (
	"cmp"
	"fmt"
	"slices"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

// A call is the requests that one client sent together: every choice of every prompt. This file takes a
// call in, so that its requests share what they have in common.

// call is what a call's requests share.
type call struct {
	// isWide says that the call has so many requests that it must leave room for others: see share.go.
	isWide     bool
	grammars   callGrammars
	lastSearch sharedSearch
}

// privateSpace lets the choices of a prompt that bypasses the cache read each other's KV.
type privateSpace struct {
	name radix.Namespace
	// users counts the live choices.
	users int
}

// submitAll takes in a command's requests, call by call.
func (s *Scheduler) submitAll(submitted []wire.Request) {
	for len(submitted) > 0 {
		size := 1
		for size < len(submitted) && submitted[0].Call != 0 && submitted[size].Call == submitted[0].Call {
			size++
		}
		s.submitCall(submitted[:size])
		submitted = submitted[size:]
	}
}

func (s *Scheduler) submitCall(submitted []wire.Request) {
	c := &call{isWide: len(submitted) > narrowCallRequests}
	// previous is the latest request that was valid. Before the first, it is one that has nothing to share.
	previous := &request{}
	for i := range submitted {
		given := &submitted[i]
		err := checkRequest(given, &previous.Request, s.config.Info)
		if err == nil && s.live[given.ID] != nil {
			err = fmt.Errorf("the request id %d is already live", given.ID)
		}
		if err != nil {
			s.emit(wire.Output{ID: given.ID, Finish: &wire.Finish{Reason: wire.FinishRefused, Message: err.Error()}})
			continue
		}
		s.arrivals++
		r := newRequest(given, s.arrivals, &s.config)
		r.call = c
		r.sampler = newSampler(&r.Request, biasEdits(r, previous), s.config.Info.Vocab)
		if r.BypassCache {
			hasNextChoice := i+1 < len(submitted) && wire.Same(submitted[i+1].Prompt, r.Prompt)
			s.joinPrivateSpace(r, previous, hasNextChoice)
		}
		s.submit(r)
		previous = r
	}
	s.startGrammars(c)
}

func (s *Scheduler) submit(r *request) {
	s.live[r.ID] = r
	s.share.countLive(r, +1)
	if r.Grammar != nil {
		s.grammars.add(r)
		return
	}
	s.enqueue(r)
}

// biasEdits returns a request's biases as edits, in order of their tokens. They may be those of previous.
func biasEdits(r, previous *request) []step.Edit {
	if wire.Same(r.Sampling.Bias, previous.Sampling.Bias) {
		return previous.sampler.biases
	}
	edits := make([]step.Edit, len(r.Sampling.Bias))
	for i, bias := range r.Sampling.Bias {
		edits[i] = step.Edit{Token: bias.Token, Repetition: 1, Add: bias.Value}
	}
	slices.SortFunc(edits, func(a, b step.Edit) int { return cmp.Compare(a.Token, b.Token) })
	return edits
}

// joinPrivateSpace gives a request that bypasses the cache its prompt's namespace, if the prompt has other choices.
func (s *Scheduler) joinPrivateSpace(r, previous *request, hasNextChoice bool) {
	switch {
	case previous.private != nil && wire.Same(r.Prompt, previous.Prompt):
		r.private = previous.private
	case hasNextChoice:
		r.private = &privateSpace{name: s.tree.OpenPrivate()}
	default:
		return
	}
	r.private.users++
}

// leaveCall gives up what a request that has ended shared with others.
func (s *Scheduler) leaveCall(r *request) {
	s.share.countLive(r, -1)
	if r.private != nil {
		r.private.users--
		if r.private.users == 0 {
			s.tree.ClosePrivate(r.private.name)
		}
	}
	if r.grammar != nil {
		s.grammars.remove(r)
	}
}
