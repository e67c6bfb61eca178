package trace

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/gjson"

	"radish/radix"
)

// This file reads kv-cache-tester's format: one JSON object for each conversation, with a list of requests
// whose times count from the conversation's start. An entry of the type "subagent" holds a list of its own.

const (
	// DefaultConversationGap is the usual time between the starts of two conversations.
	DefaultConversationGap  = time.Minute
	conversationBlockTokens = 64
	// maxAgentDepth bounds how deep sub-agents may be nested.
	maxAgentDepth = 16
)

// conversation is one object of the format.
type conversation struct {
	// file orders the conversations.
	file string
	// scope is "global" if equal ids mean equal blocks in all conversations, and "local" if within this
	// one. Otherwise that holds within one agent only.
	scope string
	// agents has the main agent first, and each sub-agent after its parent.
	agents []agent
}

type agent struct {
	// parent is an index into agents, and start the time of the sub-agent's entry as the file gives it.
	parent   int
	start    time.Duration
	requests []Request
}

func isConversation(fields map[string]gjson.Result) bool {
	return fields["requests"].Exists() && !fields["input_length"].Exists()
}

func (r *reader) addConversation(file string, line int, fields map[string]gjson.Result) error {
	if err := r.readBlockSize(fields, conversationBlockTokens); err != nil {
		return err
	}
	scope := fields["hash_id_scope"]
	if scope.Type != gjson.Null && !slices.Contains([]string{"global", "local", "per_context"}, scope.Str) {
		return fieldError("hash_id_scope", scope, `"local", "global" or "per_context"`)
	}
	c := conversation{file: file, scope: strings.Clone(scope.Str), agents: []agent{{}}}
	if err := r.readAgent(&c, fields["requests"], line, 0); err != nil {
		return err
	}
	r.conversations = append(r.conversations, c)
	return nil
}

// readAgent reads the requests of the conversation's last agent.
func (r *reader) readAgent(c *conversation, list gjson.Result, line, depth int) error {
	if !list.IsArray() {
		return fieldError("requests", list, "a list of objects")
	}
	if depth > maxAgentDepth {
		return fmt.Errorf("sub-agents are nested more than %d deep", maxAgentDepth)
	}
	self := len(c.agents) - 1
	for i, entry := range list.Array() {
		if err := r.readEntry(c, self, entry, line, depth); err != nil {
			return fmt.Errorf("requests[%d]: %w", i, err)
		}
	}
	return nil
}

// readEntry adds a request or a sub-agent to the agent with the index self.
func (r *reader) readEntry(c *conversation, self int, entry gjson.Result, line, depth int) error {
	if !entry.IsObject() {
		return errors.New("want a JSON object")
	}
	fields := entry.Map()
	at, err := duration(fields, "t", time.Second)
	if err != nil {
		return err
	}
	kind := labelText(fields["type"])
	if kind == "subagent" {
		c.agents = append(c.agents, agent{parent: self, start: at})
		return r.readAgent(c, fields["requests"], line, depth+1)
	}
	request := Request{Line: line, At: at, Labels: &radix.Labels{Type: kind}}
	request.InputTokens, err = count(fields, "in", 0)
	if err != nil {
		return err
	}
	if request.InputTokens == 0 {
		r.emptyPrompts++
		return nil
	}
	request.OutputTokens, err = count(fields, "out", 0)
	if err != nil {
		return err
	}
	request.Blocks, err = r.promptBlocks(fields, `"in"`, request.InputTokens)
	if err != nil {
		return err
	}
	c.agents[self].requests = append(c.agents[self].requests, request)
	return nil
}

// interleave puts the conversations on one clock, a gap apart in the order of their files' names.
func (r *reader) interleave() error {
	slices.SortStableFunc(r.conversations, func(a, b conversation) int { return cmp.Compare(a.file, b.file) })
	absolute := subAgentTimesAreAbsolute(r.conversations)
	var agents uint64
	for k, c := range r.conversations {
		main := agents + 1
		// As floats, the sums cannot wrap around.
		starts := make([]float64, len(c.agents))
		starts[0] = float64(k) * float64(r.options.ConversationGap)
		for i, a := range c.agents {
			agents++
			if i > 0 {
				starts[i] = starts[a.parent]
			}
			if !absolute {
				starts[i] += float64(a.start)
			}
			slices.SortStableFunc(a.requests, byTime)
			for turn, request := range a.requests {
				if starts[i]+float64(request.At) >= math.MaxInt64/2 {
					return fmt.Errorf("%s: a request would arrive after more than 140 years", c.file)
				}
				request.At += time.Duration(starts[i])
				request.Labels.Conversation = conversationHash(strconv.FormatUint(agents, 10))
				request.Labels.Turn = turn + 1
				switch c.scope {
				case "global":
				case "local":
					keepApart(request.Blocks, main)
				default:
					keepApart(request.Blocks, agents)
				}
				r.add(request)
			}
		}
	}
	if count := len(r.conversations); count > 1 {
		r.notice("its %d conversations share no clock, so they start %v apart, in the order of their files' names", count, r.options.ConversationGap)
	}
	if absolute {
		r.notice("no request of a sub-agent has a time below the sub-agent's own, so these times are read as counting from the conversation's start")
	}
	if r.emptyPrompts > 0 {
		r.notice("%d requests have no input, and are left out", r.emptyPrompts)
	}
	return nil
}

// subAgentTimesAreAbsolute tells two kinds of file apart. In kv-cache-tester's own, a sub-agent's times count
// from its start. In others of the same format, they count from the conversation's.
func subAgentTimesAreAbsolute(conversations []conversation) bool {
	startsLater := false
	for _, c := range conversations {
		for _, a := range c.agents {
			for _, request := range a.requests {
				if request.At < a.start {
					return false
				}
				startsLater = startsLater || a.start > 0
			}
		}
	}
	return startsLater
}

// keepApart moves ids that mean something within one scope far from those of every other scope.
func keepApart(ids []uint64, scope uint64) {
	// Multiples of 2^64 over the golden ratio lie as far from each other as any can.
	const stride = 0x9e3779b97f4a7c15
	for i := range ids {
		ids[i] += scope * stride
	}
}
