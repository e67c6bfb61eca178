package scheduler

import (
	"math"
	"math/bits"
	"time"

	"radish/internal/step"
)

// This file measures what drafts cost, from the scheduler's clock alone.

// sizeClasses is enough for any number of lanes.
const sizeClasses = 34

// sizeClass sorts positive numbers into half octaves: 1, 2, 3, 4 to 5, 6 to 7, 8 to 11, and so on.
func sizeClass(n int) int {
	if n < 4 {
		return n - 1
	}
	length := bits.Len(uint(n))
	return min(2*length-3+n>>(length-2)&1, sizeClasses-1)
}

// costLine learns a time of the form base × (1 + slope × x), with a slope from 0 to 1.
//
// The base drifts with the contexts' lengths and the machine's other work. So the slope is learnt only from
// the ratios of neighbouring samples, by recursive least squares.
type costLine struct {
	// base is in seconds, and is 0 until measured.
	base, slope float64
	// evidence is the weight of the ratios so far, of which there were so many.
	evidence           float64
	ratios             int
	lastX, lastSeconds float64
}

func (c *costLine) isMeasured() bool { return c.base > 0 }

func (c *costLine) at(x float64) float64 { return c.base * (1 + c.slope*x) }

// add takes a sample. isComparable says that only x sets it apart from the one before.
func (c *costLine) add(x, seconds float64, isComparable bool) {
	// A sample may be far off, as when the process lost its core. No one sample counts for more than these.
	const mostError, mostRise = 0.3, 2
	// startEvidence is the weight of the slope that the line starts with, and fading what each ratio leaves of the others'.
	const startEvidence, fading, startRatios = 0.5, 0.95, 16
	if isComparable && x != c.lastX && c.lastSeconds > 0 {
		now, before := 1+c.slope*x, 1+c.slope*c.lastX
		miss := min(max(math.Log(seconds/c.lastSeconds*before/now), -mostError), mostError)
		gradient := x/now - c.lastX/before
		// The first ratios are weighed with a slope that may be far off, and so fade faster.
		c.ratios++
		c.evidence = min(fading, float64(c.ratios)/startRatios)*c.evidence + gradient*gradient
		c.slope = min(max(c.slope+gradient*miss/(startEvidence+c.evidence), 0), 1)
	}
	c.lastX, c.lastSeconds = x, seconds

	base := seconds / (1 + c.slope*x)
	if c.isMeasured() {
		base = smooth(c.base, min(base, mostRise*c.base))
	}
	c.base = base
}

// smooth moves an average towards a sample.
func smooth(average, sample float64) float64 { return average + (sample-average)/4 }

// draftCosts holds the times that the choice of draft lengths weighs.
type draftCosts struct {
	// steps has the time of a step without prefill, by the sizeClass of its requests. Its x is the drafts for
	// each request, so its slope is a draft's cost as a share of a plain token's.
	steps [sizeClasses]costLine
	// busyRows is the number of rows whose arithmetic is expected to take as long as reading the weights.
	busyRows float64
	// drafterCalls has the time of Draft, by the sizeClass of its proposals. Its x is the longest proposal's
	// drafts after the first, so its slope is 0 for a drafter that gives them all at once.
	drafterCalls [sizeClasses]costLine
	// A draft model has lately taken catchUpSeconds for catchUpTokens that it had not seen.
	catchUpSeconds, catchUpTokens float64
	// serialSeconds is the time between steps that overlap would hide. It stays 0 if overlap is off anyway.
	serialSeconds float64
	mayOverlap    bool

	// The last step ended at lastEnd, with lastDecodes requests, or 0 if it had a prefill, and lastDrafts drafts.
	// steadySteps counts the steps in a row that had just those.
	lastEnd                              time.Duration
	lastDecodes, lastDrafts, steadySteps int
	// lastCall is the latest call of the drafter, and drafting the time in it since lastEnd.
	lastCall drafterCall
	drafting time.Duration
}

func newDraftCosts(config *Config) draftCosts {
	c := draftCosts{busyRows: 128, mayOverlap: !config.DisableOverlap}
	if config.Info.Device == "cpu" {
		c.busyRows = 10
	}
	return c
}

// startSlope is a draft's expected cost as a share of a plain token's, in a step of so many requests.
func (c *draftCosts) startSlope(decodes int) float64 {
	return float64(decodes) / (float64(decodes) + c.busyRows)
}

func (c *draftCosts) step(decodes int) *costLine { return &c.steps[sizeClass(decodes)] }

// drafter returns the cost of a call with so many proposals, or else with the nearest number that is known.
func (c *draftCosts) drafter(proposals int) *costLine {
	class := sizeClass(proposals)
	for distance := range sizeClasses {
		for _, near := range [...]int{class - distance, class + distance} {
			if near >= 0 && near < sizeClasses && c.drafterCalls[near].isMeasured() {
				return &c.drafterCalls[near]
			}
		}
	}
	return &c.drafterCalls[class]
}

// catchUp returns the seconds that a request's next drafts take beyond the usual.
func (c *draftCosts) catchUp(d *draftState) float64 {
	return c.catchUpSeconds / max(c.catchUpTokens, 1) * float64(d.unusualBacklog())
}

// unusualBacklog returns the backlog, unless one step could have made it.
func (d *draftState) unusualBacklog() int {
	if d.backlog <= step.MaxDrafts+1 {
		return 0
	}
	return d.backlog
}

// drafterCall describes a call of Draft: its proposals, the most drafts of any, and their unusual backlogs.
type drafterCall struct{ proposals, depth, backlog int }

func (call *drafterCall) add(d *draftState) {
	call.proposals++
	call.depth = max(call.depth, d.length)
	call.backlog += d.unusualBacklog()
}

func (c *draftCosts) drafted(call drafterCall, took time.Duration) {
	c.drafting += took
	x := float64(call.depth - 1)
	known := c.drafter(call.proposals)
	if call.backlog > 0 {
		c.catchUpSeconds = smooth(c.catchUpSeconds, max(took.Seconds()-known.at(x), 0))
		tokens := float64(call.backlog)
		if !known.isMeasured() {
			tokens += float64(call.depth) * c.busyRows // The drafts' own passes are still in the time.
		}
		c.catchUpTokens = smooth(c.catchUpTokens, tokens)
		return
	}
	line := &c.drafterCalls[sizeClass(call.proposals)]
	if !known.isMeasured() {
		line.slope = 0.8 // Most drafters make a pass for each draft.
	} else if line != known {
		*line = costLine{base: known.base, slope: known.slope}
	}
	line.add(x, seconds(took), call.proposals == c.lastCall.proposals)
	c.lastCall = call
}

// completed takes the time at which a step ended, and returns the seconds that the device spent on it.
func (c *draftCosts) completed(p *plan, now time.Duration) float64 {
	took := seconds(now - max(p.began, c.lastEnd))
	pause := p.began - c.lastEnd - c.drafting
	decodes := p.decodes
	if p.prefills > 0 {
		decodes = 0
	}
	if decodes > 0 {
		c.measureStep(p, took, pause)
	}
	c.steadySteps++
	if p.draftRows == 0 || p.draftRows != c.lastDrafts || decodes != c.lastDecodes || decodes == 0 {
		c.steadySteps = 0
	}
	c.lastEnd = now
	c.drafting = 0
	c.lastDecodes, c.lastDrafts = decodes, p.draftRows
	return took
}

// measureStep takes a step without prefill, and the pause before it, which is negative if it overlapped.
func (c *draftCosts) measureStep(p *plan, took float64, pause time.Duration) {
	line := c.step(p.decodes)
	// A slope that has stopped all drafts cannot be measured again, so it slowly returns to where it began.
	const returnSteps = 1024
	if start := c.startSlope(p.decodes); !line.isMeasured() {
		line.slope = start
	} else if p.draftRows == 0 && line.slope > start {
		line.slope -= (line.slope - start) / returnSteps
	}
	line.add(float64(p.draftRows)/float64(p.decodes), took, p.decodes == c.lastDecodes)
	if c.mayOverlap && pause > 0 {
		// A pause that is too long would stop all drafts, and with them its own measurement.
		c.serialSeconds = smooth(c.serialSeconds, min(pause.Seconds(), line.base/10))
	}
}
