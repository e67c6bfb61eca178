package scheduler

import (
	"fmt"
	"slices"
	"time"

	"radish/internal/disktier"
	"radish/internal/wire"
)

// The disk tier's work goes on beside the steps. Before each step is planned, the scheduler looks at what
// has ended and starts what comes next. disksearch.go finds a request's prefix on the disk, diskload.go
// brings it to the device, and diskwrite.go stores what has been computed.

// diskStallLimit is how long anything waits for a disk that shows no progress.
const diskStallLimit = 10 * time.Second

// disk is the scheduler's side of the disk tier. Without one, Tier is nil and the rest stays empty.
type disk struct {
	*disktier.Tier
	searches
	loads
	writes

	// now is when the current call of Step began.
	now time.Duration
	// prefillRate is in tokens.
	prefillRate disktier.Rate
	clears      []pendingClear
	// progress is the tier's count of that, which last changed at progressAt.
	progress   int64
	progressAt time.Duration
}

// pendingClear is a deletion of the model's blocks, and who waits for it.
type pendingClear struct {
	*disktier.Clearing
	began   time.Duration
	flushes []pendingFlush
	// command is the id of a DiskCommand, or 0.
	command uint64
}

func (s *Scheduler) openDisk() {
	if s.config.Disk == nil {
		return
	}
	config := *s.config.Disk
	config.Info, config.Log = s.config.Info, s.config.Log
	s.disk.Tier = disktier.Open(config)
	s.config.Log.Info(fmt.Sprintf("The disk tier keeps this model's blocks of %d tokens under %s.", s.disk.BlockTokens(), s.disk.Model()))
}

// close lets the model's memory be freed, although tasks may still wait for the disk.
func (d *disk) close() {
	if d.Tier != nil {
		d.Close()
	}
}

// isIdle reports whether the disk tier needs no further Step.
func (d *disk) isIdle() bool {
	return len(d.active)+len(d.jobs)+len(d.staged)+len(d.clears) == 0 && d.drain == nil
}

// isAwaited reports whether the front end is waiting for the disk, and so must hear that the scheduler is alive.
func (d *disk) isAwaited() bool { return d.parkedRequests+len(d.clears) > 0 || d.drain != nil }

func (d *disk) wake() <-chan struct{} {
	if d.Tier == nil {
		return nil
	}
	return d.Wake()
}

// hasStalled reports whether writes and deletions have shown no progress for too long since some moment.
func (d *disk) hasStalled(since time.Duration) bool {
	return d.now-max(since, d.progressAt) > diskStallLimit
}

// advanceDisk does all of the disk tier's work that is due. Every step that was planned has been started.
func (s *Scheduler) advanceDisk() error {
	d := &s.disk
	if d.Tier == nil {
		return nil
	}
	d.now = s.config.Clock()
	if progress := d.Progress(); progress != d.progress {
		d.progress, d.progressAt = progress, d.now
	}
	s.advanceLoads()
	s.advanceSearches()
	s.answerClears()
	return s.advanceWrites()
}

// notePrefill measures a step that has just been waited for. Small ones are mostly overhead.
func (s *Scheduler) notePrefill(tokens int) {
	if d := &s.disk; d.Tier != nil && tokens >= max(d.BlockTokens()/4, 1) {
		d.prefillRate.Add(tokens, s.config.Clock()-d.now)
	}
}

func (s *Scheduler) handleDisk(command *wire.DiskCommand) {
	switch {
	case s.disk.Tier == nil:
		s.answerDisk(command.ID, "the server has no disk tier")
	case command.Drain:
		s.beginDrain(command.ID)
	default:
		s.clearDisk(pendingClear{command: command.ID})
	}
}

func (s *Scheduler) answerDisk(id uint64, problem string) {
	s.update.DiskAnswers = append(s.update.DiskAnswers, wire.DiskAnswer{ID: id, Err: problem})
}

// clearDisk drops the writes that are pending, and starts deleting the model's blocks.
func (s *Scheduler) clearDisk(waiting pendingClear) {
	d := &s.disk
	d.jobs, d.jobTokens = nil, 0
	if d.drain != nil {
		d.drain.leaves = nil
	}
	waiting.Clearing = d.Clear()
	waiting.began = s.config.Clock()
	d.clears = append(d.clears, waiting)
}

func (s *Scheduler) answerClears() {
	d := &s.disk
	d.clears = slices.DeleteFunc(d.clears, func(c pendingClear) bool {
		var problem string
		switch isDone := c.Done(); {
		case isDone && c.Err != nil:
			problem = c.Err.Error()
		case isDone:
		case d.hasStalled(c.began):
			problem = stalledMessage
		default:
			return false
		}
		for _, flush := range c.flushes {
			s.update.Flushes = append(s.update.Flushes, wire.FlushResult{ID: flush.ID, Flushed: true, DiskErr: problem})
			if problem == "" {
				s.journal.flush(true, false, wire.Stats{})
			}
		}
		if c.command != 0 {
			s.answerDisk(c.command, problem)
		}
		return true
	})
}

var stalledMessage = fmt.Sprintf("the disk has not answered for %v", diskStallLimit)

// addDiskStats completes the stats of a scheduler that has a disk tier.
func (s *Scheduler) addDiskStats(stats *wire.Stats) {
	stats.Disk = s.disk.Stats()
	stats.Disk.RecomputedTokens = s.disk.recomputedTokens
	stats.WaitingTokens += s.disk.parkedTokens
	stats.WaitingUncachedTokens += s.disk.parkedTokens
}
