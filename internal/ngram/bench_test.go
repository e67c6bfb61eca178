package ngram

import (
	"math/rand/v2"
	"testing"

	"radish/internal/wire"
)

// BenchmarkStep times the guesses of a step of 256 texts, each of which has a prompt too long to have been indexed.
func BenchmarkStep(b *testing.B) {
	x := New(DefaultCapacity, 1)
	ids := make([]int32, 100_000)
	for i := range ids {
		ids[i] = rand.Int32N(5000)
	}
	texts := make([]Text, 256)
	for i := range texts {
		texts[i] = x.Open(wire.Namespace{}, false)
		x.Remember(&texts[i], ids[:100*i])
	}
	var guess [8]int32
	for b.Loop() {
		x.BeginStep()
		for i := range texts {
			texts[i].indexed %= len(ids) - 1
			x.Guess(guess[:0], &texts[i], ids, len(guess))
		}
	}
}
