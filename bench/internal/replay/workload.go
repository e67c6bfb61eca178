// Package replay scores eviction policies on request traces, with no model and no device.
//
// There are two ways to replay. The full one drives the server's own scheduler, tree and pool on a
// virtual clock. The serial one takes a request at a time through the tree alone, which allows exact
// comparison with other simulators and with Belady's bound.
//
// Invariant: a result depends on the trace and the settings alone, the policy's time apart.
package replay

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"radish/bench/internal/trace"
	"radish/radix"
)

// workload is a trace made ready to replay.
type workload struct {
	name, credit string
	// checksum is the SHA-256 of the file, or of a generator's requests.
	checksum    string
	blockTokens int
	timeScale   float64
	requests    []request
	// distinctBlocks bounds the requests' block numbers.
	distinctBlocks int
	// prompts and inputTokens leave out the repeats.
	prompts     int
	inputTokens int64
	// recorded is set if a server wrote the trace, and sequential if it then had one request at a time.
	recorded, sequential bool
	// arrivals is the trace without its requests, if it came from a file.
	arrivals *trace.Trace
	// notices say what was assumed or mended in reading it.
	notices []string
}

type request struct {
	at            time.Duration
	input, output int
	// blocks numbers the prefixes that the trace names, densely, since a token id has only 31 bits.
	// The last may be partial. In a recording they go on into the output.
	blocks []int32
	labels *radix.Labels

	// The rest is set only in a recording, but for MaxOutputTokens and IgnoreEOS.
	trace.Recorded
	// flushed says that the cache was emptied before the request.
	flushed bool
}

// readWorkload reads a file, a folder, or the shipped trace.
func readWorkload(path string, options trace.Options) (*workload, error) {
	if _, err := os.Stat(path); path == shippedName && errors.Is(err, os.ErrNotExist) {
		t, err := trace.Read(strings.NewReader(shippedTrace), path, options)
		if err != nil {
			return nil, err
		}
		w := workloadOf(path, t)
		w.credit = shippedCredit
		return w, nil
	}
	t, err := trace.ReadPath(path, options)
	if err != nil {
		return nil, err
	}
	return workloadOf(path, t), nil
}

// workloadOf takes the requests out of a trace that was read.
func workloadOf(name string, t *trace.Trace) *workload {
	w := newWorkload(name, t.SHA256, t)
	t.Requests = nil
	w.arrivals = t
	w.notices = t.Notices
	return w
}

func newWorkload(name, checksum string, t *trace.Trace) *workload {
	recorded := t.Requests[0].Recorded != nil
	w := &workload{name: name, checksum: checksum, blockTokens: t.BlockTokens, timeScale: 1, recorded: recorded, sequential: recorded}
	numbers := numbering{others: map[edge]int32{}}
	var epoch, busyUntil time.Duration
	w.requests = make([]request, len(t.Requests))
	for i, line := range t.Requests {
		r := request{at: line.At, input: line.InputTokens, output: line.OutputTokens, labels: line.Labels}
		r.MaxOutputTokens = r.output
		r.IgnoreEOS = true
		ids := line.Blocks
		if recorded {
			r.Recorded = *line.Recorded
			ids = slices.Concat(ids[:r.input/t.BlockTokens], r.OutputBlocks)
			r.OutputBlocks = nil
			r.flushed = i > 0 && r.Epoch > epoch
			w.sequential = w.sequential && (r.Repeat || r.at >= busyUntil)
			epoch = max(epoch, r.Epoch)
			busyUntil = max(busyUntil, r.at+r.Duration)
		}
		r.blocks = numbers.path(ids)
		w.requests[i] = r
		if !r.Repeat {
			w.prompts++
			w.inputTokens += int64(r.input)
		}
	}
	w.distinctBlocks = len(numbers.blocks)
	return w
}

// numbering numbers prefixes, not ids: a trace whose ids are not chained may use one after different
// prefixes. Most blocks have one continuation, which is therefore kept beside them and not in the map.
type numbering struct {
	blocks []numbered
	others map[edge]int32
}

type numbered struct {
	id uint64
	// firstChild is 0, which no child can have, until there is one.
	firstChild int32
}

type edge struct {
	parent int32
	id     uint64
}

func (n *numbering) path(ids []uint64) []int32 {
	path, parent := make([]int32, len(ids)), int32(-1)
	for i, id := range ids {
		parent = n.child(parent, id)
		path[i] = parent
	}
	return path
}

func (n *numbering) child(parent int32, id uint64) int32 {
	fresh := int32(len(n.blocks))
	switch {
	case parent >= 0 && n.blocks[parent].firstChild == 0:
		n.blocks[parent].firstChild = fresh
	case parent >= 0 && n.blocks[n.blocks[parent].firstChild].id == id:
		return n.blocks[parent].firstChild
	default:
		if number, known := n.others[edge{parent, id}]; known {
			return number
		}
		n.others[edge{parent, id}] = fresh
	}
	n.blocks = append(n.blocks, numbered{id: id})
	return fresh
}

// scaled returns the workload with all times multiplied.
func (w *workload) scaled(factor float64) (*workload, error) {
	if last := w.requests[len(w.requests)-1].at; float64(last)*factor > math.MaxInt64/4 {
		return nil, fmt.Errorf("the trace would last over 70 years at --time-scale %g; are its timestamps in milliseconds?", factor)
	}
	scaled := *w
	scaled.requests = slices.Clone(w.requests)
	scaled.timeScale *= factor
	if w.arrivals != nil {
		if doubt := w.arrivals.DoubtAboutRate(scaled.timeScale, "--time-scale"); doubt != "" {
			scaled.notices = append(slices.Clip(w.notices), w.name+": "+doubt)
		}
	}
	for i := range scaled.requests {
		scaled.requests[i].at = time.Duration(float64(w.requests[i].at) * factor)
	}
	return &scaled, nil
}

// novelty tells how much of each request was computed before, since the last flush.
type novelty struct {
	blockTokens int
	seen        []bool
}

func newNovelty(w *workload) novelty {
	return novelty{blockTokens: w.blockTokens, seen: make([]bool, w.distinctBlocks)}
}

// visit returns how many tokens of the blocks were seen before, and marks them all as seen.
func (n novelty) visit(blocks []int32) (seenTokens int) {
	for _, block := range blocks {
		if n.seen[block] {
			seenTokens += n.blockTokens
		}
		n.seen[block] = true
	}
	return seenTokens
}
