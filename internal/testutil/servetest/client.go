package servetest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Object is a JSON object.
type Object = map[string]any

// Reply is a whole response.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// open sends a request. A body that is not nil is sent as JSON.
func (s *Server) open(method, path, key string, body any) (*http.Response, error) {
	var content []byte
	if body != nil {
		var err error
		if content, err = json.Marshal(body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequest(method, s.URL+path, bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	return s.Client.Do(request)
}

// Do sends a request with a key, if that is not empty. It and the methods built on it may be called
// from any goroutine: a failure marks the test as failed, and gives a zero value.
func (s *Server) Do(method, path, key string, body any) Reply {
	s.tb.Helper()
	response, err := s.open(method, path, key, body)
	if err != nil {
		s.tb.Error(err)
		return Reply{}
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	if err != nil {
		s.tb.Error(err)
	}
	return Reply{Status: response.StatusCode, Header: response.Header, Body: string(content)}
}

// Get sends a GET.
func (s *Server) Get(path string) Reply {
	s.tb.Helper()
	return s.Do(http.MethodGet, path, s.Key, nil)
}

// Post sends a POST.
func (s *Server) Post(path string, body any) Reply {
	s.tb.Helper()
	return s.Do(http.MethodPost, path, s.Key, body)
}

// Flush asks for an empty cache, without waiting for idleness.
func (s *Server) Flush() Reply {
	s.tb.Helper()
	return s.Do(http.MethodPost, "/flush_cache", s.AdminKey, nil)
}

// Decode reads the JSON of a reply, which must be a success.
func (s *Server) Decode(reply Reply, into any) {
	s.tb.Helper()
	if err := json.Unmarshal([]byte(reply.Body), into); err != nil || reply.Status != http.StatusOK {
		s.tb.Errorf("status %d, body %.500q: %v", reply.Status, reply.Body, err)
	}
}

// Generation is a reply of /generate, or one event of its stream.
type Generation struct {
	Text      string  `json:"text"`
	OutputIDs []int32 `json:"output_ids"`
	Meta      struct {
		FinishReason     Object  `json:"finish_reason"`
		PromptTokens     int     `json:"prompt_tokens"`
		CompletionTokens int     `json:"completion_tokens"`
		CachedTokens     int     `json:"cached_tokens"`
		Retractions      int     `json:"num_retractions"`
		InputLogprobs    [][]any `json:"input_token_logprobs"`
		OutputLogprobs   [][]any `json:"output_token_logprobs"`
		OutputTop        []any   `json:"output_top_logprobs"`
	} `json:"meta_info"`
	// Error is set in the event that ends a failed stream.
	Error Object `json:"error"`
}

// Greedy returns the body of a /generate request for exactly so many tokens.
func Greedy(prompt []int32, tokens int) Object {
	return Object{"input_ids": prompt, "sampling_params": Object{"temperature": 0, "max_new_tokens": tokens, "ignore_eos": true}}
}

// Prompt returns ids that every test model has. Prompts of different seeds below 700 differ from
// their first token on.
func Prompt(seed, length int) []int32 {
	ids := make([]int32, length)
	for i := range ids {
		ids[i] = int32(256 + (seed+i*(2*seed+7)+i*i/5)%700)
	}
	return ids
}

// Generate calls /generate, which must succeed.
func (s *Server) Generate(body Object) (generation Generation) {
	s.tb.Helper()
	s.Decode(s.Post("/generate", body), &generation)
	return generation
}

// Try calls /generate on a server that may die meanwhile, and ignores the outcome.
func (s *Server) Try(body Object) {
	if response, err := s.open(http.MethodPost, "/generate", "", body); err == nil {
		response.Body.Close()
	}
}

// Stream is an open stream of /generate.
type Stream struct {
	// Last is the latest event, and Done says that the stream ended properly.
	Last Generation
	Done bool

	server *Server
	body   io.Closer
	lines  *bufio.Reader
}

// Stream starts a stream of /generate, and reads its first event.
func (s *Server) Stream(body Object) *Stream {
	s.tb.Helper()
	body["stream"] = true
	response, err := s.open(http.MethodPost, "/generate", s.Key, body) //nolint:bodyclose // Closed with the test.
	if err != nil {
		s.tb.Fatal(err)
	}
	stream := &Stream{server: s, body: response.Body, lines: bufio.NewReader(response.Body)}
	s.tb.Cleanup(stream.Close)
	if response.StatusCode != http.StatusOK || !stream.Next() {
		s.tb.Fatalf("the stream has status %d and no event", response.StatusCode)
	}
	return stream
}

// Next reads one more event, and reports false once there is none.
func (s *Stream) Next() bool {
	for {
		line, err := s.lines.ReadString('\n')
		data, isEvent := strings.CutPrefix(strings.TrimSpace(line), "data: ")
		if s.Done = s.Done || data == "[DONE]"; s.Done || err != nil {
			return false
		}
		if isEvent {
			s.Last = Generation{}
			s.server.Decode(Reply{Status: http.StatusOK, Body: data}, &s.Last)
			return true
		}
	}
}

// Finish reads to the end, and returns the last event.
func (s *Stream) Finish() Generation {
	for more := true; more; {
		more = s.Next()
	}
	return s.Last
}

// Close hangs up.
func (s *Stream) Close() { s.body.Close() }

// Metric scrapes the server, and sums the series of a name whose labels include all those given,
// each written as in mode="input".
func (s *Server) Metric(name string, labels ...string) (sum float64) {
	s.tb.Helper()
	found := false
series:
	for line := range strings.Lines(s.Get("/metrics").Body) {
		if !strings.HasPrefix(line, name+"{") && !strings.HasPrefix(line, name+" ") {
			continue
		}
		for _, label := range labels {
			if !strings.Contains(line, label) {
				continue series
			}
		}
		value, err := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
		sum, found = sum+value, err == nil
	}
	if !found {
		s.tb.Errorf("no series %s%v", name, labels)
	}
	return sum
}
