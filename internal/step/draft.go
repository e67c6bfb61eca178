package step

// MaxDrafts bounds the drafts of one sequence in one step.
const MaxDrafts = 15

// Drafter guesses how sequences go on. A wrong guess costs only time.
//
// A drafter that runs a model of its own also wraps the Model, so it sees every batch and every
// transfer. It keeps its KV under the same slot numbers, and so the tree caches that too.
type Drafter interface {
	// Draft sets the Tokens of each proposal. No step is open meanwhile. An error is fatal.
	Draft(proposals []Proposal) error
}

// Proposal asks for the drafts of one decoding sequence, which is in the next batch.
type Proposal struct {
	Lane int32
	// IDs is the prompt and the output. Its last token has no KV yet. A drafter neither keeps nor changes it.
	IDs []int32
	// Keys has the Sampling.Key of each position that may be drafted, from len(IDs) on. It has 1 to MaxDrafts entries.
	Keys     []uint64
	Sampling Sampling
	// Slots has those of the positions [len(IDs)-1, len(IDs)+len(Keys)). They are the sequence's own.
	Slots []int32

	// Tokens is empty on entry, and receives up to len(Keys) drafts.
	Tokens []int32
}
