// Package pieces cuts a batch's attention into work for a card's blocks.
//
// Any cut gives the same bits, provided that the first piece of a row starts at key 0 and covers
// whole segments, and that each later piece is one segment. So the cut is free to suit the load:
// whole contexts when there are many, single segments when a few long ones would leave
// multiprocessors idle, and one piece for several rows where they share a prefix. Each piece of a cut
// row costs a record, of which there are only so many.
//
// With a window, a row's first piece starts where its window does. Segments keep their positions.
package pieces

import (
	"radish/internal/compute/sharedprefix"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// Records returns how many partial results an engine should have room for: enough to spread one or
// two contexts of any length, or one with all its drafts, or a few thousand segments in all.
func Records(maxRows, draftRows, contextTokens int) int {
	longest := segments(int32(contextTokens))
	if longest == 1 {
		return 0
	}
	return min(maxRows*longest, max(4096, 2*longest, (1+min(draftRows, step.MaxDrafts))*longest))
}

// Plan is one step's work. It keeps its memory from step to step.
type Plan struct {
	Heads source.Heads
	// Window and Bidirectional are as in package program.
	Window        int32
	Bidirectional bool
	// DecodeBlocks and PrefillBlocks are how many blocks of each kernel the card runs at once.
	DecodeBlocks, PrefillBlocks int
	Records                     int

	// Decode and Prefill are in the order in which they should start: the longest first.
	Decode  []source.DecodePiece
	Prefill []source.Piece
	// Members has an entry for each row of Decode, and Merges one for each row of Prefill that is cut.
	Members []source.Member
	Merges  []source.Merge

	// firstRows has the first row of each sequence, and isMember says which are in members.
	firstRows []int32
	isMember  []bool
	members   []member
	runs      []run
}

// Make plans a batch.
func (p *Plan) Make(batch *step.Batch, sharing *sharedprefix.Sharing) {
	p.firstRows = p.firstRows[:0]
	var row int32
	for i := range batch.Seqs {
		p.firstRows = append(p.firstRows, row)
		row += batch.Seqs[i].Rows
	}
	p.listRuns(batch, sharing)
	used := p.cutRuns()
	p.listPrefill(batch)
	p.cutPrefill(used)
}

// firstKey returns the earliest key that a position sees.
func (p *Plan) firstKey(position int32) int32 {
	if p.Window == 0 {
		return 0
	}
	return max(0, position+1-p.Window)
}

// fittingSpan raises the segments of a row's first piece until the rest need no more than so many records.
func fittingSpan(span, records int, recordsFor func(span int) int) int {
	for recordsFor(span) > records {
		span += max(1, span/4)
	}
	return span
}

// recordsOf returns the records of a row whose first piece has `leading` segments.
func recordsOf(endKey int32, leading int) int {
	if later := segments(endKey) - leading; later > 0 {
		return 1 + later
	}
	return 0
}

func segments(keys int32) int { return divideUp(int(keys), source.SegmentKeys) }

func segmentStart(key int32) int32 { return key / source.SegmentKeys * source.SegmentKeys }

func divideUp(a, b int) int { return (a + b - 1) / b }
