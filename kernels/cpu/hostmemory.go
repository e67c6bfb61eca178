package cpu

import (
	"fmt"
	"runtime"

	"radish/kernels/cpu/internal/offheap"
)

func (e *engine) Offloaded() (int, error) { return e.offloads, nil }

func (e *engine) HostSlotBytes() int { return int(e.program.SlotBytes()) }

func (e *engine) ReadHostSlots(dst []byte, first int) error {
	return e.eachHostPart(dst, first, func(given, host []byte) { copy(given, host) })
}

func (e *engine) WriteHostSlots(src []byte, first int) error {
	return e.eachHostPart(src, first, func(given, host []byte) { copy(host, given) })
}

// eachHostPart pairs each pool's memory for some host slots with its part of their bytes.
func (e *engine) eachHostPart(bytes []byte, first int, visit func(given, host []byte)) error {
	slots, err := e.checker.CheckHostBytes(len(bytes), e.HostSlotBytes(), first)
	if err != nil {
		return fmt.Errorf("cpu: %w", err)
	}
	for _, p := range e.pools {
		host := offheap.Bytes(p.host.data[first*p.slotLength():][:slots*p.slotLength()])
		visit(bytes[:len(host)], host)
		bytes = bytes[len(host):]
	}
	return nil
}

// Arithmetic names the instruction set even in float32, since it decides the order of a value's elements.
func (e *engine) Arithmetic() []string {
	return []string{runtime.GOARCH, e.simd.Name, fmt.Sprintf("float32 %t", e.float32), fmt.Sprintf("fused %t", isFused(1+0x1p-12, -(1+0x1p-11)))}
}

// isFused takes a z that cancels the rounded square of x. It reports whether this build computes a product
// and a sum with one rounding, as Go does on arm64 and with GOAMD64=v3.
//
//go:noinline
func isFused(x, z float32) bool { return x*x+z != 0 }
