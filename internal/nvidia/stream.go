package nvidia

import (
	"runtime"
	"slices"
	"time"
)

// Stream is a queue of device work that does not wait for the default stream.
type Stream struct {
	context *Context
	driver  *library
	handle  uintptr
	err     error
	launch  launchRecord
	// Launches counts the kernels and cuBLASLt products queued or captured so far.
	Launches int
	// OneAtATime has the host wait for all earlier work before each launch. Nothing can then start
	// early, not even cuBLASLt's kernels. It is not for captures.
	OneAtATime bool
	// fenced is set from Fence until the next Launch.
	fenced bool
}

// Stream creates a stream.
func (a *Arena) Stream() *Stream {
	const nonBlocking = 1
	driver := a.context.driver
	return &Stream{context: a.context, driver: driver, handle: a.create(driver, "cuStreamCreate", "cuStreamDestroy_v2", nonBlocking)}
}

// Err returns the first failure. One on the device may not show until the next wait.
func (s *Stream) Err() error { return s.err }

// Fail records a failure of the caller's, unless err is nil or there already is one.
func (s *Stream) Fail(err error) {
	if s.err == nil {
		s.err = err
	}
}

// ForgetOutOfMemory makes the stream usable again if its failure was only a lack of memory. The
// work that it ignored meanwhile is lost.
func (s *Stream) ForgetOutOfMemory() {
	if IsOutOfMemory(s.err) {
		s.err = nil
	}
}

// Fence keeps the next kernel from starting early. It and all later kernels may then read what earlier
// ones wrote, even before their own waits.
func (s *Stream) Fence() { s.fenced = true }

func (s *Stream) beforeLaunch() {
	s.Launches++
	if s.OneAtATime {
		_ = s.Sync() // The stream keeps the error.
	}
}

//go:uintptrescapes
func (s *Stream) do(name string, args ...uintptr) {
	if s.err == nil {
		s.err = s.driver.call(name, args...)
	}
}

// Sync waits for all queued work.
func (s *Stream) Sync() error {
	s.pollOnRank("cuStreamQuery", s.handle)
	s.do("cuStreamSynchronize", s.handle)
	return s.err
}

// Write copies Go's memory to the device and waits for it. The driver does not promise to be done
// with unpinned memory any sooner, least of all on a card that can address it, such as GB10.
func (s *Stream) Write(to Ptr, from []byte) error {
	defer runtime.KeepAlive(from)
	s.Upload(to, from)
	return s.Sync()
}

// Read copies from the device to Go's memory and waits for it.
func (s *Stream) Read(to []byte, from Ptr) error {
	defer runtime.KeepAlive(to)
	s.Download(to, from)
	return s.Sync()
}

// Upload queues a copy from pinned memory, which is read when the copy runs.
func (s *Stream) Upload(to Ptr, from []byte) {
	if len(from) > 0 {
		s.do("cuMemcpyHtoDAsync_v2", uintptr(to), uintptr(pointer(&from[0])), uintptr(len(from)), s.handle)
	}
}

// Download queues a copy to pinned memory.
func (s *Stream) Download(to []byte, from Ptr) {
	if len(to) > 0 {
		s.do("cuMemcpyDtoHAsync_v2", uintptr(pointer(&to[0])), uintptr(from), uintptr(len(to)), s.handle)
	}
}

// Copy queues a copy within the device.
func (s *Stream) Copy(to, from Ptr, bytes int) {
	s.do("cuMemcpyDtoDAsync_v2", uintptr(to), uintptr(from), uintptr(bytes), s.handle)
}

// Fill queues the setting of every byte of a range.
func (s *Stream) Fill(to Ptr, value byte, bytes int) {
	s.do("cuMemsetD8Async", uintptr(to), uintptr(value), uintptr(bytes), s.handle)
}

// Event marks a point in a stream. One that was never recorded counts as reached.
type Event struct{ handle uintptr }

// The flags of an event.
const (
	timedEvent    = 0
	blockingEvent = 1
	untimedEvent  = 2
)

func (a *Arena) event(flags uintptr) Event {
	return Event{a.create(a.context.driver, "cuEventCreate", "cuEventDestroy_v2", flags)}
}

// Event creates an event whose Await spins. That takes a core, and returns the soonest.
func (a *Arena) Event() Event { return a.event(untimedEvent) }

// BlockingEvent creates an event whose Await sleeps.
func (a *Arena) BlockingEvent() Event { return a.event(untimedEvent | blockingEvent) }

// Record moves the event to the present end of the stream.
func (s *Stream) Record(e Event) { s.do("cuEventRecord", e.handle, s.handle) }

// After holds later work back until the event, as it is recorded now, is reached.
func (s *Stream) After(e Event) { s.do("cuStreamWaitEvent", s.handle, e.handle, 0) }

// Await blocks the host until the event is reached.
func (s *Stream) Await(e Event) error {
	s.pollOnRank("cuEventQuery", e.handle)
	s.do("cuEventSynchronize", e.handle)
	return s.err
}

// Reached reports, without blocking, whether the event is reached.
func (s *Stream) Reached(e Event) bool {
	if s.err != nil {
		return false
	}
	err := s.driver.call("cuEventQuery", e.handle)
	if !hasStatus(err, statusNotReady) {
		s.err = err
	}
	return err == nil
}

// Graph is recorded work that is launched as one.
type Graph struct{ handle uintptr }

// Capture records what queue puts on the stream, without running it. Failures go to the stream.
func (a *Arena) Capture(s *Stream, queue func()) Graph {
	const threadLocal = 1
	s.do("cuStreamBeginCapture_v2", s.handle, threadLocal)
	if s.err != nil {
		return Graph{}
	}
	queue()
	var graph uintptr
	s.Fail(s.driver.call("cuStreamEndCapture", s.handle, uintptr(pointer(&graph))))
	if graph == 0 {
		return Graph{}
	}
	executable := a.create(s.driver, "cuGraphInstantiateWithFlags", "cuGraphExecDestroy", graph, 0)
	s.Fail(a.err)
	s.Fail(s.driver.call("cuGraphDestroy", graph))
	s.do("cuGraphUpload", executable, s.handle)
	return Graph{executable}
}

// Replay queues a graph.
func (s *Stream) Replay(g Graph) { s.do("cuGraphLaunch", g.handle, s.handle) }

// Time returns the shortest of several runs of what queue puts on the stream, after one run that is
// not timed. All runs are queued before any is waited for: on an idle card, the time between two
// events would include the host's launch. Replaying them from a graph keeps that out even if the
// work is shorter than its launch.
func (c *Context) Time(s *Stream, runs int, fromGraph bool, queue func()) (time.Duration, error) {
	arena := c.NewArena()
	defer arena.Close()
	marks := make([]Event, runs+1)
	for i := range marks {
		marks[i] = arena.event(timedEvent)
	}
	s.Fail(arena.err)
	if fromGraph {
		graph := arena.Capture(s, queue)
		queue = func() { s.Replay(graph) }
	}
	for _, mark := range marks {
		queue()
		s.Record(mark)
	}
	if err := s.Sync(); err != nil {
		return 0, err
	}
	milliseconds := make([]float32, runs)
	for run := range runs {
		s.do("cuEventElapsedTime", uintptr(pointer(&milliseconds[run])), marks[run].handle, marks[run+1].handle)
	}
	return max(time.Duration(slices.Min(milliseconds)*float32(time.Millisecond)), 1), s.err
}
