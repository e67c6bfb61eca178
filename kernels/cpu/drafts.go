package cpu

import (
	"radish/internal/compute/program"
	"radish/internal/step"
	"radish/kernels/cpu/internal/simd"
)

// Drafts are computed like any other rows, and a token is sampled after each. A rejected one leaves KV in its
// slots and entries in the lane's tables, at positions that the sequence's next step writes before it reads
// them. The window ring has room for a whole step beyond the window, so it loses nothing that is still visible.
//
// A recurrent state cannot be taken back. So Forward writes To before the first draft, and keeps each layer's
// inputs for the drafts. Once their fate is known, To is taken through those that were kept.

// dropRejectedDrafts removes the tokens and scores that follow a rejected draft from the result, and notes
// each lane's last token.
func (j *outputJob) dropRejectedDrafts() {
	r := j.current()
	tokens, scores, inputs := r.Tokens, r.Scores, j.batch.Tokens
	r.Tokens, r.Scores, r.KeptDrafts = r.Tokens[:0], r.Scores[:0], r.KeptDrafts[:0]
	hasDrafts := len(tokens) > len(j.batch.Seqs)
	for i := range j.batch.Seqs {
		seq := &j.batch.Seqs[i]
		drafts := inputs[int(seq.Rows)-len(seq.DraftKeys) : seq.Rows]
		kept := 0
		for kept < len(drafts) && drafts[kept] == tokens[kept] {
			kept++
		}
		if hasDrafts {
			r.KeptDrafts = append(r.KeptDrafts, int32(kept))
		}
		if seq.Sample {
			j.lastSampled[seq.Lane] = tokens[kept]
		}
		r.Tokens = append(r.Tokens, tokens[:1+kept]...)
		r.Scores = append(r.Scores, scores[:len(seq.Targets)]...)
		scores = scores[len(seq.Targets):]
		if seq.Sample && seq.Logprobs {
			r.Scores = append(r.Scores, scores[:1+kept]...)
			scores = scores[1+len(drafts):]
		}
		tokens = tokens[1+len(drafts):]
		inputs = inputs[seq.Rows:]
	}
}

// draftInputs is what one recurrent layer needs to compute the batch's drafts again. It has a row for each.
type draftInputs struct{ channels, gates simd.Rows }

// keepDrafts copies so many columns of the drafts' rows.
func (j *recurrenceJob) keepDrafts(dst, src simd.Rows, cols int) {
	kept := 0
	for _, seq := range j.sequences {
		for row := seq.endRow() - seq.drafts; row < seq.endRow(); row++ {
			copy(dst.Row(kept, cols), src.Row(row, cols))
			kept++
		}
	}
}

// bindReplay prepares the program's recurrent operations to run on the drafts' inputs. Their outputs go to
// the usual tensors, which nothing reads by then.
func (j *recurrenceJob) bindReplay() {
	for _, op := range j.program.Ops {
		switch op := op.(type) {
		case *program.Convolve:
			j.replayOperations = append(j.replayOperations, j.convolve(op, j.draftInputs[op.Layer].channels))
		case *program.Recur:
			j.replayOperations = append(j.replayOperations, j.recur(op, j.draftInputs[op.Layer].gates))
		}
	}
}

// replay takes each sequence's To through the drafts that it kept.
func (j *recurrenceJob) replay(batch *step.Batch, keptDrafts []int32) {
	if j.kind == nil {
		return
	}
	j.sequences = j.sequences[:0]
	firstRow := 0
	for i, kept := range keptDrafts {
		seq := &batch.Seqs[i]
		if kept > 0 {
			inPlace := step.States{From: seq.States.To, To: seq.States.To}
			j.sequences = append(j.sequences, sequence{firstRow: firstRow, rows: int(kept), states: inPlace})
		}
		firstRow += len(seq.DraftKeys)
	}
	if len(j.sequences) == 0 {
		return
	}
	for _, operation := range j.replayOperations {
		operation()
	}
}
