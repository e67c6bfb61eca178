package radix

import (
	"iter"
	"slices"
	"time"
)

// Namespace separates caches: prefixes are shared only where all three fields are equal.
type Namespace struct{ Tenant, Salt, ExtraKey string }

// space is what all nodes of one namespace have in common.
type space struct {
	name        Namespace
	root        *Node
	tokensPerID int
	// secret keys this namespace's entries in the record of evictions.
	secret uint64
	// private and closed describe a namespace from OpenPrivate.
	private, closed bool
}

// Node is a run of tokens that follows its parent's. Each namespace has a root, which has none.
type Node struct {
	// Data belongs to the eviction policy. The tree never reads it.
	Data any

	space  *space
	parent *Node
	// ids are the positions [start, start+len(ids)), a whole number of pages.
	start int
	ids   []int32
	// pages are in the host pool if host is set.
	pages []int32
	// state is the running hash of the whole prefix that ends here.
	state uint64
	// attachment, if there is one, lets a model that forgets resume at the node's end.
	attachment *attachment

	// children is the top of a treap, linked through each child's sibling fields.
	children                   *Node
	sibling                    siblingLinks
	childCount, deviceChildren int32
	// locks counts the requests and restores that hold this node or one below it.
	locks      int32
	host, gone bool
	// restore numbers the move that brought the pages back from the host, if one did.
	restore int
	// prev and next link an unlocked node into the tree's list of device leaves or of host nodes.
	prev, next *Node

	usage
}

// usage holds the statistics that a split copies.
type usage struct {
	created, lastUse time.Duration
	useOrder         int64
	hits, priority   int
	// promptEnd is the length of the longest prompt among the requests that came through.
	promptEnd int
	labels    *Labels
}

func (n *Node) end() int { return n.start + len(n.ids) }

// Parent returns the node before this one, or nil for a root.
func (n *Node) Parent() *Node { return n.parent }

// Namespace returns the namespace that the node is in.
func (n *Node) Namespace() Namespace { return n.space.name }

// Tokens returns the node's own size.
func (n *Node) Tokens() int { return len(n.ids) * n.space.tokensPerID }

// Depth returns the length, in tokens, of the prefix that ends with the node.
func (n *Node) Depth() int { return n.end() * n.space.tokensPerID }

// Children returns the number of nodes on the device that continue this one.
func (n *Node) Children() int { return int(n.deviceChildren) }

// Hash identifies the namespace and the prefix that ends with the node. It is the same in every run
// and however the prefix is cut into nodes, so it can recognise what was evicted earlier. It
// changes when the node's tail is trimmed.
func (n *Node) Hash() uint64 { return finish(n.state) }

// Blocks yields the depth and the Hash of each prefix that ends within the node at a multiple of
// blockTokens, shortest first.
func (n *Node) Blocks(blockTokens int) iter.Seq2[int, uint64] {
	return n.blocksFrom(n.start, blockTokens)
}

func (n *Node) blocksFrom(position, blockTokens int) iter.Seq2[int, uint64] {
	return func(yield func(int, uint64) bool) {
		n.space.blocks(n.stateAt(position), position, n.ids[position-n.start:], blockTokens, yield)
	}
}

// AppendIDs appends the node's token ids to dst.
func (n *Node) AppendIDs(dst []int32) []int32 { return append(dst, n.ids...) }

// Created returns when the node's tokens entered the tree.
func (n *Node) Created() time.Duration { return n.created }

// LastUse returns when a request last began or ended on a path through the node.
func (n *Node) LastUse() time.Duration { return n.lastUse }

// UseOrder rises with LastUse, but has no ties between different paths when the clock stands still.
func (n *Node) UseOrder() int64 { return n.useOrder }

// Hits counts the requests that found the node cached, each once. The one that inserted it is not among them.
func (n *Node) Hits() int { return n.hits }

// Priority returns the highest priority among the requests that came through the node.
func (n *Node) Priority() int { return n.priority }

// InPrompt reports whether the node has been part of a prompt, and not only of an output.
func (n *Node) InPrompt() bool { return n.promptEnd >= n.end() }

// Evictable reports whether the node is an unlocked leaf on the device.
func (n *Node) Evictable() bool { return !n.host && n.prev != nil && n.prev.next == n }

// stateAt returns the running hash at a position within the node, working from the nearer end.
func (n *Node) stateAt(position int) uint64 {
	offset := position - n.start
	if offset < len(n.ids)/2 {
		return absorb(n.parent.state, n.ids[:offset])
	}
	return unabsorb(n.state, n.ids[offset:])
}

// head returns the first n values. It copies them once they are a small part of their array, so that
// a short node does not keep a long one's memory alive.
func head(values []int32, n int) []int32 {
	if n < cap(values)/4 {
		return slices.Clone(values[:n])
	}
	return values[:n]
}

// nodeList is a ring through the nodes' prev and next fields, oldest first.
type nodeList struct{ ends Node }

func (l *nodeList) init() { l.ends.prev, l.ends.next = &l.ends, &l.ends }

func (l *nodeList) oldest() (*Node, bool) { return l.ends.next, l.ends.next != &l.ends }

func (l *nodeList) push(n *Node) { n.linkAfter(l.ends.prev) }

func (n *Node) linkAfter(prev *Node) {
	n.prev, n.next = prev, prev.next
	n.prev.next, n.next.prev = n, n
}

func (n *Node) unlink() {
	n.prev.next, n.next.prev = n.next, n.prev
	n.prev, n.next = nil, nil
}
