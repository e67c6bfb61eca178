package radix

import "time"

// Tier names a store below the device.
type Tier uint8

// The tiers.
const (
	HostTier Tier = iota + 1
	DiskTier
)

// String returns "host" or "disk".
func (tier Tier) String() string {
	if tier == HostTier {
		return "host"
	}
	return "disk"
}

// StoreFilter is a Policy that also decides what is written to the lower tiers. Without one, all is.
type StoreFilter interface {
	// ShouldStore reports whether the tokens of a node on the device are worth a place in a tier.
	//
	// For the host tier it is asked as the node is evicted, and a refusal drops the tokens. It is not
	// asked about a node that continues in the host tier, which has to follow.
	// For the disk it is asked before the node is written. A refusal covers all that continues the node.
	ShouldStore(tier Tier, node *Node, now time.Duration) bool
}

// HostEvictor is a Policy that also decides what leaves the host tier. Without one, what came first goes first.
type HostEvictor interface {
	// HostPolicy is called once, and returns the policy of the host tier, or nil to leave it to the tree.
	//
	// That policy gets the events of the nodes in the host tier: Insert, Split, Evictable, Locked, Evict
	// and Promote. Its Victim names a node for which EvictableOnHost is true. Node.Data is nil at each
	// Insert, and belongs to the policy of the node's tier. A policy made by ByRank serves as it is.
	HostPolicy() Policy
}

// EvictableOnHost reports whether the node is an unlocked leaf in the host tier.
func (n *Node) EvictableOnHost() bool { return n.host && !n.gone && n.locks == 0 && n.childCount == 0 }

// startPolicy makes a new policy, and finds what it governs beside the device.
func (t *Tree) startPolicy() {
	t.policy = t.config.NewPolicy()
	t.storeFilter, _ = t.policy.(StoreFilter)
	t.hostPolicy = nil
	if evictor, ok := t.policy.(HostEvictor); ok && t.config.HostPages > 0 {
		t.hostPolicy = evictor.HostPolicy()
	}
}

// ShouldStore reports whether the policy wants a node on the device written to a lower tier.
func (t *Tree) ShouldStore(tier Tier, n *Node) bool {
	if n.space.private {
		return false
	}
	return t.storeFilter == nil || t.storeFilter.ShouldStore(tier, n, t.now)
}

// tellHostPolicy sends an event that listeners do not get.
func (t *Tree) tellHostPolicy(kind EventKind, n *Node, r *Request) {
	if t.hostPolicy != nil {
		t.hostPolicy.Observe(Event{Kind: kind, Now: t.now, Node: n, Request: r, Tokens: n.Tokens(), Host: true})
	}
}

// settleOnHost follows up a node's arrival in the host tier, or its loss of a child.
func (t *Tree) settleOnHost(n *Node) {
	if n.EvictableOnHost() {
		t.tellHostPolicy(Evictable, n, nil)
	}
}

// hostVictim returns an unlocked leaf of the host tier and how many of its pages may go, or nil if there is none.
func (t *Tree) hostVictim() (*Node, int) {
	oldest, found := t.onHost.oldest()
	if !found {
		return nil, 0
	}
	if t.hostPolicy == nil {
		return oldest, len(oldest.pages)
	}
	n, maxTokens := t.hostPolicy.Victim(t.now)
	if n == nil || !n.EvictableOnHost() || t.spaces[n.space.name] != n.space {
		t.counters.BadVictims++
		return oldest, len(oldest.pages)
	}
	return n, t.pagesWithin(n, maxTokens)
}
