package radix

import (
	"errors"
	"fmt"
	"maps"
	"slices"
)

// Shape describes a tree, both tiers together, without its contents.
type Shape struct {
	Namespaces, Nodes, Leaves int
	// MaxDepthTokens is the longest cached prefix, and MaxChildren the widest branch.
	MaxDepthTokens, MaxChildren int
	// SharedTokens counts the tokens that lie on the way to two or more leaves.
	SharedTokens int
}

// nodes returns every node, roots included, each before its children.
func (t *Tree) nodes() []*Node {
	var nodes []*Node
	for _, s := range t.spaces {
		nodes = append(nodes, s.root)
	}
	for i := 0; i < len(nodes); i++ {
		nodes = slices.AppendSeq(nodes, nodes[i].eachChild())
	}
	return nodes
}

// Shape walks the whole tree.
func (t *Tree) Shape() Shape {
	nodes := t.nodes()
	shape := Shape{Namespaces: len(t.spaces), Nodes: len(nodes) - len(t.spaces)}
	aboveBranch := map[*Node]bool{}
	for _, n := range slices.Backward(nodes) {
		shape.MaxDepthTokens = max(shape.MaxDepthTokens, n.Depth())
		shape.MaxChildren = max(shape.MaxChildren, int(n.childCount))
		if n.childCount == 0 && n.parent != nil {
			shape.Leaves++
		}
		if n.childCount > 1 || aboveBranch[n] {
			shape.SharedTokens += n.Tokens()
			aboveBranch[n.parent] = true
		}
	}
	return shape
}

// Check walks the whole tree and verifies the package's invariants, given all requests that have
// not been released.
func (t *Tree) Check(held []*Request) error {
	var devicePages, hostPages []int32
	locks := map[*Node]int32{}
	for _, move := range t.restoring {
		for n := move.node; n != nil; n = n.parent {
			locks[n]++
		}
	}
	for _, r := range held {
		private := r.pages
		if r.node != nil {
			private = r.pages[r.node.end()/t.config.PageSize:]
		}
		devicePages = append(devicePages, private...)
		for n := r.node; n != nil; n = n.parent {
			locks[n]++
			if n.gone || !slices.Equal(n.pages, r.pages[n.start/t.config.PageSize:][:len(n.pages)]) {
				return fmt.Errorf("radix: a request's pages differ from those of its node [%d, %d)", n.start, n.end())
			}
		}
	}

	nodes := t.nodes()
	blocks, err := t.checkBlocks(held, nodes)
	if err != nil {
		return fmt.Errorf("radix: %w", err)
	}
	unlockedPages := 0
	uses := map[*PageUse]*PageUse{&t.windowUse: {}, &t.stateUse: {}}
	for _, b := range blocks {
		devicePages = append(devicePages, b.pages...)
		if b.locks == 0 {
			unlockedPages += len(b.pages)
			uses[b.use].Evictable += len(b.pages)
		} else {
			uses[b.use].Locked += len(b.pages)
		}
	}
	for counted, found := range uses {
		if *counted != *found {
			return fmt.Errorf("radix: one kind of block has the pages %+v, but %+v are counted", *found, *counted)
		}
	}
	for _, n := range nodes {
		if n.attachment != nil {
			hostPages = append(hostPages, n.attachment.hostPages...)
		}
		if err := t.checkNode(n, locks[n]); err != nil {
			return fmt.Errorf("radix: node [%d, %d): %w", n.start, n.end(), err)
		}
		if n.host {
			hostPages = append(hostPages, n.pages...)
			continue
		}
		devicePages = append(devicePages, n.pages...)
		if n.locks == 0 {
			unlockedPages += len(n.pages)
		}
	}
	if unlockedPages != t.unlockedPages {
		return fmt.Errorf("radix: %d pages are unlocked, but %d are counted", unlockedPages, t.unlockedPages)
	}
	if err := t.pool.Check(devicePages); err != nil {
		return fmt.Errorf("radix: device %w", err)
	}
	if err := t.hostPool.Check(hostPages); err != nil {
		return fmt.Errorf("radix: host %w", err)
	}
	return nil
}

func (t *Tree) checkNode(n *Node, locks int32) error {
	size := t.config.PageSize
	var children, deviceChildren int32
	var previous []int32
	for child := range n.eachChild() {
		switch {
		case child.parent != n || child.space != n.space || child.start != n.end():
			return errors.New("a child does not continue it")
		case len(child.ids) < size || slices.Compare(previous, child.ids[:size]) >= 0:
			return errors.New("its children are empty, out of order or alike")
		case child.state != absorb(n.state, child.ids):
			return errors.New("a child's hash is wrong")
		case n.host && !child.host:
			return errors.New("it is on the host above a node on the device")
		case !child.host:
			deviceChildren++
		}
		previous = child.ids[:size]
		children++
	}
	listed := n.parent != nil && n.locks == 0 && (n.host || deviceChildren == 0)
	switch {
	case n.locks != locks:
		return fmt.Errorf("it has %d locks and %d holders", n.locks, locks)
	case n.gone || n.host && n.locks > 0 || n.parent == nil && children == 0 && locks == 0:
		return errors.New("it should have left its tier")
	case len(n.ids) != len(n.pages)*size:
		return fmt.Errorf("it has %d pages", len(n.pages))
	case children != n.childCount || deviceChildren != n.deviceChildren:
		return errors.New("its children are miscounted")
	case listed != (n.prev != nil):
		return errors.New("it is wrongly listed for eviction, or wrongly not")
	}
	return nil
}

// checkBlocks verifies the attachments and the blocks' counts of holders, and returns every block.
func (t *Tree) checkBlocks(held []*Request, nodes []*Node) ([]*block, error) {
	type holders struct{ locks, attachments int32 }
	counted := map[*block]holders{}
	count := func(more holders, blocks ...*block) {
		for _, b := range blocks {
			counted[b] = holders{counted[b].locks + more.locks, counted[b].attachments + more.attachments}
		}
	}
	lock := holders{locks: 1}
	unlisted := map[*attachment]bool{}
	for _, r := range held {
		if r.recent == nil {
			continue
		}
		count(lock, r.window...)
		count(lock, r.loading...)
		count(lock, r.latest.block, r.earlier.block)
		for _, a := range r.unwritten {
			unlisted[a] = true
			count(lock, a.blocks[t.tailPages(a.node.end()):]...)
		}
	}
	for _, move := range t.restoring {
		if a := move.attachment; a != nil {
			unlisted[a] = true
			count(lock, a.blocks...)
		}
	}
	for _, n := range nodes {
		a := n.attachment
		if a == nil {
			continue
		}
		count(holders{attachments: 1}, a.blocks...)
		pages := len(a.hostPages) + len(pagesOf(a.blocks))
		isListed := a.isQueued() || a.hostElement != nil
		if a.node != n || pages != a.pages || unlisted[a] == isListed {
			return nil, fmt.Errorf("the attachment at %d has another node, %d pages for %d, or the wrong list", n.end(), pages, a.pages)
		}
	}
	delete(counted, nil)
	for b, want := range counted {
		if got := (holders{b.locks, b.attachments}); got != want {
			return nil, fmt.Errorf("a block counts the holders %+v, and has %+v", got, want)
		}
	}
	return slices.Collect(maps.Keys(counted)), nil
}
