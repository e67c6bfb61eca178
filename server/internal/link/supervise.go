package link

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"radish/internal/transport"
	"radish/internal/wire"
)

const (
	// maxFailedRestarts is the number of restarts in a row without a finished step that end the server.
	maxFailedRestarts = 5
	// restartPause is multiplied by the failed restarts so far. It gives a temporary cause time to go away.
	restartPause = 100 * time.Millisecond
)

// process is what the link knows of one scheduler process. Link.mu guards it.
type process struct {
	peer          transport.Peer
	info          wire.Info
	stats         wire.Stats
	hasVocabulary bool
	// lastProgress is when the process last advanced, or was given work while it had none.
	lastProgress time.Time

	// suspect, unless nil, is the last request sent. The next is not sent until this one advances.
	suspect *request
	// suspectIsAlone says that the suspect is also the only request that was ever sent.
	suspectIsAlone bool
	// queueBlocked says that, by the latest update, no waiting request could start.
	queueBlocked bool
}

// startProcess starts a process and waits until it is ready.
func (l *Link) startProcess(ctx context.Context) (*process, error) {
	peer, err := l.config.Spawn()
	if err != nil {
		return nil, err
	}
	cancelStop := context.AfterFunc(ctx, peer.Stop)
	defer cancelStop()
	update, err := receive(peer)
	if err == nil && update.Ready == nil {
		err = errors.New("the scheduler's first message does not say that it is ready")
	}
	if err != nil {
		peer.Stop()
		if ctx.Err() != nil {
			return nil, context.Cause(ctx)
		}
		return nil, err
	}
	return &process{peer: peer, info: *update.Ready, stats: update.Stats}, nil
}

// receive returns the next update, or the cause of the scheduler's end.
func receive(peer transport.Peer) (*wire.Update, error) {
	update, err := peer.Receive()
	if err == nil && update.Fatal != "" {
		return nil, errors.New(update.Fatal)
	}
	return update, err
}

// supervise runs one process after another, until the context ends or restarting is of no use.
func (l *Link) supervise(ctx context.Context, first *process) {
	defer l.shutDown()
	cause := l.run(ctx, first)
	failedRestarts := 0
	for ctx.Err() == nil {
		if failedRestarts == maxFailedRestarts {
			l.err = fmt.Errorf("the scheduler was restarted %d times in a row without finishing a step; the last failure: %w", failedRestarts, cause)
			return
		}
		l.beginRestart(cause)
		select {
		case <-time.After(time.Duration(failedRestarts) * restartPause):
		case <-ctx.Done():
			return
		}
		failedRestarts++
		next, err := l.startReplacement(ctx)
		if err != nil {
			cause = err
			continue
		}
		l.finishRestart(next)
		cause = l.run(ctx, next)
		if next.stats.Steps > 0 || l.isIdleGroup() {
			failedRestarts = 0
		}
	}
}

// isIdleGroup reports whether the model is on several machines and has no work. Its scheduler then ends
// whenever another machine is restarted, and has had no chance to finish a step.
func (l *Link) isIdleGroup() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.config.JoinTimeout > 0 && !l.hasWork()
}

// startReplacement starts a process that can take every request which the first one could.
func (l *Link) startReplacement(ctx context.Context) (*process, error) {
	// Loading may well be slower than a step, so a short watchdog does not cut it off.
	limit := max(l.config.WatchdogTimeout, DefaultWatchdogTimeout) + l.config.JoinTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the new scheduler was not ready within %v", limit))
	defer cancel()
	next, err := l.startProcess(ctx)
	if err != nil {
		return nil, err
	}
	if next.info.ContextTokens < l.info.ContextTokens || next.info.Vocab != l.info.Vocab {
		next.peer.Stop()
		return nil, fmt.Errorf("the new scheduler has a context of %d tokens and a vocabulary of %d, but requests were promised %d and %d: has memory been taken, or the model changed?",
			next.info.ContextTokens, next.info.Vocab, l.info.ContextTokens, l.info.Vocab)
	}
	return next, nil
}

// run applies a process's updates until it exits or hangs, or the context ends. It leaves the process
// stopped, and returns why.
func (l *Link) run(ctx context.Context, p *process) error {
	running, stop := context.WithCancelCause(ctx)
	exited := make(chan struct{})
	go func() {
		defer close(exited)
		stop(l.applyUpdates(p))
	}()
	stop(l.watchdog(running))
	p.peer.Stop()
	<-exited
	return context.Cause(running)
}

// applyUpdates returns when the process has ended, with the cause.
func (l *Link) applyUpdates(p *process) error {
	for {
		update, err := receive(p.peer)
		if err != nil {
			return err
		}
		l.apply(p, update)
	}
}

// watchdog logs the start of each stall. It returns when one has lasted too long, or the context ends.
func (l *Link) watchdog(ctx context.Context) error {
	ticker := time.NewTicker(min(time.Second, l.config.WatchdogTimeout/4+time.Millisecond))
	defer ticker.Stop()
	wasStalled := false
	for {
		select {
		case <-ticker.C:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		l.mu.Lock()
		silence := l.timeWithoutProgress()
		l.mu.Unlock()
		isStalled := silence > l.config.StallTimeout
		if isStalled && !wasStalled {
			// The first two sentences are SGLang's, which alerts match.
			l.config.Log.Error(fmt.Sprintf("Health check failed. Server couldn't get a response from detokenizer for last %g seconds. The scheduler has work and has finished no step.",
				l.config.StallTimeout.Seconds()))
		}
		wasStalled = isStalled
		if silence > l.config.WatchdogTimeout {
			return fmt.Errorf("the scheduler finished no step within --watchdog-timeout (%g s) and was killed", l.config.WatchdogTimeout.Seconds())
		}
	}
}

func (l *Link) apply(p *process, update *wire.Update) {
	now := time.Now()
	l.mu.Lock()
	defer l.mu.Unlock()
	// With nothing to run, as while a grammar compiles, being heard from is all the progress there is.
	// A long load from the disk takes no step either.
	if update.Stats.Steps != p.stats.Steps || update.Stats.Running == 0 || update.Stats.Disk.ReadSlots != p.stats.Disk.ReadSlots {
		p.lastProgress = now
	}
	l.config.Metrics.Advanced(&p.stats, &update.Stats)
	p.queueBlocked = isQueueBlocked(&p.stats, &update.Stats, p.info.MaxRunning)
	p.stats = update.Stats
	for i := range update.Outputs {
		output := &update.Outputs[i]
		if r := l.open[output.ID]; r != nil {
			l.deliver(r, output, now)
		}
	}
	l.answerQueries(update)
	l.stopWaitingForSuspect()
}

// beginRestart takes back the requests of a process that is gone, and logs the cause.
func (l *Link) beginRestart(cause error) {
	l.mu.Lock()
	failed := 0
	if l.process != nil {
		failed = l.takeBackRequests(l.process)
		addCounters(&l.pastCounters, &l.process.stats)
		l.config.Metrics.Advanced(&wire.Stats{}, &wire.Stats{}) // Nothing runs, so throughput is 0.
		l.process = nil
	}
	l.epoch = newEpoch()
	l.restarts++
	resuming := len(l.unsent)
	l.mu.Unlock()
	l.config.Log.Error(cause.Error())
	l.config.Log.Warn("Restarting the scheduler.", zap.Int("resuming_requests", resuming), zap.Int("failed_requests", failed))
}

// takeBackRequests makes every open request unsent, apart from those that end with the process. It
// returns how many of those failed.
func (l *Link) takeBackRequests(crashed *process) (failed int) {
	l.unsent = nil
	for _, id := range slices.Sorted(maps.Keys(l.open)) {
		r := l.open[id]
		if crashed.mayHaveRun(r) {
			r.crashes++
		}
		r.sent = false
		r.running = false
		switch {
		case r.aborted:
			l.end(r, &wire.Finish{Reason: wire.FinishAbort}, nil)
		case crashed.ranAlone(r):
			l.end(r, nil, ErrCrashed)
			failed++
		default:
			l.unsent = append(l.unsent, r)
		}
	}
	return failed
}

// finishRestart hands the open requests and queries to a new process.
func (l *Link) finishRestart(next *process) {
	l.config.Log.Info("The scheduler is back.")
	l.mu.Lock()
	defer l.mu.Unlock()
	l.process = next
	next.lastProgress = time.Now()
	l.chooseSuspectToRunAlone()
	l.sendUnsent()
	for _, id := range slices.Sorted(maps.Keys(l.queries)) {
		next.peer.Send(l.queries[id].command(id))
	}
}

func (l *Link) shutDown() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.process != nil {
		addCounters(&l.pastCounters, &l.process.stats)
	}
	l.closed = true
	l.process = nil
	l.unsent = nil
	for _, r := range l.open {
		l.end(r, nil, ErrClosed)
	}
	close(l.done)
}
