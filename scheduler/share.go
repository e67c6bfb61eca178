package scheduler

import (
	"iter"
	"slices"
	"time"
)

// On a CPU a step takes time in proportion to its rows, so one call with hundreds of choices would slow
// every other client by as much. This file keeps such wide calls to a share of each step while narrow
// calls are being served. With priority scheduling the priorities decide, and nothing here applies.

const (
	// narrowCallRequests is the most requests that a narrow call has. It is also the least share of rows
	// and lanes, at which a CPU is already near to its full speed.
	narrowCallRequests = 16
	// shareLingers is how long the share outlasts the last narrow request. A client that sends one
	// request after another thus never meets a full step.
	shareLingers = time.Second
)

// share keeps count of wide and narrow requests.
type share struct {
	enabled bool
	// applies says that the step being planned keeps to the share.
	applies bool
	// until is when the share ends, unless another narrow request comes.
	until time.Duration

	narrowLive, narrowRunning, wideRunning int
	// nextWide is the index among the running requests at which the wide ones' turns go on.
	nextWide int
}

func (h *share) countLive(r *request, sign int) {
	if !r.call.isWide {
		h.narrowLive += sign
	}
}

func (h *share) countRunning(r *request, sign int) {
	if r.call.isWide {
		h.wideRunning += sign
	} else {
		h.narrowRunning += sign
	}
}

// update decides whether the share applies to the next step.
func (h *share) update(clock func() time.Duration) {
	if !h.enabled {
		return
	}
	now := clock()
	if h.narrowLive > 0 {
		h.until = now + shareLingers
	}
	h.applies = now < h.until
}

// size returns how many rows and lanes the wide calls have together. Under load that is half of them.
func (h *share) size() int { return max(narrowCallRequests, h.narrowRunning) }

func (h *share) isExceeded() bool { return h.applies && h.wideRunning > h.size() }

// holdsBack reports whether a waiting request must let narrow ones pass.
func (h *share) holdsBack(r *request) bool {
	return r.call.isWide && h.applies && h.wideRunning >= h.size()
}

// appendSharedDecoders appends each narrow request that decodes, and as many wide ones as have their turn.
func (s *Scheduler) appendSharedDecoders(decoders []*request) []*request {
	wideRows := s.share.size()
	first := s.share.nextWide
	for i := range s.running {
		index := (first + i) % len(s.running)
		r := s.running[index]
		if !r.decoding || !r.wantsToken() || r.call.isWide && wideRows == 0 {
			continue
		}
		if r.call.isWide {
			wideRows--
			s.share.nextWide = index + 1
		}
		decoders = append(decoders, r)
	}
	return decoders
}

// makeRoomForNarrow retracts wide requests beyond their share if a narrow one lacks a lane or was
// refused. It reports false if that has to wait for the step in flight.
func (s *Scheduler) makeRoomForNarrow() bool {
	isBlocked := func() bool {
		refused := s.forecast.refused
		return len(s.freeLanes) < s.queue.narrow || refused != nil && refused.place == waiting && !refused.call.isWide
	}
	for s.share.isExceeded() && isBlocked() && s.share.wideRunning > s.share.narrowRunning+len(s.freeLanes)+1 {
		if s.inFlight != nil {
			return false
		}
		wide := slices.DeleteFunc(slices.Clone(s.running), func(r *request) bool { return !r.call.isWide })
		s.retract(slices.MinFunc(wide, s.retractionOrder))
	}
	return true
}

// narrowInOrder yields the narrow requests by arrival, for as long as the caller removes each one it is given.
func (q *queue) narrowInOrder() iter.Seq[*request] {
	return func(yield func(*request) bool) {
		for i := 0; q.narrow > 0; {
			if q.requests[i].call.isWide {
				i++
			} else if !yield(q.requests[i]) {
				return
			}
		}
	}
}
