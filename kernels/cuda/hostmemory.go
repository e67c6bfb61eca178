package cuda

import "fmt"

func (e *engine) Offloaded() (int, error) {
	t := e.tier
	if t == nil {
		return 0, nil
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	for i, count := range t.completes {
		if count > t.offloaded && t.stream.Reached(t.drained[i]) {
			t.offloaded = count
		}
	}
	return t.offloaded, e.tierErr()
}

func (e *engine) HostSlotBytes() int { return e.slotBytes() }

func (e *engine) ReadHostSlots(dst []byte, first int) error {
	memory, err := e.hostMemory(len(dst), first)
	copy(dst, memory)
	return err
}

func (e *engine) WriteHostSlots(src []byte, first int) error {
	memory, err := e.hostMemory(len(src), first)
	copy(memory, src)
	return err
}

// hostMemory returns so many bytes of the host tier, from a slot on.
func (e *engine) hostMemory(bytes, first int) ([]byte, error) {
	slots, err := e.checker.CheckHostBytes(bytes, e.slotBytes(), first)
	if err != nil || slots == 0 {
		return nil, err
	}
	return e.tier.memory[first*e.slotBytes():][:bytes], nil
}

// Arithmetic leaves out graphs and dependent launch, which change no bit, and the head, which writes no slot.
func (e *engine) Arithmetic() []string {
	facts := []string{"kernels " + e.device.library.Identity}
	for _, plan := range e.compiled.plans() {
		if e.compiled.head == nil || plan != e.compiled.head.plan {
			facts = append(facts, fmt.Sprintf("product %s", plan.Arithmetic()))
		}
	}
	return facts
}
