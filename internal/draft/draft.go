// Package draft has the drafters that run a model of their own beside the target, on the same device.
//
// The two engines share their slot numbers, so a slot is a token's KV in both. The tree and the tiers
// then cache both, and know nothing of it.
//
// Invariants:
//   - Nothing here changes what the target computes. A mistake can only make drafts worse.
//   - The drafter's part of a slot may be missing, since the drafter does no work that nobody asks for.
//     A slot's mark says whether it is there, and the drafter attends only to slots where it is.
//   - Whatever writes the target's part of a slot also sets its mark: a step, or a load from a tier.
package draft

import (
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// Method says how a model drafts.
type Method int

// The methods.
const (
	// Standalone is a whole model, which drafts a token in each step.
	Standalone Method = iota
	// MTP is a head that drafts a token in each step, from the hidden state before it.
	MTP
	// Block drafts all its tokens in one step, as DFlash does.
	Block
)

// Model is a drafter that has not been started. A nil one stands for none, and costs nothing.
type Model struct {
	Method Method
	// Program has no window cache. Unless the method is Standalone, it imports what the target's exports.
	Program *program.Program
	// MaskToken fills the places of a Block's drafts.
	MaskToken int32
}

// OwnWeights lists the weights that it does not share with the target.
func (m *Model) OwnWeights(target *program.Program) []weight.Weight {
	if m == nil {
		return nil
	}
	shared := target.Weights()
	return slices.DeleteFunc(m.Program.Weights(), func(w weight.Weight) bool { return slices.Contains(shared, w) })
}

// WeightBytes returns the size of those on a device.
func (m *Model) WeightBytes(target *program.Program) (bytes int64) {
	for _, w := range m.OwnWeights(target) {
		bytes += w.DeviceBytes()
	}
	return bytes
}

// SlotBytes returns its part of a slot.
func (m *Model) SlotBytes() int64 {
	if m == nil {
		return 0
	}
	return m.Program.SlotBytes()
}

// WorkspaceBytes bounds what it takes beside a target of some capacity, apart from weights and the pool.
func (m *Model) WorkspaceBytes(device compute.Sizer, target compute.Capacity) int64 {
	if m == nil {
		return 0
	}
	own := m.Capacity(target)
	return device.WorkspaceBytes(m.Program, own) + int64(own.PoolSlots-target.PoolSlots)*m.SlotBytes()
}

// HostBytes bounds the hidden states that pass through the host's memory, in float32.
func (m *Model) HostBytes(target compute.Capacity) int64 {
	if m == nil {
		return 0
	}
	// Two steps may be open in each engine, and a buffer that grows may end up a quarter too large.
	const buffers, bytesPerValue = 4, 4
	rows := buffers*target.MaxRows*5/4 + target.Lanes
	return int64(rows) * int64(m.Program.ImportCols()) * bytesPerValue
}

// Capacity returns that of its engine. Its recurrent states, if it has any, follow the slots that it shares.
func (m *Model) Capacity(target compute.Capacity) compute.Capacity {
	own := target
	own.DraftRows = 0
	own.PoolSlots += stateCount(target.Lanes) * m.Program.StepCaches().StateSlots
	return own
}

// Start starts both programs, whose weights have been loaded.
func (m *Model) Start(device compute.Device, target *program.Program, capacity compute.Capacity) (*Pair, error) {
	if m.Program.StepCaches().WindowSlots > 0 || m.Program.ImportCols() != target.ExportCols() || (m.Method == Standalone) != (target.ExportCols() == 0) {
		return nil, errors.New("the drafter's program has a window cache, or does not import what the target's exports")
	}
	slotBytes := target.SlotBytes() + m.SlotBytes()
	targetEngine, err := device.Start(target, capacity)
	if err != nil {
		return nil, forBoth(err, 0, target.SlotBytes(), slotBytes)
	}
	own, err := device.Start(m.Program, m.Capacity(capacity))
	if err != nil {
		err = forBoth(err, int64(capacity.PoolSlots)*target.SlotBytes(), m.SlotBytes(), slotBytes)
		_ = targetEngine.Close() // The first error is the one that explains.
		return nil, fmt.Errorf("the draft model: %w", err)
	}
	return newPair(m, targetEngine, own, capacity), nil
}

// forBoth restates one engine's compute.PoolError in slots of the pair. The other engine's pool held otherBytes.
func forBoth(err error, otherBytes, partBytes, slotBytes int64) error {
	if refusal, isPool := errors.AsType[*compute.PoolError](err); isPool {
		refusal.FittingSlots = int((otherBytes + int64(refusal.FittingSlots)*partBytes) / slotBytes)
	}
	return err
}
