package serveflags

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"radish/internal/engine"
	"radish/internal/ngram"
	"radish/internal/step"
	"radish/server"
)

// speculationFlags leaves the engine's options to settleSpeculation, since none of them is valid alone.
func speculationFlags(o *server.Options) []flag {
	s := &o.Worker.Scheduler
	var adaptive bool
	flags := []flag{
		{name: "speculative-algorithm", value: algorithm(), derived: "none",
			help: "What drafts: earlier text, a smaller model, the checkpoint's own MTP head, or a DFlash model. No output changes. EAGLE means NEXTN."},
		{name: "speculative-draft-model-path", aliases: []string{"speculative-draft-model"}, value: text(new(string), "MODEL"), derived: "none",
			help: "A folder or Hugging Face id of the draft model, for STANDALONE and DFLASH."},
		{name: "speculative-draft-model-revision", value: text(&o.DraftRevision, "NAME"), derived: "main",
			help: "The branch, tag or commit of the draft model to download."},
		{name: "speculative-draft-model-quantization", value: anyName(), derived: "int8 on the CPU, else the checkpoint's",
			help: "As --quantization, for the draft model."},
		{name: "speculative-num-steps", value: integer(new(int), 1, step.MaxDrafts), derived: "from the algorithm",
			help: "The most drafts of one request in a step."},
		{name: "speculative-num-draft-tokens", value: integer(new(int), 2, step.MaxDrafts+1), derived: "from the algorithm",
			help: "The same bound, counting the token before the drafts too."},
		{name: "speculative-dflash-block-size", value: integer(new(int), 2, step.MaxDrafts+1), derived: "the draft model's",
			help: "The same as --speculative-num-draft-tokens."},
		{name: "speculative-adaptive", initial: "true", value: boolean(&adaptive).then(func() { s.FixedDraftLength = !adaptive }),
			help: "Draft only as much as pays. It is on; with =false, every step drafts up to the bound."},
		{name: "speculative-ngram-capacity", initial: fmt.Sprint(ngram.DefaultCapacity), value: integer(&s.NGramTokens, 1, ngram.MaxCapacity),
			help: "How many tokens of earlier requests NGRAM keeps."},
	}
	for i := range flags {
		flags[i].minor = true
	}
	return flags
}

// eagle is SGLang's other name for NEXTN, when there is no draft model.
const eagle = "EAGLE"

// algorithm reads a name in any case. Its setting is nil for none.
func algorithm() value {
	names := []string{engine.NGram, engine.Standalone, engine.NextN, eagle, engine.DFlash}
	v := choice(new(string), "there is no such drafter", names...)
	set := v.set
	v.set = func(text string) (any, error) {
		if strings.EqualFold(text, "none") {
			return nil, nil
		}
		return set(strings.ToUpper(text))
	}
	return v
}

// settleSpeculation gives the engine its choice of drafter.
func (p *parser) settleSpeculation(o *server.Options) {
	var chosen engine.Speculation
	chosen.Algorithm, _ = o.Settings["speculative_algorithm"].(string)
	chosen.DraftDir, _ = o.Settings["speculative_draft_model_path"].(string)
	chosen.DraftQuantization, _ = o.Settings["speculative_draft_model_quantization"].(string)
	if chosen.Algorithm == eagle {
		if chosen.DraftDir != "" {
			p.report(errors.New("--speculative-algorithm EAGLE with a draft model is not supported: EAGLE's own heads do not run here; use STANDALONE or DFLASH, or drop the path for NEXTN"))
			return
		}
		chosen.Algorithm = engine.NextN
	}

	var bounds []int
	for _, name := range []string{"speculative_num_draft_tokens", "speculative_dflash_block_size"} {
		if tokens, isGiven := o.Settings[name].(int); isGiven {
			bounds = append(bounds, tokens-1)
		}
	}
	// These two draft in one step, so SGLang's command lines for them may well say 1.
	isOneStep := chosen.Algorithm == engine.NGram || chosen.Algorithm == engine.DFlash
	if steps, isGiven := o.Settings["speculative_num_steps"].(int); isGiven && (!isOneStep || len(bounds) == 0) {
		bounds = append(bounds, steps)
	}
	if len(bounds) > 0 {
		chosen.MaxDrafts = slices.Min(bounds)
	}
	// An algorithm that was refused is not missing too.
	wasRefused := slices.ContainsFunc(p.mistakes, func(err error) bool { return strings.HasPrefix(err.Error(), "--speculative-algorithm ") })
	if !wasRefused {
		o.Worker.Engine.Speculation = chosen
	}
}

func otherSpeculationFlags() []flag {
	return slices.Concat(
		refused("a draft is kept only if it is the token that the model samples, so that no output changes",
			option("speculative-accept-threshold-single", "1"),
			option("speculative-accept-threshold-acc", "1"),
			switches("speculative-use-rejection-sampling", "speculative-use-block-verification")),
		refused("a request's drafts are one chain, never a tree",
			option("speculative-eagle-topk", "1"),
			option("speculative-ngram-min-bfs-breadth", "1"),
			option("speculative-ngram-max-bfs-breadth", "10", "1")),
		refused("NGRAM copies what followed the longest match, in the request or in earlier ones",
			option("speculative-ngram-match-type", "BFS"),
			option("speculative-ngram-max-trie-depth", "18"),
			options("speculative-ngram-external-corpus-path"),
			option("speculative-ngram-external-sam-budget", "0"),
			option("speculative-ngram-external-corpus-max-tokens", "10000000")),
		refused("the draft length follows what is measured, and has no settings or trace",
			options("speculative-adaptive-config", "spec-trace-dir")),
		refused("a draft model is read and run as its config.json describes it",
			option("speculative-draft-load-format", "auto"),
			option("speculative-draft-kv-cache-dtype", "auto"),
			options("speculative-token-map", "speculative-draft-window-size", "speculative-draft-sink-size", "decrypted-draft-config-file"),
			switches("speculative-enable-w4a4-mxfp4-megamoe", "enable-draft-weights-cpu-backup", "enable-multi-layer-eagle")),
		refused("there is no such drafter",
			options("speculative-dfly-block-size", "speculative-dspark-block-size", "speculative-dspark-lm-head-dtype",
				"speculative-dspark-sps-table-path", "speculative-dspark-confidence-sts-path", "uno-lora-path"),
			option("speculative-domino-candidate-pool-size", "2048"),
			switches("speculative-dspark-align-verify-tokens-to-graph-tier")),
		refused("the drafter runs in the scheduler's own process",
			option("decoupled-spec-role", "null"),
			options("decoupled-spec-bind-endpoint", "decoupled-spec-connect-endpoints", "decoupled-spec-rank"),
			switches("speculative-skip-dp-mlp-sync")),
		noEffect("drafts run on the model's own kernels",
			option("speculative-attention-mode", "prefill"),
			option("speculative-dsa-topk-backend", "sgl-kernel"),
			options("speculative-draft-attention-backend", "speculative-moe-runner-backend", "speculative-moe-a2a-backend"),
			switches("no-speculative-enable-w4a4-mxfp4-megamoe")),
	)
}
