package mock

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"net/http"
	"slices"
	"strings"
	"time"

	"radish/bench/internal/client"
)

type request struct {
	Text, Content string
	InputIDs      []int32 `json:"input_ids"`
	Prompt        json.RawMessage
	Messages      []client.Message
	Stream        bool
	MaxTokens     int `json:"max_tokens"`
	MaxCompletion int `json:"max_completion_tokens"`
	Sampling      struct {
		MaxTokens int `json:"max_new_tokens"`
	} `json:"sampling_params"`
	StreamOptions struct {
		Running bool `json:"continuous_usage_stats"`
	} `json:"stream_options"`
}

// prompt applies a template of five tokens around one user's message.
func (s *Server) prompt(r request) (ids []int32, text string) {
	ids, text = r.InputIDs, r.Text
	if r.Prompt != nil && json.Unmarshal(r.Prompt, &text) != nil {
		_ = json.Unmarshal(r.Prompt, &ids) // Neither text nor ids is an empty prompt.
	}
	for _, m := range r.Messages {
		text += fmt.Sprintf("<start> %s %s <end> ", m.Role, m.Content)
	}
	if r.Messages != nil {
		text += "<start> assistant"
	}
	if ids == nil {
		ids = s.encode(text)
	}
	return ids, text
}

// generation is one reply in the making.
type generation struct {
	*Server
	request
	route          string
	prompt, output []int32
	words          []string
	cached         int
	pace           float64
}

func (s *Server) generate(w http.ResponseWriter, r *http.Request) {
	g := &generation{Server: s, route: r.URL.Path}
	body, _ := io.ReadAll(r.Body) // A short body fails to parse.
	seen := Seen{Header: r.Header}
	if err := cmp.Or(json.Unmarshal(body, &g.request), json.Unmarshal(body, &seen.Body)); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	s.mu.Lock()
	n := s.arrived
	s.arrived++
	s.mu.Unlock()
	if s.Intercept != nil && s.Intercept(n, w) {
		return
	}
	if !s.takeSlot() {
		http.Error(w, "the queue is full", http.StatusServiceUnavailable)
		return
	}
	g.admit(w, seen)
	wait := func(d time.Duration) {
		select {
		case <-r.Context().Done():
		case <-time.After(time.Duration(float64(d) * g.pace)):
		}
	}
	send := func(event any) {
		if text, ok := event.(string); ok {
			fmt.Fprintf(w, "data: %s\n\n", text)
		} else {
			encoded, _ := json.Marshal(event) // Plain values.
			fmt.Fprintf(w, "data: %s\n\n", encoded)
		}
		w.(http.Flusher).Flush()
	}
	if g.Stream && g.route == client.ChatRoute {
		send(object{"choices": []object{{"delta": object{"role": "assistant", "content": ""}}}})
	}
	wait(s.FirstToken + time.Duration(len(g.prompt)-g.cached)*s.PerPromptToken)
	for from, to := 0, 0; from < len(g.words); from = to {
		to = min(from+max(s.ChunkTokens, 1), len(g.words))
		if from > 0 {
			wait(time.Duration(to-from) * s.PerToken)
		}
		if to == len(g.words) {
			g.release()
		}
		if g.Stream {
			send(g.event(from, to))
		}
	}
	if !g.Stream {
		reply(w, g.event(0, len(g.words)))
		return
	}
	if g.route != client.GenerateRoute {
		send(object{"choices": []object{}, "usage": g.usage(len(g.words))})
	}
	send("[DONE]")
}

// takeSlot waits for a request's turn, and reports false if the request is refused.
func (s *Server) takeSlot() bool {
	s.mu.Lock()
	if s.MaxOpen > 0 && s.open == s.MaxOpen {
		s.mu.Unlock()
		return false
	}
	s.open++
	if s.slots == nil {
		s.slots = make(chan struct{}, cmp.Or(s.Slots, math.MaxInt32))
	}
	s.mu.Unlock()
	s.slots <- struct{}{}
	return true
}

func (g *generation) admit(w http.ResponseWriter, seen Seen) {
	s := g.Server
	s.mu.Lock()
	defer s.mu.Unlock()
	s.setEpoch(w)
	g.pace = 1
	if s.Pace != nil {
		g.pace = s.Pace(s.epoch)
	}
	var text string
	g.prompt, text = s.prompt(g.request)
	for i := range cmp.Or(g.MaxTokens, g.MaxCompletion, g.Sampling.MaxTokens) {
		g.words = append(g.words, fmt.Sprintf("w%03d", (int(g.prompt[len(g.prompt)/2])+i)%1000))
	}
	if s.Reply != nil {
		g.words = strings.Fields(s.Reply(text))
	}
	for _, word := range g.words {
		g.output = append(g.output, s.encode(word)[0])
	}
	g.cached = s.lookUp(g.prompt)
	seen.Prompt, seen.Cached = g.prompt, g.cached
	s.seen = append(s.seen, seen)
	s.running++
	s.requests++
	s.promptTokens += len(g.prompt)
	s.cachedTokens += g.cached
}

// release caches all but the last token, which never ran.
func (g *generation) release() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.running--
	g.open--
	<-g.slots
	g.store(slices.Concat(g.prompt, g.output[:len(g.output)-1]))
}

func (g *generation) usage(outputTokens int) object {
	usage := object{"prompt_tokens": len(g.prompt), "completion_tokens": outputTokens}
	if g.Kind != client.Generic && (g.Kind != client.VLLM || g.cached > 0 && !g.Offloads) {
		usage["prompt_tokens_details"] = object{"cached_tokens": g.cached}
	}
	return usage
}

// event carries the tokens [from, to).
func (g *generation) event(from, to int) object {
	if g.route == client.GenerateRoute && !g.Incremental {
		from = 0
	}
	text := " " + strings.Join(g.words[from:to], " ")
	last := to == len(g.words)
	if g.route == client.GenerateRoute {
		meta := g.usage(to)
		meta["cached_tokens"], meta["finish_reason"] = g.cached, nil
		if g.FromStorage {
			meta["cached_tokens_details"] = object{"device": 0, "host": 0, "storage": g.cached, "storage_backend": "file"}
		}
		if last {
			meta["finish_reason"] = object{"type": "length"}
		}
		return object{"text": text, "output_ids": g.output[from:to], "meta_info": meta}
	}
	choice := object{"text": text}
	if g.route == client.ChatRoute {
		choice = object{map[bool]string{true: "delta", false: "message"}[g.Stream]: object{"content": text}}
	}
	if last {
		choice["finish_reason"] = "length"
	}
	event := object{"choices": []object{choice}}
	if !g.Stream || g.StreamOptions.Running && !g.NoRunningUsage {
		event["usage"] = g.usage(to)
	}
	return event
}
