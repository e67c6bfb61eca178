package scheduler

import (
	"cmp"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"radish/internal/step"
	"radish/internal/testutil/fake"
	"radish/internal/wire"
	"radish/radix"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// failer is the part of testing.T that rapid.T has too.
type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

// stepTime is how far the harness's clock moves at each step.
const stepTime = 10 * time.Millisecond

// harness drives a scheduler over the fake model on a virtual clock, and checks conservation after each step.
type harness struct {
	t       failer
	s       *Scheduler
	now     time.Duration
	replies map[uint64]*reply
	// started and finished list request ids in the order of those events.
	started, finished []uint64
	flushes           []wire.FlushResult
	stats             wire.Stats
	mostRunning       int
	// log holds the warnings.
	log *observer.ObservedLogs
	// onBatch and onOutput, if set, see each batch as the model does, and each output.
	onBatch  func(*step.Batch)
	onOutput func(wire.Output)
	// unchecked skips the walk of the whole tree after each step, for long scenarios.
	unchecked bool
	// disk is nil without a disk tier.
	disk *testDisk
}

// answer is what a client would see of a request's content.
type answer struct {
	Tokens               []int32
	Scores, PromptScores []step.Score
	Finish               *wire.Finish
}

type reply struct {
	answer
	admission   *wire.Admission
	retractions int
	keptDrafts  int
}

// setup describes a harness. Zero limits get defaults.
type setup struct {
	Options
	wire.Info
	script        func([]int32) int32
	restorePolls  int
	transferFails func() bool
	drafter       step.Drafter
	newPolicy     func() radix.Policy
	listeners     []radix.Listener
	disk          *diskSetup
}

func newHarness(t failer, given setup) *harness {
	t.Helper()
	info := given.Info
	info.Vocab, info.PageSize = cmp.Or(info.Vocab, 1000), cmp.Or(info.PageSize, 1)
	info.PoolTokens, info.ChunkTokens = cmp.Or(info.PoolTokens, 4096), cmp.Or(info.ChunkTokens, 512)
	info.ContextTokens, info.MaxRunning = cmp.Or(info.ContextTokens, info.PoolTokens), cmp.Or(info.MaxRunning, 32)
	if given.disk != nil {
		info.StagingSlots = 2 * given.disk.buffers * given.disk.blockTokens
	}
	warnings, log := observer.New(zap.WarnLevel)
	h := &harness{t: t, replies: map[uint64]*reply{}, log: log}
	model := fake.New(fake.Options{
		Info: info, Script: given.script, LoadPolls: given.restorePolls, TransferFails: given.transferFails,
		BeforeStep: func(batch *step.Batch) error {
			if h.onBatch != nil {
				h.onBatch(batch)
			}
			return nil
		},
	})
	s, err := New(Config{
		Options: given.Options, Info: info, Model: h.timed(model), Tiers: model, Drafter: given.drafter, NewPolicy: given.newPolicy,
		Clock: func() time.Duration { return h.now }, Log: zap.New(warnings), Listeners: given.listeners,
		Disk: h.openDisk(given.disk, model),
	})
	if err != nil {
		t.Fatalf("%v", err)
	}
	h.s = s
	if o, isOracle := given.drafter.(*oracle); isOracle {
		o.watch(h)
	}
	return h
}

// prompt returns length ids, which begin differently for each seed below 1,000.
func prompt(seed, length int) []int32 {
	ids := make([]int32, length)
	for i := range ids {
		ids[i] = int32((seed + i*(seed%7+1)) % 1000)
	}
	return ids
}

func (h *harness) submit(r wire.Request) *reply {
	r.ID = cmp.Or(r.ID, uint64(len(h.replies)+1))
	h.replies[r.ID] = &reply{}
	h.s.Handle(&wire.Command{Submit: []wire.Request{r}})
	return h.replies[r.ID]
}

// submitCall submits requests together, as one client's.
func (h *harness) submitCall(given ...wire.Request) (replies []*reply) {
	requests := slices.Clone(given)
	for i := range requests {
		requests[i].ID = uint64(len(h.replies) + 1)
		requests[i].Call = requests[0].ID
		replies = append(replies, &reply{})
		h.replies[requests[i].ID] = replies[i]
	}
	h.s.Handle(&wire.Command{Submit: requests})
	return replies
}

// serve runs one request, and whatever else is live, to its end.
func (h *harness) serve(r wire.Request) *reply {
	h.t.Helper()
	reply := h.submit(r)
	h.drain()
	return reply
}

func (h *harness) step() {
	h.t.Helper()
	// Waiting for the compiler keeps runs repeatable.
	for h.s.collectGrammars(); h.s.grammars.compiling > 0; h.s.collectGrammars() {
		<-h.s.grammars.wake
	}
	h.disk.runTasks()
	update, err := h.s.Step()
	if err != nil {
		h.t.Fatalf("%v", err)
	}
	h.now += stepTime
	h.stats, h.mostRunning = update.Stats, max(h.mostRunning, update.Stats.Running)
	h.flushes = append(h.flushes, update.Flushes...)
	h.disk.record(update)
	for _, output := range update.Outputs {
		h.record(output)
		if h.onOutput != nil {
			h.onOutput(output)
		}
	}
	if !h.unchecked || h.s.Idle() {
		if err := h.check(); err != nil {
			h.t.Fatalf("%v", err)
		}
	}
}

func (h *harness) record(output wire.Output) {
	r := h.replies[output.ID]
	if r.Finish != nil || r.admission != nil && output.Admission != nil {
		h.t.Fatalf("request %d has news after its end, or a second admission: %+v", output.ID, output)
	}
	if output.Admission != nil {
		r.admission, h.started = output.Admission, append(h.started, output.ID)
	}
	r.PromptScores = append(r.PromptScores, output.PromptScores...)
	r.Tokens, r.Scores = append(r.Tokens, output.Tokens...), append(r.Scores, output.Scores...)
	r.keptDrafts += max(len(output.Tokens)-1, 0)
	if output.Retracted {
		r.retractions++
	}
	if output.Finish != nil {
		r.Finish, h.finished = output.Finish, append(h.finished, output.ID)
	}
}

// check verifies that pages, lanes and requests are all accounted for.
func (h *harness) check() error {
	s := h.s
	var held []*radix.Request
	lanes := slices.Clone(s.freeLanes)
	for _, r := range s.running {
		held, lanes = append(held, r.hold), append(lanes, r.lane)
	}
	slices.Sort(lanes)
	for _, l := range s.disk.active {
		if l.request == nil {
			held = append(held, l.hold)
		}
	}
	tokens, cached := s.disk.parkedTokens, 0
	for _, r := range s.queue.requests {
		tokens, cached = tokens+len(r.ids), cached+r.cursor.Resumable()
	}
	switch {
	case len(lanes) != s.config.Info.MaxRunning || len(slices.Compact(lanes)) != s.config.Info.MaxRunning:
		return fmt.Errorf("lanes are lost or shared: %v", lanes)
	case len(s.live) != len(s.running)+len(s.queue.requests)+s.grammars.awaited+s.disk.parkedRequests:
		return fmt.Errorf("%d requests are live, %d run and %d wait", len(s.live), len(s.running), len(s.queue.requests))
	case tokens != h.stats.WaitingTokens || tokens-cached != h.stats.WaitingUncachedTokens:
		return fmt.Errorf("%d tokens wait, %d of them cached: %+v", tokens, cached, h.stats)
	case s.share.narrowRunning+s.share.wideRunning != len(s.running) || s.share.narrowLive > len(s.live):
		return fmt.Errorf("%d requests are live and %d run, but the share counts %+v", len(s.live), len(s.running), s.share)
	case s.Idle() && len(s.grammars.held) > 0:
		return fmt.Errorf("%d grammars are held while idle", len(s.grammars.held))
	case s.Idle() && h.stats.UsedTokens != 0:
		return fmt.Errorf("%d tokens are locked while idle", h.stats.UsedTokens)
	}
	return s.tree.Check(held)
}

// drain steps until the scheduler is idle. It fails if the scheduler stops advancing.
func (h *harness) drain() {
	h.t.Helper()
	const patience = 50_000
	for range patience {
		if h.step(); h.s.Idle() && !h.disk.hasTasks() {
			return
		}
	}
	h.t.Fatalf("still busy after %d steps: %+v", patience, h.stats)
}

func (h *harness) flush(timeout time.Duration) {
	h.s.Handle(&wire.Command{Flush: &wire.Flush{ID: uint64(len(h.flushes) + 1), Timeout: timeout}})
}

func equal[T comparable](t failer, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}
