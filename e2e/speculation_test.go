package e2e

import (
	"net/http"
	"reflect"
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

// draftsForItself returns the flags for a draft model that is always right, and gives runs of five tokens.
func draftsForItself(dir string) string {
	return "--speculative-algorithm STANDALONE --speculative-draft-model-quantization unquant --speculative-draft-model-path " + dir
}

const fixedLength = " --speculative-adaptive=false"

func TestAStopStringWithinKeptDraftsEndsTheReplyThere(t *testing.T) {
	for name, dir := range map[string]string{"dense": testmodel.Tiny(t, "qwen3"), "recurrent": testmodel.Family(t, "qwen3.5").Dir} {
		t.Run(name, func(t *testing.T) {
			plain, drafting := startWith(t, dir, ""), startWith(t, dir, draftsForItself(dir)+fixedLength)
			prompt := servetest.Prompt(1, 70)
			request := func(tokens int, stops ...string) object {
				sampling := object{"max_new_tokens": tokens, "temperature": 1, "sampling_seed": 1, "ignore_eos": true, "stop": stops}
				return object{"input_ids": prompt, "return_logprob": true, "top_logprobs_num": 2, "sampling_params": sampling}
			}
			withinRuns := 0
			for tokens := 7; tokens < 12; tokens++ {
				text := []rune(plain.Generate(request(tokens)).Text)
				stop := string(text[len(text)-6:])
				var replies, nextTurns [2]servetest.Generation
				for i, s := range []*servetest.Server{plain, drafting} {
					servetest.Eventually(t, "the cache is flushed", func() bool { return s.Flush().Status == http.StatusOK })
					replies[i] = s.Generate(request(40, stop))
					// The next turn has the reply without the stop string.
					ids := replies[i].OutputIDs
					next := greedy(slices.Concat(prompt, ids[:len(ids)-2], []int32{3, 4}), 3)
					next["return_logprob"] = true
					nextTurns[i] = s.Generate(next)
				}
				if !reflect.DeepEqual(replies[0], replies[1]) || !reflect.DeepEqual(nextTurns[0], nextTurns[1]) || nextTurns[0].Meta.CachedTokens == 0 {
					t.Errorf("without and with drafts, %q gives\n%+v\nand then\n%+v", stop, replies, nextTurns)
				}
				if meta := replies[1].Meta; meta.FinishReason["matched"] == stop && meta.CompletionTokens%5 != 1 {
					withinRuns++
				}
			}
			if drafts := drafting.Metric("radish_drafts_total"); withinRuns < 2 || drafts == 0 || drafting.Metric("radish_drafts_kept_total") != drafts {
				t.Errorf("%d replies stopped within a run, or not all of %v drafts were kept", withinRuns, drafts)
			}
		})
	}
}

func TestEachDrafterComesBackFromTheDisk(t *testing.T) {
	dense, head, block := testmodel.Tiny(t, "llama"), testmodel.WithDrafter(t, "mtp-qwen3.5"), testmodel.WithDrafter(t, "dflash")
	for name, c := range map[string]struct {
		dir, flags string
		hits       int
	}{
		"STANDALONE": {dense, draftsForItself(dense), 256},
		"NEXTN":      {head.Dir, "--speculative-algorithm NEXTN", 299},
		"DFLASH":     {block.Dir, "--speculative-algorithm DFLASH --speculative-draft-model-path " + block.DraftDir, 299},
	} {
		t.Run(name, func(t *testing.T) {
			w := diskWorkload(c.dir, 300, 300)
			w.tokens = 12
			w.check(t, startWith(t, c.dir, ""), "plain", 1)
			s := checkRestart(t, w, t.TempDir(), c.flags+fixedLength, 2*c.hits)
			// A copy of the target stays right only if its own KV has come back too.
			if drafts, kept := s.Metric("radish_drafts_total"), s.Metric("radish_drafts_kept_total"); drafts == 0 || name == "STANDALONE" && kept != drafts {
				t.Errorf("after the restart %v of %v drafts were kept", kept, drafts)
			}
		})
	}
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
