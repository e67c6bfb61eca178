package scheduler

import (
	"cmp"
	"slices"

	"radish/internal/wire"
)

// makeRoomForDecodes frees the pages for every decoding request's next row, retracting requests if it
// must, and returns how many pages those are. It reports false if that has to wait until the device has drained.
func (s *Scheduler) makeRoomForDecodes() (pages int, ok bool) {
	pages, starved := s.shortage()
	if starved && !s.settled() {
		s.disk.abandonLoads()
		return 0, false
	}
	ratio := s.forecast.ratio
	available := s.tree.AvailablePages()
	victims := 0
	for starved {
		victims++
		s.retract(slices.MinFunc(s.running, s.retractionOrder))
		pages, starved = s.shortage()
	}
	if victims > 0 {
		s.forecast.retracted(s.running)
		s.journal.retraction(victims, (s.tree.AvailablePages()-available)*s.config.Info.PageSize, ratio, s.forecast.ratio)
	}
	s.tree.MakeRoom(pages)
	return pages, true
}

// shortage returns the pages that the next decode rows need, and whether the running requests are
// starved: those rows do not fit, or only prefills run and the first cannot get its next page.
func (s *Scheduler) shortage() (pages int, starved bool) {
	decoding := false
	for _, r := range s.running {
		if r.decoding && r.wantsToken() {
			pages += s.tree.PagesNeeded(r.hold, r.planned+1)
		}
		decoding = decoding || r.decoding
	}
	available := s.tree.AvailablePages()
	if decoding || len(s.running) == 0 {
		return pages, pages > available
	}
	first := s.running[0]
	return 0, first.disk.load == nil && s.tree.PagesNeeded(first.hold, first.planned+1) > available
}

// retractionOrder puts first the request that loses least: the shortest output, then the latest arrival.
func (s *Scheduler) retractionOrder(a, b *request) int {
	if s.config.RetractByPriority && a.Priority != b.Priority {
		return cmp.Compare(a.Priority, b.Priority)
	}
	return cmp.Or(cmp.Compare(a.generated(), b.generated()), cmp.Compare(b.number, a.number))
}

// retract returns a running request to its place in the queue. Its KV stays in the tree, evictable.
func (s *Scheduler) retract(r *request) {
	s.release(r)
	s.queue.add(r)
	s.startSearch(r)
	s.stats.Retractions++
	s.stats.RetractedInputTokens += int64(len(r.Prompt))
	s.stats.RetractedOutputTokens += int64(r.generated())
	s.emit(wire.Output{ID: r.ID, Retracted: true})
}

// preempt retracts running requests, worst first, for the sake of the queue's first request, if they
// are worse than it by more than the threshold and it was refused or has no lane. It reports false
// if that has to wait for the step in flight.
func (s *Scheduler) preempt() bool {
	blocked := s.forecast.refused != nil || len(s.freeLanes) == 0
	if !s.config.Priorities || !blocked || len(s.queue.requests) == 0 {
		return true
	}
	first := s.queue.first(s.config.Clock())
	var victims []*request
	for _, r := range s.running {
		if first.rank-r.rank > s.config.PreemptionThreshold {
			victims = append(victims, r)
		}
	}
	slices.SortFunc(victims, func(a, b *request) int { return cmp.Or(cmp.Compare(a.rank, b.rank), s.retractionOrder(a, b)) })
	s.queue.match(first)
	if len(victims) == 0 || !s.mightFitWithout(first, victims) {
		return true
	}
	for _, victim := range victims {
		if len(s.freeLanes) > 0 && s.fits(first) {
			s.forecast.refused = nil
			break
		}
		if s.inFlight != nil {
			return false
		}
		s.retract(victim)
		s.queue.match(first)
	}
	return true
}

// mightFitWithout spares victims whose going could not let a request in, even if they shared nothing.
func (s *Scheduler) mightFitWithout(r *request, victims []*request) bool {
	budget := s.budget(r)
	for _, victim := range victims {
		budget += float64(victim.planned) + s.recentSlots(s.windowTokens(), 2) + s.need(victim)
	}
	return len(victims) == len(s.running) || s.charge(r) < budget
}
