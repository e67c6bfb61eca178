package cpu

import (
	"crypto/rand"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/kernels/cpu/internal/simd"
	"radish/kernels/cpu/internal/team"
)

// CPU ranks are devices in one process, each with its own team of threads. In a collective operation each
// rank shows the others its rows, and they read and write those directly, between two barriers.

var _ compute.Joiner = (*device)(nil)

// forming has, by id, the groups that some rank has yet to join.
var forming = struct {
	sync.Mutex
	groups map[string]*group
}{groups: map[string]*group{}}

// barrierSpin is how long a rank that has a core to itself waits before it parks. Waking would take as long.
const barrierSpin = 200 * time.Microsecond

// group is what the ranks share.
type group struct {
	joined  int // guarded by forming
	arrived atomic.Int32
	// wake and shown have an entry for each rank.
	wake  []chan struct{}
	shown []simd.Rows
}

// member is a device's place in a group. Only its own thread uses it, apart from Abort.
type member struct {
	compute.Membership
	*group
	spins bool
	timer *time.Timer

	abortOnce sync.Once
	aborted   chan struct{}
	// cause is set before aborted is closed. err is set once a wait has failed, and no later one waits.
	cause, err error
}

func (d *device) NewGroupID() ([]byte, error) { return []byte(rand.Text()), nil }

func (d *device) Join(m compute.Membership) error {
	if d.member.group != nil || m.Rank < 0 || m.Rank >= m.Ranks || m.Timeout <= 0 {
		return fmt.Errorf("cpu: a device cannot join a second group, or be rank %d of %d with a time-out of %v", m.Rank, m.Ranks, m.Timeout)
	}
	threads := m.Ranks * d.team.Size()
	g, err := findGroup(m, threads)
	if err != nil {
		return err
	}
	d.member.Membership, d.member.group = m, g
	d.member.spins = threads <= availableThreads()
	d.member.timer = time.NewTimer(m.Timeout)
	if !d.member.barrier() {
		forming.Lock()
		defer forming.Unlock()
		delete(forming.groups, string(m.GroupID))
	}
	return d.member.err
}

func findGroup(m compute.Membership, threads int) (*group, error) {
	forming.Lock()
	defer forming.Unlock()
	id := string(m.GroupID)
	g := forming.groups[id]
	if g == nil {
		g = &group{shown: make([]simd.Rows, m.Ranks)}
		for range m.Ranks {
			g.wake = append(g.wake, make(chan struct{}, 1))
		}
		forming.groups[id] = g
		leaveSpareProcs(threads)
	}
	if len(g.wake) != m.Ranks {
		return nil, fmt.Errorf("cpu: the group has %d ranks, not %d", len(g.wake), m.Ranks)
	}
	g.joined++
	if g.joined == m.Ranks {
		delete(forming.groups, id)
	}
	return g, nil
}

// leaveSpareProcs raises GOMAXPROCS, if need be, to a little above a number of threads.
func leaveSpareProcs(threads int) {
	if runtime.GOMAXPROCS(0) < threads+spareProcs {
		runtime.GOMAXPROCS(threads + spareProcs)
	}
}

func (d *device) Abort(cause error) {
	d.member.abortOnce.Do(func() {
		d.member.cause = cause
		close(d.member.aborted)
	})
}

// barrier waits until all ranks have called it as often, and reports whether they did.
func (m *member) barrier() bool {
	if m.err != nil {
		return false
	}
	if int(m.arrived.Add(1)) == m.Ranks {
		m.arrived.Store(0)
		for _, wake := range m.wake {
			select {
			case wake <- struct{}{}:
			default: // That rank gave up at the last barrier.
			}
		}
	}
	wake := m.wake[m.Rank]
	for start := time.Now(); m.spins && len(wake) == 0 && time.Since(start) < barrierSpin; {
		team.Yield()
	}
	m.timer.Reset(m.Timeout)
	select {
	case <-wake:
		return true
	case <-m.aborted:
		m.err = fmt.Errorf("cpu: the group was aborted: %w", m.cause)
	case <-m.timer.C:
		m.err = fmt.Errorf("cpu: the other ranks did not answer within %v (--dist-timeout)", m.Timeout)
	}
	return false
}

// checkRank refuses a program that is another rank's.
func (d *device) checkRank(p *program.Program) error {
	if p.Rank.IsPart() && p.Rank != (program.Rank{Index: d.member.Rank, Count: d.member.Ranks}) {
		return errors.New("cpu: the program is the part of a rank that this device has not joined as")
	}
	return nil
}

// collective runs a job on each of some rows, while all ranks show theirs. After a failure it does nothing.
func (d *device) collective(shown simd.Rows, rows int, job team.Job) {
	m := &d.member
	if rows == 0 || m.err != nil {
		return
	}
	m.shown[m.Rank] = shown
	if m.barrier() {
		d.team.Run(rows, rowGrain, job)
		m.barrier()
	}
}

// bindReduce has each rank add up a run of the columns, and write the sums to all.
func (e *engine) bindReduce(op *program.Reduce) func() {
	const lineCols = 16 // No two ranks write to one cache line.
	t, m := e.tensors[op.Tensor], &e.member
	width := roundUp(ceilDiv(t.cols, m.Ranks), lineCols)
	from, to := min(m.Rank*width, t.cols), min((m.Rank+1)*width, t.cols)
	job := team.Func(func(_, first, end int) {
		for row := first; row < end && from < to; row++ {
			sum := m.shown[0].Row(row, to)[from:]
			for _, other := range m.shown[1:] {
				e.simd.Blend(sum, other.Row(row, to)[from:], 1, 1)
			}
			for _, other := range m.shown[1:] {
				copy(other.Row(row, to)[from:], sum)
			}
		}
	})
	return func() { e.collective(t.Rows, len(e.rows), job) }
}

func (e *engine) bindAllGather(op *program.AllGather) func() {
	dst, src := e.tensors[op.Dst], e.tensors[op.Src]
	job := e.gatherJob(dst, src.cols)
	return func() { e.collective(src.Rows, len(e.rows), job) }
}

// gatherJob puts the ranks' rows side by side in dst, as far as they fit.
func (e *engine) gatherJob(dst tensor, srcCols int) team.Job {
	return team.Func(func(_, first, end int) {
		for row := first; row < end; row++ {
			rest := dst.row(row)
			for _, src := range e.member.shown {
				rest = rest[copy(rest, src.Row(row, srcCols)):]
			}
		}
	})
}
