// Package radix is the prefix cache: a tree that maps runs of token ids to pages of KV, and the
// policies that decide what leaves it. It holds integers only.
//
// To study eviction, implement [Policy]. [Tree] is what the server and the replayer drive.
//
// A model that forgets, with window or recurrent layers, needs more than KV to resume a sequence. The
// tree keeps that in attachments, at the ends of some nodes, so a prompt can be resumed less far than
// it matches. Attachments are made of blocks of pages, which come from the same pool as KV does.
//
// Invariants, which [Tree.Check] verifies:
//   - Every page is free, in exactly one node, private to exactly one request, or in exactly one block.
//   - A node holds whole pages, and no two children of a node begin with the same page.
//   - A request locks every node from its last to the root. Only unlocked leaves are evicted.
//   - Nodes in the host tier hang below those on the device, never above.
//   - Namespaces share no node.
//
// A tree is used from one goroutine.
package radix

import (
	"container/list"
	"hash/maphash"
	"slices"
	"time"

	"radish/internal/step"
	"radish/kvpool"
)

// Config describes a tree.
type Config struct {
	// Pages is the size of the device's pool, and PageSize the number of ids in a page, 1 by default.
	Pages, PageSize int
	// Caches describes a model that forgets. The zero value is one that does not.
	Caches step.Caches
	// HostPages is the size of the host tier. There is none without a Mover.
	HostPages int
	Mover     Mover
	// TokensPerID is 1 by default. A replay whose ids each stand for a block of tokens sets it, so
	// that policies and listeners see true sizes. The methods of Tree and Cursor always count ids.
	TokensPerID int
	// NewPolicy is called at the start and after each Clear. The default is LRU.
	NewPolicy func() Policy
	Listeners []Listener
	// Clock returns the time since some fixed moment. The default is the real one.
	Clock func() time.Duration
}

// Tree is a prefix cache together with the pools that its pages come from.
type Tree struct {
	config         Config
	pool, hostPool *kvpool.Pool
	policy         Policy
	spaces         map[Namespace]*space
	secrets        maphash.Seed
	evicted        evictionRecord

	// These are nil unless the policy governs the lower tiers.
	storeFilter StoreFilter
	hostPolicy  Policy

	// leaves lists the evictable nodes. onHost lists the unlocked host nodes in the order in which
	// they came, which puts every child before its parent.
	leaves, onHost nodeList
	// privateLeaves stands in for leaves in private namespaces, and privateSpaces counts those ever opened.
	privateLeaves nodeList
	privateSpaces int64
	// attachments orders those on the device by their deadlines, and hostAttachments the others as they came.
	attachments     queue
	hostAttachments list.List
	// windowUse and stateUse count the pages of blocks.
	windowUse, stateUse PageUse
	// unlockedPages counts the device pages that eviction could free, inner nodes and blocks included.
	unlockedPages int
	// restoring lists the moves from the host that have not completed, oldest first.
	restoring []restore
	restores  int

	// now is read once for each operation.
	now      time.Duration
	useOrder int64
	counters Counters
}

// Counters accumulate over a tree's life, across Clear.
type Counters struct {
	// Evictions counts the times that room had to be made on the device.
	Evictions, EvictedPages int64
	EvictionTime            time.Duration
	// BadVictims counts the times that the policy named a node that was not evictable.
	BadVictims int64
}

// New returns an empty tree.
func New(config Config) *Tree {
	config.TokensPerID = max(config.TokensPerID, 1)
	config.PageSize = max(config.PageSize, 1)
	if config.Clock == nil {
		start := time.Now()
		config.Clock = func() time.Duration { return time.Since(start) }
	}
	if config.Mover == nil {
		config.HostPages = 0
	}
	if config.NewPolicy == nil {
		config.NewPolicy = NewLRU
	}
	t := &Tree{
		config: config, secrets: maphash.MakeSeed(),
		pool: kvpool.New(config.Pages), hostPool: kvpool.New(config.HostPages),
	}
	t.reset()
	return t
}

// Clear empties both tiers, forgets what was evicted and starts a new policy. No request may be
// held and no restore pending. Cursors are void afterwards.
func (t *Tree) Clear() {
	t.now = t.config.Clock()
	t.reset()
	t.tellListeners(Event{Kind: Clear, Now: t.now})
}

func (t *Tree) reset() {
	t.pool.Reset()
	t.hostPool.Reset()
	t.leaves.init()
	t.onHost.init()
	t.privateLeaves.init()
	t.attachments = queue{}
	t.hostAttachments.Init()
	t.windowUse, t.stateUse = PageUse{}, PageUse{}
	t.startPolicy()
	t.spaces = map[Namespace]*space{}
	t.evicted = evictionRecord{}
	t.unlockedPages = 0
}

// FreePages returns the number of device pages that nothing holds.
func (t *Tree) FreePages() int { return t.pool.FreePages() }

// AvailablePages returns the number of device pages that are free or can be made free.
func (t *Tree) AvailablePages() int { return t.pool.FreePages() + t.unlockedPages }

// HostUsedPages returns the number of pages in the host tier.
func (t *Tree) HostUsedPages() int { return t.hostPool.Pages() - t.hostPool.FreePages() }

// Counters returns the tree's counters.
func (t *Tree) Counters() Counters { return t.counters }

func (t *Tree) wholePages(ids int) int { return ids - ids%t.config.PageSize }

// pagesFor returns how many pages hold so many ids.
func (t *Tree) pagesFor(ids int) int { return (ids + t.config.PageSize - 1) / t.config.PageSize }

func (t *Tree) emit(kind EventKind, n *Node, r *Request) {
	t.publish(Event{Kind: kind, Node: n, Request: r, Tokens: n.Tokens(), Host: n.host})
}

func (t *Tree) publish(event Event) {
	if event.Node.space.private {
		return
	}
	event.Now = t.now
	if !event.Host {
		t.policy.Observe(event)
	} else if t.hostPolicy != nil {
		t.hostPolicy.Observe(event)
	}
	t.tellListeners(event)
}

func (t *Tree) tellListeners(event Event) {
	for _, listener := range t.config.Listeners {
		listener.Observe(event)
	}
}

func (t *Tree) root(name Namespace) *Node {
	s := t.spaces[name]
	if s == nil {
		s = &space{name: name, tokensPerID: t.config.TokensPerID, secret: t.secret(name), private: name.Tenant == privateTenant}
		s.root = &Node{space: s, state: rootState(name)}
		t.spaces[name] = s
	}
	return s.root
}

// split returns the node that ends at position, cutting n in two if it reaches further. The tail
// keeps its identity, because requests hold nodes by where they end.
func (t *Tree) split(n *Node, position int) *Node {
	if position == n.end() {
		return n
	}
	ids := position - n.start
	pages := ids / t.config.PageSize
	upper := &Node{
		space: n.space, parent: n.parent, start: n.start, state: n.stateAt(position),
		ids: head(n.ids, ids), pages: head(n.pages, pages),
		locks: n.locks, host: n.host, restore: n.restore, usage: n.usage,
	}
	n.parent.replaceChild(n, upper)
	n.parent = upper
	n.start = position
	n.ids, n.pages = slices.Clone(n.ids[ids:]), slices.Clone(n.pages[pages:])
	upper.addChild(n)
	if !n.host {
		upper.deviceChildren = 1
	} else if n.locks == 0 {
		upper.linkAfter(n)
	}
	t.emit(Split, n, nil)
	return upper
}

func (t *Tree) lockPath(n *Node) {
	for ; n != nil; n = n.parent {
		t.lock(n)
	}
}

func (t *Tree) lock(n *Node) {
	n.locks++
	switch {
	case n.locks > 1:
	case n.host:
		n.unlink()
		if n.childCount == 0 {
			t.tellHostPolicy(Locked, n, nil)
		}
	default:
		t.unlockedPages -= len(n.pages)
		if n.Evictable() {
			n.unlink()
			t.emit(Locked, n, nil)
		}
	}
}

// unlockPath undoes lockPath. Whoever locked a host node has since brought it to the device.
func (t *Tree) unlockPath(n *Node) {
	for ; n != nil; n = n.parent {
		n.locks--
		if n.locks == 0 {
			t.unlockedPages += len(n.pages)
			t.settle(n)
		}
	}
}

// settle follows up a node's loss of a lock or a child: it may have become evictable, or be the
// root of an empty namespace.
func (t *Tree) settle(n *Node) {
	switch {
	case n.locks > 0 || n.host:
	case n.parent == nil:
		if n.childCount == 0 {
			n.gone = true
			delete(t.spaces, n.space.name)
		}
	case n.deviceChildren == 0 && n.space.private:
		t.settlePrivate(n)
	case n.deviceChildren == 0:
		t.leaves.push(n)
		t.emit(Evictable, n, nil)
	}
}
