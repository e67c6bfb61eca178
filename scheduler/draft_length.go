package scheduler

import (
	"cmp"
	"slices"
	"time"
)

// This file chooses how many drafts each request gets: those that give the step the most tokens a second.
// A draft adds its chance of being kept to the step's tokens, and its row and its drafting to the step's time.

const (
	// leastSpeedUp is what drafts must promise. Below it the estimates cannot tell a gain from a loss.
	leastSpeedUp = 1.02
	// steadySteps is how many steps in a row may have equally many drafts. The next has fewer, since
	// only a difference shows what a row costs. Until that is known, the number changes more often.
	steadySteps = 16
	// horizonTokens is the most output that is expected to repay a draft model's catching up with a request.
	// catchUpMargin is the part of the gain that is not counted on, since drafts that barely pay soon stop again.
	horizonTokens, catchUpMargin = 512, 0.2

	// A draft model that is not used is probed, in case it would now pay. A probe is probeSteps steps with
	// probeDrafts drafts for one request. Probes are probeGapSteps apart or more, and take probeShare of the time or less.
	probeSteps, probeDrafts, probeGapSteps = 2, 2, 32
	probeShare                             = 0.015
)

// draftLengths holds what is known of the worth of drafts.
type draftLengths struct {
	// maxRows bounds the drafts of a step. With isFixed, each request gets all that it can.
	maxRows int
	isFixed bool
	// hasModel is set unless n-grams draft, which costs no time.
	hasModel bool

	// acceptance is that of all requests, from which each one's starts.
	acceptance acceptance
	costs      draftCosts

	// quietSteps counts the steps since the last with drafts, and probeSeconds is what probes may spend.
	quietSteps   int
	probeSeconds float64
	// probeStepsLeft is not 0 during a probe. probeTurn picks its request.
	probeStepsLeft, probeTurn int

	// candidates is scratch memory.
	candidates []candidate
}

// candidate is a row that a request's draft could have.
type candidate struct {
	// request indexes the decoding requests, and depth counts the draft and those before it.
	request, depth int
	// chance is that of its being kept.
	chance float64
}

func newDraftLengths(config *Config) draftLengths {
	return draftLengths{
		maxRows: config.Info.DraftRows, isFixed: config.FixedDraftLength, hasModel: !config.NGram,
		costs: newDraftCosts(config),
	}
}

// choose sets the length of each decoding request's drafts, and reports whether any has some.
func (l *draftLengths) choose(states []*draftState) bool {
	for _, d := range states {
		d.length = 0
	}
	switch {
	case l.isFixed:
		rows := l.maxRows
		for _, d := range states {
			d.length = min(d.most, rows)
			rows -= d.length
		}
	case l.costs.step(len(states)).isMeasured():
		if !l.chooseBest(states) && l.hasModel {
			l.probe(states)
		}
	}
	return slices.ContainsFunc(states, func(d *draftState) bool { return d.length > 0 })
}

// choice is the first so many candidates that are no deeper than depth.
type choice struct {
	rows, depth int
	speedUp     float64
}

// chooseBest takes the likeliest drafts, as many as make the step fastest. It reports whether there are any.
func (l *draftLengths) chooseBest(states []*draftState) bool {
	cost := l.costs.step(len(states))
	deepest := l.listCandidates(states, cost)
	// A draft model's time depends on the deepest draft, so each depth is tried.
	shallowest := deepest
	if l.hasModel {
		shallowest = 1
	}
	best := choice{speedUp: leastSpeedUp}
	for depth := shallowest; depth <= deepest; depth++ {
		if c := l.bestUpTo(depth, len(states)); c.speedUp > best.speedUp {
			best = c
		}
	}

	shortening := 0
	if l.costs.steadySteps >= min(1+cost.ratios/2, steadySteps) {
		shortening = 1
	}
	rows := 0
	for _, c := range l.candidates {
		if c.depth <= best.depth && rows < best.rows {
			states[c.request].length = c.depth - shortening
			rows++
		}
	}
	return rows > 0
}

// bestUpTo returns the best choice among the candidates up to a depth, for a step of so many requests.
func (l *draftLengths) bestUpTo(depth, decodes int) (best choice) {
	cost := l.costs.step(decodes)
	requests := float64(decodes)
	tokens := requests
	rows, asked := 0, 0
	for _, c := range l.candidates {
		if c.depth > depth || rows == l.maxRows {
			continue
		}
		rows++
		tokens += c.chance
		if c.depth == 1 {
			asked++
		}
		seconds := cost.at(float64(rows)/requests) + l.costs.serialSeconds
		if l.hasModel {
			seconds += l.costs.drafter(asked).at(float64(depth - 1))
		}
		if speedUp := tokens / requests * cost.base / seconds; speedUp > best.speedUp {
			best = choice{rows: rows, depth: depth, speedUp: speedUp}
		}
	}
	return best
}

// listCandidates lists the drafts that are worth more than their rows cost, likeliest first. It returns their greatest depth.
func (l *draftLengths) listCandidates(states []*draftState, cost *costLine) (deepest int) {
	tokenSeconds := cost.base / float64(len(states))
	l.candidates = l.candidates[:0]
	for i, d := range states {
		chance := 1.0
		for depth := 1; depth <= d.most; depth++ {
			chance *= l.chance(d, depth)
			gain := chance - cost.slope
			if gain <= 0 || depth == 1 && !l.repaysCatchingUp(d, gain, tokenSeconds) {
				break
			}
			l.candidates = append(l.candidates, candidate{request: i, depth: depth, chance: chance})
			deepest = max(deepest, depth)
		}
	}
	slices.SortFunc(l.candidates, func(a, b candidate) int {
		return cmp.Or(cmp.Compare(b.chance, a.chance), a.depth-b.depth, a.request-b.request)
	})
	return deepest
}

// repaysCatchingUp reports whether a draft model should compute a request's backlog, given the share of a
// token's time that each first draft gains.
func (l *draftLengths) repaysCatchingUp(d *draftState, gain, tokenSeconds float64) bool {
	return max(gain-catchUpMargin, 0)*tokenSeconds*float64(min(d.outputLeft, horizonTokens)) >= l.costs.catchUp(d)
}

// probe gives one request drafts if a probe is due. N-grams need none: their guesses are judged even without rows.
func (l *draftLengths) probe(states []*draftState) {
	if l.probeStepsLeft == 0 {
		l.probeTurn++
	}
	d := states[l.probeTurn%len(states)]
	switch {
	case d.most == 0:
		l.probeStepsLeft = 0
	case l.probeStepsLeft == 0 && l.quietSteps >= probeGapSteps && l.probeSeconds >= l.costs.catchUp(d):
		l.probeStepsLeft = probeSteps
	}
	if l.probeStepsLeft > 0 {
		d.length = min(d.most, probeDrafts, l.maxRows)
	}
}

// drafted takes the time of a call of the drafter, for a step in which so many requests decode.
func (l *draftLengths) drafted(call drafterCall, decodes int, took time.Duration) {
	l.costs.drafted(call, took)
	l.quietSteps = 0
	if l.probeStepsLeft > 0 {
		l.probeStepsLeft--
		cost := l.costs.step(decodes)
		l.probeSeconds -= took.Seconds() + cost.at(float64(call.depth)/float64(decodes)) - cost.base
	}
}

// completed takes the time at which a step ended.
func (l *draftLengths) completed(p *plan, now time.Duration) {
	took := l.costs.completed(p, now)
	if p.decodes > 0 && p.draftRows == 0 {
		l.quietSteps++
		l.probeSeconds += probeShare * took
	}
}

// A draft's kind is all that its chance is known to depend on, beside the request. For an n-gram that is
// the sizeClass of the match before it. A draft model's drafts are all of one kind.
const (
	modelDraft = 8
	draftKinds = modelDraft + 1
)

// startChances is what each kind of draft is expected to do before any has been seen.
var startChances = [draftKinds]float64{0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, modelDraft: 0.7}

func (l *draftLengths) kind(d *draftState, depth int) int {
	if l.hasModel {
		return modelDraft
	}
	return min(sizeClass(d.matched+depth-1), modelDraft-1)
}

// acceptance counts the drafts of each kind that were judged, and those that were right. Old ones fade.
type acceptance [draftKinds]struct{ right, judged float64 }

const (
	// requestMemory and serverMemory are about how many drafts each acceptance reflects.
	requestMemory, serverMemory = 24, 256
	// expectationDrafts is how many drafts an expectation counts as.
	expectationDrafts = 8
)

func (a *acceptance) add(kind int, isRight bool, memory float64) {
	counts := &a[kind]
	counts.right *= 1 - 1/memory
	counts.judged *= 1 - 1/memory
	counts.judged++
	if isRight {
		counts.right++
	}
}

func (a *acceptance) rate(kind int, expected float64) float64 {
	return (a[kind].right + expectationDrafts*expected) / (a[kind].judged + expectationDrafts)
}

// chance returns that of a request's draft being right if those before it are.
func (l *draftLengths) chance(d *draftState, depth int) float64 {
	kind := l.kind(d, depth)
	return d.acceptance.rate(kind, l.acceptance.rate(kind, startChances[kind]))
}

// judge compares a request's guess with the tokens that came, up to the first that differs.
func (l *draftLengths) judge(d *draftState, tokens []int32) {
	for i := range min(len(d.guess), len(tokens)) {
		kind, isRight := l.kind(d, i+1), d.guess[i] == tokens[i]
		d.acceptance.add(kind, isRight, requestMemory)
		l.acceptance.add(kind, isRight, serverMemory)
		if !isRight {
			break
		}
	}
	d.guess = nil
}
