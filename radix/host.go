package radix

import "slices"

// Mover copies KV between the device's pages and the host tier's, in call order. The slices pair up
// by index and are valid only during the call.
type Mover interface {
	// Offload saves pages, which may be reused at once.
	Offload(pages, hostPages []int32)
	// Restore starts filling pages. Its completion is reported through Tree.Restored, and
	// a failure through Tree.RestoresFailed.
	Restore(pages, hostPages []int32)
}

// offloadTokens is how much room is made at a time when there is a host tier. Decode asks for a few
// pages a step, which would otherwise become as many tiny copies and nodes.
const offloadTokens = 256

func (t *Tree) smallestOffload() (pages int) {
	if t.config.HostPages == 0 {
		return 0
	}
	return min(offloadTokens/(t.config.PageSize*t.config.TokensPerID), t.config.Pages/16)
}

// makeHostRoom evicts from the host tier until so many pages are free. If it reports
// false, no unlocked host node is left.
func (t *Tree) makeHostRoom(pages int) bool {
	for t.hostPool.FreePages() < pages {
		n, limit := t.hostVictim()
		var a *attachment
		if oldest := t.hostAttachments.Front(); oldest != nil {
			a = oldest.Value.(*attachment)
		}
		switch {
		case a != nil && (n == nil || a.useOrder <= n.useOrder):
			t.dropAttachment(a)
		case n != nil:
			t.drop(n, min(pages-t.hostPool.FreePages(), limit))
		default:
			return false
		}
	}
	return true
}

// offload moves the last pages of an evictable node to the host tier, and makes room for them there.
// If it reports false, the node has no children: the policy declined it, or no unlocked host node is left.
func (t *Tree) offload(n *Node, pages int) bool {
	if t.config.HostPages == 0 || n.childCount == 0 && !t.ShouldStore(HostTier, n) {
		return false
	}
	if !t.makeHostRoom(pages) {
		return false
	}
	if pages < len(n.pages) {
		t.split(n, n.end()-pages*t.config.PageSize)
	}
	t.emit(Evict, n, nil)
	hostPages := t.hostPool.Take(nil, pages)
	t.config.Mover.Offload(n.pages, hostPages)
	t.pool.Return(n.pages)
	t.unlockedPages -= pages
	n.unlink()
	n.pages = hostPages
	n.host = true
	n.Data = nil
	t.onHost.push(n)
	t.emit(Insert, n, nil)
	t.settleOnHost(n)
	n.parent.deviceChildren--
	t.settle(n.parent)
	return true
}

// restore is a move from the host that has not completed.
type restore struct {
	// number counts the tree's calls of Mover.Restore, from 1.
	number int
	// node ends the path that the move locks, since its request may be released before it completes.
	node *Node
	// attachment is what the move brings. If it is nil, the move brings the nodes that have its number.
	attachment *attachment
}

// beginRestore records the latest call of Mover.Restore, and returns its number.
func (t *Tree) beginRestore(r *Request, a *attachment) int {
	t.restores++
	t.lockPath(r.node)
	t.restoring = append(t.restoring, restore{t.restores, r.node, a})
	return t.restores
}

// restoreNodes brings the locked host nodes that end a request's path back to the device.
func (t *Tree) restoreNodes(r *Request, nodes []*Node) {
	var hostPages []int32
	for _, n := range nodes {
		hostPages = append(hostPages, n.pages...)
	}
	t.MakeRoom(len(hostPages))
	pages := t.pool.Take(nil, len(hostPages))
	t.config.Mover.Restore(pages, hostPages)
	r.fromHost = len(pages) * t.config.PageSize
	number := t.beginRestore(r, nil)
	for _, n := range nodes {
		n.restore = number
		t.promote(r, n, pages[:len(n.pages)])
		pages = pages[len(n.pages):]
	}
}

// promote gives a locked host node, whose parent is on the device, device pages in place of its own.
func (t *Tree) promote(r *Request, n *Node, pages []int32) {
	t.tellHostPolicy(Promote, n, r)
	t.tellListeners(Event{Kind: Evict, Now: t.now, Node: n, Tokens: n.Tokens(), Host: true})
	t.hostPool.Return(n.pages)
	n.Data = nil
	n.pages = slices.Clone(pages)
	n.host = false
	n.parent.deviceChildren++
	t.emit(Insert, n, r)
}

// FromHost returns how many of the ids that a request matched came from the host tier.
func (t *Tree) FromHost(r *Request) int { return r.fromHost }

// Restoring reports whether any move from the host has yet to complete.
func (t *Tree) Restoring() bool { return len(t.restoring) > 0 }

// Restored tells the tree how many of its calls of Mover.Restore have completed.
func (t *Tree) Restored(count int) {
	t.now = t.config.Clock()
	for t.restores-len(t.restoring) < count {
		done := t.restoring[0]
		t.restoring = slices.Delete(t.restoring, 0, 1)
		if a := done.attachment; a != nil {
			t.unlockBlocks(a.blocks...)
			t.useAttachment(a)
		}
		t.unlockPath(done.node)
	}
}

// RestoresFailed tells the tree that all its calls of Mover.Restore have ended, and which of them,
// counted from 1, failed. What those were to bring leaves the tree, with all that continues it.
// Every request that was not Ready has been released.
func (t *Tree) RestoresFailed(numbers []int) {
	pending := slices.Clone(t.restoring)
	t.Restored(t.restores)
	for _, move := range pending {
		switch a := move.attachment; {
		case !slices.Contains(numbers, move.number):
		case a == nil:
			for n := move.node; n != nil; n = n.parent {
				if n.restore == move.number && !n.gone {
					t.dropSubtree(n)
				}
			}
		case a.node != nil:
			t.dropAttachment(a)
		}
	}
}

// dropSubtree takes an unlocked node out of the tree, with all those below it.
func (t *Tree) dropSubtree(n *Node) {
	for _, child := range slices.Collect(n.eachChild()) {
		t.dropSubtree(child)
	}
	t.drop(n, len(n.pages))
}

// Ready reports whether all of a request's matched prefix has arrived on the device.
func (t *Tree) Ready(r *Request) bool { return r.restore <= t.restores-len(t.restoring) }
