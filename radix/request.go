package radix

import (
	"iter"
	"slices"
	"time"
)

// Prompt describes a request to Acquire.
type Prompt struct {
	Namespace Namespace
	// IDs is the prompt, without any output. The tree does not change it.
	IDs      []int32
	Priority int
	Arrival  time.Duration
	// Repeat marks a prompt that was already counted: a request that resumes, or a further choice.
	Repeat bool
	// OutputTokens stands in for an output that has no ids, as in a replay. Policies see it from Release on.
	OutputTokens int
	// SaveAt lists the lengths of the prefixes at which later prompts are expected to resume, the likeliest
	// first. Only a model that forgets needs them.
	SaveAt []int
	// Labels may be nil. The tree keeps it, so it must not change.
	Labels *Labels
}

// Request is a running request's hold on the tree, from Acquire to Release. Its positions are:
//
//	[0, node.end())              in locked nodes, whose pages others may read
//	[node.end(), len(pages)*n)   in private pages of n ids, which Share or Release hands to the tree
//
// The zero value is a request that bypasses the cache: all its pages are private, and it causes no events.
type Request struct {
	prompt Prompt
	// ids is the longest sequence that the tree has been shown: the prompt, and later its output too.
	ids   []int32
	node  *Node
	pages []int32

	matched, fromHost int
	released          bool
	// restore is the latest move from the host that the matched prefix depends on.
	restore int

	// recent stays nil unless the model forgets, so that other models' requests stay small.
	*recent
}

// Namespace returns the request's namespace.
func (r *Request) Namespace() Namespace { return r.prompt.Namespace }

// Priority returns the request's priority; higher is more important.
func (r *Request) Priority() int { return r.prompt.Priority }

// Arrival returns when the request joined the queue.
func (r *Request) Arrival() time.Duration { return r.prompt.Arrival }

// Repeat reports whether the request resumes after a retraction, or is a further choice for a
// prompt. Its match is then no sign of reuse.
func (r *Request) Repeat() bool { return r.prompt.Repeat }

// PromptTokens returns the prompt's length.
func (r *Request) PromptTokens() int { return len(r.prompt.IDs) * r.node.space.tokensPerID }

// MatchedTokens returns the length of the prefix that was cached at Admit.
func (r *Request) MatchedTokens() int { return r.matched * r.node.space.tokensPerID }

// NewTokens returns how much of the prompt was not cached at Admit.
func (r *Request) NewTokens() int { return max(r.PromptTokens()-r.MatchedTokens(), 0) }

// OutputTokens returns how much output has KV. It is final at Release.
func (r *Request) OutputTokens() int {
	if r.released && r.prompt.OutputTokens > 0 {
		return r.prompt.OutputTokens
	}
	return len(r.ids)*r.node.space.tokensPerID - r.PromptTokens()
}

// Blocks is Node.Blocks for the prompt and whatever output has ids so far, cached or not.
func (r *Request) Blocks(blockTokens int) iter.Seq2[int, uint64] {
	return func(yield func(int, uint64) bool) {
		s := r.node.space
		s.blocks(s.root.state, 0, r.ids, blockTokens, yield)
	}
}

// Acquire locks the prefix that a fresh cursor found, splitting a node where it ends, and counts a
// use of it. What was in the host tier starts on its way back: see Ready. The caller has checked
// Cost against AvailablePages, and ends the hold with Release.
func (t *Tree) Acquire(c *Cursor, prompt Prompt) *Request {
	t.now = t.config.Clock()
	r := &Request{prompt: prompt, ids: prompt.IDs, matched: c.matched}
	if t.config.Caches.Forgets() {
		r.startRecent()
	}
	if c.node == nil {
		r.node = t.root(prompt.Namespace)
	} else {
		r.node = t.split(c.node, c.matched)
	}
	t.lockPath(r.node)
	// From here on, making room must not take the attachment away.
	a := c.attachment
	if a != nil && a.isOnHost() {
		t.unlist(a)
	} else if a != nil {
		t.resume(r, a)
	}

	var path []*Node
	for n := r.node; n.parent != nil; n = n.parent {
		path = append(path, n)
	}
	slices.Reverse(path)
	if t.config.Caches.Forgets() {
		t.reviewPath(r, path, a)
	}
	if first := slices.IndexFunc(path, func(n *Node) bool { return n.host }); first >= 0 {
		t.restoreNodes(r, path[first:])
	}
	if a != nil && r.position < c.resumable {
		t.restoreAttachment(r, a)
		t.resume(r, a)
	}
	t.touch(r)
	t.emit(Admit, r.node, r)
	r.pages = make([]int32, 0, max(len(prompt.IDs), r.matched)/t.config.PageSize+1)
	for _, n := range path {
		r.pages = append(r.pages, n.pages...)
		r.restore = max(r.restore, n.restore)
		if !prompt.Repeat {
			n.hits++
			t.emit(Hit, n, r)
		}
	}
	return r
}

// touch records a use of the request's whole path.
func (t *Tree) touch(r *Request) {
	t.useOrder++
	for n := r.node; n != nil; n = n.parent {
		n.lastUse = t.now
		n.useOrder = t.useOrder
		n.labels = r.prompt.Labels
		n.priority = max(n.priority, r.prompt.Priority)
		n.promptEnd = max(n.promptEnd, len(r.prompt.IDs))
	}
}

// PagesNeeded returns how many more pages a request needs to hold length ids.
func (t *Tree) PagesNeeded(r *Request, length int) int {
	pages := t.kvPagesNeeded(r, length)
	if t.config.Caches.Forgets() {
		pages += t.recentPagesNeeded(r, length)
	}
	return pages
}

func (t *Tree) kvPagesNeeded(r *Request, length int) int {
	if short := length - len(r.pages)*t.config.PageSize; short > 0 {
		return t.pagesFor(short)
	}
	return 0
}

// Grow gives a request private pages for up to length ids, evicting if it must. The caller has
// checked PagesNeeded against AvailablePages.
func (t *Tree) Grow(r *Request, length int) {
	if t.config.Caches.Forgets() {
		t.MakeRoom(t.PagesNeeded(r, length))
		t.growRecent(r, length)
	}
	if pages := t.kvPagesNeeded(r, length); pages > 0 {
		t.MakeRoom(pages)
		r.pages = t.pool.Take(r.pages, pages)
	}
}

// AppendSlots appends the slots of a request's positions [from, to) to dst.
func (t *Tree) AppendSlots(dst []int32, r *Request, from, to int) []int32 {
	return t.appendSlots(dst, r.pages, from, to)
}

func (t *Tree) appendSlots(dst, pages []int32, from, to int) []int32 {
	size := t.config.PageSize
	if size == 1 {
		return append(dst, pages[from:to]...)
	}
	for from < to {
		page := from / size
		base := pages[page]*int32(size) - int32(page*size)
		for end := min(to, (page+1)*size); from < end; from++ {
			dst = append(dst, base+int32(from))
		}
	}
	return dst
}

// Share lets others match ids, the request's sequence so far, while it still runs. Their KV must be
// written before any later reader's. If the tree already has the request's next page, the request
// keeps its own copies until Release, so its slots never change.
func (t *Tree) Share(r *Request, ids []int32) {
	if r.node == nil || len(ids) < r.node.end() || t.child(r.node, ids[r.node.end():]) != nil {
		return
	}
	t.now = t.config.Clock()
	t.insert(r, r.shareable(ids))
}

// shareable returns the part of a request's sequence that may enter the tree.
func (r *Request) shareable(ids []int32) []int32 {
	if r.node.space.private {
		return ids[:min(len(ids), len(r.prompt.IDs))]
	}
	return ids
}

// WillShare reports whether the page of ids that follows a fresh cursor's match is the one that a
// request, whose sequence is its, is going to Share next.
func (t *Tree) WillShare(r *Request, its []int32, c *Cursor, ids []int32) bool {
	if r.node == nil || r.node != c.node || r.node.end() != c.matched {
		return false
	}
	page := ids[c.matched:min(len(ids), c.matched+t.config.PageSize)]
	return commonPrefix(its[c.matched:], page) == t.config.PageSize
}

// Release ends a request. ids is the part of its sequence that has KV, at least as long as what it
// resumed from or shared. Its private pages meet one of three fates: those whose ids the tree has on the
// device are freed, the other whole pages of ids enter the tree, and the rest are freed.
func (t *Tree) Release(r *Request, ids []int32) {
	if r.node == nil {
		t.pool.Return(r.pages)
		r.pages = nil
		t.releaseRecent(r, 0)
		return
	}
	t.now = t.config.Clock()
	ids = r.shareable(ids)
	t.insert(r, ids)
	t.pool.Return(r.pages[r.node.end()/t.config.PageSize:])
	r.pages = nil
	r.released = true
	t.touch(r)
	if t.config.Caches.Forgets() {
		t.releaseRecent(r, len(ids))
	}
	t.emit(Release, r.node, r)
	t.unlockPath(r.node)
}

// insert moves the request's lock down to the last whole page of ids, with a node boundary at the
// prompt's end so that an output can be evicted apart from its prompt.
func (t *Tree) insert(r *Request, ids []int32) {
	if len(ids) > len(r.ids) {
		r.ids = ids
	}
	for _, end := range [...]int{min(len(r.prompt.IDs), len(ids)), len(ids)} {
		for end = t.wholePages(end); r.node.end() < end; {
			t.descend(r, ids[r.node.end():end])
		}
	}
}

// descend moves the request's lock to a child that holds a prefix of ids, making one if need be.
func (t *Tree) descend(r *Request, ids []int32) {
	parent := r.node
	size := t.config.PageSize
	private := r.pages[parent.end()/size:]
	if n := t.child(parent, ids); n != nil {
		n = t.split(n, n.start+t.wholePages(commonPrefix(n.ids, ids)))
		t.lock(n)
		r.node = n
		private = private[:len(n.pages)]
		if n.host {
			t.promote(r, n, private)
		} else {
			t.pool.Return(private)
		}
		return
	}
	r.node = &Node{
		space: parent.space, parent: parent, start: parent.end(), state: absorb(parent.state, ids),
		ids: slices.Clone(ids), pages: slices.Clone(private[:len(ids)/size]), locks: 1,
		usage: usage{
			created: t.now, lastUse: t.now, useOrder: t.useOrder,
			priority: r.prompt.Priority, promptEnd: len(r.prompt.IDs), labels: r.prompt.Labels,
		},
	}
	parent.addChild(r.node)
	parent.deviceChildren++
	t.emit(Insert, r.node, r)
}
