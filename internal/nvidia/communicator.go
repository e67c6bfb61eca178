package nvidia

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"radish/internal/compute"
)

// Communicator queues one rank's collectives on one stream, which keeps their failures.
//
// It follows the rules of NCCL's manual for a communicator that can be aborted:
//   - It does not block. After each call it polls until NCCL has reached the stream.
//   - No thread is inside a call when ncclCommAbort begins.
//   - The context's waits poll too, because a collective whose peer is lost never ends.
//
// An aborted collective ends without an error, and with a wrong result. So every wait that ends after
// an abort fails.
type Communicator struct {
	compute.Membership
	nccl   *NCCL
	stream *Stream

	life  context.Context
	abort context.CancelCauseFunc
	// released is closed when ncclCommAbort has returned.
	released chan struct{}
	// drains waits, once, for the work that was queued before an abort, and reports whether that ended.
	drains func() bool

	// mu is held during each call of NCCL. handle is 0 after an abort.
	mu     sync.Mutex
	handle uintptr
}

// leavingTime bounds each of the two waits on the way out: for the stream, and for ncclCommAbort.
const leavingTime = 5 * time.Second

// Join makes the context a rank, and waits for the other ranks. Cancelling life aborts the communicator.
// Disconnect follows, even if Join fails.
func (c *Context) Join(life context.Context, nccl *NCCL, s *Stream, m compute.Membership) (*Communicator, error) {
	var id uniqueID
	if len(m.GroupID) != len(id.bytes) {
		return nil, fmt.Errorf("NCCL's id of a group has %d bytes, not %d", len(id.bytes), len(m.GroupID))
	}
	copy(id.bytes[:], m.GroupID)
	comm := &Communicator{Membership: m, nccl: nccl, stream: s, released: make(chan struct{})}
	comm.life, comm.abort = context.WithCancelCause(life)
	comm.drains = sync.OnceValue(comm.drain)
	c.comm = comm
	status := nccl.initRank(&comm.handle, int32(m.Ranks), id, int32(m.Rank), nonblockingConfig())
	err := nccl.errorOf("ncclCommInitRankConfig", status)
	context.AfterFunc(comm.life, comm.release)
	return comm, comm.complete(err)
}

// release runs on a goroutine of its own. ncclCommAbort ends the collectives at once, but returns only when
// the graphs that hold some have been destroyed.
func (c *Communicator) release() {
	defer close(c.released)
	c.mu.Lock()
	handle := c.handle
	c.handle = 0
	c.mu.Unlock()
	if handle != 0 {
		_ = c.nccl.call("ncclCommAbort", handle) // Nothing more can be done.
	}
}

// Disconnect ends a rank's part in its group. It comes before the rank's stream is destroyed. It aborts,
// because ncclCommDestroy would wait for the other ranks.
func (c *Context) Disconnect() {
	if c.comm != nil {
		c.comm.abort(errors.New("the rank has been closed"))
		c.comm.drains()
	}
}

// awaitRelease reports whether NCCL has let go of the context.
func (c *Communicator) awaitRelease() bool {
	select {
	case <-c.released:
		return true
	case <-time.After(leavingTime):
		return false
	}
}

func (c *Communicator) drain() bool {
	s := c.stream
	for began := time.Now(); time.Since(began) < leavingTime; pause(time.Since(began)) {
		if !hasStatus(s.driver.call("cuStreamQuery", s.handle), statusNotReady) {
			return true
		}
	}
	return false
}

var errStuck = errors.New("a kernel or NCCL does not end, so the card cannot be released")

// isStuck reports whether a rank has a kernel that not even the abort has ended. Releasing anything would
// then wait for ever, so that is left to the process's exit.
func (c *Context) isStuck() bool {
	return c.comm != nil && c.comm.life.Err() != nil && !c.comm.drains()
}

// Watch aborts the communicator unless stop is called within the time-out. It is for calls that may block
// behind a collective, as a launch does when the driver's queue is full.
func (c *Communicator) Watch() (stop func() bool) {
	return time.AfterFunc(c.Timeout, func() {
		c.abort(fmt.Errorf("it has waited %v for its card or for another rank; if they are only slow, raise --dist-timeout", c.Timeout))
	}).Stop
}

// Await polls until something is done. It fails if the communicator does, or on the time-out.
func (c *Communicator) Await(isDone func() (bool, error)) error {
	defer c.Watch()()
	for began := time.Now(); ; pause(time.Since(began)) {
		done, err := isDone()
		if !done && err == nil {
			_, err = c.isSettled()
		}
		if err != nil {
			c.abort(err)
		}
		if err := context.Cause(c.life); err != nil || done {
			return err
		}
	}
}

// pause comes between two polls. After a millisecond it sleeps, for 1% of the wait so far. No sleep is
// much shorter than 50 µs, and time.Sleep could take a whole millisecond.
func pause(waited time.Duration) {
	if waited < time.Millisecond {
		return
	}
	timeout := unix.NsecToTimeval(min(waited/100, 10*time.Millisecond).Nanoseconds())
	_, _ = unix.Select(0, nil, nil, nil, &timeout) // An interrupted pause is only shorter.
}

// isSettled reports whether NCCL has finished the last call, and any failure that it has found since.
func (c *Communicator) isSettled() (settled bool, err error) {
	err = c.withHandle(func(handle uintptr) error {
		var state int32
		if err := c.nccl.call("ncclCommGetAsyncError", handle, uintptr(pointer(&state))); err != nil {
			return err
		}
		settled = state == 0
		return c.nccl.errorOf("NCCL", state)
	})
	return settled, err
}

func (c *Communicator) withHandle(calls func(handle uintptr) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := context.Cause(c.life); err != nil {
		return err
	}
	return calls(c.handle)
}

// complete takes the error of a call, and waits until NCCL has finished that call.
func (c *Communicator) complete(err error) error {
	if err != nil {
		c.abort(err)
		return err
	}
	return c.Await(c.isSettled)
}

// queue counts as one launch. The next kernel does not start early: NCCL may follow its own with other
// nodes in a graph, and dependent launch is only for a kernel that directly follows a kernel.
func (c *Communicator) queue(calls func(handle uintptr) error) {
	s := c.stream
	s.beforeLaunch()
	if s.err == nil {
		s.err = c.complete(c.withHandle(calls))
	}
	s.Fence()
}

// AllReduce queues the sum over all ranks, in place. With more than two, its order is NCCL's choice.
func (c *Communicator) AllReduce(values Ptr, count int, datum Datum) {
	c.queue(func(handle uintptr) error {
		return c.nccl.call("ncclAllReduce", uintptr(values), uintptr(values), uintptr(count), uintptr(datum), ncclSum, handle, c.stream.handle)
	})
}

// AllGather queues the copy of each rank's bytes to its place in `to`, on every rank. `from` is outside
// `to`, or is this rank's place.
func (c *Communicator) AllGather(to, from Ptr, bytes int) {
	c.queue(func(handle uintptr) error {
		return c.nccl.call("ncclAllGather", uintptr(from), uintptr(to), uintptr(bytes), uintptr(Byte), handle, c.stream.handle)
	})
}

// AllToAll queues the copy of slice j of rank i's `from` to slice i of rank j's `to`. NCCL has had a call
// of its own for this only since 2.28.
func (c *Communicator) AllToAll(to, from Ptr, sliceBytes int) {
	c.queue(func(handle uintptr) error {
		if err := c.nccl.call("ncclGroupStart"); err != nil {
			return err
		}
		var err error
		transfer := func(name string, buffer Ptr, peer int) error {
			return c.nccl.call(name, uintptr(buffer.Add(peer*sliceBytes)), uintptr(sliceBytes), uintptr(Byte), uintptr(peer), handle, c.stream.handle)
		}
		for peer := 0; peer < c.Ranks && err == nil; peer++ {
			err = cmp.Or(transfer("ncclSend", from, peer), transfer("ncclRecv", to, peer))
		}
		return cmp.Or(err, c.nccl.call("ncclGroupEnd"))
	})
}

// pollOnRank comes before a wait for a stream or an event. On a rank it does the waiting, with the query.
func (s *Stream) pollOnRank(query string, handle uintptr) {
	if s.err != nil || s.context.comm == nil {
		return
	}
	s.err = s.context.comm.Await(func() (bool, error) {
		err := s.driver.call(query, handle)
		if hasStatus(err, statusNotReady) {
			return false, nil
		}
		return true, err
	})
}
