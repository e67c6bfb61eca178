package cuda

import (
	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/internal/step"
	"radish/kernels/cuda/internal/source"
)

// Drafts are computed like any other rows, and a token is sampled after each. accept_drafts then compares
// them, and the host leaves what follows a rejected draft out of the result.
//
// A recurrent state cannot be taken back. So a step writes To before the first draft, and each recurrent layer
// keeps its inputs for the drafts. The replay runs those layers' two kernels again, from To to To, on the
// drafts that were kept. It takes that work from the device, and is queued after the download: the host
// drafts the next tokens meanwhile.

// A replay's run is one stretch.
const _ = uint(source.ConvolveRows - step.MaxDrafts)

// draftBuffers are what a replay needs.
type draftBuffers struct {
	// replay is a source.RecurrentWork with its lists.
	replay nvidia.Ptr
	// layers has an entry for each recurrent layer.
	layers []draftInputs
}

// draftInputs has a row for each draft: of the convolution's inputs, and of the heads' steps and strengths.
type draftInputs struct{ channels, gates nvidia.Ptr }

func newDraftBuffers(a allocator, p *program.Program, c compute.Capacity) (b draftBuffers) {
	kind := p.Recurrence
	if kind == nil {
		return b
	}
	b.layers = make([]draftInputs, kind.Cache.Layers)
	if c.DraftRows == 0 {
		return b
	}
	b.replay = a.Alloc(nvidia.SizeOf[source.RecurrentWork]() + mostReplayWork(c).bytes())
	channelBytes, gateBytes := 2*c.DraftRows*kind.Channels(), 2*c.DraftRows*2*kind.ValueHeads
	channels, gates := a.Alloc(len(b.layers)*channelBytes), a.Alloc(len(b.layers)*gateBytes)
	for i := range b.layers {
		b.layers[i] = draftInputs{channels: channels.Add(i * channelBytes), gates: gates.Add(i * gateBytes)}
	}
	return b
}

func mostReplayWork(c compute.Capacity) recurrentShape {
	seqs := min(c.Lanes, c.DraftRows)
	return recurrentShape{runs: seqs, stops: seqs, stretches: seqs}
}

// mostSamples bounds the rows of a step that sample, and those that decode attends for.
func mostSamples(c compute.Capacity) int {
	return min(c.MaxRows, c.Lanes+c.DraftRows, c.Lanes*(1+step.MaxDrafts))
}

// queueAccept follows the step's last sampling. The counts of kept drafts follow the tokens in the results.
func (e *engine) queueAccept(s *shape) {
	if s.verifications == 0 {
		return
	}
	nvidia.Launch(e.stream, e.accept, line(1), source.AcceptArgs{
		Verifications: s.at.verifications, Rows: s.at.rows, Tokens: e.results, Kept: e.results.Add(s.samples * wordBytes),
		LastSampled: e.lastSampled, Replay: e.drafts.replay, Count: int32(s.verifications),
	})
}

// queueReplay writes to the operations' usual tensors, which nothing reads by then.
func (e *engine) queueReplay() {
	s := shape{recurrent: mostReplayWork(e.capacity), replaysDrafts: true, at: sections{recurrentWork: e.drafts.replay}}
	for _, o := range e.compiled.ops {
		switch o := o.Op.(type) {
		case *program.Convolve:
			e.queueConvolve(o, &s)
		case *program.Recur:
			e.queueRecur(o, &s)
		}
	}
}

// replayKeptDrafts follows the download, whose kernel starts only once accept_drafts has ended. So the
// replay's kernels may read their work before their wait, as they do in a step.
func (e *engine) replayKeptDrafts(s *shape) {
	switch {
	case s.verifications == 0 || e.recurrence == nil:
	case e.graphs.replay != nil:
		e.stream.Replay(*e.graphs.replay)
	default:
		e.queueReplay()
	}
}

// collectTokens sets the result's tokens and kept drafts, from the words of a step's results.
func (s *openStep) collectTokens(r *step.Result, words []int32) {
	r.Tokens, r.KeptDrafts = r.Tokens[:0], r.KeptDrafts[:0]
	tokens, counts := words[:s.shape.samples], words[s.shape.samples:]
	for i := range s.batch.Seqs {
		seq := &s.batch.Seqs[i]
		var kept int32
		if len(seq.DraftKeys) > 0 {
			kept, counts = counts[0], counts[1:]
		}
		if len(s.verifications) > 0 {
			r.KeptDrafts = append(r.KeptDrafts, kept)
		}
		if !seq.Sample {
			r.Tokens = append(r.Tokens, 0)
			continue
		}
		r.Tokens = append(r.Tokens, tokens[:1+kept]...)
		tokens = tokens[1+len(seq.DraftKeys):]
	}
}

// followsRejectedDraft reports whether a scoring has no place in the result, whose tokens have been collected.
func (s *openStep) followsRejectedDraft(r *step.Result, scoring source.Scoring) bool {
	if scoring.Token != source.SampledToken {
		return false
	}
	row := s.samplingRows[scoring.Output]
	return int(row.drafts) >= r.Sampled(int(row.seq))
}
