package step

import (
	"slices"
	"sync/atomic"
)

// Synchronous is a model that has finished its work whenever one of its methods returns.
type Synchronous interface {
	Model
	HostTier
}

// AsyncModel runs a synchronous model on a goroutine of its own, so that its caller can plan the
// next step meanwhile, as it can with a GPU.
type AsyncModel struct {
	model    Synchronous
	jobs     chan func() error
	done     chan outcome
	stopped  chan struct{}
	restored atomic.Int64
	// offloaded counts the calls of Offload that have completed.
	offloaded atomic.Int64

	// results are used in turn: one for each open step, and one that the caller is still reading.
	results [3]Result
	steps   int
}

type outcome struct {
	result *Result
	err    error
}

// queuedJobs is how far the caller can run ahead. Only a flood of moves fills it, and then waits.
const queuedJobs = 1024

// Async starts the goroutine. Close ends it.
func Async(model Synchronous) *AsyncModel {
	a := &AsyncModel{
		model: model, jobs: make(chan func() error, queuedJobs),
		done: make(chan outcome, 3), stopped: make(chan struct{}),
	}
	go a.work()
	return a
}

// work runs jobs until one fails. The failure then answers every Wait and Restored.
func (a *AsyncModel) work() {
	defer close(a.stopped)
	var err error
	for job := range a.jobs {
		if err != nil {
			continue
		}
		if err = job(); err != nil {
			a.done <- outcome{err: err}
			a.restored.Store(-1)
		}
	}
}

// Close waits for the work already started. It does not close the wrapped model.
func (a *AsyncModel) Close() {
	close(a.jobs)
	<-a.stopped
}

// Forward implements Model.
func (a *AsyncModel) Forward(batch *Batch) error {
	a.jobs <- func() error { return a.model.Forward(batch) }
	return nil
}

// Sample implements Model.
func (a *AsyncModel) Sample(adjustments []Adjustment) error {
	kept := &a.results[a.steps%len(a.results)]
	a.steps++
	a.jobs <- func() error {
		if err := a.model.Sample(adjustments); err != nil {
			return err
		}
		result, err := a.model.Wait()
		if err != nil {
			return err
		}
		kept.Tokens = append(kept.Tokens[:0], result.Tokens...)
		kept.KeptDrafts = append(kept.KeptDrafts[:0], result.KeptDrafts...)
		kept.Scores = CloneScores(result.Scores)
		kept.Hidden = append(kept.Hidden[:0], result.Hidden...)
		a.done <- outcome{result: kept}
		return nil
	}
	return nil
}

// Wait implements Model.
func (a *AsyncModel) Wait() (*Result, error) {
	o := <-a.done
	return o.result, o.err
}

// Offload implements HostTier.
func (a *AsyncModel) Offload(slots, hostSlots []int32) error {
	slots, hostSlots = slices.Clone(slots), slices.Clone(hostSlots)
	a.jobs <- func() error {
		if err := a.model.Offload(slots, hostSlots); err != nil {
			return err
		}
		a.offloaded.Add(1)
		return nil
	}
	return nil
}

// MemoryOf returns the wrapped model's memory, with the offloads counted as this one completes them.
func (a *AsyncModel) MemoryOf(model HostMemory) HostMemory { return asyncMemory{model, a} }

type asyncMemory struct {
	HostMemory
	async *AsyncModel
}

func (m asyncMemory) Offloaded() (int, error) {
	_, err := m.async.Restored() // It reports a failure of any job.
	return int(m.async.offloaded.Load()), err
}

// Restore implements HostTier.
func (a *AsyncModel) Restore(slots, hostSlots []int32) error {
	slots, hostSlots = slices.Clone(slots), slices.Clone(hostSlots)
	a.jobs <- func() error {
		if err := a.model.Restore(slots, hostSlots); err != nil {
			return err
		}
		a.restored.Add(1)
		return nil
	}
	return nil
}

// Restored implements HostTier.
func (a *AsyncModel) Restored() (int, error) {
	if count := a.restored.Load(); count >= 0 {
		return int(count), nil
	}
	for {
		if _, err := a.Wait(); err != nil {
			return 0, err
		}
	}
}

// DrafterOf returns a drafter that shares the wrapped model, and so must run in turn with its other work.
func (a *AsyncModel) DrafterOf(drafter Drafter) Drafter { return asyncDrafter{drafter, a} }

type asyncDrafter struct {
	drafter Drafter
	async   *AsyncModel
}

// Draft can wait as for a step, since none is open.
func (d asyncDrafter) Draft(proposals []Proposal) error {
	d.async.jobs <- func() error {
		err := d.drafter.Draft(proposals)
		if err == nil {
			d.async.done <- outcome{}
		}
		return err
	}
	_, err := d.async.Wait()
	return err
}

// CloneScores returns a copy of scores that outlives their Result.
func CloneScores(scores []Score) []Score {
	if len(scores) == 0 {
		return nil
	}
	scores = slices.Clone(scores)
	for i := range scores {
		scores[i].Top, scores[i].Probes = slices.Clone(scores[i].Top), slices.Clone(scores[i].Probes)
	}
	return scores
}
