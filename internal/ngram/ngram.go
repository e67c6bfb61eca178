// Package ngram guesses how a text goes on from what followed its last tokens before: in the text itself,
// or in an earlier text of the same namespace. It needs no model.
//
// One hash table maps runs of tokens to the place where each last occurred. An entry is only a hint, since
// any later run may overwrite it, so the tokens and the namespace at that place are always compared.
//
// Invariants:
//   - A guess is copied from the text itself or from a text of its namespace, whatever the table holds.
//   - A private text is never remembered, and reads none that was.
//   - Memory is fixed by the capacity. An open text takes a few words, however long it is.
//   - A step indexes a bounded number of tokens, so a long prompt takes several steps.
package ngram

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
	"slices"
	"sort"

	"radish/internal/wire"
)

const (
	// DefaultCapacity is in tokens, each of which takes 20 to 36 bytes.
	DefaultCapacity = 1 << 20
	// MaxCapacity bounds the capacity.
	MaxCapacity = 1 << 27
	// MaxMatch is the longest match that is measured.
	MaxMatch = 32

	// longestRun is the longest run of tokens in the table, which has every power of two up to it.
	longestRun = 8
	// leastSharedMatch is the shortest match in another text that says anything.
	leastSharedMatch = 2
	// copyMatch is the shortest match that counts as copying a passage. After a change to the passage, the
	// copy is expected to go on within resumeTokens of it.
	copyMatch, resumeTokens = 4, 32

	// stepTokens is how many tokens a step indexes. Each text may index textTokens more, and so keeps up with its output.
	stepTokens, textTokens = 8192, 32
	// rememberedTokens is the most that is kept of one text, and overheadTokens what its record counts as.
	rememberedTokens, overheadTokens = 8192, 16
)

// Index holds the earlier texts, and the table for those and the open ones. It is for one goroutine.
type Index struct {
	capacity int
	seed     uint64
	// table holds the position after a run. In an open text that is an index of its tokens. In an earlier
	// one it is the low bits of a count of all the tokens that were ever remembered.
	table []uint32

	// earlier is oldest first. heldTokens is what it takes of the capacity, and end is where it ends.
	earlier    []earlierText
	heldTokens int
	end        int64

	opened uint64
	// budget is how many more tokens this step may index.
	budget int
}

type earlierText struct {
	namespace digest
	start     int64
	ids       []int32
}

// digest stands for a namespace, whose own strings may be long.
type digest [sha256.Size]byte

// Text is what the index knows of an open text. The caller keeps the tokens, which only grow.
type Text struct {
	namespace digest
	isPrivate bool
	// ownSeed keeps its runs apart from all others in the table.
	ownSeed uint64
	// indexed is the last position that the table has been given.
	indexed int
	// source, unless 0, is how far the text had got in copying a passage of its own when it was seen tokens long.
	source, seen int
}

// New returns an index that remembers up to capacity tokens. The seed decides which runs share an entry.
func New(capacity int, seed uint64) *Index {
	const entriesPerToken, leastEntries = 4, 1 << 16
	entries := 1 << bits.Len(uint(max(entriesPerToken*capacity, leastEntries)-1))
	return &Index{capacity: capacity, seed: seed, table: make([]uint32, entries)}
}

// Open begins a text. There is nothing to close.
func (x *Index) Open(namespace wire.Namespace, isPrivate bool) Text {
	x.opened++
	return Text{namespace: sha256.Sum256(fmt.Appendf(nil, "%q", namespace)), isPrivate: isPrivate, ownSeed: mix(x.seed, x.opened)}
}

// BeginStep renews the number of tokens that Guess may index.
func (x *Index) BeginStep() { x.budget = stepTokens }

// Clear forgets every earlier text.
func (x *Index) Clear() {
	x.earlier = nil
	x.heldTokens = 0
}

// Remember keeps the end of ids, which are a finished text or a part of it, in place of the oldest texts.
func (x *Index) Remember(t *Text, ids []int32) {
	length := min(len(ids), rememberedTokens, x.capacity-overheadTokens)
	if t.isPrivate || length <= leastSharedMatch {
		return
	}
	ids = slices.Clone(ids[len(ids)-length:])
	for x.heldTokens += length + overheadTokens; x.heldTokens > x.capacity; x.earlier = x.earlier[1:] {
		x.heldTokens -= len(x.earlier[0].ids) + overheadTokens
		x.earlier[0] = earlierText{}
	}
	x.earlier = append(x.earlier, earlierText{namespace: t.namespace, start: x.end, ids: ids})
	seed := x.sharedSeed(t)
	for position := leastSharedMatch; position < length; position++ {
		for entry := range x.entries(seed, ids[:position], leastSharedMatch) {
			*entry = uint32(x.end + int64(position))
		}
	}
	x.end += int64(length)
}

// Guess appends up to most tokens that may follow ids, which are the text so far. It also returns how many
// of the last tokens of ids precede the place that they are copied from, up to MaxMatch.
func (x *Index) Guess(dst []int32, t *Text, ids []int32, most int) (guess []int32, matched int) {
	x.catchUp(t, ids)
	position, matched := x.findInOwn(t, ids)
	if rest, length := x.findInEarlier(t, ids); length > matched {
		return append(dst, rest[:min(most, len(rest))]...), length
	}
	if matched == 0 {
		return dst, 0
	}
	// A copy that reaches the end of the text starts again, as a repetition does.
	rest := ids[position:]
	for i := range most {
		dst = append(dst, rest[i%len(rest)])
	}
	return dst, matched
}

// catchUp indexes as much of an open text as the step has time for. Nothing follows its last token yet.
func (x *Index) catchUp(t *Text, ids []int32) {
	last := min(len(ids)-1, t.indexed+textTokens+x.budget)
	x.budget = max(x.budget-(last-t.indexed), 0)
	for t.indexed < last {
		t.indexed++
		for entry := range x.entries(t.ownSeed, ids[:t.indexed], 1) {
			*entry = uint32(t.indexed)
		}
	}
}

// findInOwn returns the position in a text that the longest match with its end precedes. Among equals it
// prefers one that goes on with the passage being copied.
func (x *Index) findInOwn(t *Text, ids []int32) (best, matched int) {
	try := func(position int) {
		if position >= len(ids) {
			return
		}
		if length := commonSuffix(ids[:position], ids); length > matched {
			best, matched = position, length
		}
	}
	if t.source > 0 {
		for ; t.seen < len(ids) && ids[t.source] == ids[t.seen]; t.seen++ {
			t.source++
		}
		for position := t.source; position < t.source+resumeTokens; position++ {
			try(position)
		}
	}
	for entry := range x.entries(t.ownSeed, ids, 1) {
		try(int(*entry))
	}
	t.seen = len(ids)
	if matched >= copyMatch {
		t.source = best
	}
	return best, matched
}

// findInEarlier returns what follows the longest match with the end of ids in the earlier texts that t may read.
func (x *Index) findInEarlier(t *Text, ids []int32) (rest []int32, matched int) {
	if t.isPrivate || len(x.earlier) == 0 {
		return nil, 0
	}
	for entry := range x.entries(x.sharedSeed(t), ids, leastSharedMatch) {
		position := x.end - int64(uint32(x.end)-*entry)
		if position < x.earlier[0].start || position == x.end {
			continue
		}
		after := sort.Search(len(x.earlier), func(i int) bool { return x.earlier[i].start > position })
		text := &x.earlier[after-1]
		if text.namespace != t.namespace {
			continue
		}
		offset := position - text.start
		if length := commonSuffix(text.ids[:offset], ids); length >= max(leastSharedMatch, matched+1) {
			rest, matched = text.ids[offset:], length
		}
	}
	return rest, matched
}

// entries yields the table's entry for each run that ends ids and has at least so many tokens.
func (x *Index) entries(seed uint64, ids []int32, least int) iter.Seq[*uint32] {
	return func(yield func(*uint32) bool) {
		hash := seed
		for length := 1; length <= min(longestRun, len(ids)); length++ {
			hash = mix(hash, uint64(ids[len(ids)-length]))
			isIndexed := length >= least && length&(length-1) == 0
			if isIndexed && !yield(&x.table[hash&uint64(len(x.table)-1)]) {
				return
			}
		}
	}
}

func (x *Index) sharedSeed(t *Text) uint64 {
	return mix(x.seed, binary.LittleEndian.Uint64(t.namespace[:]))
}

func mix(hash, value uint64) uint64 {
	high, low := bits.Mul64(hash^value^0xbf58476d1ce4e5b9, 0x9e3779b97f4a7c15)
	return high ^ low
}

// commonSuffix counts the last tokens that a and b share, up to MaxMatch.
func commonSuffix(a, b []int32) int {
	length := 0
	for length < min(len(a), len(b), MaxMatch) && a[len(a)-1-length] == b[len(b)-1-length] {
		length++
	}
	return length
}
