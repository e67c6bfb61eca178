package e2e

import (
	"slices"
	"strings"
	"syscall"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

const (
	ngramFlags = "--speculative-algorithm NGRAM"
	// alwaysDraft keeps what is drafted from depending on the machine's speed.
	alwaysDraft = ngramFlags + " --speculative-adaptive=false --speculative-num-draft-tokens 5"
)

// everyKindOfModel runs a test on a dense model, a mixture of experts, a recurrent model and one with windows.
func everyKindOfModel(t *testing.T, test func(t *testing.T, dir string)) {
	t.Run("dense", func(t *testing.T) { test(t, testmodel.Tiny(t, "qwen3")) })
	for _, name := range []string{"qwen3-moe", "qwen3.5", "gpt-oss"} {
		t.Run(name, func(t *testing.T) { test(t, testmodel.Family(t, name).Dir) })
	}
}

func startWith(t *testing.T, dir, flags string) *servetest.Server {
	return servetest.Start(t, append([]string{"--model-path", dir}, strings.Fields(flags)...)...)
}

// A random model's replies cannot be guessed, so the first drafts are rejected. A repeat drafts from the first reply.
func TestSpeculationChangesNoBitAndLosesNoHit(t *testing.T) {
	everyKindOfModel(t, func(t *testing.T, dir string) {
		w := &workload{model: dir, tokens: 40}
		for i := range 6 {
			w.prompts = append(w.prompts, servetest.Prompt(i, 20+9*i))
		}
		const pages = " --page-size 4"
		var hits [2][]int
		for i, flags := range []string{pages, alwaysDraft + pages} {
			s := startWith(t, dir, flags)
			w.check(t, s, flags+", cold", 1)
			for j, prompt := range w.prompts {
				hits[i] = append(hits[i], s.Generate(greedy(slices.Concat(prompt, w.want[j].OutputIDs), 1)).Meta.CachedTokens)
			}
			w.check(t, s, flags+", warm and batched", 6)
			if drafts, kept := s.Metric("radish_drafts_total"), s.Metric("radish_drafts_kept_total"); i == 1 && (kept < 100 || kept == drafts) {
				t.Errorf("%v of %v drafts were kept", kept, drafts)
			}
		}
		if !slices.Equal(hits[0], hits[1]) {
			t.Errorf("the next turns hit %v tokens with speculation, and %v without", hits[1], hits[0])
		}
		w.checkFlags(t, ngramFlags, true)
	})
}

func TestSpeculationResumesAfterACrash(t *testing.T) {
	everyKindOfModel(t, func(t *testing.T, dir string) {
		// Greedy replies of a random model soon repeat themselves, so n-grams draft well.
		request := greedy(servetest.Prompt(1, 50), 900)
		request["sampling_params"].(object)["repetition_penalty"] = 1.01
		want := startWith(t, dir, "").Generate(request).OutputIDs

		s := startWith(t, dir, alwaysDraft)
		stream := s.Stream(request)
		kill(t, s.SchedulerPid(), syscall.SIGKILL)
		if got := stream.Finish().OutputIDs; !slices.Equal(got, want) {
			t.Errorf("got %v, want %v", got, want)
		}
		s.AwaitLog("The scheduler is back")
		if s.Metric("radish_drafts_total") == 0 {
			t.Error("nothing was drafted")
		}
	})
}

func TestTheServerReportsItsSpeculation(t *testing.T) {
	s := startWith(t, testmodel.Tiny(t, "qwen3"), alwaysDraft+" --decode-log-interval 1")
	request := greedy(servetest.Prompt(1, 30), 21)
	var verifications, drafts, kept float64
	for range 2 {
		var reply struct {
			Meta map[string]any `json:"meta_info"`
		}
		s.Decode(s.Post("/generate", request), &reply)
		verifications += reply.Meta["spec_verify_ct"].(float64)
		drafts += reply.Meta["spec_num_proposed_drafts"].(float64)
		kept += reply.Meta["spec_num_correct_drafts"].(float64)
	}
	s.AwaitLog(`Decode batch, .*token usage: [\d.]+, accept len: 5.00, accept rate: 1.00, cpu graph`)

	var info struct {
		Algorithm string `json:"speculative_algorithm"`
		Steps     int    `json:"speculative_num_steps"`
		States    []struct {
			Length float64 `json:"avg_spec_accept_length"`
		} `json:"internal_states"`
	}
	s.Decode(s.Get("/server_info"), &info)
	length := 2 * 20 / verifications
	if info.Algorithm != "NGRAM" || info.Steps != 4 || info.States[0].Length != length {
		t.Errorf("/server_info has %+v, and the replies an acceptance length of %v", info, length)
	}
	for name, want := range map[string]float64{
		"spec_verify_calls_total": verifications, "spec_accept_length": length, "spec_accept_rate": kept / drafts,
		"spec_num_steps": 4, "spec_num_draft_tokens": 5,
	} {
		if got := s.Metric("sglang:" + name); got != want {
			t.Errorf("%s is %v, want %v", name, got, want)
		}
	}
	if loads := s.Get("/v1/loads?include=spec&format=prometheus").Body; !strings.Contains(loads, "sglang_spec_accept_length{") {
		t.Errorf("/v1/loads has %s", loads)
	}
}
