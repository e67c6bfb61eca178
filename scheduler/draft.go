package scheduler

import (
	"fmt"
	"time"

	"radish/internal/ngram"
	"radish/internal/step"
)

// A draft is a guess at a request's next tokens, which a step verifies in rows of their own. It is kept only
// if it is the very token that the model samples there, so drafts never change an answer.
//
// This file gets the drafts, from the n-gram index or from a step.Drafter. draft_length.go decides how many.

// Drafts start from a token that the host has seen, so a step with drafts goes without overlap. With n-grams
// ngramSerialSteps in a row do: where a match was found another is likely, and overlap would find it a step late.
const ngramSerialSteps = 8

// noDraft stands for an empty answer. It counts as wrong, so that a drafter which cannot help is asked less.
const noDraft = -1

// speculation is the state of a scheduler that drafts.
type speculation struct {
	// ngrams is nil if Config.Drafter drafts.
	ngrams  *ngram.Index
	lengths draftLengths
	// serial counts down the steps that are completed before the next is planned.
	serial int

	// These are scratch memory.
	states    []*draftState
	proposals []step.Proposal
}

// draftState is what a request that has decoded holds for its drafts.
type draftState struct {
	text       ngram.Text
	acceptance acceptance
	// askedAt is the request's length when the drafter last saw it.
	askedAt int

	// The rest is about the step being planned. most bounds its drafts, and length is how many it has.
	most, length int
	// guess is the tokens expected after ids, of which the drafts are the first. For n-grams, matched is the
	// length of the match that they follow.
	guess   []int32
	matched int
	// backlog is how many tokens a draft model has yet to compute, and outputLeft the most that the request may still generate.
	backlog, outputLeft int

	// These back guess and the request's step.Proposal.
	tokens [step.MaxDrafts]int32
	keys   [step.MaxDrafts]uint64
	slots  [step.MaxDrafts + 1]int32
}

// newSpeculation returns nil if nothing drafts.
func newSpeculation(config *Config) *speculation {
	if config.Info.MaxDrafts == 0 {
		return nil
	}
	spec := &speculation{lengths: newDraftLengths(config)}
	if config.NGram {
		spec.ngrams = ngram.New(config.NGramTokens, config.Seed)
	}
	return spec
}

// draft settles the drafts of the requests that decode in the next step, within so many pages. It reports
// false if that has to wait for the step in flight.
func (s *Scheduler) draft(decoders []*request, sparePages int) (ok bool, err error) {
	spec := s.speculation
	spec.serial = max(spec.serial-1, 0)
	if len(decoders) == 0 {
		return true, nil
	}
	if spec.ngrams != nil {
		spec.ngrams.BeginStep()
	}
	for _, r := range decoders {
		spec.states = append(spec.states, s.prepareDrafts(r))
	}
	// While a step is in flight this sees all but the newest token, which is enough to tell whether to wait for it.
	isWanted := spec.lengths.choose(spec.states)
	clear(spec.states)
	spec.states = spec.states[:0]
	if !isWanted {
		return true, nil
	}
	spec.serial = 1
	if spec.ngrams != nil {
		spec.serial = ngramSerialSteps
	}
	if s.inFlight != nil {
		return false, nil
	}

	for _, r := range decoders {
		sparePages -= s.fitDrafts(r, sparePages)
	}
	if spec.ngrams == nil {
		if err := s.askDrafter(decoders); err != nil {
			return false, fmt.Errorf("drafting failed: %w", err)
		}
	}
	for _, r := range decoders {
		d := r.drafts
		d.length = s.usableDrafts(r, d.guess[:min(d.length, len(d.guess))])
	}
	return true, nil
}

// prepareDrafts works out what the choice of a request's draft length needs.
func (s *Scheduler) prepareDrafts(r *request) *draftState {
	ngrams := s.speculation.ngrams
	if r.drafts == nil {
		r.drafts = &draftState{}
		if ngrams != nil {
			r.drafts.text = ngrams.Open(r.Namespace, r.BypassCache)
		}
	}
	d := r.drafts
	d.guess = nil
	d.outputLeft = r.MaxTokens - r.generated() - r.pending
	d.most = s.mostDrafts(r)
	if ngrams == nil {
		d.backlog = len(r.ids) - max(d.askedAt, r.matched)
		return d
	}
	d.guess, d.matched = ngrams.Guess(d.tokens[:0], &d.text, r.ids, s.config.Info.MaxDrafts)
	d.most = min(d.most, len(d.guess))
	return d
}

// mostDrafts bounds a request's drafts in the next step.
func (s *Scheduler) mostDrafts(r *request) int {
	if r.call.isWide && s.share.applies || r.sampler != nil && r.sampler.isCostlyToCopy() {
		return 0
	}
	info := &s.config.Info
	most := min(info.MaxDrafts, r.drafts.outputLeft-1)
	if info.Caches.StateSlots > 0 && info.PageSize > 1 {
		// Only a state on a page boundary can be cached, and a step leaves only its last. So none may pass a boundary.
		most = min(most, info.PageSize-1-r.planned%info.PageSize)
	}
	return most
}

// fitDrafts shortens a request's drafts until they fit so many pages, and returns how many they take.
func (s *Scheduler) fitDrafts(r *request, sparePages int) (pages int) {
	for d := r.drafts; d.length > 0; d.length-- {
		pages := s.tree.PagesNeeded(r.hold, r.planned+1+d.length) - s.tree.PagesNeeded(r.hold, r.planned+1)
		if pages <= sparePages {
			return pages
		}
	}
	return 0
}

// askDrafter fills in the guess of each request that is to have drafts.
func (s *Scheduler) askDrafter(decoders []*request) error {
	spec := s.speculation
	var call drafterCall
	for _, r := range decoders {
		if d := r.drafts; d.length > 0 {
			spec.proposals = append(spec.proposals, s.propose(r))
			call.add(d)
			d.askedAt = len(r.ids)
		}
	}
	proposals := spec.proposals
	spec.proposals = proposals[:0]
	defer clear(proposals)
	if len(proposals) == 0 {
		return nil
	}

	began := s.config.Clock()
	if err := s.config.Drafter.Draft(proposals); err != nil {
		return err
	}
	spec.lengths.drafted(call, len(decoders), s.config.Clock()-began)
	answers := proposals
	for _, r := range decoders {
		if d := r.drafts; d.length > 0 {
			d.guess = d.tokens[:copy(d.tokens[:d.length], answers[0].Tokens)]
			if chunk := s.config.Info.ChunkTokens; len(d.guess) == 0 && d.backlog > chunk {
				d.askedAt -= d.backlog - chunk // A draft model catches up by a chunk in each call.
			} else if len(d.guess) == 0 {
				d.guess = append(d.guess, noDraft)
			}
			answers = answers[1:]
		}
	}
	return nil
}

// propose gives a request the slots of its drafts, which a draft model writes too.
func (s *Scheduler) propose(r *request) step.Proposal {
	d := r.drafts
	end := len(r.ids) + d.length
	s.tree.Grow(r.hold, end)
	for i := range d.length {
		d.keys[i] = r.sampling(len(r.ids) + i).Key
	}
	return step.Proposal{
		Lane: r.lane, IDs: r.ids, Keys: d.keys[:d.length], Sampling: r.sampling(len(r.ids)),
		Slots:  s.tree.AppendSlots(d.slots[:0], r.hold, len(r.ids)-1, end),
		Tokens: d.tokens[:0],
	}
}

// usableDrafts counts the first tokens of a guess that are worth a row.
func (s *Scheduler) usableDrafts(r *request, guess []int32) int {
	for i, token := range guess {
		// A stop token is never computed, so that a recurrent state ends where the request does.
		if token < 0 || int(token) >= s.config.Info.Vocab || r.stopsAt(token) {
			guess = guess[:i]
			break
		}
	}
	if r.Grammar != nil && len(guess) > 0 {
		return r.sampler.allowed(guess)
	}
	return len(guess)
}

// applyDrafts takes the tokens of a decode step. It moves the request back to the end of the rows that were
// kept. The slots of the others stay its own, and the next step writes to them again.
func (s *Scheduler) applyDrafts(r *request, seq *step.Seq, tokens []int32) {
	s.speculation.lengths.judge(r.drafts, tokens)
	kept := len(tokens) - 1
	s.stats.Verifications++
	s.stats.Drafts += int64(len(seq.DraftKeys))
	s.stats.KeptDrafts += int64(kept)
	s.stats.DecodeTokens += int64(kept)
	if len(seq.DraftKeys) == 0 {
		return
	}
	r.planned -= len(seq.DraftKeys) - kept
	r.slotsSent = r.planned
	if s.config.Info.Caches.Forgets() {
		s.tree.Advance(r.hold, r.planned)
	}
}

// remember lets later requests draft from one that ends. What it found in the cache has been seen before.
func (spec *speculation) remember(r *request) {
	if spec.ngrams != nil && r.drafts != nil {
		spec.ngrams.Remember(&r.drafts.text, r.ids[max(min(r.matched, len(r.Prompt))-ngram.MaxMatch, 0):])
	}
}

// flush forgets all that earlier requests taught, but for what steps cost.
func (spec *speculation) flush() {
	if spec.ngrams != nil {
		spec.ngrams.Clear()
	}
	spec.lengths.acceptance = acceptance{}
}

// overlaps reports whether the next step may be planned while this one runs.
func (s *Scheduler) overlaps() bool {
	return !s.config.DisableOverlap && (s.speculation == nil || s.speculation.serial == 0)
}

// seconds keeps a clock that stands still from causing a division by zero.
func seconds(d time.Duration) float64 { return max(d, time.Nanosecond).Seconds() }
