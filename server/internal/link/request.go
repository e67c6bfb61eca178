package link

import (
	"slices"
	"time"

	"radish/internal/wire"
)

// request is an open request. Link.mu guards it, except where noted.
type request struct {
	// Output grows as tokens arrive. Writing it takes both locks, and reading it either.
	wire.Request
	call  *Call
	index int

	// sent says that the current process has the request, and running that it is in the batch there.
	sent, running bool
	// admitted says that some process has admitted the request.
	admitted bool
	// aborted says that the current process has been told to end the request.
	aborted bool
	// abortWhenScored puts an abort off, because the prompt's other choices need this request's prompt scores.
	abortWhenScored bool
	ended           bool
	// promptScores counts those received.
	promptScores int
	lastToken    time.Time
	// crashes counts those that the request may have caused since it last advanced.
	crashes int

	// Call.mu guards the rest.

	// takenTokens counts the tokens of Output that Take has returned.
	takenTokens int
	// hasEvent says that the call's pending events have one for this request, at eventIndex.
	hasEvent   bool
	eventIndex int
}

// isScoringPrompt reports whether some of the request's prompt scores are still to come.
func (r *request) isScoringPrompt() bool {
	from := r.Logprobs.PromptFrom
	return from > 0 && from+r.promptScores < len(r.Prompt)
}

// hasOpenChoiceFrom reports whether another choice of this first choice's prompt, at or after an index
// of the call, is still wanted.
func (r *request) hasOpenChoiceFrom(index int) bool {
	requests := r.call.requests
	for ; index < len(requests) && requests[index].Sampling.Choice == index-r.index; index++ {
		if !requests[index].ended && !requests[index].aborted {
			return true
		}
	}
	return false
}

// remainder returns what a scheduler needs in order to do the rest of the request, which may be no
// more than to finish it.
func (r *request) remainder() wire.Request {
	rest := r.Request
	rest.Output = slices.Clip(r.Output)
	rest.Uncounted = r.Uncounted || r.admitted
	if r.promptScores > 0 {
		rest.Logprobs.PromptFrom += r.promptScores
		if rest.Logprobs.PromptFrom >= len(r.Prompt) {
			rest.Logprobs.PromptFrom = 0
		}
	}
	return rest
}

// sendUnsent sends requests to the current process in order, up to and including the first suspect.
func (l *Link) sendUnsent() {
	p := l.process
	if p == nil {
		return
	}
	var submit []wire.Request
	for _, r := range l.unsent {
		if p.suspect != nil {
			break
		}
		if r.isSuspect() {
			p.suspect = r
		}
		r.sent = true
		submit = append(submit, r.remainder())
	}
	if len(submit) == 0 {
		return
	}
	l.unsent = slices.Delete(l.unsent, 0, len(submit))
	command := &wire.Command{Submit: submit}
	if !p.hasVocabulary && slices.ContainsFunc(submit, hasGrammar) {
		p.hasVocabulary = true
		command.Vocabulary = &wire.Vocabulary{Tokens: l.vocabulary()}
	}
	p.peer.Send(command)
}

// deliver adds a scheduler's output to the request's pending event.
func (l *Link) deliver(r *request, output *wire.Output, now time.Time) {
	// A request that resumes after a restart is admitted again, which its caller is not told.
	isFirstAdmission := output.Admission != nil && !r.admitted
	if isFirstAdmission {
		l.noteFirstAdmission(r, output.Admission)
	}
	if len(output.Tokens) > 0 {
		l.timeTokens(r, len(output.Tokens), now)
	}
	advanced := len(output.Tokens) > 0 || len(output.PromptScores) > 0
	if advanced {
		r.crashes = 0
	}
	if advanced || output.Admission != nil {
		r.running = true
	}
	if output.Retracted {
		r.running = false
	}
	r.promptScores += len(output.PromptScores)
	if output.Finish != nil {
		l.remove(r)
	}
	l.charge(r.call, output)
	if r.abortWhenScored && !r.isScoringPrompt() {
		l.abort(r.call.requests[r.index : r.index+1])
	}

	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	event := r.call.pendingEvent(r)
	if l.info.MaxDrafts > 0 && len(r.Output) > 0 && len(output.Tokens) > 0 {
		event.Verifications = append(event.Verifications, Verification{uint8(output.Drafts), uint8(len(output.Tokens) - 1)})
	}
	r.Output = append(r.Output, output.Tokens...)
	if isFirstAdmission {
		event.Admission = output.Admission
	}
	event.PromptScores = append(event.PromptScores, output.PromptScores...)
	event.Scores = append(event.Scores, output.Scores...)
	if output.Embedding != nil {
		event.Embedding = output.Embedding
	}
	if output.Retracted {
		event.Retractions++
	}
	if output.Finish != nil {
		r.call.setEnd(event, output.Finish, nil)
	}
}

func (l *Link) noteFirstAdmission(r *request, admission *wire.Admission) {
	r.admitted = true
	l.queued--
	l.config.Metrics.Admitted(admission.QueueTime)
	if r.call.epoch == "" {
		r.call.epoch = l.epoch
	}
}

// timeTokens tells the latency metrics of tokens that have just arrived.
func (l *Link) timeTokens(r *request, count int, now time.Time) {
	if !r.lastToken.IsZero() {
		l.config.Metrics.NextTokens(now.Sub(r.lastToken), count)
	} else if !r.Uncounted {
		l.config.Metrics.FirstToken(r.call.meta.Streaming, now.Sub(r.call.meta.Arrival))
	}
	r.lastToken = now
}

// end gives its last event to a request that no scheduler has.
func (l *Link) end(r *request, finish *wire.Finish, err error) {
	l.remove(r)
	r.call.mu.Lock()
	defer r.call.mu.Unlock()
	r.call.setEnd(r.call.pendingEvent(r), finish, err)
}

// setEnd makes an event a request's last. In a call that has run out of memory, every end is that error.
func (c *Call) setEnd(event *Event, finish *wire.Finish, err error) {
	if c.overBudget != nil {
		event.Err = c.overBudget
		return
	}
	event.Finish = finish
	event.Err = err
}

// remove takes a request out of the open ones.
func (l *Link) remove(r *request) {
	r.ended = true
	delete(l.open, r.ID)
	if !r.admitted {
		l.queued--
	}
}
