package radix

import (
	"slices"

	"radish/internal/step"
)

// This file has what a running request holds of a model that forgets: its window and its states.
// For each step the caller goes through Advance, Grow, Step and then, after Share, Save.

// recent is what a request holds beside its KV.
type recent struct {
	// position is where the request's next step starts, or after Step where that one ends.
	position int
	// resumedAt is where its first step starts.
	resumedAt int
	// window has a block for each page of positions from firstPage on.
	window    []*block
	firstPage int
	// latest is the state at position. earlier is the last one before it that lies on a page boundary,
	// and so could be attached. A step never writes to the newest such state: the row that overlap
	// computes beyond a stop token would spoil it.
	latest, earlier heldState
	// unwritten lists the attachments that the step being planned saves. The request locks their states.
	unwritten []*attachment
	// loading has the locked blocks that a load from the disk fills.
	loading []*block
}

type heldState struct {
	block    *block
	position int
}

// startRecent is needed wherever a request that bypasses the cache may be seen first, since that has not been acquired.
func (r *Request) startRecent() {
	if r.recent == nil {
		r.recent = &recent{}
	}
}

// firstTailPage returns the first page of positions that the row at a position can see in a window layer.
func (t *Tree) firstTailPage(position int) int {
	return max(position-t.config.Caches.WindowTokens+1, 0) / t.config.PageSize
}

// tailPages returns how many window blocks it takes to resume at a page boundary.
func (t *Tree) tailPages(position int) int {
	if t.config.Caches.WindowSlots == 0 {
		return 0
	}
	return position/t.config.PageSize - t.firstTailPage(position)
}

// resume gives a request the blocks of an attachment on the device.
func (t *Tree) resume(r *Request, a *attachment) {
	for _, b := range a.blocks {
		t.lockBlock(b)
	}
	t.resumeAt(r, a.node.end(), a.blocks)
	r.restore = max(r.restore, a.restore)
	if a.isQueued() {
		t.useAttachment(a)
	}
}

// resumeAt starts a request at a page boundary, from an attachment's blocks that have been locked for it.
func (t *Tree) resumeAt(r *Request, position int, blocks []*block) {
	r.position = position
	r.resumedAt = position
	r.firstPage = t.firstTailPage(position)
	r.window = slices.Clone(blocks[:t.tailPages(position)])
	if t.statePages() > 0 {
		r.latest = heldState{blocks[len(blocks)-1], position}
	}
}

// Advance says where a request's next step will start, which is where its last one ended unless drafts
// were rejected. That step has been started, so what only it needed is let go.
// It is needed only for a model that forgets, for every request before each step is planned.
func (t *Tree) Advance(r *Request, position int) {
	r.startRecent()
	t.settleSaves(r)
	r.position, r.latest.position = position, position
	if passed := min(t.firstTailPage(t.wholePages(position))-r.firstPage, len(r.window)); passed > 0 {
		t.unlockBlocks(r.window[:passed]...)
		clear(r.window[:passed])
		r.window = r.window[passed:]
		r.firstPage += passed
	}
	if t.startsNewState(r) && r.earlier.block != nil && r.earlier.block.isShared() {
		t.unlockBlocks(r.earlier.block)
		r.earlier = heldState{}
	}
}

// startsNewState reports whether a request's next step must leave its latest state unchanged.
func (t *Tree) startsNewState(r *Request) bool {
	return t.statePages() > 0 && r.position%t.config.PageSize == 0
}

// recentPagesNeeded returns how many more pages a request needs, beside KV, for a step that ends at length.
func (t *Tree) recentPagesNeeded(r *Request, length int) int {
	r.startRecent()
	pages := t.windowBlocksNeeded(r, length) * t.config.Caches.WindowSlots
	if t.startsNewState(r) && r.earlier.block == nil {
		pages += t.statePages()
	}
	return pages
}

// StatesToCome returns by how many states a request may yet lower AvailablePages. It holds two at most, and
// frees none by letting go of one that another request holds too.
func (t *Tree) StatesToCome(r *Request) int {
	r.startRecent()
	states := 2
	for _, b := range [...]*block{r.latest.block, r.earlier.block} {
		if b != nil && b.locks == 1 {
			states--
		}
	}
	return states
}

// StatesBeyondCost is StatesToCome for a request that would acquire a fresh cursor. Cost has counted the state
// that it resumes from, unless another request holds that.
func (t *Tree) StatesBeyondCost(c *Cursor) int {
	if a := c.attachment; a != nil && (len(a.blocks) == 0 || a.blocks[len(a.blocks)-1].locks == 0) {
		return 1
	}
	return 2
}

func (t *Tree) windowBlocksNeeded(r *Request, length int) int {
	if t.config.Caches.WindowSlots == 0 {
		return 0
	}
	return max(t.pagesFor(length)-r.firstPage-len(r.window), 0)
}

func (t *Tree) growRecent(r *Request, length int) {
	for range t.windowBlocksNeeded(r, length) {
		r.window = append(r.window, t.newWindowBlock())
	}
	if t.startsNewState(r) && r.earlier.block == nil {
		r.earlier.block = t.newState()
	}
}

// Step fills in the window slots and the states of a request's sequence in a step, given its Start,
// Rows and Slots. The request has been grown to hold those rows.
func (t *Tree) Step(r *Request, seq *step.Seq) {
	r.startRecent()
	size := t.config.PageSize
	end := int(seq.Start + seq.Rows)
	if t.config.Caches.WindowSlots > 0 {
		first := max(end-len(seq.Slots), r.firstPage*size)
		seq.WindowSlots = make([]int32, 0, (end-first)*t.config.Caches.WindowSlots)
		for position := first; position < end; position++ {
			for _, page := range r.window[position/size-r.firstPage].pages {
				seq.WindowSlots = append(seq.WindowSlots, page*int32(size)+int32(position%size))
			}
		}
	}
	if t.statePages() > 0 {
		seq.States = &step.States{}
		if r.latest.block != nil {
			seq.States.From = r.latest.block.slots
		}
		if t.startsNewState(r) {
			r.latest, r.earlier = r.earlier, r.latest
		}
		seq.States.To = r.latest.block.slots
	}
	r.position, r.latest.position = end, end
}

// releaseRecent attaches what a request holds at the last position up to length at which that is
// possible, and lets go of the rest.
func (t *Tree) releaseRecent(r *Request, length int) {
	if r.recent == nil {
		return
	}
	t.settleSaves(r)
	if r.node != nil && t.Ready(r) {
		t.attachLast(r, length)
	}
	t.unlockBlocks(r.window...)
	t.unlockBlocks(r.latest.block, r.earlier.block)
	*r.recent = recent{}
}
