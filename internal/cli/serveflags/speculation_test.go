package serveflags

import (
	"strings"
	"testing"

	"radish/internal/engine"
)

func TestSpeculationFlagsChooseADrafter(t *testing.T) {
	for line, want := range map[string]engine.Speculation{
		"none":  {},
		"ngram": {Algorithm: engine.NGram},
		"NGRAM --speculative-num-steps 1 --speculative-num-draft-tokens 12":                           {Algorithm: engine.NGram, MaxDrafts: 11},
		"EAGLE --speculative-num-steps 3 --speculative-eagle-topk 1 --speculative-num-draft-tokens 8": {Algorithm: engine.NextN, MaxDrafts: 3},
		"DFLASH --speculative-draft-model a/b --speculative-dflash-block-size 16":                     {Algorithm: engine.DFlash, DraftDir: "a/b", MaxDrafts: 15},
		"STANDALONE --speculative-draft-model-path d --speculative-draft-model-quantization int8":     {Algorithm: engine.Standalone, DraftDir: "d", DraftQuantization: "int8"},
	} {
		o := mustParse(t, "--speculative-algorithm "+line)
		if got := o.Worker.Engine.Speculation; got != want || o.Worker.Scheduler.FixedDraftLength {
			t.Errorf("%s: got %+v, want %+v and an adaptive length", line, got, want)
		}
	}
	s := mustParse(t, "--speculative-algorithm NGRAM --speculative-adaptive=false --speculative-ngram-capacity 5000").Worker.Scheduler
	if !s.FixedDraftLength || s.NGramTokens != 5000 {
		t.Errorf("the scheduler's options are %+v", s)
	}
}

func TestEachMistakeInSpeculationGetsOneLine(t *testing.T) {
	for line, want := range map[string]string{
		"--speculative-num-steps 3":                                          "need --speculative-algorithm",
		"--speculative-algorithm STANDALONE":                                 "needs a draft model",
		"--speculative-algorithm NGRAM --speculative-draft-model d":          "has no draft model",
		"--speculative-algorithm EAGLE --speculative-draft-model d":          "EAGLE with a draft model is not supported",
		"--speculative-algorithm EAGLE3 --speculative-draft-model d":         `"EAGLE3" is not supported`,
		"--speculative-algorithm NGRAM --speculative-num-draft-tokens 64":    "from 2 to 16",
		"--speculative-algorithm NGRAM --speculative-use-rejection-sampling": "so that no output changes",
	} {
		if _, err := parse(line); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("%s: got %v, want one line with %q", line, err, want)
		}
	}
}
