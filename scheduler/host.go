package scheduler

import (
	"slices"

	"radish/internal/step"
)

// mover turns the tree's moves of pages into transfers of slots, and keeps track of how they end.
type mover struct {
	tiers    step.Tiers
	pageSize int
	// err is the first fatal error. The tree cannot act on it, so Step does.
	err error

	// loads lists the restores that the tree has not been told of, oldest first. settled counts those before them.
	loads   []load
	settled int
	// stores counts the calls of Tiers.Store.
	stores int
	// staged has the disk tier's loads that have not been taken.
	staged map[step.Ticket]load

	// These are scratch memory.
	transfer step.Transfer
	outcomes []step.Outcome
}

type load struct {
	ticket        step.Ticket
	ended, failed bool
}

func (m *mover) Offload(pages, hostPages []int32) { m.store(m.transferOf(pages, hostPages)) }

func (m *mover) store(transfer step.Transfer) {
	m.stores++
	if m.err == nil {
		m.err = m.tiers.Store(transfer)
	}
}

// storeStaged copies pages to one of the disk tier's buffers, and returns the count of stores so far.
func (m *mover) storeStaged(pages []int32, firstSlot int) int {
	m.store(m.stagedTransfer(pages, firstSlot))
	return m.stores
}

// loadStaged starts filling pages from one of the disk tier's buffers.
func (m *mover) loadStaged(pages []int32, firstSlot int) (ticket step.Ticket) {
	if m.err == nil {
		ticket, m.err = m.tiers.Load(m.stagedTransfer(pages, firstSlot))
		m.staged[ticket] = load{}
	}
	return ticket
}

// takeOutcome says how a call of loadStaged has ended, and then forgets it.
func (m *mover) takeOutcome(ticket step.Ticket) (failed, hasEnded bool) {
	l := m.staged[ticket]
	if l.ended {
		delete(m.staged, ticket)
	}
	return l.failed, l.ended
}

func (m *mover) stagedTransfer(pages []int32, firstSlot int) step.Transfer {
	transfer := m.transferOf(pages, nil)
	for i := range transfer.Slots {
		transfer.TierSlots = append(transfer.TierSlots, int32(firstSlot+i))
	}
	m.transfer = transfer
	return transfer
}

func (m *mover) Restore(pages, hostPages []int32) {
	if m.err != nil {
		return
	}
	var ticket step.Ticket
	ticket, m.err = m.tiers.Load(m.transferOf(pages, hostPages))
	m.loads = append(m.loads, load{ticket: ticket})
}

func (m *mover) transferOf(pages, hostPages []int32) step.Transfer {
	m.transfer.Tier = step.Host
	m.transfer.Slots = m.appendSlots(m.transfer.Slots[:0], pages)
	m.transfer.TierSlots = m.appendSlots(m.transfer.TierSlots[:0], hostPages)
	return m.transfer
}

func (m *mover) appendSlots(slots, pages []int32) []int32 {
	size := int32(m.pageSize)
	for _, page := range pages {
		for offset := range size {
			slots = append(slots, page*size+offset)
		}
	}
	return slots
}

// poll notes the loads that have ended, and settles those that succeeded before any other.
func (m *mover) poll() (err error) {
	m.outcomes, err = m.tiers.Poll(m.outcomes[:0])
	for _, outcome := range m.outcomes {
		if _, isStaged := m.staged[outcome.Ticket]; isStaged {
			m.staged[outcome.Ticket] = load{ended: true, failed: outcome.Failed}
			continue
		}
		i := slices.IndexFunc(m.loads, func(l load) bool { return l.ticket == outcome.Ticket })
		m.loads[i].ended = true
		m.loads[i].failed = outcome.Failed
	}
	for len(m.loads) > 0 && m.loads[0].ended && !m.loads[0].failed {
		m.loads = m.loads[1:]
		m.settled++
	}
	return err
}

// hasFailure reports whether the tree holds what a failed load was to bring. Nothing is admitted meanwhile.
func (m *mover) hasFailure() bool {
	return slices.ContainsFunc(m.loads, func(l load) bool { return l.failed })
}

// collectRestores tells the tree how its moves from the host have ended. A failure is a miss: once the
// other moves have ended too, the requests that were waiting for any of them are matched again.
func (s *Scheduler) collectRestores() error {
	if !s.tree.Restoring() && len(s.mover.staged) == 0 {
		return nil
	}
	m := &s.mover
	if err := m.poll(); err != nil {
		return err
	}
	s.tree.Restored(m.settled)
	if !m.hasFailure() || slices.ContainsFunc(m.loads, func(l load) bool { return !l.ended }) {
		return nil
	}
	var failed []int
	for _, l := range m.loads {
		m.settled++
		if l.failed {
			failed = append(failed, m.settled)
		}
	}
	m.loads = nil
	waiting := slices.DeleteFunc(slices.Clone(s.running), func(r *request) bool { return s.tree.Ready(r.hold) })
	for _, r := range waiting {
		s.release(r)
	}
	s.tree.RestoresFailed(failed)
	for _, r := range waiting {
		s.queue.add(r)
	}
	s.journal.failedRestores(len(failed))
	return nil
}
