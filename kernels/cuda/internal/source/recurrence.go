package source

import (
	"radish/internal/compute/program"
	"radish/internal/nvidia"
)

const (
	// ConvolveRows is the most rows of a Stretch.
	ConvolveRows = 16
	// RecurColumns is how many columns of the values a block of recur takes.
	RecurColumns = 64
)

// Recurrent is the kernels that use a state.
type Recurrent struct{ Convolve, Recur *nvidia.Kernel }

// Recurrent loads them for states in a home whose planes have so many bytes for each slot.
func (l *Library) Recurrent(r *program.Recurrence, pieceBytes int) (k Recurrent, err error) {
	constants := defines{"KEY_SIZE": r.KeySize, "PIECE_BYTES": pieceBytes}
	if err := l.load("convolve.cu", constants.with("CONVOLVE_ROWS", ConvolveRows), request{&k.Convolve, "convolve", 256, 0}); err != nil {
		return k, err
	}
	// A thread may have all the registers that it can address.
	const residentThreads = 256
	threads := r.KeySize
	constants = constants.with("VALUE_SIZE", r.ValueSize).with("DELTA", int(Bit(r.Delta))).with("RESIDENT_BLOCKS", residentThreads/threads)
	err = l.load("recur.cu", constants, request{&k.Recur, "recur", threads, 0})
	return k, err
}

// Pointwise is the kernels of cu/pointwise.cu.
type Pointwise struct{ Apply, GatedNorm, Tap *nvidia.Kernel }

// Pointwise loads them.
func (l *Library) Pointwise() (k Pointwise, err error) {
	err = l.load("pointwise.cu", nil, request{&k.Apply, "pointwise", 256, 0}, request{&k.GatedNorm, "gated_norm", 256, 0},
		request{&k.Tap, "tap", 256, 0})
	return k, err
}

// Run is one sequence's rows.
type Run struct {
	FirstRow, Rows   int32
	From             int32
	FirstStop, Stops int32
	_                [3]int32
}

// NoState marks a Run that starts at position 0, and the Stop after drafts.
const NoState = -1

// Stop is a state that a Run writes.
type Stop struct{ End, List int32 }

// Stretch is some rows of a Run.
type Stretch struct{ Run, First int32 }

// RecurrentWork locates the lists of those three, and of the drafts, in the upload.
type RecurrentWork struct {
	RunCount, StretchCount, DraftCount                     int32
	RunsOffset, StopsOffset, StretchesOffset, DraftsOffset int32
	_                                                      int32
}

// States says where one layer's part of the states is.
type States struct {
	Planes, Lists             nvidia.Ptr
	Slots, Reciprocal, Offset uint32
	_                         int32
}

// ConvolveArgs is the argument of convolve.
type ConvolveArgs struct {
	To, From, Weights, Bias, Work nvidia.Ptr
	DraftInputs                   nvidia.Ptr
	States                        States
	Channels, FromStride          int32
	QueryChannels, UnitChannels   int32
}

// RecurArgs is the argument of recur.
type RecurArgs struct {
	To, Queries, Keys, Values            nvidia.Ptr
	Steps, Strengths                     nvidia.Ptr
	StepBias, LogRates, Skips, Work      nvidia.Ptr
	DraftGates                           nvidia.Ptr
	States                               States
	Channels, StepStride, StrengthStride int32
	Heads, Group                         int32
	_                                    int32
}

// PointwiseArgs is the argument of pointwise.
type PointwiseArgs struct {
	To, From          nvidia.Ptr
	Quads, FromStride int32
	Function          program.Function
	_                 int32
}

// TapArgs is the argument of tap.
type TapArgs struct {
	To, From        nvidia.Ptr
	Quads, ToStride int32
}

// GatedNormArgs is the argument of gated_norm.
type GatedNormArgs struct {
	Values, Gates, Weights   nvidia.Ptr
	Groups, GroupQuads       int32
	GateStride, WeightStride int32
	GatesFirst               int32
	Epsilon                  float32
}
