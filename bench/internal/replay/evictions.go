package replay

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"sort"
	"time"

	"radish/radix"
)

// evictionVersion rises when a field of evictionLine changes its meaning.
const evictionVersion = 1

// evictions is a listener that notes what leaves the device, and whether a later prompt wanted it.
type evictions struct {
	blockTokens int
	list        []eviction
	// absent maps the hash of each block that has left, and not been wanted since, to its place in list.
	absent map[uint64]int

	// idle counts the evicted blocks by the time since their last use, and wanted by the time until their next.
	idle, wanted timeHistogram
	blocks       int
}

type eviction struct {
	at, age, idle, reusedAfter time.Duration
	hash                       uint64
	depth, tokens, hits        int
	blocks, reusedBlocks       int
}

func newEvictions(blockTokens int) *evictions {
	return &evictions{blockTokens: blockTokens, absent: map[uint64]int{}}
}

func (l *evictions) Observe(e radix.Event) {
	switch {
	case e.Kind == radix.Evict && !e.Host:
		n := e.Node
		entry := eviction{
			at: e.Now, age: e.Now - n.Created(), idle: e.Now - n.LastUse(), hash: n.Hash(), depth: n.Depth(), tokens: e.Tokens, hits: n.Hits(),
		}
		for _, hash := range e.Blocks(l.blockTokens) {
			l.absent[hash] = len(l.list)
			entry.blocks++
		}
		l.list = append(l.list, entry)
		l.blocks += entry.blocks
		l.idle.add(entry.idle, entry.blocks)
	case e.Kind == radix.Admit:
		for _, hash := range e.Request.Blocks(l.blockTokens) {
			if index, ok := l.absent[hash]; ok {
				delete(l.absent, hash)
				l.reuse(&l.list[index], e.Now)
			}
		}
	case e.Kind == radix.Clear:
		clear(l.absent)
	}
}

func (l *evictions) reuse(entry *eviction, now time.Duration) {
	entry.reusedBlocks++
	if entry.reusedBlocks == 1 {
		entry.reusedAfter = now - entry.at
	}
	l.wanted.add(now-entry.at, 1)
}

// evictionLine is a line of --eviction-log.
type evictionLine struct {
	Version        int      `json:"version"`
	Trace          string   `json:"trace"`
	Policy         string   `json:"policy"`
	PolicyConfig   string   `json:"policy_config,omitempty"`
	CapacityTokens *int     `json:"capacity_tokens"`
	Time           float64  `json:"time_seconds"`
	Hash           string   `json:"hash"`
	Depth          int      `json:"depth_tokens"`
	Tokens         int      `json:"tokens"`
	Hits           int      `json:"hits"`
	Age            float64  `json:"age_seconds"`
	Idle           float64  `json:"idle_seconds"`
	Blocks         int      `json:"blocks"`
	ReusedBlocks   int      `json:"reused_blocks"`
	ReusedAfter    *float64 `json:"reused_after_seconds"`
}

func (l *evictions) write(to io.Writer, res *result) error {
	encoder := json.NewEncoder(to)
	for _, e := range l.list {
		line := evictionLine{
			Version: evictionVersion, Trace: res.Trace, Policy: res.Policy, PolicyConfig: res.PolicyConfig, CapacityTokens: res.CapacityTokens,
			Time: seconds(e.at), Hash: fmt.Sprintf("%016x", e.hash), Depth: e.depth, Tokens: e.tokens, Hits: e.hits,
			Age: seconds(e.age), Idle: seconds(e.idle), Blocks: e.blocks, ReusedBlocks: e.reusedBlocks,
		}
		if e.reusedBlocks > 0 {
			line.ReusedAfter = new(seconds(e.reusedAfter))
		}
		if err := encoder.Encode(line); err != nil {
			return err
		}
	}
	return nil
}

// seconds rounds once, where Duration.Seconds rounds twice and so prints 17 digits.
func seconds(d time.Duration) float64 { return float64(d) / 1e9 }

// timeHistogram has six bins for each power of ten, from 0.1 s up.
type timeHistogram [49]int

func binEnd(bin int) (seconds float64) { return math.Pow(10, float64(bin)/6-1) }

func (h *timeHistogram) add(d time.Duration, count int) {
	h[sort.Search(len(h)-1, func(bin int) bool { return seconds(d) <= binEnd(bin) })] += count
}
