package scheduler

import (
	"radish/internal/wire"
	"radish/radix"
)

// admit starts waiting requests, in order, until the step has limit prefill rows or maxPrefills
// chunks. It stops at the first that cannot start, so that none is passed over for its size. With
// wholeOnly, a request starts only if all of its prompt fits the limit. Wide calls that have their share
// are passed over.
func (s *Scheduler) admit(p *plan, limit, maxPrefills int, wholeOnly bool) {
	open := func() bool { return len(s.freeLanes) > 0 && p.prefillTokens < limit && p.prefills < maxPrefills }
	// A restore holds pages even after its request has gone, so the pool may not be empty yet.
	orphaned := len(s.running) == 0 && s.isRestoring()
	if len(s.queue.requests) == 0 || !open() || orphaned || s.mover.hasFailure() {
		return
	}
	admitOne := func(r *request) (goOn bool) {
		if !open() || r == s.forecast.refused {
			return false
		}
		s.queue.match(r)
		if s.followLoad(r) {
			return true
		}
		uncached := len(r.ids) - r.cursor.Resumable()
		room := limit - p.prefillTokens
		if uncached > room && (wholeOnly || room < s.config.Info.PageSize) || s.prefixIsComing(r) {
			return false
		}
		if !s.fits(r) {
			// The saves and the window KV of this step's chunks hold pages only until the next, which may find room.
			if p.prefills == 0 || !s.config.Info.Caches.Forgets() {
				s.forecast.refused = r
			}
			return false
		}
		s.start(r)
		return !s.isReady(r) || s.planChunk(p, r, limit)
	}
	for r := range s.queue.inOrder(s.config.Clock()) {
		if s.share.holdsBack(r) {
			break
		}
		if !admitOne(r) {
			return
		}
	}
	for r := range s.queue.narrowInOrder() {
		if !admitOne(r) {
			return
		}
	}
}

// prefixIsComing reports whether a running prefill is about to compute more of a request's prefix.
func (s *Scheduler) prefixIsComing(r *request) bool {
	for _, other := range s.running {
		if other.decoding || other.disk.load != nil {
			continue
		}
		if s.tree.WillShare(other.hold, other.ids, &r.cursor, r.matchable()) || s.willSaveFor(other, r) {
			return true
		}
	}
	return r.cursor.Unwritten()
}

// fits reports whether the pool is forecast to hold a freshly matched request, with all its output,
// beside those that run. A request that would run alone always fits.
func (s *Scheduler) fits(r *request) bool { return len(s.running) == 0 || s.charge(r) < s.budget(r) }

// charge is the most that a freshly matched request is forecast to take, in slots.
func (s *Scheduler) charge(r *request) float64 {
	newTokens := len(r.ids) - r.cursor.Matched() + outputLeft(r) + s.config.Info.PageSize
	// Tokens that matched beyond the last save have their KV, but pass through the window again.
	passing := newTokens + r.cursor.Matched() - r.cursor.Resumable()
	// The window starts as the tree's, and becomes the request's own as it moves on.
	return float64(newTokens) + s.recentSlots(min(passing, s.windowTokens()), s.tree.StatesBeyondCost(&r.cursor))
}

// need is how many more slots a running request is forecast to take.
func (s *Scheduler) need(r *request) float64 {
	newTokens := s.forecast.newTokens(r)
	// A load from the disk takes its pages at once.
	untaken := newTokens - float64(max(r.disk.reserved-r.planned, 0))
	if !s.config.Info.Caches.Forgets() {
		return untaken
	}
	windowGrowth := max(s.windowTokens()-(r.planned-r.resumedAt), 0)
	return untaken + s.recentSlots(min(int(newTokens), windowGrowth), s.tree.StatesToCome(r.hold))
}

// windowTokens is the most positions for which a request holds window KV between steps.
func (s *Scheduler) windowTokens() int {
	return s.config.Info.Caches.WindowTokens + 2*s.config.Info.PageSize
}

// recentSlots returns the slots that the window KV of so many tokens and so many states fill.
func (s *Scheduler) recentSlots(windowTokens, states int) float64 {
	caches := &s.config.Info.Caches
	size := s.config.Info.PageSize
	return float64(windowTokens*caches.WindowSlots + states*caches.StatePages(size)*size)
}

// budget is what the running requests are forecast to leave, once r's prefix is locked too.
func (s *Scheduler) budget(r *request) float64 {
	budget := float64((s.tree.AvailablePages() - s.tree.Cost(&r.cursor)) * s.config.Info.PageSize)
	for _, other := range s.running {
		budget -= s.need(other)
	}
	return budget
}

// start moves a freshly matched request from the queue to a lane.
func (s *Scheduler) start(r *request) {
	s.queue.remove(r)
	r.matched = r.cursor.Matched()
	r.resumedAt = r.cursor.Resumable()
	r.planned = r.resumedAt
	r.admission = &wire.Admission{CachedTokens: min(r.planned, len(r.Prompt)-1), QueueTime: s.config.Clock() - r.arrival}
	r.admission.HasDisk = s.disk.Tier != nil
	if r.BypassCache {
		r.admission.CachedTokens = 0 // What it reads of its other choices is no hit.
	}
	if !r.counted {
		r.admission.Miss, r.admission.MissAt = s.explainMiss(r)
	}

	r.hold = new(radix.Request)
	if r.usesTree() {
		r.hold = s.tree.Acquire(&r.cursor, radix.Prompt{
			Namespace: r.namespace(), IDs: r.Prompt, Priority: r.Priority, Arrival: r.arrival,
			Repeat: r.admitted || r.Uncounted, SaveAt: s.savePoints(r), Labels: (*radix.Labels)(r.Labels),
		})
	}
	// The host tier holds the end of a match, of which a model that forgets may use only a part.
	fromHost := s.tree.FromHost(r.hold) - (r.matched - r.planned)
	r.admission.HostTokens = min(max(fromHost, 0), r.admission.CachedTokens)

	last := len(s.freeLanes) - 1
	r.lane = s.freeLanes[last]
	s.freeLanes = s.freeLanes[:last]
	r.place = running
	r.admitted = true
	r.slotsSent = 0
	r.cursor = radix.Cursor{}
	s.running = append(s.running, r)
	s.share.countRunning(r, +1)
	s.beginLoad(r)
}

// reportAdmission counts a request's cache hit, now that its matched prefix is on the device.
func (s *Scheduler) reportAdmission(p *plan, r *request) {
	admission := r.admission
	r.admission = nil
	p.cachedTokens += r.planned
	s.stats.PrefillCachedTokens += int64(r.planned)
	if r.counted {
		return
	}
	r.counted = true
	s.emit(wire.Output{ID: r.ID, Admission: admission})
	if !r.Uncounted {
		s.countAdmission(p, len(r.Prompt), admission)
	}
}

func (s *Scheduler) countAdmission(p *plan, promptTokens int, admission *wire.Admission) {
	s.stats.Admitted++
	s.stats.DeviceHitTokens += int64(admission.CachedTokens - admission.HostTokens - admission.DiskTokens)
	s.stats.DiskHitTokens += int64(admission.DiskTokens)
	s.stats.HostHitTokens += int64(admission.HostTokens)
	missed := int64(promptTokens - admission.CachedTokens)
	if admission.Miss == wire.MissNoState {
		s.stats.NoStateTokens += missed
	} else {
		s.stats.MissedTokens[admission.Miss] += missed
	}
	p.firstHits += admission.CachedTokens
	p.firstTokens += promptTokens
}

// explainMiss says why a freshly matched prompt has no more cached, and at which token.
func (s *Scheduler) explainMiss(r *request) (wire.MissReason, int) {
	size := s.config.Info.PageSize
	matched := r.cursor.Matched()
	ids := r.matchable()
	switch {
	case r.BypassCache:
		return wire.MissBypassed, 0
	case r.cursor.Resumable() < matched:
		return wire.MissNoState, r.cursor.Resumable()
	case matched+size >= len(r.Prompt):
		return wire.MissNone, matched
	case matched+size > len(ids):
		return wire.MissBypassed, matched
	case s.tree.WasEvicted(&r.cursor, r.namespace(), ids):
		return wire.MissEvicted, matched
	}
	if position, diverged := s.tree.Divergence(&r.cursor, ids); diverged {
		return wire.MissDiverged, position
	}
	return wire.MissNew, matched
}
