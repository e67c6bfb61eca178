package radix

import "fmt"

// MakeRoom evicts until the given number of pages is free. The caller has checked AvailablePages.
func (t *Tree) MakeRoom(pages int) {
	if pages <= t.pool.FreePages() {
		return
	}
	if pages > t.AvailablePages() {
		panic(fmt.Sprintf("radix: %d pages needed with %d available", pages, t.AvailablePages()))
	}
	t.now = t.config.Clock()
	pages = min(max(pages, t.smallestOffload()), t.AvailablePages())
	for t.pool.FreePages() < pages {
		n, limit := t.victim()
		if t.config.Caches.Forgets() {
			if a := t.attachmentToEvict(n, pages-t.pool.FreePages()); a != nil {
				free := t.pool.FreePages()
				t.evictAttachment(a)
				t.counters.EvictedPages += int64(t.pool.FreePages() - free)
				continue
			}
		}
		take := min(pages-t.pool.FreePages(), limit)
		if t.config.HostPages > 0 {
			take = min(take, t.config.HostPages)
		}
		t.counters.EvictedPages += int64(take)
		if n.space.private || !t.offload(n, take) {
			t.drop(n, take)
		}
	}
	t.counters.Evictions++
	t.counters.EvictionTime += t.config.Clock() - t.now
}

// victim returns an evictable node and how many of its pages may go. There is none only if all that
// is evictable is in attachments.
func (t *Tree) victim() (*Node, int) {
	oldest, found := t.leaves.oldest()
	if !found {
		if private, found := t.privateLeaves.oldest(); found {
			return private, len(private.pages)
		}
		return nil, 0
	}
	n, maxTokens := t.policy.Victim(t.now)
	if n == nil || !n.Evictable() || t.spaces[n.space.name] != n.space {
		t.counters.BadVictims++
		return oldest, len(oldest.pages)
	}
	return n, t.pagesWithin(n, maxTokens)
}

// pagesWithin turns a policy's limit on what a victim loses into pages.
func (t *Tree) pagesWithin(n *Node, maxTokens int) int {
	if maxTokens <= 0 || maxTokens >= n.Tokens() {
		return len(n.pages)
	}
	pageTokens := t.config.PageSize * t.config.TokensPerID
	return (maxTokens + pageTokens - 1) / pageTokens
}

// drop takes the last pages of an unlocked, childless node of either tier out of the tree.
func (t *Tree) drop(n *Node, pages int) {
	size := t.config.PageSize
	t.publish(Event{Kind: Evict, Node: n, Tokens: pages * size * t.config.TokensPerID, Host: n.host})

	if n.attachment != nil {
		t.dropAttachment(n.attachment)
	}
	keep := len(n.pages) - pages
	if n.host {
		t.hostPool.Return(n.pages[keep:])
	} else {
		t.pool.Return(n.pages[keep:])
		t.unlockedPages -= pages
	}
	for page := len(n.pages) - 1; page >= keep; page-- {
		if !n.space.private {
			t.evicted.add(n.state ^ n.space.secret)
		}
		n.state = unabsorb(n.state, n.ids[page*size:(page+1)*size])
	}
	if keep > 0 {
		n.ids, n.pages = head(n.ids, keep*size), head(n.pages, keep)
		return
	}

	// A cursor may still point here; parent and start lead it back into the tree.
	n.ids, n.pages = nil, nil
	n.gone = true
	n.unlink()
	n.parent.removeChild(n)
	if !n.host {
		n.parent.deviceChildren--
	}
	if !n.host || n.parent.parent == nil {
		t.settle(n.parent)
	}
	t.settleOnHost(n.parent)
}
