package client

import (
	"encoding/json"
	"slices"
	"strconv"
)

// The generation routes.
const (
	GenerateRoute    = "/generate"
	CompletionsRoute = "/v1/completions"
	ChatRoute        = "/v1/chat/completions"
)

// Backend is a route and the dialect that is spoken on it.
type Backend struct {
	Route string
	// TakesIDs is false where a server may accept only text.
	TakesIDs bool
	// A strict OpenAI server refuses the others' extra fields.
	sglang, vLLM bool
}

// Backends holds the values of --backend.
var Backends = map[string]Backend{
	"sglang":          {Route: GenerateRoute, TakesIDs: true, sglang: true},
	"sglang-native":   {Route: GenerateRoute, TakesIDs: true, sglang: true},
	"sglang-oai":      {Route: CompletionsRoute, TakesIDs: true, sglang: true},
	"sglang-oai-chat": {Route: ChatRoute, sglang: true},
	"vllm":            {Route: CompletionsRoute, TakesIDs: true, vLLM: true},
	"vllm-chat":       {Route: ChatRoute, vLLM: true},
	"openai":          {Route: CompletionsRoute},
	"openai-chat":     {Route: ChatRoute},
}

// Tokens is a sequence of ids in pieces, so that prompts can share a long prefix without copies.
type Tokens [][]int32

// Len counts the ids.
func (t Tokens) Len() (n int) {
	for _, piece := range t {
		n += len(piece)
	}
	return n
}

// Head returns the first n ids.
func (t Tokens) Head(n int) (head Tokens) {
	for _, piece := range t {
		if take := min(n, len(piece)); take > 0 {
			head, n = append(head, piece[:take]), n-take
		}
	}
	return head
}

// MarshalJSON writes one flat list.
func (t Tokens) MarshalJSON() ([]byte, error) {
	b := append(make([]byte, 0, 7*t.Len()+2), '[')
	for _, piece := range t {
		for _, id := range piece {
			if len(b) > 1 {
				b = append(b, ',')
			}
			b = strconv.AppendInt(b, int64(id), 10)
		}
	}
	return append(b, ']'), nil
}

// Message is one turn of a chat.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Prompt has exactly one of its fields set: Messages for the chat route, and IDs or Text for the others.
type Prompt struct {
	IDs      Tokens
	Text     string
	Messages []Message
}

// Then returns the prompt of the next turn: p, the reply to it, and more.
func (p Prompt) Then(reply *Result, more Prompt) Prompt {
	switch {
	case p.IDs != nil:
		return Prompt{IDs: slices.Concat(p.IDs, Tokens{reply.OutputIDs}, more.IDs)}
	case p.Messages != nil:
		return Prompt{Messages: slices.Concat(p.Messages, []Message{{"assistant", reply.Text}}, more.Messages)}
	}
	return Prompt{Text: p.Text + reply.Text + more.Text}
}

// Request is one generation.
type Request struct {
	Prompt       Prompt
	OutputTokens int
	// Natural lets the reply end at EOS or at one of Stop, whatever Options.IgnoreEOS says.
	Natural    bool
	Stop       []string
	RoutingKey string
	// Headers are sent too, unless the user gave one of the same name.
	Headers map[string]string
}

func (c *Client) ignoresEOS(r Request) bool { return c.options.IgnoreEOS && !r.Natural }

// Prepared is a request with its body encoded, so that encoding is not timed.
type Prepared struct {
	request Request
	body    []byte
}

// Prepare encodes r.
func (c *Client) Prepare(r Request) Prepared {
	o := c.options
	body := map[string]any{"stream": o.Stream}
	sampling, limit := body, "max_tokens"
	var prompt any = r.Prompt.Text
	if r.Prompt.IDs != nil {
		prompt = r.Prompt.IDs
	}
	switch o.Backend.Route {
	case GenerateRoute:
		sampling, limit = map[string]any{}, "max_new_tokens"
		body["sampling_params"] = sampling
		if r.Prompt.IDs != nil {
			body["input_ids"] = prompt
		} else {
			body["text"] = prompt
		}
	case CompletionsRoute:
		body["prompt"] = prompt
	case ChatRoute:
		body["messages"] = r.Prompt.Messages
		// Several small servers know only the older name.
		if c.Server.Kind != Generic {
			limit = "max_completion_tokens"
		}
	}
	sampling[limit], sampling["temperature"], sampling["top_p"] = r.OutputTokens, o.Temperature, o.TopP
	if c.ignoresEOS(r) {
		sampling["ignore_eos"] = true
	}
	if r.Stop != nil {
		sampling["stop"] = r.Stop
	}
	if o.Backend.Route != GenerateRoute {
		c.addOpenAIFields(body)
	}
	for name, value := range o.ExtraBody {
		merge(body, name, value)
	}
	encoded, err := json.Marshal(body)
	if err != nil {
		panic("client: encoding a request of plain values: " + err.Error())
	}
	return Prepared{r, encoded}
}

func (c *Client) addOpenAIFields(body map[string]any) {
	backend := c.options.Backend
	body["model"] = c.Server.Model
	if backend.sglang {
		body["return_cached_tokens_details"] = true
	}
	if c.options.Stream {
		options := map[string]any{"include_usage": true}
		if backend.sglang || backend.vLLM || c.Server.Kind != Generic {
			options["continuous_usage_stats"] = true
		}
		body["stream_options"] = options
	}
}

// merge sets one extra field. An object is merged into the client's own, so that extra
// sampling_params do not drop the output length.
func merge(body map[string]any, name string, value json.RawMessage) {
	own, isObject := body[name].(map[string]any)
	var extra map[string]json.RawMessage
	if !isObject || json.Unmarshal(value, &extra) != nil || extra == nil {
		body[name] = value
		return
	}
	for key, value := range extra {
		own[key] = value
	}
}
