package fake

import (
	"errors"
	"slices"

	"radish/internal/step"
)

type tiers struct {
	host    []cell
	loads   []load
	tickets step.Ticket
	stores  int
}

type load struct {
	ticket step.Ticket
	slots  []int32
	cells  []cell
	failed bool
	polls  int
}

// lost is what a host slot holds after a store that failed.
var lost = cell{token: -1}

func (m *Model) beginTransfer(transfer step.Transfer) (fails bool, err error) {
	if m.forwarded != nil {
		return false, errors.New("fake: a transfer began between Forward and Sample")
	}
	fails = m.options.TransferFails != nil && m.options.TransferFails()
	return fails, m.checker.CheckMove(transfer.Slots, transfer.TierSlots)
}

// Store implements step.Tiers. It spoils the slots that hold KV, which their owner has given up.
// Windows and states may have other holders, and the disk tier only takes a copy.
func (m *Model) Store(transfer step.Transfer) error {
	fails, err := m.beginTransfer(transfer)
	if err != nil {
		return err
	}
	m.stores++
	for i, slot := range transfer.Slots {
		m.host[transfer.TierSlots[i]] = m.pool[slot]
		if fails {
			m.host[transfer.TierSlots[i]] = lost
		}
		if m.pool[slot].part == 0 && int(transfer.TierSlots[i]) < m.options.Info.HostTokens {
			m.pool[slot] = cell{}
		}
	}
	return nil
}

// Load implements step.Tiers. The slots are unwritten until the load succeeds.
func (m *Model) Load(transfer step.Transfer) (step.Ticket, error) {
	fails, err := m.beginTransfer(transfer)
	if err != nil {
		return 0, err
	}
	m.tickets += 7 // A caller must not rely on their values.
	l := load{ticket: m.tickets, slots: slices.Clone(transfer.Slots), polls: m.options.LoadPolls}
	for i, slot := range transfer.Slots {
		l.cells = append(l.cells, m.host[transfer.TierSlots[i]])
		m.pool[slot] = cell{}
	}
	l.failed = fails || slices.Contains(l.cells, lost)
	m.loads = append(m.loads, l)
	return l.ticket, nil
}

// Poll implements step.Tiers.
func (m *Model) Poll(dst []step.Outcome) ([]step.Outcome, error) {
	for len(m.loads) > 0 {
		l := &m.loads[0]
		if l.polls > 0 {
			l.polls--
			break
		}
		if !l.failed {
			for i, slot := range l.slots {
				m.pool[slot] = l.cells[i]
			}
		}
		dst = append(dst, step.Outcome{Ticket: l.ticket, Failed: l.failed})
		m.loads = m.loads[1:]
	}
	return dst, nil
}
