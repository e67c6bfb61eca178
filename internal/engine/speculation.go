package engine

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
