package fake

import (
	"encoding/binary"
	"errors"
	"slices"
)

const cellBytes = 16

// Offloaded implements step.HostMemory. A store ends at once.
func (m *Model) Offloaded() (int, error) { return m.stores, nil }

// HostSlotBytes implements step.HostMemory.
func (m *Model) HostSlotBytes() int { return cellBytes }

// ReadHostSlots implements step.HostMemory. It fails after a store that did.
func (m *Model) ReadHostSlots(dst []byte, first int) error {
	slots, err := m.checker.CheckHostBytes(len(dst), cellBytes, first)
	if err != nil {
		return err
	}
	if slices.Contains(m.host[first:][:slots], lost) {
		return errors.New("fake: the slots were not stored")
	}
	for i, c := range m.host[first:][:slots] {
		binary.LittleEndian.PutUint32(dst[i*cellBytes:], uint32(c.token))
		binary.LittleEndian.PutUint32(dst[i*cellBytes+4:], uint32(c.part))
		binary.LittleEndian.PutUint64(dst[i*cellBytes+8:], c.prefix)
	}
	return nil
}

// WriteHostSlots implements step.HostMemory.
func (m *Model) WriteHostSlots(src []byte, first int) error {
	slots, err := m.checker.CheckHostBytes(len(src), cellBytes, first)
	for i := range slots {
		m.host[first+i] = cell{
			token:  int32(binary.LittleEndian.Uint32(src[i*cellBytes:])),
			part:   part(binary.LittleEndian.Uint32(src[i*cellBytes+4:])),
			prefix: binary.LittleEndian.Uint64(src[i*cellBytes+8:]),
		}
	}
	return err
}
