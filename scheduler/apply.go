package scheduler

import (
	"slices"

	"radish/internal/step"
	"radish/internal/wire"
)

// apply hands a finished step's tokens, scores and embeddings to their requests.
func (s *Scheduler) apply(p *plan, result *step.Result) {
	s.stats.Steps++
	tokens := result.Tokens
	scores := step.CloneScores(result.Scores)
	hidden := result.Hidden
	for i, r := range p.requests {
		seq := &p.batch.Seqs[i]
		sampled := result.Sampled(i)
		output := wire.Output{ID: r.ID, Tokens: tokens[:sampled]}
		tokens = tokens[sampled:]
		if n := len(seq.Targets); n > 0 {
			output.PromptScores = scores[:n:n]
			scores = scores[n:]
		}
		if seq.Logprobs {
			output.Scores = scores[:sampled:sampled]
			scores = scores[sampled:]
		}
		if seq.Hidden {
			size := s.config.Info.EmbeddingSize
			output.Embedding = slices.Clone(hidden[:size])
			hidden = hidden[size:]
		}
		// A request that has ended meanwhile gets nothing.
		if r.place != running {
			continue
		}
		if r.drafts != nil && i < p.decodes {
			output.Drafts = len(seq.DraftKeys)
			s.applyDrafts(r, seq, output.Tokens)
		}
		s.applySeq(r, seq, &output)
	}
}

// applySeq takes an output whose tokens still belong to the model's result.
func (s *Scheduler) applySeq(r *request, seq *step.Seq, output *wire.Output) {
	var finish *wire.Finish
	if seq.Sample {
		r.pending--
		first := len(r.ids)
		r.ids = append(r.ids, output.Tokens...)
		output.Tokens = slices.Clip(r.ids[first:])
		// Drafts hold no stop token, and keep to the limit and the grammar. So only the last token can end the request.
		for i, token := range output.Tokens {
			finish = r.accept(token, first-len(r.Prompt)+i+1)
		}
	} else {
		output.Tokens = nil
		if int(seq.Start+seq.Rows) == len(r.ids) {
			finish = &wire.Finish{Reason: wire.FinishLength}
		}
	}
	if finish != nil && finish.Reason == wire.FinishRefused {
		output.Tokens = output.Tokens[:len(output.Tokens)-1]
		output.Scores = output.Scores[:max(len(output.Scores)-1, 0)]
	}
	if seq.Sample || seq.Hidden || len(seq.Targets) > 0 {
		s.emit(*output)
	}
	if finish != nil {
		s.finish(r, *finish)
	}
}

// release gives back a running request's lane and pages. Its KV stays in the tree, but never that of
// its last sampled token: whether that was computed depends on overlap, and the cache should not.
func (s *Scheduler) release(r *request) {
	s.releaseHold(r, r.ids[:min(r.planned, max(len(r.ids)-1, len(r.Prompt)))])
	i := slices.Index(s.running, r)
	s.running = slices.Delete(s.running, i, i+1)
	s.share.countRunning(r, -1)
	s.freeLanes = append(s.freeLanes, r.lane)
	s.forecast.refused = nil
	r.hold = nil
	r.decoding = false
}
