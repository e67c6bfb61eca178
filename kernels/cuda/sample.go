package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

func (e *engine) Sample(adjustments []step.Adjustment) error {
	if e.sampled == e.forwarded {
		return errors.New("there is no step to sample")
	}
	s := &e.steps[e.sampled%len(e.steps)]
	if err := e.checker.CheckAdjustments(s.batch, adjustments); err != nil {
		return err
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	defer e.device.watch()()
	e.sampled++
	room := s.adjustments
	for tile := 0; tile < s.shape.samples; tile += logitRows {
		count := min(logitRows, s.shape.samples-tile)
		if tile > 0 {
			e.queueLogits(&s.shape, s.hidden, tile, count)
		}
		if len(adjustments) > 0 {
			room = e.queueAdjusted(s, adjustments, room, tile, count)
		} else if tile > 0 || s.shape.mayAdjust {
			e.queueSample(&s.shape, tile, tile, count, 0)
		}
		e.queueScores(&s.shape, tile, count)
	}
	e.queueAccept(&s.shape)
	e.queueDownload(s.results[:s.resultWords*wordBytes], e.results)
	e.queueExports(s)
	e.stream.Record(s.done)
	e.stream.Record(s.doneAsleep)
	e.replayKeptDrafts(&s.shape)
	return e.stream.Err()
}

// queueAdjusted samples a tile, in as many launches as its adjustments need to fit the pinned room.
// It returns the room that is left.
func (e *engine) queueAdjusted(s *openStep, adjustments []step.Adjustment, room []byte, tile, count int) []byte {
	for first, end := tile, tile+count; first < end; {
		rows, used := packAdjustments(room, adjustments, s.samplingRows[first:end], step.MaskWords(e.program.Vocab))
		if rows == 0 {
			_ = e.stream.Sync() // The stream keeps the error.
			room = s.adjustments
			continue
		}
		e.queueUpload(e.adjustments, room[:used])
		e.queueSample(&s.shape, tile, first, rows, e.adjustments)
		first += rows
		room = room[used:]
	}
	return room
}

// packAdjustments writes a record for each row, and then the edits and masks of as many leading
// ones as fit. It returns how many that is, and the bytes used.
func packAdjustments(room []byte, adjustments []step.Adjustment, sampling []samplingRow, maskWords int) (rows, used int) {
	used = len(sampling) * nvidia.SizeOf[source.Adjustment]()
	if used > len(room) {
		return 0, 0
	}
	records := nvidia.View[source.Adjustment](room[:used])
	for row, wanted := range sampling {
		records[row] = source.Adjustment{}
		i, found := slices.BinarySearchFunc(adjustments, wanted, func(a step.Adjustment, r samplingRow) int {
			return int(cmp.Or(a.Seq-r.seq, a.Drafts-r.drafts))
		})
		if !found {
			continue
		}
		a := adjustments[i]
		edits, mask := nvidia.Bytes(a.Edits), nvidia.Bytes(a.Mask[:min(len(a.Mask), maskWords)])
		if used+len(edits)+len(mask) > len(room) {
			return row, used
		}
		records[row].Edits, records[row].EditCount = int32(used/wordBytes), int32(len(a.Edits))
		used += copy(room[used:], edits)
		if len(mask) > 0 {
			records[row].Mask = int32(used / wordBytes)
			used += copy(room[used:], mask)
		}
	}
	return len(sampling), used
}

// queueSample samples outputs [first, first+count), of the tile of logits that starts at output `tile`.
func (e *engine) queueSample(s *shape, tile, first, count int, adjustments nvidia.Ptr) {
	args := source.SampleArgs{
		Header: e.upload, Samplers: s.at.samplers, Logits: e.logits.Add((first - tile) * e.logitStride * 4),
		Adjustments: adjustments, Tokens: e.results, LastSampled: e.lastSampled,
		First: int32(first), Vocab: int32(e.program.Vocab), Stride: int32(e.logitStride),
	}
	if s.isGraph {
		args.UnlessAdjusted = 1
	}
	nvidia.Launch(e.stream, e.sampling.Sample, line(count), args)
}

// queueScores scores those of outputs [first, first+count) that ask for it. They are the tile of logits.
func (e *engine) queueScores(s *shape, first, count int) {
	find := func(output int) int {
		i, _ := slices.BinarySearchFunc(s.scorings, output, func(s source.Scoring, output int) int { return int(s.Output) - output })
		return i
	}
	from, to := find(first), find(first+count)
	nvidia.Launch(e.stream, e.sampling.Score, line(to-from), source.ScoreArgs{
		Scorings: s.at.scorings.Add(from * nvidia.SizeOf[source.Scoring]()), Probes: s.at.probes, Logits: e.logits, Results: e.results,
		First: int32(first), Vocab: int32(e.program.Vocab), Stride: int32(e.logitStride),
	})
}

func (e *engine) Wait() (*step.Result, error) {
	if e.waited == e.sampled {
		return nil, errors.New("there is no sampled step to wait for")
	}
	e.device.context.Enter()
	defer e.device.context.Leave()
	s := &e.steps[e.waited%len(e.steps)]
	e.waited++
	// Waking up takes time, which is lost only if the card has nothing else to do meanwhile.
	done := s.done
	if e.forwarded > e.waited {
		done = s.doneAsleep
	}
	if err := e.stream.Await(done); err != nil {
		return nil, fmt.Errorf("a step failed on %s: %w", e.device.context.Name, err)
	}
	// The result points into a copy, so that a caller who keeps it too long cannot touch freed memory.
	e.resultWords = append(e.resultWords[:0], nvidia.View[int32](s.results)[:s.resultWords]...)
	r := &e.result
	r.FromGraph = s.replayed
	s.collectTokens(r, e.resultWords)
	r.Scores = r.Scores[:0]
	for _, scoring := range s.scores {
		if s.followsRejectedDraft(r, scoring) {
			continue
		}
		words := e.resultWords[scoring.Result:][:scoreWords(int(scoring.Top), int(scoring.ProbeCount))]
		pairs := nvidia.View[step.Logprob](nvidia.Bytes(words[:2+2*scoring.Top]))
		score := step.Score{Logprob: pairs[0]}
		if scoring.Top > 0 {
			score.Top = pairs[1:]
		}
		if scoring.ProbeCount > 0 {
			score.Probes = nvidia.View[float32](nvidia.Bytes(words[2+2*scoring.Top:]))
		}
		r.Scores = append(r.Scores, score)
	}
	r.Hidden = e.appendHidden(r.Hidden[:0], nvidia.Bytes(e.resultWords))
	r.Exports = e.appendExports(r.Exports[:0], s)
	s.batch = nil
	return r, nil
}
