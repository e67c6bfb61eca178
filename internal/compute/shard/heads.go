package shard

import (
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// runOf returns the run with some index, when count things form so many equal runs. With more runs than
// things, several runs in a row are the same one thing.
func runOf(count, runs, index int) weight.Span {
	first := index * count / runs
	return weight.Span{From: first, To: first + max(1, count/runs)}
}

// share returns the rank's run of so many heads or columns.
func (r *rewriter) share(count int) weight.Span { return runOf(count, r.size.Ranks, r.index) }

func (r *rewriter) shareOf(count int) []int32 { return columnsOf(r.share(count)) }

// headColumns returns the columns of the rank's share of some heads, which start at firstCol.
func (r *rewriter) headColumns(firstCol, heads, size int) weight.Span {
	share := r.share(heads)
	return weight.Span{From: share.From * size, To: share.To * size}.Shifted(firstCol)
}

// divide returns the size of each rank's share. The noun is a plural, for the error.
func (r *rewriter) divide(count int, noun string) int {
	if count%r.size.Ranks != 0 {
		r.refuse("%d ranks cannot share its %d %s equally", r.size.Ranks, count, noun)
	}
	return r.share(count).Len()
}

// divideOrRepeat is divide for the heads that several others read. If there are too few, each rank has one.
func (r *rewriter) divideOrRepeat(count int, noun string) int {
	if r.size.Ranks%count == 0 {
		return 1
	}
	return r.divide(count, noun)
}

// divideCaches gives the part its caches, its kinds of attention and its recurrence.
func (r *rewriter) divideCaches() {
	for _, a := range r.whole.Attentions {
		kind := *a
		kind.Heads = r.divide(a.Heads, "attention heads")
		r.attentions[a] = &kind
		r.part.Attentions = append(r.part.Attentions, &kind)
	}
	caches := map[*program.Cache]*program.Cache{}
	for _, whole := range r.whole.Caches {
		cache := new(*whole)
		if whole.Kind == program.Recurrent {
			kind := *r.whole.Recurrence
			kind.ValueHeads = r.divide(kind.ValueHeads, "recurrent heads")
			kind.KeyHeads = r.divideOrRepeat(kind.KeyHeads, "recurrent key heads")
			cache = kind.NewCache(whole.Layers)
			kind.Cache = cache
			r.part.Recurrence = &kind
		} else {
			cache.KVHeads = r.divideOrRepeat(whole.KVHeads, "KV heads")
		}
		caches[whole] = cache
		r.part.Caches = append(r.part.Caches, cache)
	}
	for _, kind := range r.part.Attentions {
		kind.Cache = caches[kind.Cache]
	}
}

// qkvColumns lists those of the rank's query heads, and of the key and value heads that these attend to.
func (r *rewriter) qkvColumns(a *program.Attention) []int32 {
	kvHeads, size := a.Cache.KVHeads, a.Cache.HeadSize
	spans := []weight.Span{r.headColumns(0, a.Heads, size)}
	for plane := range a.Cache.Planes() {
		spans = append(spans, r.headColumns(a.QueryCols()+plane*kvHeads*size, kvHeads, size))
	}
	return columnsOf(spans...)
}

// channels lists the convolution's channels of the rank's recurrent heads.
func (r *rewriter) channels() []int32 {
	kind := r.whole.Recurrence
	firstQuery, firstKey, firstValue := kind.FirstCols()
	queries := r.headColumns(firstQuery, kind.KeyHeads, kind.KeySize)
	keys := r.headColumns(firstKey, kind.KeyHeads, kind.KeySize)
	values := r.headColumns(firstValue, kind.ValueHeads, kind.ValueSize)
	if kind.Delta {
		return columnsOf(queries, keys, values)
	}
	return columnsOf(values, keys, queries)
}
