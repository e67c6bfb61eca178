package scheduler

import (
	"slices"
	"time"

	"radish/internal/disktier"
	"radish/internal/step"
	"radish/internal/wire"
	"radish/radix"
)

// A request whose prefix is on the disk is admitted like any other, and then loads in place of its first
// chunks. The blocks go to its private pages and enter the tree only at the end, so a load that fails or
// is given up leaves nothing to undo. The request computes whatever has not arrived.

// readTolerance is by how much a load may be slower than computing, since it leaves the device to others.
const readTolerance = 25 * time.Millisecond

type loads struct {
	// active is in order of admission, which is also the order in which loads get buffers.
	active []*diskLoad
	// strayReads are no longer wanted, and hold their buffers until they are done.
	strayReads       []*disktier.Read
	recomputedTokens int64
}

// diskLoad brings one request's prefix from the disk.
type diskLoad struct {
	// request is nil if that was released while the device was still filling its pages. The load then
	// keeps the hold, and in the end releases it with keptIDs.
	request *request
	hold    *radix.Request
	keptIDs []int32

	// The load would move the request's start from resumedAt to position.
	resumedAt, position int
	// needsAll says that the model forgets, so that a part of the load is of no use.
	needsAll bool

	// pieces[:arrived] are on the device, pieces[:started] have been asked for, and only pieces[:wanted] still matter.
	pieces                   []piece
	arrived, started, wanted int
	// restoring counts the pieces that are on their way from their buffers to the device.
	restoring  int
	progressAt time.Duration
	hasEnded   bool
}

// piece is the part of a block that a load needs.
type piece struct {
	disktier.Block
	// skipped counts the slots of the block before those of the pages.
	skipped int
	pages   []int32
	// read is set while the piece has a buffer, and isRestoring while a transfer with the ticket uses that.
	read                    *disktier.Read
	ticket                  step.Ticket
	isRestoring, hasArrived bool
}

// isOver reports whether the load wants nothing more.
func (l *diskLoad) isOver() bool { return l.arrived >= l.wanted }

// cut gives up on a piece and on all that depend on it.
func (l *diskLoad) cut(index int) {
	l.wanted = min(l.wanted, index)
	if l.needsAll {
		l.wanted = 0
	}
}

// reached returns where the request could start with what has arrived.
func (l *diskLoad) reached() int {
	switch {
	case l.arrived == len(l.pieces):
		return l.position
	case l.arrived == 0 || l.needsAll:
		return l.resumedAt
	}
	return l.pieces[l.arrived-1].End
}

// isReady reports whether a running request has all of its cached prefix on the device.
func (s *Scheduler) isReady(r *request) bool { return r.disk.load == nil && s.tree.Ready(r.hold) }

// beginLoad starts a load for a request that has just been admitted, if the disk takes it further and is not too slow.
func (s *Scheduler) beginLoad(r *request) {
	d := &s.disk
	search := r.disk.search
	r.disk = diskUse{search: search}
	if search == nil || !search.Done() || search.Position <= r.planned {
		return
	}
	l := &diskLoad{
		request: r, hold: r.hold, resumedAt: r.planned, position: search.Position,
		needsAll: s.config.Info.Caches.Forgets(), progressAt: d.now,
	}
	first := min(r.matched, l.position)
	for _, b := range search.Blocks {
		if b.End > first {
			l.pieces = append(l.pieces, piece{Block: b, skipped: max(first-b.Start, 0)})
		}
	}
	l.wanted = len(l.pieces)
	var pages []int32
	if !d.isStalled(d.now) && !s.computingIsSooner(l) {
		pages = s.tree.BeginLoad(r.hold, l.position)
	}
	if pages == nil {
		d.recomputedTokens += int64(l.position - l.resumedAt)
		return
	}
	size := s.config.Info.PageSize
	for i := range l.pieces {
		p := &l.pieces[i]
		p.pages = pages[(p.Start+p.skipped)/size : min(p.End/size, len(pages))]
	}
	r.disk.load = l
	r.disk.reserved = l.position
	d.active = append(d.active, l)
	s.startReads(l)
}

// computingIsSooner compares the rest of a load with computing its tokens, if both rates have been measured.
func (s *Scheduler) computingIsSooner(l *diskLoad) bool {
	slots := 0
	for _, p := range l.pieces[l.arrived:] {
		slots += p.Slots()
	}
	readTime, knowsReading := s.disk.ReadTime(slots)
	computeTime, knowsComputing := s.disk.prefillRate.Time(l.position - l.reached())
	return !s.config.AwaitDisk && knowsReading && knowsComputing && readTime > computeTime+readTolerance
}

// patience returns how long a load may show no progress: as long as computing the rest would take.
func (s *Scheduler) patience(l *diskLoad) time.Duration {
	computeTime, isKnown := s.disk.prefillRate.Time(l.position - l.reached())
	if s.config.AwaitDisk || !isKnown {
		return diskStallLimit
	}
	return min(max(computeTime, leastPatience), diskStallLimit)
}

func (s *Scheduler) startReads(l *diskLoad) {
	for ; l.started < l.wanted; l.started++ {
		p := &l.pieces[l.started]
		if p.read = s.disk.Read(p.Block); p.read == nil {
			return
		}
	}
}

func (s *Scheduler) advanceLoads() {
	d := &s.disk
	d.active = slices.DeleteFunc(d.active, func(l *diskLoad) bool {
		s.advanceLoad(l)
		if l.isOver() && l.restoring == 0 {
			s.endLoad(l)
		}
		return l.hasEnded
	})
	d.strayReads = slices.DeleteFunc(d.strayReads, func(read *disktier.Read) bool {
		isDone := read.Done()
		if isDone {
			d.Release(read)
		}
		return isDone
	})
	for _, l := range d.active {
		s.startReads(l)
	}
}

func (s *Scheduler) advanceLoad(l *diskLoad) {
	d := &s.disk
	// A restore from the host tier may fail, and must then find no transfer to the request's pages.
	if !s.tree.Ready(l.hold) {
		l.progressAt = d.now
		return
	}
	for i := l.arrived; i < l.started; i++ {
		s.advancePiece(l, i)
	}
	for l.arrived < len(l.pieces) && l.pieces[l.arrived].hasArrived {
		l.arrived++
	}
	switch {
	case l.isOver():
	case d.now-l.progressAt > s.patience(l):
		if read := l.pieces[l.arrived].read; read != nil {
			d.overdue, d.overdueAt = &read.Task, d.now
		} else if len(d.strayReads) > 0 {
			// The load got no buffer, since reads that were given up still hold them.
			d.overdue, d.overdueAt = &d.strayReads[0].Task, d.now
		}
		l.cut(l.arrived)
	case l.restoring == 0 && s.computingIsSooner(l):
		l.cut(l.arrived)
	}
}

func (s *Scheduler) advancePiece(l *diskLoad, index int) {
	p := &l.pieces[index]
	if p.read == nil || !p.read.Done() {
		return
	}
	l.progressAt = s.disk.now
	switch {
	case p.isRestoring:
		failed, hasEnded := s.mover.takeOutcome(p.ticket)
		if !hasEnded {
			return
		}
		p.isRestoring = false
		p.hasArrived = !failed
		l.restoring--
	case !p.read.Failed && index < l.wanted:
		p.ticket = s.mover.loadStaged(p.pages, p.read.FirstSlot+p.skipped)
		p.isRestoring = true
		l.restoring++
		return
	}
	s.disk.Release(p.read)
	p.read = nil
	if !p.hasArrived {
		l.cut(index)
	}
}

// endLoad starts the request from what has arrived. No transfer is under way.
func (s *Scheduler) endLoad(l *diskLoad) {
	l.hasEnded = true
	for _, p := range l.pieces {
		if p.read != nil {
			s.disk.strayReads = append(s.disk.strayReads, p.read)
		}
	}
	r := l.request
	if r == nil {
		s.tree.EndLoad(l.hold, nil)
		s.tree.Release(l.hold, l.keptIDs)
		s.forecast.refused = nil
		return
	}
	r.disk.load = nil
	reached := l.reached()
	s.disk.recomputedTokens += int64(l.position - reached)
	if reached == l.resumedAt {
		s.tree.EndLoad(r.hold, nil)
		return
	}
	s.tree.EndLoad(r.hold, r.ids[:reached])
	r.planned, r.resumedAt = reached, reached
	r.matched = max(r.matched, reached)
	s.countDiskHit(r)
}

// countDiskHit adds what a load has brought to a request's admission.
func (s *Scheduler) countDiskHit(r *request) {
	a := r.admission
	cached := min(r.planned, len(r.Prompt)-1)
	a.DiskTokens = cached - a.CachedTokens
	a.CachedTokens = cached
	switch size := s.config.Info.PageSize; {
	case r.planned < r.matched:
		a.Miss, a.MissAt = wire.MissNoState, r.planned
	case r.planned+size >= len(r.Prompt):
		a.Miss, a.MissAt = wire.MissNone, r.planned
	case r.planned+size > len(r.matchable()):
		a.Miss, a.MissAt = wire.MissBypassed, r.planned
	case a.Miss == wire.MissEvicted:
		a.MissAt = r.planned
	case a.Miss != wire.MissDiverged || a.MissAt < r.planned:
		a.Miss, a.MissAt = wire.MissNew, r.planned
	}
}

// abandonLoads makes every load end as soon as its transfers have.
func (d *disk) abandonLoads() {
	for _, l := range d.active {
		l.cut(l.arrived)
	}
}

// isRestoring reports whether the device is filling pages from the disk, or a load is about to end.
func (d *disk) isRestoring() bool {
	return slices.ContainsFunc(d.active, func(l *diskLoad) bool { return l.restoring > 0 || l.isOver() })
}

// releaseHold ends a running request's hold on the tree. ids is the part of its sequence that has KV.
func (s *Scheduler) releaseHold(r *request, ids []int32) {
	l := r.disk.load
	if l == nil {
		s.tree.Release(r.hold, ids)
		if !r.BypassCache {
			s.offerToDisk(r.Namespace, ids, 0)
		}
		return
	}
	r.disk.load = nil
	l.request, l.keptIDs = nil, ids
	l.cut(0)
	if l.restoring == 0 {
		s.endLoad(l)
		s.disk.active = slices.DeleteFunc(s.disk.active, func(other *diskLoad) bool { return other == l })
	}
}
