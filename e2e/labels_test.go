package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
)

// postWith sends a body with headers, given as names and values in turn.
func postWith(t *testing.T, s *servetest.Server, path, body string, headers ...string) (status int, reply string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodPost, s.URL+path, strings.NewReader(body))
	if err != nil {
		t.Fatal(err)
	}
	request.Header.Set("Content-Type", "application/json")
	for header := range slices.Chunk(headers, 2) {
		request.Header.Set(header[0], header[1])
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	text, _ := io.ReadAll(response.Body)
	return response.StatusCode, string(text)
}

func TestLabelsReachTheSchedulerAndAreRecordedWithoutTheirText(t *testing.T) {
	trace := filepath.Join(t.TempDir(), "trace")
	s := startTiny(t, "--record-trace", trace)
	const (
		generate = `{"text":"a","sampling_params":{"max_new_tokens":1}`
		chat     = `{"max_tokens":1,"messages":[{"role":"user","content":"a"},{"role":"assistant","content":"b"},{"role":"user","content":"c"}]`
	)
	var want []string
	for _, c := range []struct {
		path, body string
		headers    []string
		// want numbers conversations and types as they appear. 0 is none.
		want string
	}{
		{"/generate", generate + `}`, nil, "c0 turn 0 t0"},
		{"/generate", generate + `,"session_id":"secret"}`, nil, "c1 turn 0 t0"},
		{"/generate", generate + `,"conversation_id":"secret"}`, []string{"X-Radish-Turn", "7", "X-Radish-Request-Type", "secret"}, "c1 turn 7 t1"},
		{"/generate", generate + `,"session_id":"` + strings.Repeat("x", 2000) + `"}`, nil, "c0 turn 0 t0"},
		{"/v1/chat/completions", chat + `,"prompt_cache_key":"secret"}`, nil, "c1 turn 2 t0"},
		{"/v1/chat/completions", chat + `,"prompt_cache_key":"secret"}`, []string{"X-Session-Id", "other", "X-Radish-Request-Type", "b"}, "c2 turn 2 t2"},
		{"/v1/responses", `{"max_output_tokens":1,"input":"a","prompt_cache_key":"other"}`, nil, "c2 turn 1 t0"},
		{"/v1/responses", `{"max_output_tokens":1,"input":"a","prompt_cache_key":null}`, []string{"session_id", "secret"}, "c1 turn 1 t0"},
		{"/v1/messages", chat + `,"metadata":{"user_id":"secret"}}`, nil, "c0 turn 2 t0"},
		{"/v1/messages", chat + `,"metadata":{"user_id":"user_1_session_2"}}`, nil, "c3 turn 2 t0"},
		{"/v1/messages", chat + `}`, []string{"X-Claude-Code-Session-Id", "s"}, "c4 turn 2 t0"},
		{"/v1/messages", chat + `}`, []string{"X-Claude-Code-Session-Id", "s", "X-Claude-Code-Agent-Id", "a"}, "c5 turn 2 t0"},
	} {
		if status, reply := postWith(t, s, c.path, c.body, c.headers...); status != http.StatusOK {
			t.Fatalf("%s %s: %d %s", c.path, c.body, status, reply)
		}
		want = append(want, c.want)
	}
	for header, value := range map[string]string{"X-Radish-Turn": "0", "X-Radish-Request-Type": strings.Repeat("x", 65)} {
		if status, reply := postWith(t, s, "/generate", generate+"}", header, value); status != http.StatusBadRequest || !strings.Contains(reply, header) {
			t.Errorf("%s: got %d %s", header, status, reply)
		}
	}
	stopServer(t, s)

	content, err := os.ReadFile(trace)
	if err != nil || bytes.Contains(content, []byte("secret")) {
		t.Fatalf("%v: %s", err, content)
	}
	number := func(seen *[]uint64, value uint64) int {
		if !slices.Contains(*seen, value) {
			*seen = append(*seen, value)
		}
		return slices.Index(*seen, value)
	}
	var got []string
	conversations, types := []uint64{0}, []uint64{0}
	for line := range bytes.Lines(content) {
		var labels struct {
			Conversation uint64 `json:"conversation_id"`
			Turn         int
			Type         uint64
		}
		if err := json.Unmarshal(line, &labels); err != nil {
			t.Fatal(err)
		}
		got = append(got, fmt.Sprintf("c%d turn %d t%d", number(&conversations, labels.Conversation), labels.Turn, number(&types, labels.Type)))
	}
	if !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
