package workload

import (
	"cmp"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"radish/bench/internal/trace"
	"radish/radix"
)

// roundTokens is what each further round adds to a trace's request.
const roundTokens = 32

// mooncake gives each hash id a run of random tokens. A partial last block is the head of its id's run,
// so prompts have the trace's lengths and share exactly what the ids say.
func (b *builder) mooncake() ([]Conversation, error) {
	t, err := trace.ReadPath(b.Path, trace.Options{
		BlockTokens: b.Trace.BlockSize, ConversationGap: b.Trace.ConversationGap, Keep: b.Prompts, Usable: b.traceRequestFits,
	})
	if err != nil {
		return nil, err
	}
	b.checksum = t.SHA256
	b.notices = append(b.notices, t.Notices...)
	if doubt := t.DoubtAboutRate(b.Trace.Slowdown, "--mooncake-slowdown-factor"); doubt != "" {
		b.notice("%s: %s", b.Path, doubt)
	}
	blockTokens := cmp.Or(b.Trace.BlockTokens, t.BlockTokens)
	blocks := blockMaker{b: b, tokens: blockTokens, byID: map[uint64][]int32{}}

	var conversations []Conversation
	var start time.Duration
	skipped := 0
	for _, r := range t.Requests {
		if !b.traceRequestFits(r, t.BlockTokens) {
			skipped++
			continue
		}
		if len(conversations) == 0 {
			start = r.At
		}
		input, output := b.traceLengths(r, t.BlockTokens)
		turns := []Turn{b.turn(output, blocks.prompt(r.Blocks, input)...)}
		for len(turns) < b.Trace.Rounds {
			turns = append(turns, b.turn(output, b.draw(roundTokens)))
		}
		for i := range turns {
			turns[i].Headers = b.labelHeaders(r.Labels)
		}
		conversations = append(conversations, Conversation{At: time.Duration(float64(r.At-start) * b.Trace.Slowdown), Turns: turns})
	}
	tooLong := fmt.Sprintf("%d of the trace's requests do not fit the server's context of %d tokens; --mooncake-block-tokens scales prompts down", skipped, b.ContextTokens)
	if len(conversations) == 0 {
		return nil, fmt.Errorf("%s: all %s", b.Path, tooLong)
	}
	if len(t.Requests) < t.Total {
		b.notice("sending the first %d of the trace's %d requests; --num-prompts sets how many", b.Prompts, t.Total)
	}
	if skipped > 0 {
		b.notice("skipped: %s", tooLong)
	}
	return conversations, nil
}

// labelHeaders passes a trace's labels on to the server's policy. Another seed makes other conversations.
func (b *builder) labelHeaders(labels *radix.Labels) map[string]string {
	if labels == nil {
		return nil
	}
	headers := map[string]string{}
	if labels.Conversation != 0 {
		headers["X-Session-Id"] = fmt.Sprintf("%d-%x", b.Seed, labels.Conversation)
	}
	if labels.Turn != 0 {
		headers["X-Radish-Turn"] = strconv.Itoa(labels.Turn)
	}
	if labels.Type != "" {
		// Escaped and cut, any text makes a header that the server accepts.
		headers["X-Radish-Request-Type"] = fmt.Sprintf("%.64s", url.PathEscape(labels.Type))
	}
	return headers
}

// traceLengths scales a request of a trace whose blocks have blockSize tokens.
func (b *builder) traceLengths(r trace.Request, blockSize int) (input, output int) {
	input = r.InputTokens * cmp.Or(b.Trace.BlockTokens, blockSize) / blockSize
	return max(input, 1), max(r.OutputTokens, 1)
}

func (b *builder) traceRequestFits(r trace.Request, blockSize int) bool {
	input, output := b.traceLengths(r, blockSize)
	return b.fits(input + b.symbols.wrapping() + output + (b.Trace.Rounds-1)*(roundTokens+output))
}

// blockMaker cuts blocks from a shared stretch of random symbols, each starting one place after the
// last. An hour's trace has hundreds of thousands of blocks, which then cost one symbol each.
type blockMaker struct {
	b      *builder
	tokens int
	byID   map[uint64][]int32
	stock  []int32
}

func (m *blockMaker) next() []int32 {
	if len(m.stock) < m.tokens {
		m.stock = make([]int32, 2*m.tokens)
		for i := range m.stock {
			m.stock[i] = m.b.fresh(1)[0]
		}
	}
	block := m.stock[:m.tokens]
	m.stock = m.stock[1:]
	return block
}

func (m *blockMaker) prompt(ids []uint64, tokens int) (pieces [][]int32) {
	for i := 0; tokens > 0; i++ {
		var block []int32
		if i < len(ids) {
			if m.byID[ids[i]] == nil {
				m.byID[ids[i]] = m.next()
			}
			block = m.byID[ids[i]]
		} else {
			block = m.next() // A partial block that the trace does not name.
		}
		block = block[:min(tokens, m.tokens)]
		pieces = append(pieces, block)
		tokens -= len(block)
	}
	return pieces
}
