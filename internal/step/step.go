// Package step is the seam between the scheduler and whatever computes tokens: a real model on a
// device, a fake that stores token ids in place of KV, or a cost model on a virtual clock.
//
// Invariants:
//   - Steps take effect in the order of their Forward calls. A slot or lane that one step reads may
//     be handed to another request in the very next step.
//   - A row's logits depend only on the tokens before it: never on the batch, the slots, the lane or
//     the way the context was cut into steps.
//   - Every value is a plain integer or float, so that the scheduler imports no device code.
//
// Terms:
//   - A slot is the memory for one token's KV. The pool is all the slots on the device.
//   - A lane is the place of one running request: its row in the model's table of slots.
//   - A row is one token's place in a batch.
//   - A draft is a guess at a token that has not been sampled yet. A step verifies it.
package step

// Model computes steps. One goroutine calls it. Each step is Forward, Sample, Wait, and the next
// step may begin before the previous one is waited for, so at most two are open:
//
//	Forward(1) Sample(1) Forward(2) Sample(2) Wait(1) ...   when step 2 has no adjustments
//	Forward(1) Sample(1) Forward(2) Wait(1) Sample(2) ...   when they depend on step 1's tokens
//
// An error is fatal: the model is not used again.
type Model interface {
	// Forward starts computing the batch's KV and logits. The caller leaves the batch unchanged
	// until Wait has returned its result.
	Forward(batch *Batch) error
	// Sample starts choosing the tokens of the latest Forward. Adjustments are in ascending order
	// of Seq and then of Drafts, are given only if Batch.Adjusted was set, and stay unchanged as long as the batch.
	Sample(adjustments []Adjustment) error
	// Wait blocks until the oldest open step is done. The result is valid until the next call of
	// any method.
	Wait() (*Result, error)
}

// HostTier moves KV between the pool and host memory, bit for bit. Moves take effect in call order,
// after every step already started; they are never called between a Forward and its Sample. The
// arguments pair up by index and may be reused once the call returns.
type HostTier interface {
	// Offload saves slots to host slots. The next step may overwrite the slots.
	Offload(slots, hostSlots []int32) error
	// Restore starts filling slots from host slots. Later steps do not wait for it, and do not touch
	// those slots until Restored counts it. A later Offload may overwrite the host slots.
	Restore(slots, hostSlots []int32) error
	// Restored reports, without blocking, how many calls of Restore have completed so far.
	Restored() (int, error)
}

// LastSampled in Batch.Tokens stands for the token that the sequence's lane sampled most recently,
// which the host may not have seen yet. It appears only in sequences of one row.
const LastSampled int32 = -1

// Limits on what a sequence may ask to know about one row.
const (
	MaxTop    = 128  // most likely tokens
	MaxProbes = 1024 // named tokens
)

// Batch is one ragged step: prefill chunks and decode tokens together, in any order.
type Batch struct {
	// Tokens holds the input of every row: the rows of Seqs[0], then those of Seqs[1], and so on.
	Tokens []int32
	// Seqs has at least one entry and at most one for each lane. A sequence's prefix may include slots
	// that an earlier sequence of the same batch writes: that is how a burst computes it once.
	Seqs []Seq
	// Adjusted announces that Sample may bring adjustments. Without it a model is free to sample as
	// part of Forward.
	Adjusted bool

	// Only a drafter's own model takes these two. Imports has a row of values for each token, or is empty
	// for zeros. StoresOnly asks for the rows' KV and nothing else, and no row then reads another position.
	Imports    []float32
	StoresOnly bool
}

// Seq is the part of a batch that belongs to one request.
type Seq struct {
	// Lane is the request's row of the slot table, which maps positions to KV slots and which the
	// model keeps from step to step.
	Lane int32
	// The rows are the positions [Start, Start+Rows). Each attends to the positions up to its own.
	Start, Rows int32
	// Slots updates the lane's table, before anything reads it, at the positions that end with the
	// last row: [Start+Rows-len(Slots), Start+Rows). It covers at least the rows themselves; it
	// reaches further back for a cached prefix, so its length is bounded only by the context.
	Slots []int32
	// WindowSlots does the same for a model with a window cache. It has Caches.WindowSlots entries for
	// each position, and reaches back no further than the first row's window needs, in whole pages.
	WindowSlots []int32
	// States is set for a model with a recurrent cache.
	States *States

	// Sample asks for a token to follow the last row that is kept.
	Sample   bool
	Sampling Sampling
	// DraftKeys marks the last len(DraftKeys) rows as drafts, and gives each its Sampling.Key. A draft
	// is kept if its token is the one sampled after the row before it, and that row is kept too.
	DraftKeys []uint64

	// Logprobs asks for a Score of each sampled token.
	Logprobs bool
	// Targets asks for a Score of Targets[i] under the logits of row TargetRow+i of this sequence.
	Targets   []int32
	TargetRow int32
	// Top and Probes say what else each Score of this sequence lists.
	Top    int32
	Probes []int32

	// Hidden asks for the final hidden state of the last row. Only an embedding model gives it, and
	// such a model neither samples nor scores.
	Hidden bool
}

// Decodes reports whether the sequence has one row apart from its drafts.
func (s *Seq) Decodes() bool { return int(s.Rows) == 1+len(s.DraftKeys) }

// SamplingAfter returns how to choose the token that follows so many of the sequence's drafts.
func (s *Seq) SamplingAfter(drafts int) Sampling {
	sampling := s.Sampling
	if drafts > 0 {
		sampling.Key = s.DraftKeys[drafts-1]
	}
	return sampling
}

// Result is what a step produced.
type Result struct {
	// Tokens holds, sequence by sequence, the drafts that were kept and then one more token. That one
	// is meaningful where Sample was set. It is always a valid id, even if every logit was banned or
	// not a number.
	Tokens []int32
	// KeptDrafts counts the kept drafts of each sequence. It may be empty if the batch had no drafts.
	KeptDrafts []int32
	// Scores holds, sequence by sequence, the scores of its Targets and then those of its sampled tokens.
	Scores []Score
	// Hidden holds the hidden states that were asked for, one after another.
	Hidden []float32
	// Exports has a row of values for each row of the batch, if the model computes those for a drafter.
	Exports []float32
	// FromGraph says that a recorded CUDA graph ran the step, or its layers.
	FromGraph bool
}

// Sampled returns how many of Tokens belong to a sequence of the batch.
func (r *Result) Sampled(seq int) int {
	if len(r.KeptDrafts) == 0 {
		return 1
	}
	return 1 + int(r.KeptDrafts[seq])
}

// Score describes one row's raw logits: before adjustments, temperature and filters.
type Score struct {
	Logprob
	// Top lists the most likely tokens, best first, lower ids first among equals.
	Top []Logprob
	// Probes holds the logprob of each of Seq.Probes.
	Probes []float32
}

// Logprob is a token and the natural logarithm of its probability. That is minus infinity if the token's
// logit is not a number, and never NaN.
type Logprob struct {
	Token int32
	Value float32
}
