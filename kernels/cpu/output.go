package cpu

import (
	"errors"
	"fmt"
	"math"
	"slices"

	"radish/internal/step"
	"radish/kernels/cpu/internal/sample"
	"radish/kernels/cpu/internal/simd"
	"radish/kernels/cpu/internal/team"
)

// logitTileRows bounds the rows whose logits exist at once.
const logitTileRows = minBlockRows

// output is one use of a row's logits: to sample a token, to score one, or both.
// In an embedding model it is a row whose hidden state is wanted.
type output struct {
	row, seq int
	sampled  bool
	// A sampled row follows so many of its sequence's drafts, and its token goes to Tokens[place].
	drafts, place int
	adjustment    *step.Adjustment
	target        int32
	score         *step.Score // nil if none is wanted
}

// result owns the arrays that its scores point into.
type result struct {
	step.Result
	top    []step.Logprob
	probes []float32
}

// outputJob turns the last hidden rows into tokens and scores. Logits are computed in Sample, a tile
// at a time, so that none has to be kept while the adjustments are on their way.
type outputJob struct {
	*engine
	// hidden and head are the operands of the program's Logits. With HiddenStates, head is nil.
	hidden      tensor
	head        *matrix
	logitCap    float32
	lastSampled []int32 // by lane
	// picked holds a tile's hidden rows.
	picked, logits simd.Rows
	tileRows       int
	// A rank computes a tile's ownLogits, and gathers its logits from those of all ranks.
	ownLogits    simd.Rows
	gatherLogits team.Job

	// Step n has results[n%2]. The steps [collected, finished) are waiting for Wait.
	results             [2]result
	collected, finished int

	// batch is set from Forward to Sample. outputs is in ascending order of row.
	batch         *step.Batch
	outputs, tile []output
}

func (j *outputJob) allocate(e *engine, a *allocator, hiddenCols int) {
	j.engine = e
	j.tileRows = min(logitTileRows, e.capacity.MaxRows)
	j.lastSampled = allocate[int32](a, e.capacity.Lanes)
	j.picked = a.rows(j.tileRows, hiddenCols)
	j.logits = a.rows(j.tileRows, e.program.Vocab)
	if p := e.program; p.Rank.IsPart() {
		j.ownLogits = a.rows(j.tileRows, p.VocabRows())
		j.gatherLogits = e.gatherJob(tensor{j.logits, p.Vocab}, p.VocabRows())
	}
}

// computeLogits fills the tile's logits from its picked rows.
func (j *outputJob) computeLogits() {
	if !j.program.Rank.IsPart() {
		j.multiply(j.logits, j.picked, len(j.tile), j.head)
		return
	}
	j.multiply(j.ownLogits, j.picked, len(j.tile), j.head)
	j.collective(j.ownLogits, len(j.tile), j.gatherLogits)
}

func (j *outputJob) current() *result { return &j.results[j.finished%len(j.results)] }

// plan lists the batch's outputs and gives each the place in the result that it has if all drafts are kept.
func (j *outputJob) plan(batch *step.Batch) {
	j.batch = batch
	j.outputs = j.outputs[:0]
	var tokens, scores, top, probes int
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		n := len(seq.Targets)
		if seq.Sample && seq.Logprobs {
			n += 1 + len(seq.DraftKeys)
		}
		tokens += 1 + len(seq.DraftKeys)
		scores += n
		top += n * int(seq.Top)
		probes += n * len(seq.Probes)
	}
	r := j.current()
	r.Tokens = resize(r.Tokens, tokens)
	clear(r.Tokens)
	r.Scores = resize(r.Scores, scores)
	r.top = resize(r.top, top)
	r.probes = resize(r.probes, probes)

	scores, top, probes = 0, 0, 0
	nextScore := func(seq *step.Seq) *step.Score {
		score := &r.Scores[scores]
		score.Top = slices.Clip(r.top[top:][:min(int(seq.Top), j.program.Vocab)])
		score.Probes = slices.Clip(r.probes[probes:][:len(seq.Probes)])
		scores++
		top += len(score.Top)
		probes += len(score.Probes)
		return score
	}
	row, place := 0, 0
	for i := range batch.Seqs {
		seq := &batch.Seqs[i]
		first := len(j.outputs)
		for n, target := range seq.Targets {
			j.outputs = append(j.outputs, output{row: row + int(seq.TargetRow) + n, seq: i, target: target, score: nextScore(seq)})
		}
		row += int(seq.Rows)
		for drafts := 0; seq.Sample && drafts <= len(seq.DraftKeys); drafts++ {
			out := output{row: row - 1 - len(seq.DraftKeys) + drafts, seq: i, sampled: true, drafts: drafts, place: place + drafts}
			if seq.Logprobs {
				out.score = nextScore(seq)
			}
			j.outputs = append(j.outputs, out)
		}
		place += 1 + len(seq.DraftKeys)
		if len(seq.DraftKeys) > 0 { // Targets may be among the drafts' rows.
			slices.SortStableFunc(j.outputs[first:], func(a, b output) int { return a.row - b.row })
		}
		if seq.Hidden {
			j.outputs = append(j.outputs, output{row: row - 1, seq: i})
		}
	}
}

func (e *engine) Sample(adjustments []step.Adjustment) error {
	j := &e.output
	if j.batch == nil {
		return errors.New("cpu: Sample must follow a Forward that succeeded")
	}
	if err := e.checker.CheckAdjustments(j.batch, adjustments); err != nil {
		return fmt.Errorf("cpu: %w", err)
	}
	if j.head == nil {
		j.copyHidden()
	} else {
		j.useLogits(adjustments)
		j.dropRejectedDrafts()
		e.recurrence.replay(j.batch, j.current().KeptDrafts)
	}
	j.batch = nil
	j.finished++
	return e.member.err
}

func (j *outputJob) copyHidden() {
	r := j.current()
	r.Hidden = r.Hidden[:0]
	for _, out := range j.outputs {
		r.Hidden = append(r.Hidden, j.hidden.row(out.row)...)
	}
}

func (j *outputJob) useLogits(adjustments []step.Adjustment) {
	for i := range j.outputs {
		out := &j.outputs[i]
		// The adjustment of a sequence that does not sample has no use.
		for len(adjustments) > 0 && int(adjustments[0].Seq) < out.seq {
			adjustments = adjustments[1:]
		}
		if out.sampled && len(adjustments) > 0 && int(adjustments[0].Seq) == out.seq && int(adjustments[0].Drafts) == out.drafts {
			out.adjustment = &adjustments[0]
			adjustments = adjustments[1:]
		}
	}
	for j.tile = range slices.Chunk(j.outputs, j.tileRows) {
		for i, out := range j.tile {
			copy(j.picked.Row(i, j.hidden.cols), j.hidden.row(out.row))
		}
		j.computeLogits()
		j.team.Run(len(j.tile), 1, j)
	}
}

func (j *outputJob) Do(worker, first, end int) {
	sampler := j.workers[worker].sampler
	for i := first; i < end; i++ {
		out := j.tile[i]
		logits := j.logits.Row(i, sample.RowLength(j.program.Vocab))
		seq := &j.batch.Seqs[out.seq]
		token := out.target
		if j.logitCap != 0 {
			j.capLogits(logits)
		}
		sampler.Pad(logits)
		if out.sampled {
			token = sampler.Choose(logits, seq.SamplingAfter(out.drafts), out.adjustment)
			j.current().Tokens[out.place] = token
		}
		if out.score != nil {
			sampler.Score(out.score, logits, token, seq.Probes)
		}
	}
}

// capLogits uses that tanh(x) is 1 - 2 / (1 + e^2x), which is 1 in float32 from x = 10 on.
func (j *outputJob) capLogits(logits []float32) {
	limit := j.logitCap
	for i, logit := range logits {
		if logit > 10*limit {
			logits[i] = 10 * limit
		}
	}
	j.simd.Exp2(logits, logits, 0, 2*math.Log2E/limit)
	for i, power := range logits {
		logits[i] = limit - 2*limit/(1+power)
	}
}

func (e *engine) Wait() (*step.Result, error) {
	j := &e.output
	if j.collected == j.finished {
		return nil, errors.New("cpu: Wait needs a step that has been sampled")
	}
	r := &j.results[j.collected%len(j.results)]
	j.collected++
	return &r.Result, nil
}
