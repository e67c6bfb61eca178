// Package ranks makes one compute.Device of several, each of which runs its part of a program.
//
// A Group is that device. It turns each of its methods into a Call, and sends that to every Rank. Calls and
// replies are plain data, so a rank may be on another machine. Local is a rank in this process.
//
// Invariants:
//   - Every rank gets the calls that can wait for other ranks, in one order and with equal arguments.
//   - A call names programs, weights and operations by number. All ranks' parts of a program have the same
//     structure, so a number means the same to each.
//   - When such a call fails on one rank, the group aborts all, so that none waits for it.
package ranks

import (
	"errors"
	"time"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/step"
	"radish/kernels"
)

// Rank is one device of a group, as the group drives it.
type Rank interface {
	// Send queues a call, and does not wait for it. Calls run in order. Each gets exactly one reply, through
	// done, from any goroutine and in the same order. A rank that is lost answers with a Failure. A call whose
	// method RunsBeside is the exception: any goroutine may send it, and it keeps no order with the others.
	//
	// All ranks share the call, and none changes it. The group leaves it unchanged until the reply, and
	// leaves a step's batch and adjustments unchanged until the reply to its Wait. It may keep the reply,
	// apart from a Result, which is valid until the rank's next call.
	Send(call *Call, done func(*Reply))
	// Abort is compute.Joiner's. It does not queue behind the calls.
	Abort(cause error)
	// Close waits for the calls that were sent, and releases the engines and the device.
	Close() error
}

// Method says what a call asks for.
type Method uint8

// The methods. Most are those of compute.Device, compute.Engine and their optional interfaces. Each
// comment gives the fields of the call, and after an arrow those of the reply.
const (
	Info          Method = iota // → Info
	Memory                      // → Memory, HostMemory
	Ceilings                    // → Ceilings
	InputRounding               // Format → Rounding
	NewGroupID                  // → Bytes; only to rank 0
	Join                        // Bytes, Ranks, Timeout

	// Divide makes the rank's part of the program with that name. The parts are numbered in the order of these calls.
	Divide       // Name, Ranks, ExpertRanks
	CheckKernels // Program
	Load         // Program, Indexes (one, among its Weights)
	Tune         // Program, Rows, Bytes (rank 0's tuning, for the others) → Warnings, Bytes

	// Start gives the new engine the number in Engine.
	Start       // Program, Engine, Capacity, IsUntimed → Facts, Arithmetic, Count (HostSlotBytes)
	CloseEngine // Engine
	CheckSteps  // Engine

	Forward   // Engine, Batch
	Sample    // Engine, Adjustments
	Wait      // Engine → Result, of which only rank 0 gives more than Tokens and KeptDrafts
	Offload   // Engine, Slots, HostSlots
	Restore   // Engine, Slots, HostSlots
	Restored  // Engine → Count
	Offloaded // Engine → Count

	ReadHostSlots  // Engine, FirstSlot, Rows (the number of slots) → Bytes
	WriteHostSlots // Engine, FirstSlot, Bytes

	Write // Engine, Tensor, Values
	Read  // Engine, Tensor, Rows → Values; only to rank 0
	Run   // Engine, Batch, Indexes (among its program's Ops)
)

// RunsBeside reports whether a call runs beside the others, even during a step.
func (m Method) RunsBeside() bool { return m == ReadHostSlots || m == WriteHostSlots }

// Call is one request to a rank. It has only the fields that its method uses.
type Call struct {
	Method          Method
	Program, Engine int

	Name               string
	Ranks, ExpertRanks int
	Timeout            time.Duration
	Bytes              []byte
	Format             weight.Format
	Indexes            []int
	Rows               int
	Capacity           compute.Capacity
	IsUntimed          bool
	// whole spares a rank in the group's own process from building the program again.
	whole *program.Program

	Batch            *step.Batch
	Adjustments      []step.Adjustment
	Slots, HostSlots []int32
	FirstSlot        int

	Tensor program.Tensor
	Values []float32
}

// Reply is the answer to a call. If Failure is set, nothing else is.
type Reply struct {
	Failure *Failure

	Info   kernels.Info
	Memory kernels.Memory
	// HostMemory is that of the rank's machine. Its sizes are zero if they are not known.
	HostMemory HostMemory
	Ceilings   kernels.Ceilings
	Rounding   float64
	Bytes      []byte
	Warnings   []string
	Facts      []kernels.Fact
	Arithmetic []string
	Result     *step.Result
	Count      int
	Values     []float32
}

// HostMemory describes a machine's memory.
type HostMemory struct {
	TotalBytes, AvailableBytes int64
	// Ranks counts the ranks that share it.
	Ranks int
}

// Failure is an error as plain data. It keeps the kinds that package compute names.
type Failure struct {
	Text                   string
	IsOutOfMemory, IsFault bool
	// IsPool marks a compute.PoolError.
	IsPool       bool
	FittingSlots int
}

// FailureOf returns nil for no error.
func FailureOf(err error) *Failure {
	if err == nil {
		return nil
	}
	f := &Failure{Text: err.Error(), IsOutOfMemory: errors.Is(err, compute.ErrOutOfMemory), IsFault: errors.Is(err, compute.ErrFault)}
	if pool, isPool := errors.AsType[*compute.PoolError](err); isPool {
		f.IsPool = true
		f.FittingSlots = pool.FittingSlots
	}
	return f
}

// Err is the inverse of FailureOf.
func (f *Failure) Err() error {
	switch {
	case f == nil:
		return nil
	case f.IsPool:
		return &compute.PoolError{FittingSlots: f.FittingSlots, Err: failed{f}}
	}
	return failed{f}
}

type failed struct{ failure *Failure }

func (f failed) Error() string { return f.failure.Text }

func (f failed) Is(kind error) bool {
	return kind == compute.ErrOutOfMemory && f.failure.IsOutOfMemory || kind == compute.ErrFault && f.failure.IsFault
}
