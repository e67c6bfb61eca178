package pieces

import (
	"slices"

	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// listPrefill gives each sequence that does not decode pieces of whole contexts.
func (p *Plan) listPrefill(batch *step.Batch) {
	p.Prefill = p.Prefill[:0]
	height := int32(source.PrefillQueries / p.Heads.Group())
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		if seq.Decodes() {
			continue
		}
		for done := int32(0); done < seq.Rows; done += height {
			count := min(height, seq.Rows-done)
			p.Prefill = append(p.Prefill, source.Piece{
				Row: p.firstRows[i] + done, Rows: count, Lane: seq.Lane, Position: seq.Start + done,
				FirstKey: p.firstKey(seq.Start + done), EndKey: seq.Start + done + count, Record: source.NoRecord,
			})
			if p.Bidirectional { // Every row sees what the sequence's last one does.
				piece := &p.Prefill[len(p.Prefill)-1]
				piece.EndKey = seq.Start + seq.Rows
				piece.Position = piece.EndKey - 1
			}
		}
	}
	slices.SortFunc(p.Prefill, func(a, b source.Piece) int { return int(b.EndKey - a.EndKey) })
}

// cutPrefill shortens the pieces that would outlast all the rest, as far as the records from `used`
// on allow, and appends what it cut off.
func (p *Plan) cutPrefill(used int) {
	p.Merges = p.Merges[:0]
	if p.Window > 0 {
		return // The window bounds every piece.
	}
	total := 0
	for _, piece := range p.Prefill {
		total += segments(piece.EndKey)
	}
	span := fittingSpan(max(2, 1+5*total*p.Heads.PieceBlocks()/(4*p.PrefillBlocks)), p.Records-used, p.prefillRecords)
	for i, whole := range p.Prefill {
		count := int32(recordsOf(whole.EndKey, span))
		if count == 0 {
			break
		}
		first := int32(used)
		p.Prefill[i].EndKey = int32(span * source.SegmentKeys)
		p.Prefill[i].Record = first
		for n := int32(1); n < count; n++ {
			piece := whole
			piece.FirstKey = (int32(span) + n - 1) * source.SegmentKeys
			piece.EndKey = min(piece.FirstKey+source.SegmentKeys, whole.EndKey)
			piece.Record = first + n*whole.Rows
			p.Prefill = append(p.Prefill, piece)
		}
		for row := range whole.Rows {
			p.Merges = append(p.Merges, source.Merge{Row: whole.Row + row, First: first + row, Count: count, Stride: whole.Rows})
		}
		used += int(count * whole.Rows)
	}
}

func (p *Plan) prefillRecords(span int) (records int) {
	for _, piece := range p.Prefill {
		records += recordsOf(piece.EndKey, span) * int(piece.Rows)
	}
	return records
}
