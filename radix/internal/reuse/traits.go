package reuse

import (
	"math"
	"math/bits"
)

// traits describe a run as its wait begins. Each is a class, or lies between two. Class 0 of a
// measure says that it does not apply. All scales are logarithmic, so that none suits one kind of
// traffic better than another.
type traits [traitCount]float32

const (
	kind = iota
	turns
	unseen
	output
	length
	gap
	usualGap
	// exchange pairs the output with the unseen tokens: a short reply to a long document is unlike a short reply in a chat.
	exchange
	traitCount

	classes = 32
)

// The kinds of run.
const (
	// abandoned is a short tail that a request did not follow, and bypassed a long one.
	abandoned = iota
	bypassed
	// tip ends a request. An inner run is trunk, plus the class of its number of forks.
	tip
	trunk
)

func describe(r *Run, v Visit, last bool) traits {
	t := traits{
		kind:     tip,
		turns:    measure(octaves(r.turns), 6, 1),
		unseen:   measure(octaves(r.unseenTokens/64), 12, 1.5),
		output:   measure(octaves(v.OutputTokens/2), 12, 1),
		length:   measure(octaves(len(v.Blocks)*v.BlockTokens/64), 14, 3),
		exchange: exchangeClass(v.OutputTokens, r.unseenTokens),
	}
	if !last || r.forks > 0 {
		t[kind] = trunk + float32(min(bits.Len(uint(r.forks/2)), 6))
	}
	if r.turns > 0 {
		t[gap] = measure(r.gap/binsPerOctave, bins/binsPerOctave, 2)
		t[usualGap] = measure(r.usualGap/binsPerOctave, bins/binsPerOctave, 2)
	}
	if t[kind] > trunk+1 {
		// The request that happened to come last says little of a prefix that many share.
		t[unseen], t[output], t[length], t[exchange] = 0, 0, 0, 0
	}
	return t
}

// exchangeClass numbers the cells of a grid of output lengths by unseen lengths.
func exchangeClass(outputTokens, unseenTokens int) float32 {
	const rows, columns, width = 6, 5, 1.5
	row := min(int(octaves(outputTokens/8)/width), rows-1)
	column := min(int(octaves(unseenTokens/512)/width), columns-1)
	return float32(1 + row*columns + column)
}

// leftBehind describes the tail of a run of which a request has just taken the given part.
func leftBehind(t traits, part float64) traits {
	if part >= 0.5 {
		return traits{kind: abandoned}
	}
	t[kind] = bypassed
	return t
}

func octaves(n int) float64 { return math.Log2(float64(max(n, 0)) + 1) }

// measure places a number of octaves, up to a most, among classes of a width.
func measure(octaves, most, width float64) float32 { return float32(1 + min(octaves, most)/width) }
