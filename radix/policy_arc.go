package radix

import (
	"container/list"
	"iter"
	"slices"
	"time"
)

// arc is ARC (Megiddo and Modha, FAST 2003) on a tree. Tokens are recent until they are used a second time,
// and frequent from then on. Each side evicts by LRU and remembers what it evicted, as ghosts. A ghost that
// returns moves the target size of the recent side in its own side's favour.
//
// A node may be frequent up to some depth and recent beyond it, when a prompt returns and goes on. It is
// queued on the side of its last token. With prompts of one block, this is the published algorithm exactly.
type arc struct {
	recent, frequent arcSide
	// target is the size, in tokens, that the recent side should have.
	target float64
	// capacity is the most tokens that were ever cached, since a policy is not told the pool's size.
	capacity int

	ghosts map[uint64]*list.Element
	// blockTokens is the size of a ghost.
	blockTokens int
	// returned has, for each running request, the depth of the last ghost in its prompt.
	returned map[*Request]int
	// frequentReturned says that the last request found a ghost of the frequent side.
	frequentReturned bool
}

type arcSide struct {
	leaves queue
	tokens int
	// ghosts has the oldest first.
	ghosts list.List
}

type arcGhost struct {
	hash uint64
	side *arcSide
}

type arcNode struct {
	place
	// frequentDepth is where the frequent tokens end. It may lie before the node or beyond it.
	frequentDepth int
	queued        *arcSide
}

const arcGhostTokens = 64

func newARC() Policy {
	return &arc{ghosts: map[uint64]*list.Element{}, blockTokens: arcGhostTokens, returned: map[*Request]int{}}
}

func (p *arc) Observe(e Event) {
	n := e.Node
	entry, _ := n.Data.(*arcNode)
	switch e.Kind {
	case Admit:
		for depth := range e.Request.Blocks(arcGhostTokens) {
			p.blockTokens = depth // A replay's ids may each stand for more than was asked.
			break
		}
		p.frequentReturned = false
		p.returned[e.Request] = p.recall(e.Request.Blocks(arcGhostTokens), e.Request)
	case Release:
		delete(p.returned, e.Request)
	case Insert:
		// Admit has not seen an output, nor what has just come back from the host tier.
		returned := max(p.returned[e.Request], p.recall(e.Blocks(arcGhostTokens), e.Request))
		entry = &arcNode{place: place{node: n}, frequentDepth: returned}
		n.Data = entry
		p.count(entry, n.Tokens(), +1)
		p.capacity = max(p.capacity, p.recent.tokens+p.frequent.tokens)
		p.trimGhosts()
	case Split:
		n.Parent().Data = &arcNode{place: place{node: n.Parent()}, frequentDepth: entry.frequentDepth}
	case Hit:
		p.count(entry, n.Tokens(), -1)
		entry.frequentDepth = n.Depth()
		p.count(entry, n.Tokens(), +1)
	case Evictable:
		p.enqueue(entry, n.Depth())
	case Locked:
		entry.queued.leaves.remove(&entry.place)
	case Evict:
		p.remember(entry, e)
		p.count(entry, e.Tokens, -1)
		entry.queued.leaves.remove(&entry.place)
		if !e.Whole() {
			p.enqueue(entry, n.Depth()-e.Tokens)
		}
	}
}

// sideAt returns the side of the token that ends a prefix of the given depth.
func (p *arc) sideAt(entry *arcNode, depth int) *arcSide {
	if depth <= entry.frequentDepth {
		return &p.frequent
	}
	return &p.recent
}

func (p *arc) enqueue(entry *arcNode, depth int) {
	entry.queued = p.sideAt(entry, depth)
	entry.queued.leaves.put(&entry.place, Rank{Order: entry.node.UseOrder()})
}

// count adds a node's last tokens to their sides, or with a sign of -1 takes them away.
func (p *arc) count(entry *arcNode, tokens, sign int) {
	recent := min(max(entry.node.Depth()-entry.frequentDepth, 0), tokens)
	p.recent.tokens += sign * recent
	p.frequent.tokens += sign * (tokens - recent)
}

// recall removes the ghosts among a request's blocks, adapts the target to each, and returns the depth of the last.
func (p *arc) recall(blocks iter.Seq2[int, uint64], r *Request) (deepest int) {
	for depth, hash := range blocks {
		element := p.ghosts[hash]
		if element == nil {
			continue
		}
		if !r.Repeat() {
			p.adapt(element.Value.(arcGhost).side)
			deepest = depth
		}
		p.forget(element)
	}
	return deepest
}

func (p *arc) adapt(side *arcSide) {
	recent, frequent := float64(p.recent.ghosts.Len()), float64(p.frequent.ghosts.Len())
	block := float64(p.blockTokens)
	if side == &p.recent {
		p.target = min(p.target+block*max(frequent/recent, 1), float64(p.capacity))
		return
	}
	p.target = max(p.target-block*max(recent/frequent, 1), 0)
	p.frequentReturned = true
}

// remember makes ghosts of what is evicted. The deepest is the oldest, since it is of no use without the others.
func (p *arc) remember(entry *arcNode, e Event) {
	var evicted []arcGhost
	for depth, hash := range e.Blocks(arcGhostTokens) {
		evicted = append(evicted, arcGhost{hash, p.sideAt(entry, depth)})
	}
	for _, ghost := range slices.Backward(evicted) {
		if p.ghosts[ghost.hash] == nil {
			p.ghosts[ghost.hash] = ghost.side.ghosts.PushBack(ghost)
		}
	}
}

func (p *arc) forget(element *list.Element) {
	ghost := element.Value.(arcGhost)
	ghost.side.ghosts.Remove(element)
	delete(p.ghosts, ghost.hash)
}

// trimGhosts keeps the recent side and its ghosts within the capacity, and everything within twice that.
func (p *arc) trimGhosts() {
	withGhosts := func(side *arcSide) int { return side.tokens + side.ghosts.Len()*p.blockTokens }
	for withGhosts(&p.recent) > p.capacity {
		p.forget(p.recent.ghosts.Front())
	}
	for withGhosts(&p.recent)+withGhosts(&p.frequent) > 2*p.capacity {
		p.forget(p.frequent.ghosts.Front())
	}
}

func (p *arc) Victim(time.Duration) (*Node, int) {
	excess := float64(p.recent.tokens) - p.target
	overfull := excess > 0 || excess == 0 && p.frequentReturned
	if p.recent.leaves.empty() || !overfull && !p.frequent.leaves.empty() {
		return p.frequent.leaves.first().node, 0
	}
	n := p.recent.leaves.first().node
	return n, n.Depth() - n.Data.(*arcNode).frequentDepth
}
