package scheduler

import (
	"slices"
	"time"

	"radish/internal/disktier"
	"radish/internal/wire"
)

// A request that waits for the disk before its admission is parked: it stays out of the queue, so that it
// holds nobody up, and then takes its place there by arrival.

const (
	// leastPatience is how long a silent disk is waited for even if computing would be sooner. Any healthy
	// one has such pauses.
	leastPatience = 250 * time.Millisecond
	// mostSearchPatience is less than for a load, since a search may well find nothing.
	mostSearchPatience = time.Second
	// overdueLifetime is how long one task that does not end keeps all requests from waiting for the disk.
	overdueLifetime = 30 * time.Second
)

type searches struct {
	// parked may still list requests that have ended. parkedRequests and parkedTokens do not count those.
	parked                       []*request
	parkedRequests, parkedTokens int
	// overdue is the last task that a request gave up on, at overdueAt.
	overdue   *disktier.Task
	overdueAt time.Duration
}

// diskUse is what a request has to do with the disk tier.
type diskUse struct {
	search *disktier.Search
	// A parked request waits until its search ends or deadline passes, or else until the load that it follows ends.
	deadline time.Duration
	follows  *diskLoad

	// The rest is meaningful only while running. load is nil once it has ended.
	load *diskLoad
	// reserved is how many positions a load has given pages to.
	reserved int
	// isPromptOffered says that the prompt's blocks are on their way to the disk.
	isPromptOffered bool
}

// sharedSearch lets the choices of a prompt search once.
type sharedSearch struct {
	search    *disktier.Search
	ids       []int32
	limit     int
	namespace wire.Namespace
}

// isStalled reports whether the disk has yet to answer a request that gave up on it.
func (d *disk) isStalled(now time.Duration) bool {
	return d.overdue != nil && !d.overdue.Done() && now-d.overdueAt < overdueLifetime
}

// searchDisk starts to look for a queued request's prefix. If that could spare a block or more, it parks the request.
func (s *Scheduler) searchDisk(r *request) {
	if !s.startSearch(r) {
		return
	}
	d := &s.disk
	now := s.config.Clock()
	uncached := len(r.matchable()) - r.cursor.Resumable()
	if uncached < d.BlockTokens() || d.isStalled(now) {
		return
	}
	patience := mostSearchPatience
	if computeTime, isKnown := d.prefillRate.Time(uncached); s.config.AwaitDisk {
		patience = diskStallLimit
	} else if isKnown {
		patience = min(max(computeTime, leastPatience), patience)
	}
	r.disk.deadline = now + patience
	s.park(r)
}

// startSearch reports whether a queued request can have anything on the disk. Even one that the tree
// holds now may need it by its admission.
func (s *Scheduler) startSearch(r *request) bool {
	d := &s.disk
	if d.Tier == nil || r.BypassCache || len(r.ids) < d.BlockTokens() {
		return false
	}
	last := &r.call.lastSearch
	limit := len(r.matchable())
	if r.admitted || !wire.Same(last.ids, r.ids) || last.limit != limit || last.namespace != r.Namespace {
		*last = sharedSearch{d.Search(r.Namespace, r.ids, r.cursor.Matched(), limit), r.ids, limit, r.Namespace}
	}
	r.disk.search = last.search
	return true
}

// park takes a request out of the queue.
func (s *Scheduler) park(r *request) {
	s.queue.remove(r)
	r.place = parked
	s.disk.parked = append(s.disk.parked, r)
	s.disk.countParked(r, +1)
}

func (d *disk) countParked(r *request, sign int) {
	d.parkedRequests += sign
	d.parkedTokens += sign * len(r.ids)
}

// advanceSearches returns to the queue each parked request whose wait is over.
func (s *Scheduler) advanceSearches() {
	d := &s.disk
	d.parked = slices.DeleteFunc(d.parked, func(r *request) bool {
		switch use := &r.disk; {
		case r.place != parked:
			return true
		case use.follows != nil:
			if !use.follows.hasEnded {
				return false
			}
			use.follows = nil
		case use.search.Done():
		case d.now < use.deadline:
			return false
		default:
			d.overdue, d.overdueAt = &use.search.Task, d.now
		}
		d.countParked(r, -1)
		s.queue.add(r)
		return true
	})
}

// followLoad parks a freshly matched request if it needs all that a running load brings, or a block of it.
// It reports whether it did.
func (s *Scheduler) followLoad(r *request) bool {
	for _, l := range s.disk.active {
		if l.request == nil || l.isOver() {
			continue
		}
		shared := sharedTokens(l.request, r, l.position)
		needsAll := shared == l.position && shared > r.cursor.Resumable()
		if needsAll || shared-r.cursor.Matched() >= s.disk.BlockTokens() {
			r.disk.follows = l
			s.park(r)
			return true
		}
	}
	return false
}
