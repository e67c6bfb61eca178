package radix

import (
	"math"
	"time"

	"radish/radix/internal/reuse"
)

// hazard evicts the leaf that promises the fewest hits for the time that it would have to be held.
// Package reuse learns that value; this file keeps the leaves in its order.
//
// A value changes with age, so each leaf is valued again once it has grown older by a fixed ratio.
type hazard struct {
	history *reuse.History
	// Every evictable node is in both queues.
	byValue, byExpiry queue
	hashes            []uint64
	// host, unless nil, orders the host tier by the same history. arriving is the run of the node on its way there.
	host     *hazard
	arriving *reuse.Run
}

type hazardNode struct {
	value, expiry place
	// run held the node's last token when a request last ended on it. It is nil if that request was
	// shorter than a block.
	run *reuse.Run
}

const (
	hazardBlockTokens = 16
	// hazardRenewals bounds the work of one eviction, as after a pause in which all values expired.
	hazardRenewals = 64
)

func newHazard() Policy { return &hazard{history: reuse.NewHistory()} }

func (p *hazard) HostPolicy() Policy {
	p.host = &hazard{history: p.history}
	return p.host
}

func newHazardNode(n *Node, run *reuse.Run) *hazardNode {
	return &hazardNode{value: place{node: n}, expiry: place{node: n}, run: run}
}

func (p *hazard) Observe(e Event) {
	entry, _ := e.Node.Data.(*hazardNode)
	switch e.Kind {
	case Admit:
		p.history.Begin(p.visit(e))
	case Release:
		run := p.history.End(p.visit(e))
		for n := e.Node; run != nil && n.Parent() != nil; n = n.Parent() {
			run = run.At(n.Depth())
			n.Data.(*hazardNode).run = run
		}
	case Insert:
		e.Node.Data = newHazardNode(e.Node, p.arriving)
	case Split:
		e.Node.Parent().Data = newHazardNode(e.Node.Parent(), entry.run)
	case Evictable:
		p.appraise(e.Node, e.Node.Depth(), e.Now)
	case Locked, Evict:
		if e.Kind == Evict && p.host != nil {
			p.host.arriving = entry.run
		}
		if depth := e.Node.Depth() - e.Tokens; e.Kind == Locked || e.Whole() {
			p.byValue.remove(&entry.value)
			p.byExpiry.remove(&entry.expiry)
		} else if entry.run.At(depth) != entry.run {
			p.appraise(e.Node, depth, e.Now)
		}
	}
}

func (p *hazard) visit(e Event) reuse.Visit {
	r := e.Request
	visit := reuse.Visit{Now: e.Now, Blocks: p.hashes[:0], OutputTokens: r.OutputTokens(), Repeat: r.Repeat()}
	for depth, hash := range r.Blocks(hazardBlockTokens) {
		visit.Blocks = append(visit.Blocks, hash)
		if len(visit.Blocks) == 1 {
			visit.BlockTokens = depth // A replay's ids may each stand for more than was asked.
		}
	}
	p.hashes = visit.Blocks
	return visit
}

// appraise queues a leaf by the value of its token at a depth.
func (p *hazard) appraise(n *Node, depth int, now time.Duration) {
	entry := n.Data.(*hazardNode)
	entry.run = entry.run.At(depth)
	value, expiry := p.history.Value(entry.run, n.LastUse(), now)
	// Floats that are not negative have the order of their bits.
	p.byValue.put(&entry.value, Rank{Class: int64(math.Float64bits(value)), Order: n.UseOrder()})
	p.byExpiry.put(&entry.expiry, Rank{Class: int64(expiry), Order: n.UseOrder()})
}

func (p *hazard) Victim(now time.Duration) (*Node, int) {
	for i := 0; i < hazardRenewals && p.byExpiry.first().rank.Class <= int64(now); i++ {
		n := p.byExpiry.first().node
		p.appraise(n, n.Depth(), now)
	}
	n := p.byValue.first().node
	return n, max(n.Depth()-n.Data.(*hazardNode).run.Start(), 0)
}
