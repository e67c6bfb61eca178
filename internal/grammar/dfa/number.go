package dfa

import (
	"cmp"
	"context"
	"math/big"
	"strings"
	"sync"
)

// Range describes a set of JSON numbers. Nil fields set no condition.
type Range struct {
	Integer bool
	// Min and Max are inclusive. They and Step are finite decimals, and Step is positive.
	Min, Max, Step *big.Rat
}

var (
	integers = Builtin(`0|-?[1-9]\d*`)
	// decimals leaves out negative zero, so that a minus sign always means less than zero.
	decimals = Builtin(`(0|-?[1-9]\d*)(\.\d+)?|-0\.0*[1-9]\d*`)
	// numbers leaves out the exponents that overflow a float64.
	numbers = Builtin(`-?((0|[1-9]\d*)(\.\d+)?([eE](-\d{1,3}|\+?0?\d?\d))?|\d(\.\d+)?[eE]\+?([12]\d\d|30[0-7]))`)
)

// ShortNumbers accepts the decimals of at most 15 digits. Those with different values are different float64s.
// It leaves out negative zero, which subtracting a range or a constant would not remove.
var ShortNumbers = Builtin(`(?!-0(\.0+)?$)-?(\d{1,15}|(?=.{3,16}$)\d+\.\d+)`)

// Builtin returns a function that compiles one of the program's own expressions once, at nobody's cost.
func Builtin(source string) func() *DFA {
	return sync.OnceValue(func() *DFA {
		d, err := Compile(NewBudget(context.Background(), Unbounded), source, Whole)
		if err != nil {
			panic(err)
		}
		return d
	})
}

// Numbers accepts the spellings of r's numbers. Only a number with no condition may have an exponent:
// comparing one with a bound is beyond a finite automaton.
func Numbers(b *Budget, r Range) *DFA {
	d := decimals()
	if r.Integer {
		d = integers()
	} else if r == (Range{}) {
		return numbers()
	}
	if r.Step != nil {
		d = Intersect(b, d, multiples(b, r.Step))
	}
	if r.Min != nil {
		d = Intersect(b, d, beyond(b, r.Min, +1, r.Integer))
	}
	if r.Max != nil {
		d = Intersect(b, d, beyond(b, r.Max, -1, r.Integer))
	}
	return d
}

// Decimal spells a finite decimal in its shortest form without an exponent.
func Decimal(r *big.Rat) string {
	places, _ := r.FloatPrec()
	return r.FloatString(places)
}

// beyond accepts, of the well-formed decimals, the bound and those on the given side of it.
func beyond(b *Budget, bound *big.Rat, side int, integer bool) *DFA {
	whole, fraction, _ := strings.Cut(strings.TrimPrefix(Decimal(bound), "-"), ".")
	type state struct {
		negative, point bool
		// digits counts those read of the current part, and order compares them with the bound's.
		digits, order int
	}
	atPoint := func(s state) state {
		return state{negative: s.negative, point: true, order: cmp.Or(cmp.Compare(s.digits, len(whole)), s.order)}
	}
	return explore(b, state{}, func(e *explorer[state], s state) bool {
		if s == (state{}) {
			e.edge('-', '-', state{negative: true})
		}
		if !s.point && !integer {
			e.edge('.', '.', atPoint(s))
		}
		for c := byte('0'); c <= '9'; c++ {
			to := s
			switch {
			case s.negative != (bound.Sign() < 0):
				to.digits = 1
			case !s.point && s.digits >= len(whole):
				to.digits, to.order = len(whole)+1, 0
			case !s.point:
				to.digits, to.order = s.digits+1, cmp.Or(s.order, cmp.Compare(c, whole[s.digits]))
			case s.order != 0:
			case s.digits == len(fraction) && c == '0':
			case s.digits == len(fraction):
				to.digits, to.order = 0, +1
			case c == fraction[s.digits]:
				to.digits++
			default:
				to.digits, to.order = 0, cmp.Compare(c, fraction[s.digits])
			}
			e.edge(rune(c), rune(c), to)
		}
		if !s.point {
			s = atPoint(s)
		}
		order := cmp.Or(s.order, cmp.Compare(s.digits, len(fraction)))
		if s.negative != (bound.Sign() < 0) {
			order = +1
		}
		if s.negative {
			order = -order
		}
		return order*side >= 0
	})
}

// multiples accepts, of the well-formed decimals, the multiples of step. With step as p/10^places, a
// multiple has only zeros after so many places, and the digits up to there form a multiple of p.
func multiples(b *Budget, step *big.Rat) *DFA {
	places, _ := step.FloatPrec()
	p, _ := new(big.Int).SetString(strings.Replace(Decimal(step), ".", "", 1), 10)
	modulus := MaxStates + 1
	if p.Cmp(big.NewInt(MaxStates)) <= 0 {
		modulus = int(p.Int64())
	}
	type state struct {
		point           bool
		read, remainder int
	}
	return explore(b, state{}, func(e *explorer[state], s state) bool {
		if !s.point {
			e.edge('-', '-', s)
			e.edge('.', '.', state{point: true, remainder: s.remainder})
		}
		if s.point && s.read == places {
			e.edge('0', '0', s)
			return s.remainder == 0
		}
		for c := '0'; c <= '9'; c++ {
			to := s
			to.remainder = (s.remainder*10 + int(c-'0')) % modulus
			if s.point {
				to.read++
			}
			e.edge(c, c, to)
		}
		for range places - s.read {
			s.remainder = s.remainder * 10 % modulus
		}
		return s.remainder == 0
	}).merge(b)
}
