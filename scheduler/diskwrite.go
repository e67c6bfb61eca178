package scheduler

import (
	"time"

	"radish/internal/disktier"
	"radish/internal/wire"
	"radish/radix"
)

// A sequence is offered to the disk when its prompt has been computed, and again when it ends. The offer
// locks nothing, so a slow disk never takes room from requests: a block's pages are looked up only once a
// buffer is free for it, and if they have been evicted by then, it is skipped.

const (
	// A job holds its sequence's ids. These bound the sum, with a short one counted as longer.
	maxJobTokens   = 1 << 24
	leastJobTokens = 1 << 12
)

type writes struct {
	// jobs and staged are oldest first.
	jobs      []*writeJob
	jobTokens int
	staged    []stagedBlock
	drain     *drain
}

// writeJob stores the blocks that the disk lacks of one sequence.
type writeJob struct {
	*disktier.Survey
	namespace radix.Namespace
	ids       []int32
	cursor    radix.Cursor
}

func (j *writeJob) cost() int { return max(len(j.ids), leastJobTokens) }

// stagedBlock is on its way from the pool to a buffer.
type stagedBlock struct {
	disktier.Block
	firstSlot int
	// store counts the mover's stores up to this one.
	store int
}

// drain offers every sequence in the tree: first what is on the device, and then, by bringing it back
// there, what is in the host tier.
type drain struct {
	commands    []uint64
	began       time.Duration
	leaves      []*radix.Node
	fetchesHost bool
}

// offerToDisk starts a job for as much of a sequence as the tree has, which was last used so long ago.
func (s *Scheduler) offerToDisk(namespace wire.Namespace, ids []int32, ago time.Duration) {
	d := &s.disk
	if d.Tier == nil || len(ids) < d.BlockTokens() || d.jobTokens >= maxJobTokens {
		return
	}
	job := &writeJob{namespace: radix.Namespace(namespace)}
	s.tree.Seek(&job.cursor, job.namespace, ids)
	job.ids = ids[:job.cursor.Matched()]
	job.Survey = d.Survey(namespace, job.ids, s.tree.Saves(&job.cursor), ago)
	d.jobs = append(d.jobs, job)
	d.jobTokens += job.cost()
}

func (s *Scheduler) advanceWrites() error {
	d := &s.disk
	if len(d.staged) > 0 {
		completed, err := d.Offloaded()
		if err != nil {
			return err
		}
		for ; len(d.staged) > 0 && d.staged[0].store <= completed; d.staged = d.staged[1:] {
			d.Write(d.staged[0].Block, d.staged[0].firstSlot)
		}
	}
	for _, r := range s.running {
		if r.decoding && !r.disk.isPromptOffered && !s.awaitsDraftKV(r) {
			r.disk.isPromptOffered = true
			if !r.BypassCache && len(r.Prompt)-r.resumedAt >= d.BlockTokens() {
				s.offerToDisk(r.Namespace, r.Prompt, 0)
			}
		}
	}
	for len(d.jobs) > 0 && d.jobs[0].Done() && s.stageBlocks(d.jobs[0]) {
		d.jobTokens -= d.jobs[0].cost()
		d.jobs[0] = nil
		d.jobs = d.jobs[1:]
	}
	if d.drain != nil {
		s.advanceDrain()
	}
	return nil
}

// awaitsDraftKV reports whether a draft model may soon add its KV to a prompt's slots. A block is written
// only once, so the prompt's blocks wait for that. Under load the drafter is never asked, and the wait runs out.
func (s *Scheduler) awaitsDraftKV(r *request) bool {
	const mostOutputTokens = 64
	isCaughtUp := r.drafts != nil && r.drafts.askedAt > len(r.Prompt)
	return s.config.Drafter != nil && !isCaughtUp && r.generated() < mostOutputTokens
}

// stageBlocks moves a job's blocks to buffers while any are free, and reports whether none is left.
func (s *Scheduler) stageBlocks(job *writeJob) bool {
	d := &s.disk
	for ; len(job.Missing) > 0; job.Missing = job.Missing[1:] {
		if !d.CanWrite() {
			return false
		}
		b := job.Missing[0]
		s.tree.Seek(&job.cursor, job.namespace, job.ids)
		switch pages, presence := s.tree.PagesToStore(&job.cursor, b.Save, b.Start, b.End); {
		case presence == radix.OnDevice:
			firstSlot := d.Reserve()
			d.staged = append(d.staged, stagedBlock{b, firstSlot, s.mover.storeStaged(pages, firstSlot)})
		case presence == radix.Arriving, presence == radix.OnHost && s.fetchForDrain(job, b):
			return false
		default:
			d.Skip(b)
		}
	}
	return true
}

// fetchForDrain reports whether a block in the host tier will be brought back to the device.
func (s *Scheduler) fetchForDrain(job *writeJob, b disktier.Block) bool {
	if drain := s.disk.drain; drain == nil || !drain.fetchesHost || len(s.live) > 0 {
		return false
	}
	end := b.End
	if b.Save > 0 {
		end = b.Save
	}
	return s.tree.Restoring() || s.tree.Fetch(job.namespace, job.ids[:end])
}

func (s *Scheduler) beginDrain(id uint64) {
	d := &s.disk
	if d.drain == nil {
		d.drain = &drain{began: s.config.Clock(), leaves: s.tree.Leaves()}
	}
	d.drain.commands = append(d.drain.commands, id)
}

func (s *Scheduler) advanceDrain() {
	d := &s.disk
	drain := d.drain
	// An earlier job may have claimed a block that it cannot write, so each pass starts with none.
	isQuiet := func() bool { return len(d.jobs)+len(d.staged) == 0 && !d.Writing() }
	if len(drain.leaves) == 0 && isQuiet() && !drain.fetchesHost && s.tree.HostUsedPages() > 0 {
		drain.fetchesHost = true
		drain.leaves = s.tree.Leaves()
	}
	for ; len(drain.leaves) > 0 && d.jobTokens < maxJobTokens; drain.leaves = drain.leaves[1:] {
		leaf := drain.leaves[0]
		s.offerToDisk(wire.Namespace(leaf.Namespace()), s.tree.Prefix(leaf), d.now-leaf.LastUse())
	}
	var problem string
	switch {
	case isQuiet() && (drain.fetchesHost || s.tree.HostUsedPages() == 0):
	case d.hasStalled(drain.began):
		problem = stalledMessage
	default:
		return
	}
	for _, id := range drain.commands {
		s.answerDisk(id, problem)
	}
	d.drain = nil
}
