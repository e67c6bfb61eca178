//go:build cuda

package engine

import (
	"slices"
	"testing"

	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testmodel"
)

// cheapRankCases have both kinds of reduction, and whole experts. `make test-ranks` runs all of rankCases.
var cheapRankCases = slices.Concat(atSizes("dense", [][2]int{{2, 1}}), atSizes("experts", [][2]int{{4, 2}}))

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
			fixture := testmodel.Wide(t, c.model)
			checkFixture(t, fixture, onRanks(familyOptions(fixture, "cuda"), c.size), tailOutlier)
		})
	}
}

func TestCUDARanksSampleAmongAllTokens(t *testing.T) {
	if gputest.OnCards(t) {
		gputest.NeedCards(t, 4)
		checkRanksSampleAmongAllTokens(t, "cuda")
	}
}
