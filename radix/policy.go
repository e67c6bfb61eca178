package radix

import (
	"iter"
	"time"
)

// Policy decides what leaves the device's cache when room is needed. It is called from one
// goroutine, and learns all it knows from events; those of the host tier are kept from it. To govern
// the lower tiers too, it also implements [StoreFilter] or [HostEvictor].
//
// A policy cannot corrupt the cache: if it names anything but an evictable node, the tree takes the
// node that has been evictable longest instead, and counts the fault.
type Policy interface {
	Listener
	// Victim names a node that is evictable now; there is always one. The tree takes tokens from its
	// tail: as many as it needs, but no more than maxTokens (rounded up to a page) unless that is 0.
	// It then asks again if it needs more.
	Victim(now time.Duration) (node *Node, maxTokens int)
}

// Listener receives a tree's events, in order.
type Listener interface {
	Observe(event Event)
}

// EventKind says what happened. Later releases may add kinds, which a listener should ignore.
type EventKind uint8

// The kinds of event.
const (
	// Admit begins a request, or resumes it. Node ends its cached prefix, and is a root if there is none.
	Admit EventKind = iota + 1
	// Hit follows Admit for each node of the cached prefix, from the top down. A request that is a
	// Repeat has none.
	Hit
	// Insert says that Node now holds KV. It is locked by Request, unless it is in the host tier.
	Insert
	// Split says that the head of Node has become its new parent, with the same statistics and no
	// Data. Node keeps its tail, its hash and its children, and is evictable if it was before.
	Split
	// Evict says that the last Tokens of Node are about to go. If that is the Whole node, it is no
	// longer evictable, with no further event.
	Evict
	// Evictable says that Node has become an unlocked leaf, which Victim may name.
	Evictable
	// Locked says that a request has taken Node, which was evictable. Only locked nodes get children
	// or new statistics.
	Locked
	// Release ends what Admit began, after the request's last Insert. Node ends what it leaves cached.
	Release
	// Clear says that the tree was flushed. Policies never see it: each flush starts a new one.
	Clear
	// Promote says that Node, which Request has locked, leaves the host tier for the device. Only the
	// host tier's policy sees it, in place of the Evict that listeners see.
	Promote
)

// Event is one change to the tree.
type Event struct {
	Kind EventKind
	// Now is the time on the tree's clock, which is virtual in a replay.
	Now  time.Duration
	Node *Node
	// Request is set for Admit, Hit, Release, Promote and the device's Insert.
	Request *Request
	// Tokens is the size of what an Evict takes, and otherwise the node's.
	Tokens int
	// Host marks an event of the host tier. A move between tiers is an Evict and then an Insert.
	Host bool
}

// Whole reports whether the event covers all of its node.
func (e Event) Whole() bool { return e.Tokens == e.Node.Tokens() }

// Blocks is Node.Blocks for the tokens that the event covers. It is valid only during Observe.
func (e Event) Blocks(blockTokens int) iter.Seq2[int, uint64] {
	return e.Node.blocksFrom(e.Node.end()-e.Tokens/e.Node.space.tokensPerID, blockTokens)
}
