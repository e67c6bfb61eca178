package link

import (
	"context"
	"time"

	"radish/internal/metrics"
	"radish/internal/wire"
)

// query is a flush, an inspection or a task of the disk tier that awaits its answer. A restart sends it again.
type query struct {
	flush    bool
	deadline time.Time
	disk     *wire.DiskCommand
	// answered is closed once report is set.
	answered chan struct{}
	report   Report
	flushed  bool
	err      error
}

// Report is the cache at one moment.
type Report struct {
	Epoch string
	State metrics.State
	Tree  wire.Inspection
}

// Flush empties the cache as soon as no request is open, and reports false if that does not happen
// within the timeout. It returns the epoch that followed. A *DiskError says that only the disk tier is not empty.
func (l *Link) Flush(ctx context.Context, timeout time.Duration) (flushed bool, epoch string, err error) {
	q := &query{flush: true, deadline: time.Now().Add(timeout)}
	if err := l.ask(ctx, q); err != nil {
		return false, "", err
	}
	return q.flushed, q.report.Epoch, q.err
}

// Inspect asks the scheduler for the shape of its tree, which takes up to a step.
func (l *Link) Inspect(ctx context.Context) (Report, error) {
	q := &query{}
	if err := l.ask(ctx, q); err != nil {
		return Report{}, err
	}
	return q.report, nil
}

func (l *Link) ask(ctx context.Context, q *query) error {
	q.answered = make(chan struct{})
	l.mu.Lock()
	l.startWatchdogClock()
	l.lastID++
	id := l.lastID
	l.queries[id] = q
	if l.process != nil {
		l.process.peer.Send(q.command(id))
	}
	l.mu.Unlock()

	select {
	case <-q.answered:
		return nil
	case <-l.done:
		return ErrClosed
	case <-ctx.Done():
		// A flush that the scheduler has may still succeed, and answerQueries then changes the epoch.
		l.mu.Lock()
		delete(l.queries, id)
		l.mu.Unlock()
		return ctx.Err()
	}
}

func (q *query) command(id uint64) *wire.Command {
	if q.flush {
		return &wire.Command{Flush: &wire.Flush{ID: id, Timeout: max(time.Until(q.deadline), 0)}}
	}
	if q.disk != nil {
		return &wire.Command{Disk: &wire.DiskCommand{ID: id, Drain: q.disk.Drain}}
	}
	return &wire.Command{Inspect: id}
}

// answerQueries applies an update's answers.
func (l *Link) answerQueries(update *wire.Update) {
	for _, result := range update.Flushes {
		if result.Flushed {
			l.epoch = newEpoch()
			l.flushes++
		}
		l.answer(result.ID, result.Flushed, wire.Inspection{}, diskError(result.DiskErr))
	}
	for _, tree := range update.Inspections {
		l.answer(tree.ID, false, tree, nil)
	}
	for _, answer := range update.DiskAnswers {
		l.answerDisk(answer)
	}
}

func (l *Link) answer(id uint64, flushed bool, tree wire.Inspection, err error) {
	q := l.queries[id]
	if q == nil {
		return // Its caller has stopped waiting.
	}
	delete(l.queries, id)
	q.flushed = flushed
	q.err = err
	q.report = Report{Epoch: l.epoch, State: l.state(), Tree: tree}
	close(q.answered)
}
