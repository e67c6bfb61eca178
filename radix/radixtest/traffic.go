package radixtest

import (
	"math/rand/v2"
	"slices"
	"time"

	"radish/radix"
)

// scenario is a tree and the traffic that it gets.
type scenario struct {
	name string
	tree radix.Config
	// running is the most requests at a time, and longest the most ids of a prompt.
	running, longest int
	// tick is the mean time between two steps.
	tick    time.Duration
	flushes bool
	// weighed marks the scenario after which evicted nodes must be garbage.
	weighed bool
}

var scenarios = []scenario{
	{name: "one request at a time", tree: radix.Config{Pages: 600, PageSize: 1}, running: 1, longest: 120, tick: time.Second, weighed: true},
	{name: "requests side by side", tree: radix.Config{Pages: 400, PageSize: 1}, running: 8, longest: 120, tick: 5 * time.Millisecond},
	{name: "pages of 16 tokens", tree: radix.Config{Pages: 64, PageSize: 16}, running: 4, longest: 300, tick: time.Second},
	{name: "a pool of two pages", tree: radix.Config{Pages: 2, PageSize: 4}, running: 2, longest: 6, tick: time.Second},
	{name: "a host tier", tree: radix.Config{Pages: 200, HostPages: 400, PageSize: 2}, running: 4, longest: 120, tick: time.Second},
	{name: "a replay's blocks of 512 tokens", tree: radix.Config{Pages: 128, PageSize: 1, TokensPerID: 512}, running: 1, longest: 40, tick: time.Second},
	{name: "a clock that stands still", tree: radix.Config{Pages: 400, PageSize: 1}, running: 3, longest: 120},
	{name: "days between requests", tree: radix.Config{Pages: 400, PageSize: 1}, running: 3, longest: 120, tick: 48 * time.Hour},
	{name: "flushes", tree: radix.Config{Pages: 400, PageSize: 1}, running: 3, longest: 120, tick: time.Second, flushes: true},
}

const (
	steps         = 3000
	stepsPerFlush = 700
	// remembered is how many past requests a new one may begin like.
	remembered = 24
)

// request is a prompt and its output, of which the first computed ids have KV.
type request struct {
	prompt   radix.Prompt
	ids      []int32
	computed int
	hold     *radix.Request
}

// traffic does to a tree what the scheduler does: chunked prefill, decode, aborts and retractions.
type traffic struct {
	scenario
	cache      *radix.Tree
	random     *rand.Rand
	now        time.Duration
	live, past []*request
	retracted  []*request
	restores   int
}

func (t *traffic) Offload(_, _ []int32) {}
func (t *traffic) Restore(_, _ []int32) { t.restores++ }

// play returns the tree with no request left in it.
func (s scenario) play(newPolicy func() radix.Policy) *radix.Tree {
	t := &traffic{scenario: s, random: rand.New(rand.NewPCG(1, 2))}
	s.tree.NewPolicy = newPolicy
	s.tree.Mover = t
	s.tree.Clock = func() time.Duration { return t.now }
	t.cache = radix.New(s.tree)
	for step := 1; step <= steps; step++ {
		t.now += time.Duration(t.random.Int64N(2*int64(s.tick) + 1))
		if i := t.random.IntN(s.running); i < len(t.live) {
			t.advance(i)
		} else {
			t.admit()
		}
		if s.flushes && step%stepsPerFlush == 0 {
			t.drain()
			t.cache.Clear()
		}
	}
	t.drain()
	return t.cache
}

// invent makes a request that is new, or that repeats, continues or departs from a past one.
func (t *traffic) invent() *request {
	r := &request{prompt: radix.Prompt{Priority: t.random.IntN(4) - 1, Arrival: t.now}}
	r.prompt.Namespace.Salt = []string{"", "", "", "other"}[t.random.IntN(4)]
	if i := t.random.IntN(remembered * 3 / 2); i < len(t.past) {
		earlier := t.past[i]
		shared := []int{len(earlier.prompt.IDs), len(earlier.ids), t.random.IntN(len(earlier.ids))}[t.random.IntN(3)]
		r.prompt.Namespace, r.ids = earlier.prompt.Namespace, slices.Clone(earlier.ids[:shared])
	}
	// Some requests have no labels, as some clients give none.
	if turn := len(r.ids) % 8; turn > 0 {
		r.prompt.Labels = &radix.Labels{Conversation: uint64(r.ids[0]) + 1, Turn: turn, Type: []string{"", "text", "search"}[turn%3]}
	}
	add := func(count int) {
		for range count {
			r.ids = append(r.ids, t.random.Int32N(1000))
		}
	}
	if len(r.ids) == 0 || t.random.IntN(4) > 0 {
		add(1 + t.random.IntN(t.longest/2))
	}
	length := min(len(r.ids), t.longest)
	r.ids = r.ids[:length]
	add(t.random.IntN(t.longest/4 + 1))
	r.prompt.IDs = r.ids[:length]
	t.past = append(t.past, r)
	if len(t.past) > remembered {
		t.past = t.past[1:]
	}
	return r
}

func (t *traffic) admit() {
	var r *request
	if len(t.retracted) > 0 {
		r, t.retracted = t.retracted[0], t.retracted[1:]
	} else {
		r = t.invent()
	}
	// The last token always runs. A request that resumes may match some of its output.
	var cursor radix.Cursor
	t.cache.Seek(&cursor, r.prompt.Namespace, r.ids[:max(len(r.prompt.IDs)-1, r.computed)])
	if t.cache.Cost(&cursor) <= t.cache.AvailablePages() {
		r.hold, r.computed = t.cache.Acquire(&cursor, r.prompt), cursor.Matched()
		t.live = append(t.live, r)
	}
}

func (t *traffic) advance(i int) {
	r := t.live[i]
	next := min(r.computed+1+t.random.IntN(t.longest), len(r.ids))
	switch {
	case t.random.IntN(20) == 0: // The client has gone.
		t.release(i)
	case !t.cache.Ready(r.hold):
		t.cache.Restored(t.restores)
	case t.cache.PagesNeeded(r.hold, next) > t.cache.AvailablePages():
		r.prompt.Repeat, t.retracted = true, append(t.retracted, r)
		t.release(i)
		t.cache.Restored(t.restores)
	default:
		t.cache.Grow(r.hold, next)
		r.computed = next
		if next == len(r.ids) {
			t.release(i)
		} else if next <= len(r.prompt.IDs) {
			t.cache.Share(r.hold, r.ids[:next])
		}
	}
}

func (t *traffic) release(i int) {
	r := t.live[i]
	t.cache.Release(r.hold, r.ids[:r.computed])
	t.live = slices.Delete(t.live, i, i+1)
}

func (t *traffic) drain() {
	for len(t.live) > 0 {
		t.release(0)
	}
	t.cache.Restored(t.restores)
}
