package link

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/server/internal/budget"
)

// Meta describes a call to the latency metrics and to the memory budget.
type Meta struct {
	// Arrival is when the HTTP request came in; the default is now.
	Arrival   time.Time
	Streaming bool

	// Account, unless nil, is charged for the output as it arrives, since that piles up here if the caller does not
	// take it. The caller has paid for PrepaidBytes of it. If the account refuses, the call ends with its error.
	Account      *budget.Account
	PrepaidBytes int
	// TokenText returns the bytes that a token spells. An Account needs it.
	TokenText func(id int32) []byte
}

// Event is all that has happened to one request since the previous Take. Its parts happened in the order of
// the fields. The caller may keep its slices, but must not change Tokens.
type Event struct {
	// Index is the request's place in the call.
	Index int
	// Admission is set in at most one of a request's events.
	Admission    *wire.Admission
	PromptScores []step.Score
	Tokens       []int32
	Scores       []step.Score
	Embedding    []float32
	// Verifications has an entry for each step of Tokens after the request's first, if the scheduler drafts.
	Verifications []Verification
	// Retractions counts the times that the request went back to the queue.
	Retractions int
	// A request's last event has either Finish, sent once all that it held is released, or Err,
	// which is ErrCrashed, ErrClosed or the refusal of the call's account.
	Finish *wire.Finish
	Err    error
}

// Verification counts one request's drafts in a step, which gave one token more than it kept of them.
type Verification struct{ Drafts, KeptDrafts uint8 }

// Call is the requests of one Submit. One goroutine reads it; any may call Abort.
type Call struct {
	link     *Link
	meta     Meta
	requests []request
	ready    chan struct{}
	// epoch is that of the call's first admission. Link.mu guards it.
	epoch string
	// unpaidBytes is the output that has not been charged, or below 0 what was charged ahead. overBudget
	// is the account's refusal. Link.mu guards both.
	unpaidBytes int
	overBudget  error

	mu sync.Mutex
	// pending has at most one event for each request. Take swaps it with taken, so that neither is reallocated.
	pending, taken []Event
}

// Submit queues all of the requests or, with an error, none. It sets their IDs, and keeps their
// slices, which nobody may change from then on. The caller must Close the call.
func (l *Link) Submit(requests []wire.Request, meta Meta) (*Call, error) {
	if len(requests) > l.config.MaxQueued {
		return nil, fmt.Errorf("%w: %d against --max-queued-requests %d", ErrCallTooLarge, len(requests), l.config.MaxQueued)
	}
	if meta.Arrival.IsZero() {
		meta.Arrival = time.Now()
	}
	if slices.ContainsFunc(requests, hasGrammar) {
		l.vocabulary() // Made here, so that it is not made under the lock.
	}
	call := &Call{link: l, meta: meta, requests: make([]request, len(requests)), ready: make(chan struct{}, 1)}
	call.unpaidBytes = -meta.PrepaidBytes
	for i := range requests {
		call.requests[i] = request{Request: requests[i], call: call, index: i}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return nil, ErrClosed
	}
	if l.queued+len(requests) > l.config.MaxQueued {
		l.config.Metrics.QueueFull()
		return nil, ErrQueueFull
	}
	l.startWatchdogClock()
	for i := range call.requests {
		r := &call.requests[i]
		l.lastID++
		r.ID = l.lastID
		r.Call = call.requests[0].ID
		l.open[r.ID] = r
		l.unsent = append(l.unsent, r)
	}
	l.queued += len(requests)
	l.sendUnsent()
	return call, nil
}

func hasGrammar(r wire.Request) bool { return r.Grammar != nil }

// Ready receives a value when there may be something to Take.
func (c *Call) Ready() <-chan struct{} { return c.ready }

// Take returns an event for each request to which something has happened, perhaps none. It never blocks.
// The next Take reuses the returned slice, but nothing that its events point to.
func (c *Call) Take() []Event {
	clear(c.taken)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.pending, c.taken = c.taken[:0], c.pending
	for i := range c.taken {
		r := &c.requests[c.taken[i].Index]
		r.hasEvent = false
		if len(r.Output) > r.takenTokens {
			c.taken[i].Tokens = slices.Clip(r.Output[r.takenTokens:])
			r.takenTokens = len(r.Output)
		}
	}
	return c.taken
}

// Epoch returns the cache epoch in which the call was first admitted or, before that, the current one.
func (c *Call) Epoch() string {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	if c.epoch == "" {
		return c.link.epoch
	}
	return c.epoch
}

// Abort asks for a request to end early. More tokens may precede its Finish.
func (c *Call) Abort(index int) { c.AbortRange(index, 1) }

// AbortRange aborts count requests, from the one at first on.
func (c *Call) AbortRange(first, count int) {
	c.link.mu.Lock()
	defer c.link.mu.Unlock()
	c.link.abort(c.requests[first : first+count])
}

// Close aborts every request that has not ended. Their last events can still be taken.
func (c *Call) Close() { c.AbortRange(0, len(c.requests)) }

// abort ends some neighbouring requests of one call. Link.mu is held.
func (l *Link) abort(requests []request) {
	var ids []uint64
	for i := range requests {
		r := &requests[i]
		switch {
		case r.ended || r.aborted:
		case r.isScoringPrompt() && r.hasOpenChoiceFrom(requests[len(requests)-1].index+1):
			r.abortWhenScored = true
		case r.sent:
			r.aborted = true
			ids = append(ids, r.ID)
		default:
			l.end(r, &wire.Finish{Reason: wire.FinishAbort}, nil)
		}
	}
	if len(ids) > 0 {
		l.process.peer.Send(&wire.Command{Abort: ids})
	}
	l.unsent = slices.DeleteFunc(l.unsent, func(r *request) bool { return r.ended })
}

// pendingEvent returns the request's event for the next Take, and wakes the reader. Call.mu is held.
func (c *Call) pendingEvent(r *request) *Event {
	if !r.hasEvent {
		if len(c.pending) == 0 {
			c.link.waker.add(c)
		}
		r.hasEvent = true
		r.eventIndex = len(c.pending)
		c.pending = append(c.pending, Event{Index: r.index})
	}
	return &c.pending[r.eventIndex]
}
