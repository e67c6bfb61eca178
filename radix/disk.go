package radix

import (
	"cmp"
	"slices"
)

// The tree does not know what is on the disk. To it, a load from there is one more way for a request to
// fill its private pages, and a write only reads pages that it holds.
//
// Both number a sequence's pages alike. If a model forgets, the pages of the attachment at a position
// follow those of the KV up to there.

// BeginLoad gives a request that has not had a step all the pages that it takes to resume at a later page
// boundary, evicting if it must. It returns them in order, or nil if there is no room. The caller fills
// those beyond what the request matched, and then calls EndLoad.
func (t *Tree) BeginLoad(r *Request, position int) (pages []int32) {
	kvPages := t.kvPagesNeeded(r, position)
	needed := kvPages + t.attachmentPages(position)
	if needed > t.AvailablePages() {
		return nil
	}
	t.MakeRoom(needed)
	r.pages = t.pool.Take(r.pages, kvPages)
	pages = slices.Clone(r.pages[:position/t.config.PageSize])
	if t.config.Caches.Forgets() {
		r.loading = t.newAttachmentBlocks(position)
		pages = append(pages, pagesOf(r.loading)...)
	}
	return pages
}

// EndLoad resumes a request at the end of ids, and shares them. They are the part of its sequence that has
// arrived: for a model that forgets, all that BeginLoad was asked for. If that is nothing, ids is nil.
// The request keeps its other pages, and may have ceased to be Ready.
func (t *Tree) EndLoad(r *Request, ids []int32) {
	var blocks []*block
	if r.recent != nil {
		blocks, r.loading = r.loading, nil
	}
	if ids == nil {
		t.unlockBlocks(blocks...)
		return
	}
	t.now = t.config.Clock()
	t.insert(r, ids)
	// Where others have shared the same ids meanwhile, their pages have taken the place of the request's.
	for n := r.node; n.parent != nil; n = n.parent {
		copy(r.pages[n.start/t.config.PageSize:], n.pages)
		r.restore = max(r.restore, n.restore)
	}
	if r.recent == nil {
		return
	}
	t.unlockBlocks(r.window...)
	t.unlockBlocks(r.latest.block)
	t.resumeAt(r, len(ids), blocks)
	if n := t.nodeEndingAt(r, len(ids)); n.attachment == nil {
		a := t.attach(n, blocks)
		t.reviewPath(r, []*Node{n}, a)
		t.useAttachment(a)
	}
}

// Saves returns the positions of the attachments on a fresh cursor's path, in ascending order.
func (t *Tree) Saves(c *Cursor) (positions []int) {
	for n := c.node; n != nil && t.config.Caches.Forgets(); n = n.parent {
		if n.attachment != nil && n.end() <= c.matched {
			positions = append(positions, n.end())
		}
	}
	slices.Reverse(positions)
	return positions
}

// Presence says whether some pages can be written to the disk now.
type Presence uint8

// The answers of PagesToStore.
const (
	// Absent pages have left the tree, or the policy does not want them stored.
	Absent Presence = iota
	OnDevice
	// Arriving pages are on their way back from the host tier.
	Arriving
	OnHost
)

// PagesToStore returns the device pages of the positions [from, to) on a fresh cursor's path. If save is
// not 0, the positions from there on stand for the attachment that ends there. Every step that was planned
// has been started.
func (t *Tree) PagesToStore(c *Cursor, save, from, to int) ([]int32, Presence) {
	end := cmp.Or(save, to)
	if c.matched < end {
		return nil, Absent
	}
	var path []*Node
	for n := c.node; n.parent != nil; n = n.parent {
		if n.start < end {
			path = append(path, n)
		}
	}
	last := path[0]
	if save > 0 && (last.end() != save || last.attachment == nil) {
		return nil, Absent
	}
	t.now = t.config.Clock()
	size := t.config.PageSize
	var pages []int32
	// appendPart appends those of a run of pages that are wanted.
	appendPart := func(run []int32, start int) {
		if first, end := max(from-start, 0)/size, min((to-start)/size, len(run)); first < end {
			pages = append(pages, run[first:end]...)
		}
	}
	for _, n := range slices.Backward(path) {
		if presence := t.presence(n.host, n.restore); presence != OnDevice {
			return nil, presence
		}
		if !t.ShouldStore(DiskTier, n) {
			return nil, Absent
		}
		appendPart(n.pages, n.start)
	}
	if a := last.attachment; save > 0 {
		appendPart(pagesOf(a.blocks), save)
		return pages, t.presence(a.isOnHost(), a.restore)
	}
	return pages, OnDevice
}

func (t *Tree) presence(isOnHost bool, restore int) Presence {
	switch {
	case isOnHost:
		return OnHost
	case restore > t.restores-len(t.restoring):
		return Arriving
	}
	return OnDevice
}

// Fetch starts all of a sequence that is in the host tier on its way back, as for a request that ends
// at once. It reports false if the device has no room for it.
func (t *Tree) Fetch(name Namespace, ids []int32) bool {
	var c Cursor
	t.Seek(&c, name, ids)
	if t.Cost(&c) > t.AvailablePages() {
		return false
	}
	ids = ids[:c.matched]
	t.Release(t.Acquire(&c, Prompt{Namespace: name, IDs: ids, Repeat: true}), ids)
	return true
}

// Leaves returns the nodes that nothing continues in either tier, the last used first.
func (t *Tree) Leaves() []*Node {
	leaves := slices.DeleteFunc(t.nodes(), func(n *Node) bool { return n.childCount > 0 || n.space.private })
	slices.SortFunc(leaves, func(a, b *Node) int {
		return cmp.Or(cmp.Compare(b.useOrder, a.useOrder), cmp.Compare(a.state, b.state))
	})
	return leaves
}

// Prefix returns the ids up to a node's end, or as many of them as are still in the tree.
func (t *Tree) Prefix(n *Node) []int32 {
	for n != nil && n.gone {
		n = n.parent
	}
	if n == nil {
		return nil
	}
	ids := make([]int32, n.end())
	for ; n != nil; n = n.parent {
		copy(ids[n.start:], n.ids)
	}
	return ids
}
