package radix

import (
	"container/list"
	"slices"
)

// attachment is what a model that forgets needs, beside KV, to resume a sequence at the end of a
// node: the window KV of the last positions, and the recurrent state. It is evicted apart from its
// node, and may be in another tier.
type attachment struct {
	// node is nil once the attachment has left the tree.
	node *Node
	// On the device, blocks has an entry for each page of the window's tail, and then one for the state.
	// On the host, hostPages has their pages in the same order.
	blocks    []*block
	hostPages []int32
	// pages is its size in either tier.
	pages int

	// chance is that of its reuse, and resumes counts the prompts that have resumed here.
	chance  float64
	resumes int
	// useOrder and usedAt are the tree's useOrder and its count of evicted pages at the last use.
	useOrder, usedAt int64
	// unwritten is set while the step that saves the attachment is being planned.
	unwritten bool
	// restore numbers the move that brought the attachment back from the host, if one did.
	restore int

	// An attachment has a place in the device's queue or an element in the host's list, unless it is
	// unwritten or on its way back from the host.
	place       place
	hostElement *list.Element
}

func (a *attachment) isOnHost() bool { return a.hostPages != nil }

func (a *attachment) isQueued() bool { return a.place.slot != 0 }

// unlist keeps an attachment from being evicted.
func (t *Tree) unlist(a *attachment) {
	if a.isQueued() {
		t.attachments.remove(&a.place)
	}
	if a.hostElement != nil {
		t.hostAttachments.Remove(a.hostElement)
		a.hostElement = nil
	}
}

// attachmentAtOrAbove returns the deepest attachment on the path to n that ends by position, or nil.
func attachmentAtOrAbove(n *Node, position int) *attachment {
	for ; n != nil; n = n.parent {
		if n.attachment != nil && n.end() <= position {
			return n.attachment
		}
	}
	return nil
}

// evictAttachment moves an attachment from the device to the host tier, or else out of the tree.
func (t *Tree) evictAttachment(a *attachment) {
	hasRoom := t.findHostRoom(a)
	switch {
	case a.node == nil: // Making room took its node.
		return
	case !hasRoom:
		t.dropAttachment(a)
		return
	}
	a.hostPages = t.hostPool.Take(nil, a.pages)
	t.config.Mover.Offload(pagesOf(a.blocks), a.hostPages)
	t.detachBlocks(a)
	t.unlist(a)
	a.hostElement = t.hostAttachments.PushBack(a)
}

func pagesOf(blocks []*block) (pages []int32) {
	for _, b := range blocks {
		pages = append(pages, b.pages...)
	}
	return pages
}

func (t *Tree) detachBlocks(a *attachment) {
	for _, b := range a.blocks {
		t.detachBlock(b)
	}
	a.blocks = nil
}

// dropAttachment takes an attachment of either tier out of the tree.
func (t *Tree) dropAttachment(a *attachment) {
	t.detachBlocks(a)
	t.hostPool.Return(a.hostPages)
	t.unlist(a)
	a.node.attachment = nil
	a.node, a.hostPages = nil, nil
}

// attach gives a node that has none an attachment, made of locked blocks.
func (t *Tree) attach(n *Node, blocks []*block) *attachment {
	n.attachment = &attachment{node: n, chance: fallback, pages: t.attachmentPages(n.end()), place: place{node: n}}
	n.attachment.setBlocks(blocks)
	return n.attachment
}

// attachmentPages returns the size of an attachment at a page boundary.
func (t *Tree) attachmentPages(position int) int {
	return t.config.Caches.SavePages(position, t.config.PageSize)
}

func (a *attachment) setBlocks(blocks []*block) {
	a.blocks = slices.Clone(blocks)
	for _, b := range blocks {
		b.attachments++
	}
}

// restoreAttachment starts an unlisted attachment on its way back from the host. The move locks its blocks.
func (t *Tree) restoreAttachment(r *Request, a *attachment) {
	t.MakeRoom(len(a.hostPages))
	blocks := t.newAttachmentBlocks(a.node.end())
	t.config.Mover.Restore(pagesOf(blocks), a.hostPages)
	t.hostPool.Return(a.hostPages)
	a.hostPages = nil
	a.setBlocks(blocks)
	a.restore = t.beginRestore(r, a)
}

// newAttachmentBlocks returns the locked blocks for an attachment at a page boundary.
func (t *Tree) newAttachmentBlocks(position int) (blocks []*block) {
	for range t.tailPages(position) {
		blocks = append(blocks, t.newWindowBlock())
	}
	if t.statePages() > 0 {
		blocks = append(blocks, t.newState())
	}
	return blocks
}
