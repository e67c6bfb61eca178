//go:build cuda

package engine

import (
	"slices"
	"testing"

	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
)

// cheapRankCases have both kinds of reduction, and whole experts. `make test-ranks` runs nearly all of rankCases.
var cheapRankCases = slices.Concat(atSizes("dense", [][2]int{{2, 1}}), atSizes("experts", [][2]int{{4, 2}}))

// shortenIfSimulated keeps the start of a fixture's record. Every rank scores every row, and the simulator pays for all.
func shortenIfSimulated(t *testing.T, fixture *testmodel.Fixture, tokens int) *testmodel.Fixture {
	if e := fixture.Expected; gputest.IsSimulated(t) {
		e.Tokens = e.Tokens[:tokens]
		e.Top = e.Top[:tokens]
		e.Float32 = e.Float32[:tokens]
		e.BFloat16 = e.BFloat16[:tokens]
	}
	return fixture
}

func TestCUDARanksAgreeWithTransformers(t *testing.T) {
	if !gputest.OnCards(t) {
		return
	}
	cases := cheapRankCases
	if gputest.WantsAllSizes(t) {
		cases = rankCases
	}
	for _, c := range cases {
		t.Run(c.String(), func(t *testing.T) {
			gputest.NeedCards(t, c.size.Ranks)
			if gputest.IsSimulated(t) && c.model == "experts" && c.size.Ranks == 8 && c.size.ExpertRanks < 8 {
				t.Skip("it is slow to simulate, and other models divide their experts' columns among 8 ranks")
			}
			tokens := 48
			if c.model == "latent" { // Its error is only a tenth below the limit, and 48 positions vary by as much.
				tokens = 96
			}
			fixture := shortenIfSimulated(t, testmodel.Wide(t, c.model), tokens)
			checkFixture(t, fixture, onRanks(familyOptions(fixture, "cuda"), c.size), tailOutlier)
		})
	}
}

// These layouts gather a product's inputs, reorder those of some of the experts, and have a quantised embedding.
// The CPU cannot be the reference. At position 7 of the model with experts, two of them are within 0.002 of a tie,
// and 16-bit activations choose the other one.
func TestCUDARanksAgreeWithOneCardInUnusualLayouts(t *testing.T) {
	if !gputest.WantsAllSizes(t) {
		t.Skip("`make test-ranks-features` runs it")
	}
	if !gputest.OnCards(t) {
		return
	}
	for _, name := range []string{"gptq act-order", "experts in act-order", "flag-int8"} {
		t.Run(name, func(t *testing.T) {
			size := wideLayouts[name].rankCase().size
			gputest.NeedCards(t, size.Ranks)
			fixture := shortenIfSimulated(t, wideLayouts[name].write(t), 48)
			expected, options := fixture.Expected, familyOptions(fixture, "cuda")
			one := logprobs(t, open(t, options, nil), expected, len(expected.Tokens))
			e := open(t, onRanks(options, size), nil)
			several := logprobs(t, e, expected, len(expected.Tokens))
			checkBits(t, e, expected, several)
			_, allowed := expected.Deviation(0, one)
			expected.Float32 = one
			if apart, _ := expected.Deviation(0, several); !(apart.RMS < allowed.RMS && apart.Max < tailOutlier*allowed.Max) {
				t.Errorf("the ranks are %+v from one card, where %+v is allowed", apart, allowed)
			}
		})
	}
}

func TestCUDARanksDraftWithDividedHeadsAndChangeNoBit(t *testing.T) {
	if !gputest.WantsAllSizes(t) {
		t.Skip("`make test-ranks-features` runs it")
	}
	if !gputest.OnCards(t) {
		return
	}
	for _, name := range []string{"mtp-qwen3.5-moe", "dflash"} {
		t.Run(name, func(t *testing.T) {
			options := drafterOptions(testmodel.WithDrafter(t, name), "cuda")
			options.Speculation.MaxDrafts = 2
			options.Parallelism.Ranks = 2
			checkSameBits(t, options, 7, mostly())
		})
	}
}

func TestCUDARanksSampleAmongAllTokens(t *testing.T) {
	if gputest.OnCards(t) {
		gputest.NeedCards(t, 4)
		checkRanksSampleAmongAllTokens(t, "cuda")
	}
}
