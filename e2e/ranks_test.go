package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"radish/internal/testutil/servetest"
	"radish/internal/testutil/testmodel"
)

// rankedModels has flags for one model that forgets by a window, one with a state, and one with latent attention.
var rankedModels = map[string]string{
	"experts":  "--tp-size 4 --ep-size 2",
	"deltanet": "--tp-size 8",
	"latent":   "--tp-size 2",
}

// repetitiveWorkload has prompts that repeat themselves, so that n-grams find drafts.
func repetitiveWorkload(model string) *workload {
	w := &workload{model: model, tokens: 24}
	for i := range 6 {
		w.prompts = append(w.prompts, slices.Repeat(servetest.Prompt(i, 3+5*i), 3))
	}
	return w
}

func TestRanksGiveTheSameBitsHoweverARequestRuns(t *testing.T) {
	for name, ranks := range rankedModels {
		t.Run(name, func(t *testing.T) {
			w := repetitiveWorkload(testmodel.Wide(t, name).Dir)
			w.checkFlags(t, ranks, false)
			flags := ranks + " --chunked-prefill-size 16 --page-size 4 --threads 16 --speculative-algorithm NGRAM --speculative-adaptive=false --model-path " + w.model
			s := servetest.Start(t, strings.Fields(flags)...)
			w.check(t, s, "drafting, alone", 1)
			if cached, _ := w.check(t, s, "drafting, warm", 16); cached == 0 || s.Metric("radish_drafts_total") == 0 {
				t.Errorf("%d tokens were cached, and %v drafted", cached, s.Metric("radish_drafts_total"))
			}
		})
	}
}

func TestRanksKeepTheirKVInTheHostTier(t *testing.T) { checkHostTier(t, "--tp-size 4") }

func TestRanksFollowAGrammarAndReportTheirSizes(t *testing.T) {
	s := servetest.Start(t, "--model-path", testmodel.Wide(t, "experts").Dir, "--tp", "4", "--ep", "4")
	const pattern = `[a-f]{3}-\d{4}`
	reply := s.Generate(object{"text": "An id:", "sampling_params": object{"regex": pattern, "max_new_tokens": 20}})
	if !regexp.MustCompile(`^` + pattern + `$`).MatchString(reply.Text) {
		t.Errorf("the reply is %q", reply.Text)
	}
	var info struct {
		Ranks       int `json:"tp_size"`
		ExpertRanks int `json:"ep_size"`
	}
	if s.Decode(s.Get("/server_info"), &info); info.Ranks != 4 || info.ExpertRanks != 4 {
		t.Errorf("/server_info has %+v", info)
	}
}
