// Package team runs short parallel loops on a fixed set of goroutines.
//
// A decode step is hundreds of loops of some tens of microseconds, on cores that it shares with
// other programs. So there is no barrier that every worker must reach: a loop is over when its items
// are done, and a worker that is asleep or has lost its core holds up only the items it has claimed.
// Each worker starts with a contiguous share, which keeps its reads sequential, and then takes from
// the far end of the others'. Whoever has nothing to do spins briefly, yields for a while and then parks.
//
// Invariant: a worker reads the current job only while it holds a claim. The job cannot end before
// that claim is reported, so a late worker never mixes one loop's items with another's job.
package team

import (
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// A waiting worker keeps its core for spinTime, which covers the gap between two loops of a step. Until
// parkTime it then offers the core to any other thread. That covers the gap between two steps, and a
// colleague's pause while the front process runs: waking a parked thread would cost more than either.
const (
	spinTime = 50 * time.Microsecond
	parkTime = time.Millisecond
)

// Job is the body of a loop. Do handles the items [first, end). Calls that run at the same time have
// different values of worker, which is below the team's Size.
type Job interface {
	Do(worker, first, end int)
}

// Func makes a Job of a function.
type Func func(worker, first, end int)

// Do calls f.
func (f Func) Do(worker, first, end int) { f(worker, first, end) }

// Team is the caller of Run, as worker 0, and the goroutines that help it.
type Team struct {
	// running makes loops from different goroutines take turns.
	running sync.Mutex
	workers []worker
	job     Job
	closed  atomic.Bool
	exited  sync.WaitGroup

	_       padding
	started atomic.Uint64 // counts loops
	_       padding
	left    atomic.Int64 // items not yet reported done
	_       padding
}

// padding keeps neighbours off each other's pair of cache lines.
type padding [128]byte

type worker struct {
	share  atomic.Uint64
	parked atomic.Bool
	wake   chan struct{}
	_      padding
}

// A share packs into one word all that a claim needs to know, so that a claim is one compare-and-swap.
type share struct {
	first, end, grain int
	// inOrder makes every worker take from the front.
	inOrder bool
}

const (
	maxItems = 1<<24 - 1
	maxGrain = 1<<15 - 1
)

func (s share) pack() uint64 {
	word := uint64(s.first) | uint64(s.end)<<24 | uint64(s.grain)<<48
	if s.inOrder {
		word |= 1 << 63
	}
	return word
}

func unpack(word uint64) share {
	return share{int(word & maxItems), int(word >> 24 & maxItems), int(word >> 48 & maxGrain), word>>63 != 0}
}

// New starts a team of size workers. Close stops it.
func New(size int) *Team {
	t := &Team{workers: make([]worker, size)}
	for i := range t.workers {
		t.workers[i].wake = make(chan struct{}, 1)
	}
	for i := 1; i < size; i++ {
		t.exited.Go(func() { t.help(i) })
	}
	return t
}

// Size returns the number of workers.
func (t *Team) Size() int { return len(t.workers) }

// Close waits for the helpers to exit.
func (t *Team) Close() {
	t.closed.Store(true)
	t.announce(len(t.workers))
	t.exited.Wait()
}

// Run does the items [0, n), of about equal cost, at most grain at a time, and returns when all are done.
func (t *Team) Run(n, grain int, job Job) { t.run(n, min(grain, maxGrain), false, job) }

// RunInOrder starts the items one by one from the first. It suits items sorted by falling cost.
func (t *Team) RunInOrder(n int, job Job) { t.run(n, 1, true, job) }

func (t *Team) run(n, grain int, inOrder bool, job Job) {
	if n > maxItems {
		panic(fmt.Errorf("team: a loop of %d items, above the limit of %d", n, maxItems))
	}
	t.running.Lock()
	defer t.running.Unlock()
	if n <= grain {
		if n > 0 {
			job.Do(0, 0, n)
		}
		return
	}
	t.job = job
	t.left.Store(int64(n))
	wanted := min(len(t.workers), (n+grain-1)/grain)
	shares := wanted
	if inOrder {
		shares = 1
	}
	for i := range shares {
		t.workers[i].share.Store(share{i * n / shares, (i + 1) * n / shares, grain, inOrder}.pack())
	}
	t.announce(wanted)
	t.work(0)
	t.workers[0].await(func() bool { return t.left.Load() == 0 })
}

// announce lets spinning workers see a new loop, and wakes the parked ones among the first few.
func (t *Team) announce(workers int) {
	t.started.Add(1)
	for i := 1; i < workers; i++ {
		t.workers[i].unpark()
	}
}

func (t *Team) help(self int) {
	for {
		seen := t.started.Load()
		if t.closed.Load() {
			return
		}
		t.work(self)
		t.workers[self].await(func() bool { return t.started.Load() != seen })
	}
}

// work does items until none is left to claim.
func (t *Team) work(self int) {
	done := 0
	for i := range t.workers {
		owner := &t.workers[(self+i)%len(t.workers)]
		for {
			first, end := owner.claim(i == 0)
			if first == end {
				break
			}
			t.job.Do(self, first, end)
			done += end - first
		}
	}
	if done > 0 && t.left.Add(int64(-done)) == 0 {
		t.workers[0].unpark()
	}
}

// claim takes some items of w's share. The range is empty if there are none.
func (w *worker) claim(own bool) (first, end int) {
	for {
		word := w.share.Load()
		s := unpack(word)
		switch {
		case s.first == s.end:
			return 0, 0
		case own || s.inOrder:
			first, end = s.first, min(s.first+s.grain, s.end)
			s.first = end
		default:
			first, end = s.end-min(s.grain, (s.end-s.first+1)/2), s.end
			s.end = first
		}
		if w.share.CompareAndSwap(word, s.pack()) {
			return first, end
		}
	}
}

// Yield offers the caller's core to any other thread.
func Yield() {
	_, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) // It cannot fail.
}

// await returns once ready is true. Whoever makes it true calls unpark afterwards.
func (w *worker) await(ready func() bool) {
	if ready() {
		return
	}
	start := time.Now()
	for waited := time.Duration(0); waited < parkTime; waited = time.Since(start) {
		if waited > spinTime {
			Yield()
		}
		for range 64 {
			if ready() {
				return
			}
		}
	}
	for !ready() {
		w.parked.Store(true)
		// If the flag is no longer ours to clear, a wake-up is on its way and must be consumed.
		if !ready() || !w.parked.CompareAndSwap(true, false) {
			<-w.wake
		}
	}
}

func (w *worker) unpark() {
	if w.parked.Load() && w.parked.CompareAndSwap(true, false) {
		w.wake <- struct{}{}
	}
}
