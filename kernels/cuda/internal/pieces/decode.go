package pieces

import (
	"slices"

	"radish/internal/compute/sharedprefix"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// Both kinds of segment must be the same.
var _ [source.SegmentKeys]struct{} = [sharedprefix.SegmentTokens]struct{}{}

// member is a row of a decoding sequence. A row and its drafts read the same keys together: from the first
// one's window to the last one's own. The kernel hides from each what it must not see.
type member struct {
	row, lane, position int32
	// slot is that of the last key before endKey.
	slot, endKey int32
	// firstKey is where its window starts. All its other keys count from the start of that key's segment.
	firstKey int32
	// ownKey is the first key that it does not read with others.
	ownKey int32
	// firstRun counts the segments of its first run. Its first piece cannot be longer.
	firstRun int
}

// run is the keys [firstKey, endKey), which members[first:end] read together. Each member's context is
// a chain of runs, of which only the last is its sequence's own.
type run struct {
	first, end       int
	firstKey, endKey int32
}

// listRuns lists the members, with those that share a prefix side by side, and their runs.
func (p *Plan) listRuns(batch *step.Batch, sharing *sharedprefix.Sharing) {
	p.members = p.members[:0]
	p.runs = p.runs[:0]
	p.isMember = append(p.isMember[:0], make([]bool, len(batch.Seqs))...)
	longest := 0
	add := func(i int) {
		seq := &batch.Seqs[i]
		firstKey := p.firstKey(seq.Start)
		endKey := seq.Start + seq.Rows - segmentStart(firstKey)
		for row := range seq.Rows {
			p.members = append(p.members, member{
				row: p.firstRows[i] + row, lane: seq.Lane, position: seq.Start + row, slot: seq.Slots[len(seq.Slots)-1],
				firstKey: firstKey, endKey: endKey, firstRun: segments(endKey),
			})
		}
		p.isMember[i] = true
		longest = max(longest, int(seq.Rows)*segments(endKey))
	}
	for _, i := range sharing.Seqs {
		add(i)
	}
	for i := range batch.Seqs {
		if batch.Seqs[i].Decodes() && !p.isMember[i] {
			add(i)
		}
	}
	// The longest context must still be free to spread over the card.
	p.share(sharing.Groups, p.Records-longest)
	for i, m := range p.members {
		if i > 0 && p.members[i-1].lane == m.lane {
			p.runs[len(p.runs)-1].end++
		} else {
			p.runs = append(p.runs, run{first: i, end: i + 1, firstKey: m.ownKey, endKey: m.endKey})
		}
	}
}

// share makes runs of the groups that pay for their records, until those run out. The members of a
// group need one for each segment after it, even those that they do not share. So where a group is left
// out, one inside it may do better, and then starts at key 0.
func (p *Plan) share(groups []sharedprefix.Group, records int) {
	for len(groups) > 0 {
		outer := groups[0]
		size := 1
		for size < len(groups) && groups[size].First < outer.End {
			size++
		}
		outer.FirstSegment = 0
		inner := groups[1:size]

		saved := p.savedReads(outer)
		for _, g := range inner {
			saved += p.savedReads(g)
		}
		needed, isForgotten := 0, false
		for _, m := range p.members[outer.First:outer.End] {
			needed += recordsOf(m.endKey, outer.EndSegment)
			isForgotten = isForgotten || m.firstKey > 0
		}
		if isForgotten || needed > records || saved*p.Heads.SegmentBytes() <= needed*2*p.Heads.RecordBytes() {
			groups = groups[1:]
			continue
		}
		records -= needed
		p.addGroup(outer)
		for _, g := range inner {
			p.addGroup(g)
		}
		groups = groups[size:]
	}
}

// savedReads returns how many segments fewer a group reads together than its members do alone.
func (p *Plan) savedReads(g sharedprefix.Group) int {
	members := g.End - g.First
	return (g.EndSegment - g.FirstSegment) * (members*p.Heads.DecodePieces(1) - p.Heads.DecodePieces(members))
}

func (p *Plan) addGroup(g sharedprefix.Group) {
	r := run{first: g.First, end: g.End, firstKey: int32(g.FirstSegment * source.SegmentKeys), endKey: int32(g.EndSegment * source.SegmentKeys)}
	p.runs = append(p.runs, r)
	for i := g.First; i < g.End; i++ {
		p.members[i].ownKey = r.endKey
		if g.FirstSegment == 0 {
			p.members[i].firstRun = g.EndSegment
		}
	}
}

// cutRuns makes the pieces, and returns the records that they use. It keeps pieces below half a
// block's fair share, since the blocks draw them one by one and only memory limits them.
func (p *Plan) cutRuns() (used int) {
	total := 0
	for _, r := range p.runs {
		total += segments(r.endKey-r.firstKey) * p.Heads.DecodePieces(r.end-r.first)
	}
	span := fittingSpan(max(1, total*p.Heads.KV/(2*p.DecodeBlocks)), p.Records, p.decodeRecords)

	p.Members = p.Members[:0]
	for _, m := range p.members {
		count := recordsOf(m.endKey, min(span, m.firstRun))
		p.Members = append(p.Members, source.Member{Row: m.row, First: int32(used), Count: int32(count), Position: m.position})
		used += count
	}

	p.Decode = p.Decode[:0]
	slices.SortFunc(p.runs, func(a, b run) int { return int(b.endKey - a.endKey) })
	leadingKeys := func(r run) int32 { return int32(min(span, p.members[r.first].firstRun) * source.SegmentKeys) }
	for _, r := range p.runs {
		if r.firstKey == 0 {
			p.addPieces(r, 0, leadingKeys(r), 0)
		}
	}
	for _, r := range p.runs {
		leading := leadingKeys(r)
		for key := max(r.firstKey, leading); key < r.endKey; key += source.SegmentKeys {
			p.addPieces(r, key, key+source.SegmentKeys, 1+(key-leading)/source.SegmentKeys)
		}
	}
	return used
}

func (p *Plan) decodeRecords(span int) (records int) {
	for _, m := range p.members {
		records += recordsOf(m.endKey, min(span, m.firstRun))
	}
	return records
}

// addPieces covers all of a run's queries. Those pieces start at about the same time, so that what one
// has read is in the card's cache for the others.
func (p *Plan) addPieces(r run, firstKey, endKey, record int32) {
	if p.Members[r.first].Count == 0 {
		record = source.NoRecord
	}
	m := p.members[r.first]
	endKey = min(endKey, r.endKey)
	slot := int32(source.NoSlot)
	if endKey == m.endKey && r.end-r.first == 1 {
		slot = m.slot
	}
	origin := segmentStart(m.firstKey)
	end := r.end * p.Heads.Group()
	for query := r.first * p.Heads.Group(); query < end; query += source.DecodeQueries {
		p.Decode = append(p.Decode, source.DecodePiece{
			FirstQuery: int32(query), Queries: int32(min(source.DecodeQueries, end-query)),
			Lane: m.lane, FirstKey: max(origin+firstKey, m.firstKey), EndKey: origin + endKey, Record: record, Slot: slot,
		})
	}
}
