package e2e

import (
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"radish/api"
	"radish/internal/testutil/apitest"
	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/workertest"
	"radish/internal/wire"
)

// The router's own list of routes shows in the metrics, where each has a series from the start.
var routeSeries = regexp.MustCompile(`(?m)^sglang:http_requests_total\{endpoint="(/[^"]*)",method="([A-Z]+)"`)

func TestDescriptionMatchesTheRouterAndItsReplies(t *testing.T) {
	s := servetest.InProcess(t, workertest.Options{}, "--served-model-name", "acme/tiny", "--api-key", "key", "--enable-response-store")
	embedder := servetest.InProcess(t, workertest.Options{Info: wire.Info{EmbeddingSize: 4}}, "--is-embedding", "--api-key", "key")
	withDisk := servetest.Start(t, diskFlags(testmodel.Tiny(t, "llama"), t.TempDir(), "--api-key key")...)
	s.Key = "key"
	if s.Get("/openapi.json").Body != string(api.OpenAPI()) {
		t.Error("/openapi.json is not the description")
	}
	var routed []string
	for _, series := range routeSeries.FindAllStringSubmatch(s.Get("/metrics").Body, -1) {
		routed = append(routed, series[2]+" "+strings.Replace(series[1], "*", "{name}", 1))
	}
	if slices.Sort(routed); !slices.Equal(routed, apitest.Operations()) {
		t.Errorf("the router has\n%q\nbut the description\n%q", routed, apitest.Operations())
	}

	for _, operation := range apitest.Operations() {
		method, path, _ := strings.Cut(strings.Replace(operation, "{name}", "acme/tiny", 1), " ")
		s := s
		switch path {
		case "/v1/embeddings":
			s = embedder
		case "/hicache/storage-backend/clear":
			s = withDisk
		}
		if strings.Contains(path, "{id}") {
			var stored struct{ ID string }
			s.Decode(s.Do(http.MethodPost, "/v1/responses", s.AdminKey, servetest.Object{"input": "a", "max_output_tokens": 1}), &stored)
			path = strings.Replace(path, "{id}", stored.ID, 1)
		}
		var body any
		if method == http.MethodPost || method == http.MethodPut {
			// Each route takes what it needs of this, and ignores the rest.
			body = servetest.Object{"input_ids": []int{1}, "prompt": "a", "tokens": []int{1}, "max_tokens": 2}
			if strings.HasPrefix(path, "/v1/messages") || path == "/v1/responses" || path == "/v1/embeddings" {
				body = servetest.Object{"input": "a", "messages": []servetest.Object{{"role": "user", "content": "a"}}, "max_tokens": 2, "max_output_tokens": 2}
			}
		}
		for _, key := range []string{s.AdminKey, "wrong"} {
			reply := s.Do(method, path, key, body)
			request, _ := http.NewRequest(method, s.URL+path, nil)
			err := apitest.CheckReply(&http.Response{Request: request, StatusCode: reply.Status, Header: reply.Header}, []byte(reply.Body))
			if err != nil || key == s.AdminKey && reply.Status != http.StatusOK {
				t.Errorf("%s: status %d: %v", operation, reply.Status, err)
			}
		}
	}
}
