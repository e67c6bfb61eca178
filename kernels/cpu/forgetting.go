package cpu

import (
	"radish/internal/compute"
	"radish/internal/step"
	"radish/kernels/cpu/internal/offheap"
)

// This file finds windows and states in the slots of the program's home.

// windowTable holds the window slots of each lane's latest positions, as [lane][a token's slot][ring].
type windowTable struct {
	step.Caches
	slots []int32
	// ring is a power of two.
	ring int
}

func (w *windowTable) allocate(e *engine, a *allocator) {
	w.Caches = e.program.StepCaches()
	if w.WindowSlots > 0 {
		w.ring = e.capacity.WindowRing(w.Caches)
		w.slots = allocate[int32](a, e.capacity.Lanes*w.WindowSlots*w.ring)
	}
}

// at returns the entry for one of a position's window slots.
func (w *windowTable) at(lane int32, slot, position int) *int32 {
	return &w.slots[(int(lane)*w.WindowSlots+slot)*w.ring+position&(w.ring-1)]
}

func (w *windowTable) update(seq *step.Seq) {
	if w.WindowSlots == 0 {
		return
	}
	position, slots := compute.VisibleWindowSlots(seq, w.Caches)
	for ; len(slots) > 0; position++ {
		for i, slot := range slots[:w.WindowSlots] {
			*w.at(seq.Lane, i, position) = slot
		}
		slots = slots[w.WindowSlots:]
	}
}

// readState fills dst from so many bytes into a state, or with zeros if there are no slots.
func (p *pool) readState(dst []byte, slots []int32, offset int) {
	if slots == nil {
		clear(dst)
		return
	}
	for len(dst) > 0 {
		n := copy(dst, p.stateRun(slots, offset, len(dst)))
		dst, offset = dst[n:], offset+n
	}
}

// writeState does nothing if there are no slots.
func (p *pool) writeState(src []byte, slots []int32, offset int) {
	for slots != nil && len(src) > 0 {
		n := copy(p.stateRun(slots, offset, len(src)), src)
		src, offset = src[n:], offset+n
	}
}

// stateRun returns up to so many bytes of a state, from an offset on, as far as they lie together. A state
// fills the first plane of all its slots, then the second, and so on. Neighbouring slots so give long runs.
func (p *pool) stateRun(slots []int32, offset, most int) []byte {
	pieceBytes := 2 * p.slotStride
	piece, within := offset/pieceBytes, offset%pieceBytes
	plane, first := piece/len(slots), piece%len(slots)
	bytes := pieceBytes - within
	for i := first + 1; bytes < most && i < len(slots) && slots[i] == slots[i-1]+1 && slots[i]%slabSlots != 0; i++ {
		bytes += pieceBytes
	}
	start := plane*slabSlots*p.slotStride + p.offset(slots[first])
	return offheap.Bytes(p.data[start:])[within:][:min(bytes, most)]
}
