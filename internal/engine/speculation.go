package engine

import (
	"cmp"
	"errors"
	"fmt"

	"radish/internal/step"
	"radish/kvpool"
)

// Speculation is the operator's choice of a drafter. Its zero value is none.
type Speculation struct {
	// Algorithm is NGRAM, STANDALONE, NEXTN or DFLASH.
	Algorithm string
	// DraftDir is the folder of the draft model, for STANDALONE and DFLASH.
	DraftDir string
	// DraftQuantization is a name that --quantization takes.
	DraftQuantization string
	// MaxDrafts bounds a request's drafts in one step. The default depends on the algorithm.
	MaxDrafts int
}

// The values of Speculation.Algorithm.
const (
	NGram      = "NGRAM"
	Standalone = "STANDALONE"
	NextN      = "NEXTN"
	DFlash     = "DFLASH"
)

// defaultDrafts has each algorithm's MaxDrafts. A DFlash model's block may lower its own.
var defaultDrafts = map[string]int{NGram: 8, Standalone: 4, NextN: 3, DFlash: step.MaxDrafts}

// validate checks what can be checked without a model. Its errors name the flags.
func (s Speculation) validate(isEmbedding bool) error {
	if s == (Speculation{}) {
		return nil
	}
	_, known := defaultDrafts[s.Algorithm]
	hasOwnModel := s.Algorithm == Standalone || s.Algorithm == DFlash
	switch {
	case s.Algorithm == "":
		return errors.New("the flags of speculative decoding need --speculative-algorithm; add it, or drop them")
	case !known:
		return fmt.Errorf("--speculative-algorithm %q is not supported; use NGRAM, STANDALONE, NEXTN or DFLASH", s.Algorithm)
	case isEmbedding:
		return errors.New("an embedding model generates no tokens to draft; drop --speculative-algorithm or --is-embedding")
	case s.MaxDrafts < 0 || s.MaxDrafts > step.MaxDrafts:
		return fmt.Errorf("a step cannot verify %d drafts of one request; give --speculative-num-draft-tokens from 2 to %d", s.MaxDrafts, step.MaxDrafts+1)
	case hasOwnModel && s.DraftDir == "":
		return fmt.Errorf("--speculative-algorithm %s needs a draft model; give --speculative-draft-model-path", s.Algorithm)
	case !hasOwnModel && (s.DraftDir != "" || s.DraftQuantization != ""):
		return fmt.Errorf("--speculative-algorithm %s has no draft model of its own; drop --speculative-draft-model-path and --speculative-draft-model-quantization", s.Algorithm)
	}
	return nil
}

// maxDrafts bounds a request's drafts in one step. It is 0 without speculation.
func (s Speculation) maxDrafts() int { return cmp.Or(s.MaxDrafts, defaultDrafts[s.Algorithm]) }

// draftRows bounds the drafts of all requests in one step. Drafts pay only while reading the weights
// takes longer than the arithmetic, which ends at a few dozen rows on a CPU and near 200 on a GPU.
func draftRows(kind kvpool.MemoryKind, lanes, maxDrafts int) int {
	most := 128
	if kind == kvpool.CPU {
		most = 64
	}
	return min(lanes*maxDrafts, most)
}
