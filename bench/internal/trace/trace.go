// Package trace reads request traces in Mooncake's format: one JSON object a request, with timestamp
// (milliseconds), input_length, output_length and hash_ids. Each id stands for one block of tokens
// together with everything before it, and a request's last block may be partial.
//
// It also reads Alibaba's Bailian traces, which have the same fields beside chat_id and turn, but whose
// times are seconds and whose blocks have 16 tokens, and kv-cache-tester's conversation files.
package trace

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"regexp"
	"slices"
	"time"

	"github.com/tidwall/gjson"

	"radish/bench/internal/jsonl"
	"radish/radix"
)

// The block sizes of Mooncake's own traces, and of Bailian's.
const (
	DefaultBlockTokens = 512
	bailianBlockTokens = 16
)

// Request is one line of a trace.
type Request struct {
	// Line is its line in the file.
	Line int
	// At counts from the trace's first request.
	At                        time.Duration
	InputTokens, OutputTokens int
	// Blocks has an id for each whole block, then one for the partial block if the trace names it.
	// A negative id is kept as its two's complement.
	Blocks []uint64
	// Labels is nil if the trace gives no conversation, turn or type.
	Labels *radix.Labels
	// Recorded is set if the line came from radish serve --record-trace.
	Recorded *Recorded
}

// Trace is a file's requests, in arrival order. Requests with equal times keep the file's order.
type Trace struct {
	Requests    []Request
	BlockTokens int
	// SHA256 is the checksum of the file, or of a folder's conversation files one after the other.
	SHA256 string
	// Total counts the file's requests, and Span is the time from its first to its last, whatever was kept.
	Total int
	Span  time.Duration
	// Notices tell the user what was assumed or mended on the way in.
	Notices []string

	// unit is that of the timestamps, and 0 for conversation files, which leave no doubt about it.
	unit time.Duration
	// recorded is set if a server wrote the trace.
	recorded bool
}

// Options say how to read a trace. The zero value reads all of it.
type Options struct {
	// BlockTokens, if 0, comes from a block_size field or from the format.
	BlockTokens int
	// ConversationGap is the time between the starts of conversations that have clocks of their own.
	ConversationGap time.Duration
	// Keep, unless 0, drops the requests that come after the first Keep for which Usable is true.
	Keep   int
	Usable func(r Request, blockTokens int) bool
}

// reader collects a trace from one file or many.
type reader struct {
	*Trace
	name    string
	options Options
	// manyFiles is set for a folder or an archive.
	manyFiles bool

	latest   time.Duration
	unsorted bool
	// lost counts the lines that a server could not write, and kept the requests after the last trim.
	lost, kept int
	// chats is nil unless the format is Bailian's.
	chats chats

	// conversations wait here until all are known. emptyPrompts counts their requests without input.
	conversations []conversation
	emptyPrompts  int
}

func newReader(name string, options Options) (*reader, error) {
	if options.BlockTokens < 0 {
		return nil, fmt.Errorf("the block size must be positive, not %d", options.BlockTokens)
	}
	return &reader{Trace: &Trace{BlockTokens: options.BlockTokens}, name: name, options: options}, nil
}

func (r *reader) notice(format string, args ...any) {
	r.Notices = append(r.Notices, r.name+": "+fmt.Sprintf(format, args...))
}

func (r *reader) readFile(content io.Reader, file string) error {
	objects := 0
	err := jsonl.Read(content, file, func(line int, object []byte) error {
		objects++
		fields, err := fieldsOf(object)
		switch {
		case err != nil:
			return err
		case r.Total == 0 && isConversation(fields):
			return r.addConversation(file, line, fields)
		case r.manyFiles || r.conversations != nil:
			return errors.New(`field "requests" is missing: a folder, an archive or a list of conversations must hold nothing else`)
		}
		request, err := r.parse(fields)
		if err != nil {
			return err
		}
		request.Line = line
		r.unsorted = r.unsorted || request.At < r.latest
		r.add(request)
		return nil
	})
	if err == nil && objects == 0 && r.manyFiles {
		return fmt.Errorf("%s is empty", file)
	}
	return err
}

func (r *reader) add(request Request) {
	r.latest = max(r.latest, request.At)
	if r.recorded {
		r.lost += request.Recorded.LostBefore
	}
	r.Total++
	r.Requests = append(r.Requests, request)
	if r.options.Keep > 0 && len(r.Requests) > 2*r.kept {
		r.sortAndTrim(r.options)
		r.kept = len(r.Requests)
	}
}

func (r *reader) finish() (*Trace, error) {
	if r.manyFiles && r.conversations == nil {
		return nil, fmt.Errorf("%s holds no conversation files, whose names end in .json; give any other trace by its own file", r.name)
	}
	if r.conversations != nil {
		if err := r.interleave(); err != nil {
			return nil, err
		}
	}
	if r.Total == 0 {
		return nil, fmt.Errorf("%s: the trace has no requests", r.name)
	}
	r.sortAndTrim(r.options)
	first := r.Requests[0].At
	r.Span = r.latest - first
	for i := range r.Requests {
		request := &r.Requests[i]
		request.At -= first
		if r.chats != nil && request.Labels != nil {
			request.Labels.Conversation = r.chats.first(request.Labels.Conversation)
		}
	}
	if r.chats != nil {
		r.notice("this is Bailian's format, so its timestamps are read as seconds and its blocks as 16 tokens")
	}
	if r.unsorted && !r.recorded { // A server records requests as they end.
		r.notice("timestamps were out of order, so the requests were sorted")
	}
	if r.lost > 0 {
		r.notice("the server could not write %d of its requests, so hits will differ from its own", r.lost)
	}
	return r.Trace, nil
}

func (t *Trace) sortAndTrim(options Options) {
	slices.SortStableFunc(t.Requests, byTime)
	if options.Keep == 0 {
		return
	}
	usable := 0
	for i, r := range t.Requests {
		if options.Usable(r, t.BlockTokens) {
			usable++
		}
		if usable == options.Keep {
			t.Requests = slices.Delete(t.Requests, i+1, len(t.Requests))
			return
		}
	}
}

// A trace of at least fewestToJudge requests is doubted if its rate, in requests a second, is outside
// these bounds, or if it is over within shortestSpan. Published traces have 1 to 30 requests a second.
const (
	fewestToJudge = 20
	lowestRate    = 0.01
	highestRate   = 100
	shortestSpan  = 5 * time.Second
)

// DoubtAboutRate returns a notice if the trace, with its times multiplied by the value of a flag,
// looks as if its timestamps were in another unit. Requests that all come at once are taken as meant.
func (t *Trace) DoubtAboutRate(scale float64, flag string) string {
	seconds := t.Span.Seconds() * scale
	if t.recorded || t.unit == 0 || t.Total < fewestToJudge || seconds == 0 {
		return ""
	}
	rate := float64(t.Total) / seconds
	found := fmt.Sprintf("its %d requests arrive in %.4g s, %.4g a second", t.Total, seconds, rate)
	tooFast := rate > highestRate || seconds < shortestSpan.Seconds()
	switch {
	case !tooFast && rate >= lowestRate:
		return ""
	case scale != 1:
		return fmt.Sprintf("at %s %g, %s, which is unusual", flag, scale, found)
	case t.unit == time.Second && !tooFast:
		return fmt.Sprintf("%s. If its timestamps are milliseconds, pass %s 0.001", found, flag)
	case t.unit == time.Second:
		return ""
	case tooFast:
		return fmt.Sprintf("%s. Timestamps are read as milliseconds; if they are seconds, pass %s 1000", found, flag)
	}
	return fmt.Sprintf("%s. Timestamps are read as milliseconds; if they are microseconds, pass %s 0.001", found, flag)
}

// byTime puts a prompt's first choice before the others, which arrive with it and may end sooner.
func byTime(a, b Request) int {
	rank := func(r Request) int {
		if r.Recorded != nil && r.Recorded.Repeat {
			return 1
		}
		return 0
	}
	return cmp.Or(cmp.Compare(a.At, b.At), rank(a)-rank(b))
}

// nonNumber matches what Python writes for a float that JSON lacks.
var nonNumber = regexp.MustCompile(`([:,\[]\s*)(NaN|-?Infinity)\b`)

func fieldsOf(object []byte) (map[string]gjson.Result, error) {
	if object[0] != '{' || !gjson.ValidBytes(object) {
		// As strings, they do no harm in an extra field, and any other is refused by name.
		quoted := nonNumber.ReplaceAll(object, []byte(`$1"$2"`))
		if object[0] != '{' || !gjson.ValidBytes(quoted) {
			return nil, cmp.Or(jsonl.Unmarshal(object, &struct{}{}), errors.New("want a JSON object"))
		}
		object = quoted
	}
	return gjson.ParseBytes(object).Map(), nil
}

// parse reads a line in Mooncake's format or Bailian's.
func (r *reader) parse(fields map[string]gjson.Result) (request Request, err error) {
	if r.Total == 0 {
		r.recogniseFormat(fields)
	}
	request.At, err = duration(fields, "timestamp", r.unit)
	if err != nil {
		return request, err
	}
	request.InputTokens, err = count(fields, "input_length", 1)
	if err != nil {
		return request, err
	}
	request.OutputTokens, err = count(fields, "output_length", 0)
	if err != nil {
		return request, err
	}
	if err := r.readBlockSize(fields, DefaultBlockTokens); err != nil {
		return request, err
	}
	request.Blocks, err = r.promptBlocks(fields, "input_length", request.InputTokens)
	if err != nil {
		return request, err
	}
	request.Labels = labelsOf(fields)
	if r.chats != nil {
		r.chats.add(fields)
	}
	request.Recorded, err = recorded(fields, request, r.BlockTokens)
	if err == nil && (request.Recorded != nil) != r.recorded {
		err = errors.New(`field "radish_trace" must be on every line or on none: a recording cannot be mixed with another trace`)
	}
	return request, err
}

// readBlockSize sets the trace's block size, unless it has one already, which the object must then agree with.
func (t *Trace) readBlockSize(fields map[string]gjson.Result, usual int) error {
	if fields["block_size"].Type != gjson.Null {
		size, err := count(fields, "block_size", 1)
		if err != nil {
			return err
		}
		if t.BlockTokens != 0 && size != t.BlockTokens {
			return fmt.Errorf(`field "block_size" is %d, but the trace is being read with blocks of %d tokens`, size, t.BlockTokens)
		}
		t.BlockTokens = size
	}
	t.BlockTokens = cmp.Or(t.BlockTokens, usual)
	return nil
}

// promptBlocks reads the ids of a prompt whose length came from the named field.
func (t *Trace) promptBlocks(fields map[string]gjson.Result, lengthField string, tokens int) ([]uint64, error) {
	whole, all := tokens/t.BlockTokens, (tokens+t.BlockTokens-1)/t.BlockTokens
	ids, err := blocks(fields, "hash_ids", min(all, len(fields["hash_ids"].Raw)))
	if err == nil && len(ids) != whole && len(ids) != all {
		return nil, fmt.Errorf(`field "hash_ids" has %d ids, but an %s of %d needs %d with blocks of %d tokens; `+
			"if the trace has another block size, give it", len(ids), lengthField, tokens, all, t.BlockTokens)
	}
	return ids, err
}

// recogniseFormat looks at the first line. A chat_id and a turn do not make a Bailian trace of one whose
// blocks are not Bailian's.
func (r *reader) recogniseFormat(fields map[string]gjson.Result) {
	r.unit = time.Millisecond
	r.recorded = fields["radish_trace"].Type != gjson.Null
	if r.recorded || !fields["chat_id"].Exists() || !fields["turn"].Exists() {
		return
	}
	tokens, _ := number(fields["input_length"]) // A bad field is refused later, by name.
	ids := float64(len(fields["hash_ids"].Array()))
	stated, _ := number(fields["block_size"])
	size := cmp.Or(r.BlockTokens, int(stated), bailianBlockTokens)
	if size == bailianBlockTokens && math.Abs(ids-tokens/bailianBlockTokens) < 1 {
		r.unit = time.Second
		r.BlockTokens = bailianBlockTokens
		r.chats = chats{}
	}
}
