package reuse

import (
	"math"
	"time"
)

// Ages fall into bins that widen by a constant ratio, from firstEdge to about four days, so the model
// has no time scale of its own.
const (
	firstEdge     = time.Second / 32
	binsPerOctave = 2
	bins          = 48
	// A trait's effect is linear in the bin's number between knots.
	binsPerKnot = 4
	knots       = bins/binsPerKnot + 1
)

// What the model believes before any evidence: the logarithm of the returns expected in one bin, and
// the variance of each kind of term that adds to it. Tune these on the first halves of traces only.
const (
	priorLog      = -3
	levelVariance = 0.05
	// A trait is expected to bend the curve far less than the traffic as a whole does.
	pooledKnotVariance = 2.5
	traitKnotVariance  = 0.375
	binVariance        = 0.02
	// drift is the share of its first variance that a term regains with each return. Traffic changes,
	// so no term may become certain.
	drift = 0.0002
)

var edges = func() (edges [bins + 1]time.Duration) {
	for bin := 1; bin <= bins; bin++ {
		edges[bin] = time.Duration(float64(firstEdge) * math.Exp2(float64(bin-1)/binsPerOctave))
	}
	return edges
}()

// position returns the bin of an age, with a fraction.
func position(age time.Duration) float64 {
	if age < firstEdge {
		return float64(age) / float64(firstEdge)
	}
	return min(1+binsPerOctave*math.Log2(float64(age)/float64(firstEdge)), bins-1)
}

func nearestKnot(bin int) (knot int, towardNext float32) {
	return bin / binsPerKnot, float32(bin%binsPerKnot) / binsPerKnot
}

// belief is a normal distribution over one term of the model.
type belief struct{ mean, variance, firstVariance float32 }

func doubt(variance float32) belief { return belief{variance: variance, firstVariance: variance} }

// effect is what one class of one trait adds: at all ages, and around each knot.
type effect struct {
	level belief
	shape [knots]belief
}

// model is a piecewise exponential survival model. The logarithm of the returns expected of a run
// that waits through a bin is a sum of terms, each of which starts at 0. With no evidence every bin
// is therefore alike, and as bins widen with age, the oldest run has the least value.
type model struct {
	pooled  effect
	byBin   [bins]belief
	byTrait [traitCount][classes]effect
}

func newEffect(knotVariance float32) effect {
	e := effect{level: doubt(levelVariance)}
	for knot := range knots {
		e.shape[knot] = doubt(knotVariance)
	}
	return e
}

func newModel() *model {
	m := &model{pooled: newEffect(pooledKnotVariance)}
	for bin := range bins {
		m.byBin[bin] = doubt(binVariance)
	}
	for trait := range traitCount {
		for class := range classes {
			m.byTrait[trait][class] = newEffect(traitKnotVariance)
		}
	}
	return m
}

// share is how much of something counts in a sum.
type share[T any] struct {
	of     *T
	weight float32
}

const maxEffects = 2*traitCount + 1

// effects appends those that apply to a run. A trait that lies between two classes has some of each.
func (m *model) effects(dst []share[effect], t *traits) []share[effect] {
	for trait, value := range t {
		class := int(value)
		towardNext := value - float32(class)
		dst = append(dst, share[effect]{&m.byTrait[trait][class], 1 - towardNext})
		if towardNext > 0 {
			dst = append(dst, share[effect]{&m.byTrait[trait][class+1], towardNext})
		}
	}
	return append(dst, share[effect]{&m.pooled, 1})
}

// The exponential comes from a table, since computing it would take a third of the policy's time.
const leastLog, greatestLog, stepsPerLog = -16, 4, 256

var exponentials = func() (table [(greatestLog - leastLog) * stepsPerLog]float32) {
	for i := range table {
		table[i] = float32(math.Exp(leastLog + float64(i)/stepsPerLog))
	}
	return table
}()

// expected turns a sum of terms into the returns expected over a whole bin.
func expected(sum float32) float32 {
	return exponentials[min(max(int((sum+priorLog-leastLog)*stepsPerLog), 0), len(exponentials)-1)]
}

// learn takes the returns seen while a run waited through some part of a bin. It is one step of an
// extended Kalman filter with independent terms, so the least certain terms move most.
func (m *model) learn(t *traits, bin int, exposure, returns float32) {
	knot, along := nearestKnot(bin)
	terms := append(make([]share[belief], 0, 3*maxEffects+1), share[belief]{&m.byBin[bin], 1})
	for _, e := range m.effects(make([]share[effect], 0, maxEffects), t) {
		terms = append(terms, share[belief]{&e.of.level, e.weight},
			share[belief]{&e.of.shape[knot], e.weight * (1 - along)}, share[belief]{&e.of.shape[knot+1], e.weight * along})
	}
	var sum, variance float32
	for _, term := range terms {
		sum += term.weight * term.of.mean
		variance += term.weight * term.weight * term.of.variance
	}
	predicted := exposure * expected(sum)
	// The mean of the two keeps the step short whichever of them is far too large.
	information := (predicted + returns) / 2
	damping := 1 / (1 + information*variance)
	surprise, gain := (returns-predicted)*damping, information*damping
	for _, term := range terms {
		b, step := term.of, term.weight*term.of.variance
		b.mean += step * surprise
		b.variance += term.weight*information*drift*b.firstVariance - step*step*gain
		if b.variance > b.firstVariance {
			b.variance = b.firstVariance
		}
	}
}

// value is the Gittins index of a run of some age: over all the times for which it could be kept,
// the best ratio of its chance of returning to the seconds that it is expected to be held.
func (m *model) value(t *traits, age time.Duration) (best float64) {
	if age >= edges[bins-1] {
		return 0
	}
	first := int(position(age))
	var sums [knots]float32
	for _, e := range m.effects(make([]share[effect], 0, maxEffects), t) {
		for knot := first / binsPerKnot; knot < knots; knot++ {
			sums[knot] += e.weight * (e.of.level.mean + e.of.shape[knot].mean)
		}
	}
	waiting, returned, held := 1.0, 0.0, 0.0
	for bin := first; bin < bins && best*held < 1; bin++ { // Beyond that, not even a certain return would do better.
		knot, along := nearestKnot(bin)
		left := float64(max(edges[bin+1]-max(edges[bin], age), 1))
		hazard := float64(expected((1-along)*sums[knot]+along*sums[knot+1]+m.byBin[bin].mean)) * left / float64(edges[bin+1]-edges[bin])
		// This is waiting * (1 - exp(-hazard)) / hazard, to second order: the mean chance of still waiting.
		staying := waiting * (1 + hazard/2) / (1 + hazard*(1+hazard/2))
		waiting -= staying * hazard
		returned += staying * hazard
		held += staying * left / float64(time.Second)
		if returned > best*held {
			best = returned / held
		}
	}
	return best
}
