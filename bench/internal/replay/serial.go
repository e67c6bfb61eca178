package replay

import (
	"time"

	"radish/internal/step"
	"radish/radix"
)

// serialView is a request as a serial replay sees it, in whole blocks.
type serialView struct {
	// matchable may hit. prompt and then kept enter the cache, and reserved is the room needed meanwhile.
	matchable, prompt, kept []int32
	reserved                int
}

// view drops a request's partial block. A recording instead follows the server's rules, so that it
// hits as the server did: the last token always runs, and a partial block takes room while it does.
func (w *workload) view(r *request) serialView {
	size := w.blockTokens
	prompt := r.blocks[:r.input/size]
	if !w.recorded {
		return serialView{matchable: prompt, prompt: prompt, kept: prompt, reserved: len(prompt)}
	}
	slots := r.input + max(r.output-1, 0)
	if r.Stopped {
		slots++
	}
	view := serialView{reserved: (slots + size - 1) / size}
	if !r.BypassCache {
		view.matchable, view.prompt, view.kept = prompt[:r.matchableTokens()/size], prompt, r.blocks
	}
	return view
}

// fit cuts the request to so many blocks.
func (v serialView) fit(capacity int) serialView {
	cut := func(blocks []int32) []int32 { return blocks[:min(len(blocks), capacity)] }
	return serialView{matchable: cut(v.matchable), prompt: cut(v.prompt), kept: cut(v.kept), reserved: min(v.reserved, capacity)}
}

// matchableTokens is how much of the prompt a server may take from its cache.
func (r *request) matchableTokens() int {
	switch {
	case r.BypassCache:
		return 0
	case r.ScoredFrom > 0:
		return min(r.ScoredFrom, r.input) - 1
	}
	return r.input - 1
}

// instantMover stands for a host tier whose moves take no time.
type instantMover struct{ restores int }

func (m *instantMover) Offload(_, _ []int32) {}
func (m *instantMover) Restore(_, _ []int32) { m.restores++ }

// serial replays one request at a time, with one id of the tree for each block. Of a request longer
// than the cache, only the beginning that fits is cached.
func (r *run) serial(res *result) {
	var now time.Duration
	var mover instantMover
	size := r.blockTokens
	caches := r.model.inBlocks(size)
	tree := radix.New(radix.Config{
		Pages: r.capacityTokens / size, HostPages: r.hostTokens / size, PageSize: 1, TokensPerID: size, Caches: caches, Mover: &mover,
		NewPolicy: r.newPolicy, Listeners: r.listeners, Clock: func() time.Duration { return now },
	})
	longest := r.capacityTokens/size - caches.ExtraPages(1)
	history := newNovelty(r.workload)
	for i := range r.requests {
		if r.child.Err() != nil {
			return
		}
		request := &r.requests[i]
		now = request.at
		if request.flushed {
			tree.Clear()
			clear(history.seen)
		}
		whole := r.view(request)
		if whole.reserved > longest {
			res.Oversized++
		}
		view := whole.fit(longest)
		prompt := radix.Prompt{IDs: view.prompt, Priority: request.Priority, Arrival: now, Repeat: request.Repeat, Labels: request.labels}
		prompt.OutputTokens = max(request.output-1, 0)
		if caches.Forgets() {
			prompt.SaveAt = r.savePoints(request, view)
		}

		cursor, hold := radix.Cursor{}, new(radix.Request)
		if !request.BypassCache {
			tree.Seek(&cursor, prompt.Namespace, view.matchable)
			hold = tree.Acquire(&cursor, prompt)
		}
		tree.Restored(mover.restores)
		if caches.Forgets() {
			r.stepThrough(tree, hold, view, cursor.Resumable())
		} else {
			tree.Grow(hold, view.reserved)
		}
		tree.Release(hold, view.kept)

		seen := min(history.visit(whole.kept), len(whole.matchable)*size)
		if !request.Repeat {
			fromHost := max(tree.FromHost(hold)-(cursor.Matched()-cursor.Resumable()), 0)
			res.count(i, cursor.Resumable()*size, fromHost*size, seen)
		}
	}
	res.EvictedTokens = tree.Counters().EvictedPages * int64(size)
}

// savePoints returns, in blocks, where the server would expect later prompts to part from a request's.
func (r *run) savePoints(request *request, view serialView) []int {
	points := []int{len(view.prompt)}
	if r.recorded {
		points[0] = (request.input - 1) / r.blockTokens
	}
	for _, tokens := range request.SaveAt {
		points = append(points, int(tokens)/r.blockTokens)
	}
	return points
}

// serialChunkBlocks is the length of a prefill's chunks in a serial replay, which is the server's default.
func (r *run) serialChunkBlocks() int { return max(defaultScheduling.ChunkTokens/r.blockTokens, 1) }

// stepThrough takes a request of a model that forgets from a position to its end, a chunk at a time as a
// scheduler would. Its output counts as further chunks.
func (r *run) stepThrough(tree *radix.Tree, hold *radix.Request, view serialView, position int) {
	chunk := min(r.serialChunkBlocks(), max(r.model.caches().MaxChunkTokens(r.capacityTokens)/r.blockTokens, 1))
	for position < view.reserved {
		tree.Advance(hold, position)
		end := view.reserved
		if position < len(view.kept) {
			end = len(view.kept)
		}
		end = min(end, position+chunk)
		for end > position+1 && tree.PagesNeeded(hold, end) > tree.AvailablePages() {
			end--
		}
		tree.Grow(hold, end)
		seq := step.Seq{Start: int32(position), Rows: int32(end - position)}
		tree.Step(hold, &seq)
		tree.Share(hold, view.prompt[:min(end, len(view.prompt))])
		tree.Save(hold, &seq, nil)
		position = end
	}
}
