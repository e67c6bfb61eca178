// Package link is the front end's side of the scheduler: it submits requests, hands their outputs to
// the goroutines that serve them, and replaces a scheduler that dies or hangs.
//
// A request is one choice of one prompt, and is open from Submit until its last event. A call is the
// requests of one HTTP request. A query is a flush or an inspection.
//
// Invariants:
//   - The link holds every open request's prompt and output, so a new scheduler resumes it with no
//     token or score lost or repeated. Callers never see a restart.
//   - Every submitted request ends exactly once, with a Finish or an Err.
//   - Nothing here waits for a caller. A caller that does not read costs the output of its own requests,
//     which its account is charged for.
//   - By the time a caller sees an event, State already accounts for it.
//
// Link.mu is taken before Call.mu.
package link

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"sync"
	"time"

	"go.uber.org/zap"

	"radish/internal/metrics"
	"radish/internal/transport"
	"radish/internal/wire"
)

// Defaults of Options.
const (
	DefaultMaxQueued       = 8192
	DefaultStallTimeout    = 20 * time.Second
	DefaultWatchdogTimeout = 300 * time.Second
)

// The errors that callers can meet.
var (
	// ErrQueueFull refuses a call that may succeed later.
	ErrQueueFull = errors.New("the request queue is full")
	// ErrCallTooLarge refuses a call that would not fit even an empty queue.
	ErrCallTooLarge = errors.New("the call has more prompts and choices than the queue holds")
	// ErrCrashed ends a request that is probably what crashes the scheduler.
	ErrCrashed = errors.New("the scheduler crashed at least three times while this request made no progress, the last time with no other request")
	// ErrClosed refuses or ends work once the link is closed, or has given up on the scheduler.
	ErrClosed = errors.New("the server is shutting down")
)

// Options are the operator's choices. Zero values are the defaults.
type Options struct {
	// MaxQueued bounds the requests that wait for their first admission.
	MaxQueued int
	// A scheduler that has work and makes no progress is reported after StallTimeout, and is
	// replaced after WatchdogTimeout.
	StallTimeout, WatchdogTimeout time.Duration
}

// Config is all that a link is made from.
type Config struct {
	Options
	// Spawn starts a scheduler, and returns without waiting for it to load.
	Spawn func() (transport.Peer, error)
	// JoinTimeout is how long a scheduler may wait for other machines before it starts to load.
	// It is zero if there are none.
	JoinTimeout time.Duration
	// Vocabulary returns each token's bytes. It is called at most once, for the first grammar.
	Vocabulary func() [][]byte
	Metrics    *metrics.Metrics
	Log        *zap.Logger
}

// Link is a supervised scheduler. Its methods may be called from any goroutine.
type Link struct {
	config     Config
	vocabulary func() [][]byte
	// info is that of the first process, to which callers have fitted their requests.
	info   wire.Info
	waker  waker
	cancel context.CancelFunc
	// done is closed once err is set and the last process is gone.
	done chan struct{}
	err  error

	mu     sync.Mutex
	closed bool
	// process is nil from a crash until the next process is ready.
	process *process
	// lastID is the latest id given to a request or a query.
	lastID uint64
	epoch  string

	open map[uint64]*request
	// unsent has the open requests that the current process has not been sent, oldest first.
	unsent []*request
	// queued counts the open requests that have never been admitted.
	queued  int
	queries map[uint64]*query

	// pastCounters sums the counters of the processes that are gone.
	pastCounters      wire.Stats
	restarts, flushes int64
}

// Start starts a scheduler and waits until it is ready. The context bounds only that wait.
func Start(ctx context.Context, config Config) (*Link, error) {
	config.MaxQueued = cmp.Or(config.MaxQueued, DefaultMaxQueued)
	config.StallTimeout = cmp.Or(config.StallTimeout, DefaultStallTimeout)
	config.WatchdogTimeout = cmp.Or(config.WatchdogTimeout, DefaultWatchdogTimeout)
	l := &Link{
		config:     config,
		vocabulary: sync.OnceValue(config.Vocabulary),
		waker:      waker{pending: make(chan struct{}, 1)},
		done:       make(chan struct{}),
		epoch:      newEpoch(),
		open:       map[uint64]*request{},
		queries:    map[uint64]*query{},
	}
	first, err := l.startProcess(ctx)
	if err != nil {
		return nil, err
	}
	l.process = first
	l.info = first.info
	config.Metrics.Watch(l.State)
	ctx, l.cancel = context.WithCancel(context.WithoutCancel(ctx))
	go l.waker.run(l.done)
	go l.supervise(ctx, first)
	return l, nil
}

// Close ends every open request with ErrClosed, stops the scheduler and waits until it is gone.
func (l *Link) Close() {
	l.cancel()
	<-l.done
}

// Done is closed when the link has been closed or has given up on the scheduler.
func (l *Link) Done() <-chan struct{} { return l.done }

// Err waits for Done, and says why the link gave up. It is nil after a plain Close.
func (l *Link) Err() error {
	<-l.done
	return l.err
}

// Info returns the limits that requests must keep to. They never change.
func (l *Link) Info() wire.Info { return l.info }

// Epoch returns an id that changes whenever the cache is emptied, by a flush or a restart.
func (l *Link) Epoch() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.epoch
}

// State returns the scheduler's latest state, with its counters summed over all its processes.
func (l *Link) State() metrics.State {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.state()
}

func (l *Link) state() metrics.State {
	state := metrics.State{Info: l.info, Restarts: l.restarts, Flushes: l.flushes}
	state.FreeTokens = l.info.PoolTokens
	if l.process != nil {
		state.Info = l.process.info
		state.Stats = l.process.stats
	}
	addCounters(&state.Stats, &l.pastCounters)
	// The scheduler does not count requests that are unsent or still on their way to it.
	state.Waiting = max(len(l.open)-state.Running, 0)
	return state
}

// Status is the answer to a probe.
type Status int

// The states of a link.
const (
	// Up means that the scheduler is idle or making progress.
	Up Status = iota
	// Stalled means that it has had work for StallTimeout without progress.
	Stalled
	// Restarting means that a new scheduler is loading. Requests are accepted and wait.
	Restarting
	// Closed is final.
	Closed
)

// Status answers at once, from the progress of steps.
func (l *Link) Status() Status {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.closed:
		return Closed
	case l.process == nil:
		return Restarting
	case l.timeWithoutProgress() > l.config.StallTimeout:
		return Stalled
	}
	return Up
}

// timeWithoutProgress returns how long the current process has had work without making progress.
func (l *Link) timeWithoutProgress() time.Duration {
	if l.process == nil || !l.hasWork() {
		return 0
	}
	return time.Since(l.process.lastProgress)
}

func (l *Link) hasWork() bool { return len(l.open)+len(l.queries) > 0 }

// startWatchdogClock starts the watchdog's clock. Call it just before adding work.
func (l *Link) startWatchdogClock() {
	if l.process != nil && !l.hasWork() {
		l.process.lastProgress = time.Now()
	}
}

func newEpoch() string {
	var id [8]byte
	rand.Read(id[:])
	return hex.EncodeToString(id[:])
}

func addCounters(sum, more *wire.Stats) {
	sum.Steps += more.Steps
	sum.Admitted += more.Admitted
	sum.DeviceHitTokens += more.DeviceHitTokens
	sum.HostHitTokens += more.HostHitTokens
	sum.DiskHitTokens += more.DiskHitTokens
	sum.Disk.AddCounters(&more.Disk)
	for reason, tokens := range more.MissedTokens {
		sum.MissedTokens[reason] += tokens
	}
	sum.NoStateTokens += more.NoStateTokens
	sum.PrefillComputedTokens += more.PrefillComputedTokens
	sum.PrefillCachedTokens += more.PrefillCachedTokens
	sum.DecodeTokens += more.DecodeTokens
	sum.Verifications += more.Verifications
	sum.Drafts += more.Drafts
	sum.KeptDrafts += more.KeptDrafts
	sum.Retractions += more.Retractions
	sum.RetractedInputTokens += more.RetractedInputTokens
	sum.RetractedOutputTokens += more.RetractedOutputTokens
	sum.Evictions += more.Evictions
	sum.EvictedTokens += more.EvictedTokens
	sum.EvictionTime += more.EvictionTime
}
