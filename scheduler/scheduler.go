// Package scheduler decides who runs: queue order, admission, chunking, retraction and the step loop.
// It holds integers only, and sees the model through package step.
//
// A request is retracted when the pool runs short: it gives up its lane and pages, goes back to the
// queue, and resumes later from whatever is still cached. Package step defines lane, row and slot.
//
// Invariants:
//   - A live request is in exactly one place: awaiting its grammar, in the queue, parked, or running.
//   - Only running requests hold a lane and pages, and release is the one path that gives them back.
//   - A chunk enters the tree when it is planned, before it is computed. Steps run in order, so every
//     later reader finds it written, and a burst that shares a cold prefix computes it once.
//   - A request is retracted only while no step is in flight, so it never loses a sampled token.
//   - A step with drafts is completed before the next is planned.
//   - Any valid request fits the pool alone, and the last one running is never retracted, so
//     some request always advances.
//
// A scheduler is used from one goroutine. The package connects Radish's own parts.
package scheduler

import (
	"time"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

// Scheduler runs requests on a model.
type Scheduler struct {
	config Config
	tree   *radix.Tree
	mover  mover
	disk   disk
	// failure is what came from Config.Failed.
	failure error

	live     map[uint64]*request
	arrivals uint64
	grammars grammars
	queue    queue
	// running is in order of admission.
	running   []*request
	freeLanes []int32
	forecast  forecast
	share     share
	// speculation is nil unless something drafts.
	speculation *speculation

	// Two plans take turns: one is made while the other is in flight.
	plans    [2]plan
	inFlight *plan
	// forks is scratch memory for planSaves, and decoders for planDecodes.
	forks    []int
	decoders []*request

	flushes []pendingFlush
	// update collects news until Step returns it. It is emptied at the next call after that.
	update    wire.Update
	delivered bool
	stats     wire.Stats
	journal   journal
}

type pendingFlush struct {
	wire.Flush
	deadline time.Duration
}

// New returns an idle scheduler.
func New(config Config) (*Scheduler, error) {
	if err := config.resolve(); err != nil {
		return nil, err
	}
	info := config.Info
	s := &Scheduler{
		config: config, live: map[uint64]*request{},
		mover:    mover{tiers: config.Tiers, pageSize: info.PageSize, staged: map[step.Ticket]load{}},
		grammars: newGrammars(info.Vocab),
		forecast: newForecast(config.Conservativeness),
		share:    share{enabled: info.Device == "cpu" && !config.Priorities},
	}
	s.tree = radix.New(radix.Config{
		Pages: info.PoolTokens / info.PageSize, HostPages: info.HostTokens / info.PageSize, PageSize: info.PageSize,
		Caches: info.Caches, Mover: &s.mover, NewPolicy: config.NewPolicy, Listeners: config.Listeners, Clock: config.Clock,
	})
	s.queue = newQueue(config.Options, s.tree)
	s.journal = newJournal(config)
	s.openDisk()
	s.speculation = newSpeculation(&config)
	for lane := info.MaxRunning - 1; lane >= 0; lane-- {
		s.freeLanes = append(s.freeLanes, int32(lane))
	}
	return s, nil
}

// Handle applies a command. Its answers come with the next Step.
func (s *Scheduler) Handle(command *wire.Command) {
	s.beginUpdate()
	if command.Vocabulary != nil {
		s.grammars.setVocabulary(command.Vocabulary.Tokens)
	}
	s.submitAll(command.Submit)
	for _, id := range command.Abort {
		if r := s.live[id]; r != nil {
			s.finish(r, wire.Finish{Reason: wire.FinishAbort})
		}
	}
	if flush := command.Flush; flush != nil {
		s.flushes = append(s.flushes, pendingFlush{*flush, s.config.Clock() + flush.Timeout})
	}
	if command.Inspect != 0 {
		shape := s.tree.Shape()
		s.update.Inspections = append(s.update.Inspections, wire.Inspection{
			ID: command.Inspect, Namespaces: shape.Namespaces, Nodes: shape.Nodes, Leaves: shape.Leaves,
			MaxDepthTokens: shape.MaxDepthTokens, MaxChildren: shape.MaxChildren, SharedTokens: shape.SharedTokens,
		})
	}
	if command.Disk != nil {
		s.handleDisk(command.Disk)
	}
}

// enqueue queues a request that is ready to start, unless the output it resumes from is already whole.
func (s *Scheduler) enqueue(r *request) {
	r.place = nowhere
	for i, token := range r.ids[len(r.Prompt):] {
		if finish := r.accept(token, i+1); finish != nil {
			s.finish(r, *finish)
			return
		}
	}
	s.queue.add(r)
	s.searchDisk(r)
}

// finish ends a request, wherever it is. A step in flight may still compute a row for it, which is ignored.
func (s *Scheduler) finish(r *request, finish wire.Finish) {
	switch r.place {
	case awaitingGrammar:
		s.grammars.awaited--
	case waiting:
		s.queue.remove(r)
	case parked:
		s.disk.countParked(r, -1)
	case running:
		s.release(r)
		if s.speculation != nil {
			s.speculation.remember(r)
		}
	}
	r.place = nowhere
	delete(s.live, r.ID)
	s.leaveCall(r)
	s.emit(wire.Output{ID: r.ID, Finish: &finish})
}

// Idle reports whether Step has nothing to do until the next command.
func (s *Scheduler) Idle() bool {
	return len(s.live) == 0 && s.settled() && len(s.flushes) == 0 && s.disk.isIdle()
}

// settled reports whether the device has no work outstanding.
func (s *Scheduler) settled() bool { return s.inFlight == nil && !s.isRestoring() }

// isRestoring reports whether the device is filling pages from a lower tier.
func (s *Scheduler) isRestoring() bool { return s.tree.Restoring() || s.disk.isRestoring() }

// Step plans and starts a step, and completes the one before it. The update is valid until the next
// call of Handle or Step. After an error the scheduler is not used again.
func (s *Scheduler) Step() (*wire.Update, error) {
	s.beginUpdate()
	s.collectGrammars()
	if err := s.collectRestores(); err != nil {
		return nil, err
	}
	if err := s.advanceDisk(); err != nil {
		return nil, err
	}
	next, err := s.plan()
	if err != nil {
		return nil, err
	}
	if s.mover.err != nil {
		return nil, s.mover.err
	}
	if err := s.run(next); err != nil {
		return nil, err
	}
	s.answerFlushes()
	if len(s.live) == 0 {
		s.forecast.reset()
	}
	s.update.Stats = s.currentStats()
	s.delivered = true
	return &s.update, nil
}

// run starts next, if there is one, and completes the step in flight. Adjustments depend on the
// tokens of that step, so only they make sampling wait for it; the forward pass never does.
func (s *Scheduler) run(next *plan) error {
	model := s.config.Model
	if next != nil {
		if s.speculation != nil {
			next.began = s.config.Clock()
		}
		if err := model.Forward(&next.batch); err != nil {
			return err
		}
		if !next.batch.Adjusted {
			if err := model.Sample(nil); err != nil {
				return err
			}
		}
	}
	if err := s.complete(); err != nil {
		return err
	}
	if next != nil && next.batch.Adjusted {
		if err := model.Sample(next.adjust()); err != nil {
			return err
		}
	}
	s.inFlight = next
	if !s.overlaps() {
		return s.complete()
	}
	return nil
}

// complete waits for the step in flight, if any, and applies its result.
func (s *Scheduler) complete() error {
	if s.inFlight == nil {
		return nil
	}
	result, err := s.config.Model.Wait()
	if err != nil {
		return err
	}
	if s.speculation != nil {
		s.speculation.lengths.completed(s.inFlight, s.config.Clock())
	}
	s.notePrefill(s.inFlight.prefillTokens)
	s.journal.completed(s.inFlight, result)
	s.apply(s.inFlight, result)
	s.inFlight = nil
	return nil
}

// answerFlushes grants the waiting flushes once nothing is live and the device has drained, and
// refuses those whose time is up while something is live. With a disk tier, the answer waits for that to be empty.
func (s *Scheduler) answerFlushes() {
	if len(s.flushes) == 0 || len(s.live) == 0 && !s.settled() {
		return
	}
	idle := len(s.live) == 0
	now := s.config.Clock()
	if idle {
		s.tree.Clear()
		s.grammars.flush()
		if s.speculation != nil {
			s.speculation.flush()
		}
	}
	if idle && s.disk.Tier != nil {
		s.clearDisk(pendingClear{flushes: s.flushes})
		s.flushes = nil
	}
	unanswered := s.flushes[:0]
	for _, flush := range s.flushes {
		if !idle && now < flush.deadline {
			unanswered = append(unanswered, flush)
			continue
		}
		s.update.Flushes = append(s.update.Flushes, wire.FlushResult{ID: flush.ID, Flushed: idle})
		s.journal.flush(idle, flush.Timeout > 0, s.currentStats())
	}
	s.flushes = unanswered
}

func (s *Scheduler) beginUpdate() {
	if s.delivered {
		clear(s.update.Outputs)
		s.update = wire.Update{Outputs: s.update.Outputs[:0]}
		s.delivered = false
	}
}

func (s *Scheduler) emit(output wire.Output) { s.update.Outputs = append(s.update.Outputs, output) }

func (s *Scheduler) currentStats() wire.Stats {
	stats := s.stats
	size := s.config.Info.PageSize
	stats.Running = len(s.running)
	stats.Waiting = len(s.live) - len(s.running)
	stats.AwaitingGrammar = s.grammars.awaited
	stats.AwaitingResume = s.queue.resuming
	stats.WaitingTokens = s.queue.tokens
	stats.WaitingUncachedTokens = s.queue.tokens - s.queue.cachedTokens
	stats.FreeTokens = s.tree.FreePages() * size
	stats.EvictableTokens = s.tree.AvailablePages()*size - stats.FreeTokens
	stats.UsedTokens = s.config.Info.PoolTokens - stats.FreeTokens - stats.EvictableTokens
	windows, states := s.tree.WindowPages(), s.tree.StatePages()
	stats.Windows = wire.SlotUse{Used: windows.Locked * size, Evictable: windows.Evictable * size}
	stats.States = wire.SlotUse{Used: states.Locked * size, Evictable: states.Evictable * size}
	stats.HostUsedTokens = s.tree.HostUsedPages() * size
	stats.NewTokenRatio = s.forecast.ratio
	counters := s.tree.Counters()
	stats.Evictions = counters.Evictions
	stats.EvictionTime = counters.EvictionTime
	stats.EvictedTokens = counters.EvictedPages * int64(size)
	if s.disk.Tier != nil {
		s.addDiskStats(&stats)
	}
	return stats
}
