package step

import "math"

// Caches describes what a model keeps of a sequence, apart from the one slot of KV that each token
// has. The zero value is a model with full attention in every layer.
//
// There is one pool, of equal slots, and every cache takes its memory from it: a token's window KV
// fills a few slots, and a recurrent state a few thousand. The slots need not be neighbours. So one
// budget serves all caches with no fixed division, and a lower tier moves all of them alike.
type Caches struct {
	// WindowTokens is how many positions a row of a window layer attends to, its own included. It is at least 2.
	WindowTokens int
	// WindowSlots is how many slots the window layers' KV of one token fills.
	WindowSlots int
	// StateSlots is how many slots the recurrent layers' state fills.
	StateSlots int
}

// Forgets reports whether the model drops or overwrites part of what it computed for earlier tokens.
// A sequence can then be resumed only at the positions for which that part was saved.
func (c Caches) Forgets() bool { return c.WindowSlots > 0 || c.StateSlots > 0 }

// ExtraPages returns the most pages, beside those of its KV, that a sequence needs in order to
// advance by one page: its window, and the two states that a step reads and writes.
func (c Caches) ExtraPages(pageSize int) int {
	// The window reaches back from the start of the newest page.
	windowPages := (c.WindowTokens+pageSize-1)/pageSize + 1
	return windowPages*c.WindowSlots + 2*c.StatePages(pageSize)
}

// MaxChunkTokens bounds a step's prefill rows. Each has window KV until the step has run, and a long
// chunk's would push everything else out of a small pool.
func (c Caches) MaxChunkTokens(poolSlots int) int {
	const poolShare, leastTokens = 16, 1024
	if c.WindowSlots == 0 {
		return math.MaxInt
	}
	return max(poolSlots/poolShare/c.WindowSlots, leastTokens)
}

// SavePages returns how many pages it takes, beside KV, to resume a sequence at a page boundary: the
// window's tail and a state.
func (c Caches) SavePages(position, pageSize int) int {
	tailPages := position/pageSize - max(position-c.WindowTokens+1, 0)/pageSize
	return tailPages*c.WindowSlots + c.StatePages(pageSize)
}

// StatePages returns how many pages hold one state.
func (c Caches) StatePages(pageSize int) int { return (c.StateSlots + pageSize - 1) / pageSize }

// States says which recurrent states a sequence reads and writes in a step. Each is a list of
// Caches.StateSlots slots. No sequence reads a state that another one writes in the same step.
type States struct {
	// From is the state before the first row, and is nil at position 0. It is left unchanged, unless it is To.
	From []int32
	// To receives the state after the last row that is kept. Rejected drafts leave no trace in it.
	To []int32
	// Saves is in ascending order of Row.
	Saves []Save
}

// Save asks for a copy of the state after one of a sequence's rows, which is no draft.
type Save struct {
	Row   int32
	Slots []int32
}
