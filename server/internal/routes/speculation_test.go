package routes_test

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"radish/internal/step"
	"radish/internal/wire"
	"radish/scheduler"
	"radish/server/internal/link/linktest"
)

// copied is a text whose letters are its ids. No letter repeats, so n-grams draft it without a mistake from a prompt that holds it.
const copied = "abcdefghijklmnopqrstuvw"

// startCopying starts a server whose model says the text, with 4 drafts a step, and returns the prompt for that.
func startCopying(t *testing.T, beforeStep func(*step.Batch) error) (*server, []int32) {
	s := start(t, setup{link: linktest.Options{
		Info: wire.Info{MaxDrafts: 4, DraftRows: 16}, BeforeStep: beforeStep,
		// With overlap the first match would be found a step late.
		Scheduler: scheduler.Options{NGram: true, FixedDraftLength: true, DisableOverlap: true},
	}})
	return s, append(s.say(strings.Split(copied, "")...), 300)
}

// speculationFigures returns a reply's verifications, drafts, correct drafts, histogram, length and rate, as JSON.
func speculationFigures(w way, r reply) string {
	path := "sglext.spec_tokens_details"
	switch {
	case w.path == generatePath && w.stream:
		path = "-1.meta_info"
	case w.path == generatePath:
		path = "meta_info"
	case w.stream:
		path = "-2." + path
	}
	var figures []any
	for name := range strings.FieldsSeq("verify_ct num_proposed_drafts num_correct_drafts correct_drafts_histogram accept_length accept_rate") {
		figures = append(figures, r.at(path+".spec_"+name).any)
	}
	encoded, _ := json.Marshal(figures)
	return string(encoded)
}

func TestRepliesCountTheirDrafts(t *testing.T) {
	s, prompt := startCopying(t, nil)
	s.everyWay(t, func(t *testing.T, w way) {
		for _, c := range []struct {
			name          string
			fields        object
			text, figures string
			tokens        float64
		}{
			// The prefill gives a. The steps then give b to f, g to k, and l and m.
			{"a limit", object{"max_tokens": 13}, copied[:13], "[3,9,9,[0,1,0,0,2],4.333333333333333,1]", 13},
			// The second step's h ends the reply. The rest of it, and any later step, count for nothing.
			{"a stop string", object{"max_tokens": 22, "stop": "gh"}, copied[:6], "[2,8,5,[0,1,0,0,1],4,0.625]", 8},
			// The stop token i is not drafted.
			{"a stop token", object{"max_tokens": 22, "stop_token_ids": []int{'i'}}, copied[:8], "[2,6,6,[0,0,1,0,1],4.5,1]", 9},
		} {
			w.flush()
			body := w.body(prompt, c.fields)
			body["return_spec_tokens_details"] = true
			r := w.post(w.path, body)
			got := outcome(w.path, r)
			if figures := speculationFigures(w, r); got.at("text").text() != c.text || got.at("tokens").any != c.tokens || figures != c.figures {
				t.Errorf("%s: got %v and the figures %s, want %q, %v tokens and %s", c.name, got.any, figures, c.text, c.tokens, c.figures)
			}
		}
	})
}

func TestEachChoiceHasItsOwnFiguresOfSpeculation(t *testing.T) {
	s, prompt := startCopying(t, nil)
	body := ask(completionPath, prompt, object{"max_tokens": 6, "n": 2, "return_spec_tokens_details": true})
	details := s.post(completionPath, body).at("sglext.spec_tokens_details")
	if first, second := details.at("0.spec_num_correct_drafts").any, details.at("1.spec_num_correct_drafts").any; first != 4.0 || second != 4.0 {
		t.Errorf("got %v", details.any)
	}
	if plain := start(t, setup{}).post(completionPath, body); strings.Contains(plain.body, "spec_") {
		t.Errorf("a server that does not draft answers %s", plain.body)
	}
}

func TestTheCountsOfDraftsRunOnThroughACrash(t *testing.T) {
	var verified atomic.Int32
	s, prompt := startCopying(t, func(batch *step.Batch) error {
		hasDrafts := slices.ContainsFunc(batch.Seqs, func(seq step.Seq) bool { return len(seq.DraftKeys) > 0 })
		if hasDrafts && verified.Add(1) == 2 {
			return errors.New("the device is gone")
		}
		return nil
	})
	// The first process gives a, and b to f. The second gives g from its prefill, and then h to l.
	w := way{s, generatePath, false}
	r := w.post(w.path, w.body(prompt, object{"max_tokens": 12}))
	state := s.link.State()
	if figures := speculationFigures(w, r); r.at("text").text() != copied[:12] || figures != "[3,8,8,[1,0,0,0,2],4,1]" {
		t.Errorf("got %q and the figures %s", r.at("text").text(), figures)
	}
	if state.Restarts != 1 || state.Verifications != 2 || state.Drafts != 8 || state.KeptDrafts != 8 {
		t.Errorf("the counters are %+v", state)
	}
}
