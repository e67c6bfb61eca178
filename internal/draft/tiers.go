package draft

import (
	"cmp"
	"fmt"
)

// Marks move with their slots, down to the bytes that the disk tier keeps. The drafter's part moves only where it is present.

// Offload implements step.HostTier.
func (p *Pair) Offload(slots, hostSlots []int32) error {
	if err := p.Engine.Offload(slots, hostSlots); err != nil {
		return err
	}
	for i, slot := range slots {
		p.hostMarks[hostSlots[i]] = p.marks[slot] & (present | saved)
	}
	return p.drafter.engine.Offload(p.presentAmong(slots, hostSlots))
}

// Restore implements step.HostTier.
func (p *Pair) Restore(slots, hostSlots []int32) error {
	if err := p.Engine.Restore(slots, hostSlots); err != nil {
		return err
	}
	for i, slot := range slots {
		p.marks[slot] = p.hostMarks[hostSlots[i]]
	}
	return p.drafter.engine.Restore(p.presentAmong(slots, hostSlots))
}

func (p *Pair) presentAmong(slots, hostSlots []int32) (presentSlots, presentHostSlots []int32) {
	p.moved, p.movedHostSlots = p.moved[:0], p.movedHostSlots[:0]
	for i, slot := range slots {
		if p.marks[slot]&present != 0 {
			p.moved = append(p.moved, slot)
			p.movedHostSlots = append(p.movedHostSlots, hostSlots[i])
		}
	}
	return p.moved, p.movedHostSlots
}

// Restored implements step.HostTier.
func (p *Pair) Restored() (int, error) { return least(p.Engine.Restored, p.drafter.engine.Restored) }

// Offloaded implements step.HostMemory.
func (p *Pair) Offloaded() (int, error) { return least(p.Engine.Offloaded, p.drafter.engine.Offloaded) }

// least returns how many moves both engines have completed.
func least(target, drafter func() (int, error)) (int, error) {
	ours, err := target()
	theirs, theirErr := drafter()
	return min(ours, theirs), cmp.Or(err, theirErr)
}

// HostSlotBytes implements step.HostMemory. The bytes are the target's, the drafter's, and a mark for each slot.
func (p *Pair) HostSlotBytes() int {
	return p.Engine.HostSlotBytes() + p.drafter.engine.HostSlotBytes() + 1
}

// ReadHostSlots implements step.HostMemory.
func (p *Pair) ReadHostSlots(dst []byte, first int) error {
	target, drafter, marks, err := p.cut(dst, first)
	if err != nil {
		return err
	}
	for i := range marks {
		marks[i] = byte(p.hostMarks[first+i])
	}
	return cmp.Or(p.Engine.ReadHostSlots(target, first), p.drafter.engine.ReadHostSlots(drafter, first))
}

// WriteHostSlots implements step.HostMemory.
func (p *Pair) WriteHostSlots(src []byte, first int) error {
	target, drafter, marks, err := p.cut(src, first)
	if err != nil {
		return err
	}
	for i, stored := range marks {
		p.hostMarks[first+i] = mark(stored) & (present | saved)
	}
	return cmp.Or(p.Engine.WriteHostSlots(target, first), p.drafter.engine.WriteHostSlots(drafter, first))
}

// cut divides the bytes of some host slots into their three parts.
func (p *Pair) cut(bytes []byte, first int) (target, drafter, marks []byte, err error) {
	slots := len(bytes) / p.HostSlotBytes()
	if len(bytes)%p.HostSlotBytes() != 0 || first < 0 || first+slots > len(p.hostMarks) {
		return nil, nil, nil, fmt.Errorf("%d bytes from host slot %d are not whole slots among the %d", len(bytes), first, len(p.hostMarks))
	}
	middle, end := slots*p.Engine.HostSlotBytes(), len(bytes)-slots
	return bytes[:middle], bytes[middle:end], bytes[end:], nil
}

// Arithmetic implements compute.Engine.
func (p *Pair) Arithmetic() []string {
	facts := append(p.Engine.Arithmetic(), fmt.Sprintf("drafter %d", p.model.Method))
	return append(facts, p.drafter.engine.Arithmetic()...)
}
