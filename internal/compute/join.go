package compute

import "time"

// Joiner is a Device that can become one rank of a group, and then run a program whose Rank is that one.
// It can still run whole programs, by itself. Each rank has a thread of its own.
//
// Only Join, an engine's steps, Probe.Run and CheckSteps may wait for other ranks. The group makes those calls
// on all ranks, in one order and with equal arguments. Load, Tune, Start, Close and the host tier never wait
// for another rank, since they may fail on one rank alone: Start is then tried again with a smaller pool.
type Joiner interface {
	// NewGroupID is called on rank 0. The result is plain bytes, which all ranks pass to Join.
	NewGroupID() ([]byte, error)
	// Join waits until all ranks have joined. It is called once, before any weight is loaded. It makes
	// the connections and takes the memory that the collective operations need, so the pool is sized afterwards.
	Join(m Membership) error
	// Abort ends any wait for other ranks, now or later, with an error that wraps the cause. It is the one
	// method that any goroutine may call, at any time and more than once. Only Close is of use afterwards.
	Abort(cause error)
}

// Membership is a device's place in a group.
type Membership struct {
	GroupID     []byte
	Rank, Ranks int
	// Timeout bounds each wait for other ranks. A wait that outlasts it aborts the device.
	Timeout time.Duration
}

// TuningSharer is a Tuner whose choices another device of its kind can take. Ranks repeat some products,
// such as a router's, and must get the same bits from them. So rank 0 tunes first, and the others follow it.
type TuningSharer interface {
	// Tuning returns all that Tune has measured so far, and whatever else decides which kernels or
	// steps the device runs.
	Tuning() ([]byte, error)
	// UseTuning makes the next Tune time nothing, and choose as the other device did.
	UseTuning(tuning []byte) error
}
