package run

import (
	"encoding/json"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"radish/bench/internal/client"
	"radish/bench/internal/mock"
	"radish/bench/internal/record"
)

// reading is a count that /server_info shows as it stands.
type reading func() int

func (r reading) MarshalJSON() ([]byte, error) { return json.Marshal(r()) }

// drafting returns a server whose warm-up request has 10 verifications that keep nothing. Those of each later one keep 15 drafts.
func drafting(kind string) *mock.Server {
	var requests atomic.Int64
	return timed(&mock.Server{
		Kind:      kind,
		Intercept: func(int, http.ResponseWriter) bool { return requests.Add(1) < 0 },
		Info: map[string]any{"speculative_algorithm": "NGRAM", "internal_states": []any{map[string]any{
			"avg_spec_accept_length":  1.75,
			"spec_verify_ct":          reading(func() int { return 10 * int(requests.Load()) }),
			"spec_num_correct_drafts": reading(func() int { return 15 * max(int(requests.Load())-1, 0) }),
		}}},
	})
}

func TestARecordHasTheAcceptanceLengthAndWhatDistortsIt(t *testing.T) {
	const natural = "--dataset-name natural --num-prompts 4 --natural-output-len 9 "
	for name, c := range map[string]struct {
		kind, flags string
		length      float64
		notice      string
	}{
		"natural prompts":  {client.Radish, natural, 2.5, ""},
		"random prompts":   {client.Radish, small, 2.5, "replies to random prompts"},
		"repeated prompts": {client.Radish, natural + "--cache-protocol warm", 2.5, "has seen a prompt before"},
		"SGLang":           {client.SGLang, natural, 1.75, "SGLang's mean"},
	} {
		virtual(t, name, func(t *testing.T) {
			r := valid(t, drafting(c.kind), c.flags)
			if r.AcceptLength == nil || *r.AcceptLength != c.length {
				t.Errorf("the acceptance length is %s, want %v", record.Number(r.AcceptLength), c.length)
			}
			notices := strings.Join(r.Notices, "\n")
			if !strings.Contains(notices, c.notice) || c.notice == "" && strings.Contains(notices, "acceptance") {
				t.Errorf("the notices are %q, want %q", notices, c.notice)
			}
		})
	}
	virtual(t, "no speculation", func(t *testing.T) {
		if r := valid(t, timed(&mock.Server{}), small); r.AcceptLength != nil || strings.Contains(strings.Join(r.Notices, ""), "acceptance") {
			t.Errorf("the record has %s and the notices %q", record.Number(r.AcceptLength), r.Notices)
		}
	})
}

func TestANaturalWorkloadSendsEachOfItsPromptsOnce(t *testing.T) {
	for dataset, want := range map[string]int{"natural": 64, "natural-questions": 48, "natural-edits": 16} {
		virtual(t, dataset, func(t *testing.T) {
			var prompts sync.Map
			server := timed(&mock.Server{Reply: func(prompt string) string {
				if _, isRepeat := prompts.LoadOrStore(prompt, true); isRepeat || strings.Contains(prompt, "%%") {
					t.Errorf("the prompt %q is a repeat, or is badly cut", prompt)
				}
				return "yes"
			}})
			if r := valid(t, server, "--backend openai-chat --natural-output-len 4 --dataset-name "+dataset); r.Completed != want {
				t.Errorf("%d prompts were sent, want %d", r.Completed, want)
			}
		})
	}
	virtual(t, "a small context", func(t *testing.T) {
		_, err := try(t, timed(&mock.Server{ContextTokens: 100}), "--dataset-name natural")
		if err == nil || !strings.Contains(err.Error(), "lower --natural-output-len") {
			t.Errorf("got %v", err)
		}
	})
}
