package scheduler

import (
	"cmp"
	"math"
	"slices"

	"radish/internal/grammar"
	"radish/internal/step"
	"radish/internal/wire"
)

// sampler is the part of a request's sampling that depends on its output: penalties, bias, minimum
// length and grammar. It is a function of the request and its output ids alone, so replaying those
// rebuilds it after a restart.
type sampler struct {
	request *wire.Request
	vocab   int
	// generated counts the accepted tokens.
	generated int

	// biases is in order of tokens. The choices of a call share it, and nobody changes it.
	biases []step.Edit
	// edits is biases itself until a token needs a tally, and a copy from then on.
	edits   []step.Edit
	tallies map[int32]tally
	// inherited has the tallies of the sampler that this one looks ahead of. It only reads them.
	inherited map[int32]tally

	// compiled is set once the grammar is.
	compiled   *grammar.Grammar
	constraint *constraint
	mask       []uint32
	// begun says that begin has run.
	begun bool
}

type tally struct {
	// edit is the token's index in edits.
	edit  int
	bias  float32
	count int
	// early marks a stop token, which is banned before MinTokens.
	early bool
}

// newSampler returns nil for a request that needs no adjustments.
func newSampler(r *wire.Request, biases []step.Edit, vocab int) *sampler {
	if !penalises(&r.Sampling) && len(biases) == 0 && r.MinTokens <= 0 && r.Grammar == nil {
		return nil
	}
	return &sampler{request: r, vocab: vocab, biases: biases, edits: biases}
}

// begin makes the sampler's own state at its first use, so that a request which waits holds none.
func (s *sampler) begin() {
	if s.begun {
		return
	}
	s.begun = true
	r := s.request
	if r.Grammar != nil {
		s.constraint = newConstraint(r.Grammar, s.compiled)
	} else if r.MinTokens > 0 {
		for _, token := range r.StopTokens {
			s.update(token, func(t *tally) { t.early = true })
		}
	}
}

func penalises(s *wire.Sampling) bool {
	return s.FrequencyPenalty != 0 || s.PresencePenalty != 0 || cmp.Or(s.RepetitionPenalty, 1) != 1
}

// adjusts reports whether the token that follows the given number of outputs needs an adjustment.
func (s *sampler) adjusts(generated int) bool {
	r := s.request
	return r.Grammar != nil || len(r.Sampling.Bias) > 0 || generated < r.MinTokens || generated > 0 && penalises(&r.Sampling)
}

// update changes a token's tally and works out its edit anew.
func (s *sampler) update(token int32, change func(*tally)) {
	t, ok := s.tallies[token]
	if !ok {
		t, ok = s.inherited[token]
	}
	if !ok {
		t = s.newTally(token)
	}
	change(&t)
	s.tallies[token] = t
	given := &s.request.Sampling
	edit := step.Edit{Token: token, Repetition: 1, Add: t.bias}
	if t.count > 0 {
		edit.Repetition = cmp.Or(given.RepetitionPenalty, 1)
		edit.Add -= float32(float32(t.count)*given.FrequencyPenalty) + given.PresencePenalty
	}
	if t.early {
		edit.Add = float32(math.Inf(-1))
	}
	s.edits[t.edit] = edit
}

// newTally finds a token's edit among the biases, or else adds one.
func (s *sampler) newTally(token int32) tally {
	if s.tallies == nil {
		s.tallies = map[int32]tally{}
		s.edits = slices.Clone(s.biases)
	}
	i, isBiased := slices.BinarySearchFunc(s.biases, token, func(e step.Edit, token int32) int { return cmp.Compare(e.Token, token) })
	if isBiased {
		return tally{edit: i, bias: s.biases[i].Add}
	}
	s.edits = append(s.edits, step.Edit{})
	return tally{edit: len(s.edits) - 1}
}

// accept takes note of the count-th token, and reports whether the grammar allows it.
func (s *sampler) accept(token int32, count int) bool {
	r := s.request
	s.begin()
	s.generated = count
	if penalises(&r.Sampling) {
		s.update(token, func(t *tally) { t.count++ })
	}
	if r.Grammar != nil {
		return s.constraint.accept(token)
	}
	if count == r.MinTokens {
		for _, stop := range r.StopTokens {
			s.update(stop, func(t *tally) { t.early = false })
		}
	}
	return true
}

// complete reports whether the grammar lets the output end here.
func (s *sampler) complete() bool {
	s.begin()
	return s.constraint.complete()
}

// adjustment returns the next token's adjustment. It stays unchanged until that token is accepted.
func (s *sampler) adjustment(seq int) step.Adjustment {
	s.begin()
	adjustment := step.Adjustment{Seq: int32(seq), Edits: s.edits}
	if s.request.Grammar != nil {
		s.fillMask()
		adjustment.Mask = s.mask
	}
	return adjustment
}

// fillMask lets a request with a grammar stop only on a complete text. The grammar outranks
// MinTokens: a text that cannot go on may end early.
func (s *sampler) fillMask() {
	r := s.request
	if s.mask == nil {
		s.mask = make([]uint32, (s.vocab+31)/32)
	}
	s.constraint.fill(s.mask, s.vocab)
	for _, ends := range [...][]int32{r.StopTokens, r.Grammar.EndTokens} {
		for _, token := range ends {
			s.mask[token/32] &^= 1 << (token % 32)
		}
	}
	if !s.complete() {
		return
	}
	if s.generated >= r.MinTokens || !slices.ContainsFunc(s.mask, func(word uint32) bool { return word != 0 }) {
		for _, token := range r.Grammar.EndTokens {
			s.mask[token/32] |= 1 << (token % 32)
		}
	}
}
