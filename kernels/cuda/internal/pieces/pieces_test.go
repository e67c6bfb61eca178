package pieces

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"radish/internal/compute/sharedprefix"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// batchMaker gives each sequence new slots, but for those that it takes from an earlier one.
type batchMaker struct {
	step.Batch
	nextSlot int32
}

func (b *batchMaker) add(start, rows int32, shared []int32) {
	slots := slices.Clone(shared)
	for len(slots) < int(start+rows) {
		slots = append(slots, b.nextSlot)
		b.nextSlot++
	}
	b.Seqs = append(b.Seqs, step.Seq{Lane: int32(len(b.Seqs)), Start: start, Rows: rows, Slots: slots})
}

func (b *batchMaker) plan(p *Plan) {
	p.Make(&b.Batch, sharedprefix.NewFinder(len(b.Seqs)).Update(&b.Batch))
}

// query is one of a row's heads that share a KV head.
type query struct{ row, head int32 }

// share is a query's part in a piece.
type share struct {
	query
	lane, firstKey, endKey int32
}

// sharesOf returns each query's shares, in the order in which the kernels fold them.
func sharesOf(t *rapid.T, p *Plan) map[query][]share {
	group := int32(p.Heads.Group())
	shares, records := map[query][]share{}, map[[2]int32]share{}
	put := func(s share, isWhole bool, record int32) {
		_, taken := records[[2]int32{record, s.head}]
		switch {
		case isWhole:
			shares[s.query] = append(shares[s.query], s)
		case taken || int(record) >= p.Records:
			t.Fatalf("%+v has no record of its own", s)
		default:
			records[[2]int32{record, s.head}] = s
		}
	}
	for _, piece := range p.Prefill {
		if piece.Rows*group > source.PrefillQueries {
			t.Fatalf("piece %+v is too high", piece)
		}
		for i := range piece.Rows * group {
			s := share{query{piece.Row + i/group, i % group}, piece.Lane, piece.FirstKey, piece.EndKey}
			put(s, piece.Record == source.NoRecord, piece.Record+i/group)
		}
	}
	for _, piece := range p.Decode {
		if piece.Queries > source.DecodeQueries {
			t.Fatalf("piece %+v is too high", piece)
		}
		for i := piece.FirstQuery; i < piece.FirstQuery+piece.Queries; i++ {
			m := p.Members[i/group]
			s := share{query{m.Row, i % group}, piece.Lane, piece.FirstKey, piece.EndKey}
			put(s, piece.Record == source.NoRecord, m.First+piece.Record)
		}
	}
	merges := slices.Clone(p.Merges)
	for _, m := range p.Members {
		merges = append(merges, source.Merge{Row: m.Row, First: m.First, Count: m.Count, Stride: 1})
	}
	for _, m := range merges {
		for i := range m.Count * group {
			q, key := query{m.Row, i % group}, [2]int32{m.First + i/group*m.Stride, i % group}
			shares[q] = append(shares[q], records[key])
			delete(records, key)
		}
	}
	if len(records) > 0 {
		t.Fatalf("nothing merges %v", records)
	}
	return shares
}

func TestEveryRowsKeysAreCoveredOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p := Plan{
			Heads:        source.Heads{Query: 2 * rapid.IntRange(1, 20).Draw(t, "group"), KV: 2, Size: 64},
			DecodeBlocks: rapid.IntRange(1, 400).Draw(t, "blocks"), Records: rapid.IntRange(0, 500).Draw(t, "records"),
		}
		p.PrefillBlocks = p.DecodeBlocks
		var b batchMaker
		for lane := range rapid.IntRange(1, 12).Draw(t, "lanes") {
			var shared []int32
			if lane > 0 {
				other := b.Seqs[rapid.IntRange(0, lane-1).Draw(t, "other")]
				shared = other.Slots[:other.Start*rapid.Int32Range(0, 4).Draw(t, "quarters")/4]
			}
			rows := rapid.SampledFrom([]int32{1, 1, 1, 1, 2, 5, 16, 45}).Draw(t, "rows")
			b.add(int32(len(shared))+128*rapid.Int32Range(0, 20).Draw(t, "own")+rapid.Int32Range(0, 127).Draw(t, "odd"), rows, shared)
			b.Seqs[lane].DraftKeys = make([]uint64, min(rapid.SampledFrom([]int32{0, step.MaxDrafts}).Draw(t, "drafts"), rows-1))
		}
		b.plan(&p)

		shares := sharesOf(t, &p)
		var row int32
		for _, seq := range b.Seqs {
			for i := range seq.Rows * int32(p.Heads.Group()) {
				q := query{row + i%seq.Rows, i / seq.Rows}
				var next int32
				for n, s := range shares[q] {
					if s.query != q || s.firstKey != next || next%source.SegmentKeys != 0 || (n > 0 && s.endKey-next > source.SegmentKeys) {
						t.Fatalf("%+v is cut into %v", q, shares[q])
					}
					if s.lane != seq.Lane && !slices.Equal(b.Seqs[s.lane].Slots[next:s.endKey], seq.Slots[next:s.endKey]) {
						t.Fatalf("%+v reads other slots than its own", s)
					}
					next = s.endKey
				}
				if position := seq.Start + i%seq.Rows; next <= position || next > seq.Start+seq.Rows {
					t.Fatalf("%+v, at position %d, is cut into %v", q, position, shares[q])
				}
			}
			row += seq.Rows
		}
		for _, piece := range p.Decode {
			want := int32(source.NoSlot)
			if seq := b.Seqs[piece.Lane]; piece.EndKey > seq.Start && seq.Rows == 1 {
				want = seq.Slots[seq.Start]
			}
			if piece.Slot != want {
				t.Fatalf("piece %+v should store to slot %d", piece, want)
			}
		}
		for _, piece := range p.Prefill {
			if want := b.Seqs[piece.Lane].Start + piece.Row - p.firstRows[piece.Lane]; piece.Position != want {
				t.Fatalf("piece %+v is at position %d", piece, want)
			}
		}
	})
}

// h100 plans for Qwen3-8B.
func h100() *Plan {
	return &Plan{Heads: source.Heads{Query: 32, KV: 8, Size: 128}, DecodeBlocks: 396, PrefillBlocks: 132, Records: Records(8192, 0, 200_000)}
}

func TestOnlyWorkThatWouldLeaveTheCardIdleIsCut(t *testing.T) {
	for _, c := range []struct {
		name                    string
		seqs, rows, start       int32
		leastPieces, mostPieces int
	}{
		{"one long decode", 1, 1, 199_999, 700, 782},
		{"many short decodes", 128, 1, 575, 128, 128},
		{"a short turn after a long cached prefix", 1, 20, 30_000, 100, 118},
		{"a cold prompt", 1, 8192, 0, 256, 256},
	} {
		var b batchMaker
		for range c.seqs {
			b.add(c.start, c.rows, nil)
		}
		p := h100()
		b.plan(p)
		if count := len(p.Decode) + len(p.Prefill); count < c.leastPieces || count > c.mostPieces {
			t.Errorf("%s: %d pieces", c.name, count)
		}
	}
}

func TestARowAndItsDraftsReadTheirKeysTogether(t *testing.T) {
	const start = 199_900
	// Four rows fill a piece with their 16 heads.
	for rows, reads := range map[int32]int32{4: 1, 5: 2, 16: 4} {
		var b batchMaker
		b.add(start, rows, nil)
		b.Seqs[0].DraftKeys = make([]uint64, rows-1)
		p := h100()
		p.Records = Records(8192, step.MaxDrafts, 200_000)
		b.plan(p)
		var keys, longest int32
		for _, piece := range p.Decode {
			keys += piece.EndKey - piece.FirstKey
			longest = max(longest, piece.EndKey-piece.FirstKey)
		}
		if keys != reads*(start+rows) || longest > 32*source.SegmentKeys || len(p.Prefill) > 0 {
			t.Errorf("%d rows read %d keys, up to %d in one piece, and have %d prefill pieces", rows, keys, longest, len(p.Prefill))
		}
		for i, m := range p.Members {
			if m.Position != start+int32(i) {
				t.Errorf("row %d of %d is at position %d", i, rows, m.Position)
			}
		}
	}
}

func TestASharedPrefixIsReadOnceForEach16Heads(t *testing.T) {
	for _, c := range []struct {
		name string
		// All rows share `common` keys, and each four of them `nested` more.
		rows, common, nested, own int32
		wantKeys                  int32
	}{
		{"chats behind one prompt", 30, 2048, 0, 100, 8*2048 + 30*100},
		{"only whole segments are shared", 8, 600, 0, 1, 2*512 + 8*89},
		{"documents behind one prompt", 32, 512, 1024, 10, 8*512 + 8*1024 + 32*10},
		{"the records suffice for the documents alone", 256, 256, 8192, 10, 64*(256+8192) + 256*10},
		{"the records would cost more than the prefix", 4, 256, 0, 30_000, 4 * 30_256},
	} {
		var b batchMaker
		for row := range c.rows {
			var shared []int32
			if row%4 > 0 {
				shared = b.Seqs[row-1].Slots[:c.common+c.nested]
			} else if row > 0 {
				shared = b.Seqs[0].Slots[:c.common]
			}
			b.add(c.common+c.nested+c.own-1, 1, shared)
		}
		p := h100()
		b.plan(p)
		var keys int32
		for _, piece := range p.Decode {
			keys += piece.EndKey - piece.FirstKey
		}
		if keys != c.wantKeys {
			t.Errorf("%s: %d keys are read, not %d", c.name, keys, c.wantKeys)
		}
	}
}
