package childpolicy

import (
	"fmt"
	"time"

	"radish/radix"
)

// nodeID names a node for as long as it stays in one tier, and is its Data meanwhile. A root's is 0.
type nodeID int64

func idOf(n *radix.Node) nodeID {
	if n == nil {
		return 0
	}
	id, _ := n.Data.(nodeID)
	return id
}

// numbering gives ids to a process's nodes and requests. None is used twice.
type numbering struct {
	lastNode    nodeID
	lastRequest int64
	requests    map[*radix.Request]int64
}

// policy is the tree's side of one tier.
type policy struct {
	*Process
	// tier is "device" or "host".
	tier  string
	nodes map[nodeID]*radix.Node
}

// NewPolicy returns the policy of a new tree. Each call but the first stands for a flush.
func (p *Process) NewPolicy() radix.Policy {
	if p.numbering == nil {
		p.numbering = &numbering{requests: map[*radix.Request]int64{}}
	} else {
		p.send(map[string]string{"event": "clear"})
	}
	return p.newTier("device")
}

func (p *Process) newTier(tier string) *policy {
	return &policy{Process: p, tier: tier, nodes: map[nodeID]*radix.Node{}}
}

func (p *policy) HostPolicy() radix.Policy {
	if !p.wants.HostTier {
		return nil
	}
	return p.newTier(radix.HostTier.String())
}

func (p *policy) Observe(e radix.Event) {
	name, known := eventNames[e.Kind]
	if !known || p.err != nil {
		return
	}
	switch e.Kind {
	case radix.Insert:
		p.number(e.Node)
	case radix.Split:
		p.number(e.Node.Parent())
	}
	m := message{Event: name, Now: seconds(e.Now), Tier: p.tier, Node: describeNode(e.Node)}
	if e.Request != nil {
		m.Request = describeRequest(p.requestID(e.Request), e.Request)
	}
	if e.Kind == radix.Evict {
		m.Tokens = e.Tokens
		m.Whole = new(e.Whole())
	}
	if p.wants.Blocks {
		m.Blocks = p.blocksOf(e)
	}
	p.send(m)

	switch {
	case e.Kind == radix.Release:
		delete(p.numbering.requests, e.Request)
	case e.Kind == radix.Promote, e.Kind == radix.Evict && e.Whole():
		delete(p.nodes, idOf(e.Node))
	}
}

func (p *policy) number(n *radix.Node) {
	p.numbering.lastNode++
	n.Data = p.numbering.lastNode
	p.nodes[p.numbering.lastNode] = n
}

func (p *policy) requestID(r *radix.Request) int64 {
	ids := p.numbering
	if ids.requests[r] == 0 {
		ids.lastRequest++
		ids.requests[r] = ids.lastRequest
	}
	return ids.requests[r]
}

func (p *policy) blocksOf(e radix.Event) []string {
	switch e.Kind {
	case radix.Admit, radix.Release:
		return hexes(e.Request.Blocks(p.blockTokens))
	case radix.Insert, radix.Evict:
		return hexes(e.Blocks(p.blockTokens))
	}
	return nil
}

func (p *policy) Victim(now time.Duration) (*radix.Node, int) {
	var answer victimAnswer
	p.ask(message{Event: "victim", Now: seconds(now), Tier: p.tier}, &answer, `{"node": 7}`)
	if p.err != nil {
		return nil, 0
	}
	if fault := p.faultOf(answer); fault != "" {
		p.fail(fmt.Errorf("named a wrong victim at %v of the trace: node %d %s", now.Round(time.Millisecond), *answer.Node, fault))
		return nil, 0
	}
	return p.nodes[*answer.Node], answer.MaxTokens
}

// faultOf says what is wrong with an answer's node, if anything is.
func (p *policy) faultOf(answer victimAnswer) string {
	id := *answer.Node
	n := p.nodes[id]
	switch {
	case id == 0:
		return "is the root"
	case id < 0 || id > p.numbering.lastNode:
		return "never existed"
	case n == nil:
		return "is not in the " + p.tier + " tier: it has been evicted, or belongs to the other tier"
	case n.Children() > 0:
		return "has children, and only a leaf can go"
	case !n.Evictable() && !n.EvictableOnHost():
		return "is not evictable: a request holds it, or it has children"
	case answer.MaxTokens < 0:
		return fmt.Sprintf("has a max_tokens of %d, which is negative", answer.MaxTokens)
	}
	return ""
}

func (p *policy) ShouldStore(tier radix.Tier, n *radix.Node, now time.Duration) bool {
	if !p.wants.ShouldStore {
		return true
	}
	var answer storeAnswer
	p.ask(message{Event: "should_store", Now: seconds(now), Tier: tier.String(), Node: describeNode(n)}, &answer, `{"store": true}`)
	return p.err != nil || *answer.Store
}
