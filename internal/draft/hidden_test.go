package draft

import (
	"math"
	"testing"

	"radish/internal/step"
)

func TestABlocksDraftsAreDrawnInProportionAfterTheFilters(t *testing.T) {
	var candidates []step.Logprob
	for i, p := range []float64{0.5, 0.3, 0.15, 0.05} {
		candidates = append(candidates, step.Logprob{Token: int32(i), Value: float32(math.Log(p))})
	}
	for _, c := range []struct {
		sampling step.Sampling
		want     [4]float64
	}{
		{step.Sampling{}, [4]float64{1}},
		{step.Sampling{Temperature: 1}, [4]float64{0.5, 0.3, 0.15, 0.05}},
		{step.Sampling{Temperature: 0.5, TopK: 2}, [4]float64{25.0 / 34, 9.0 / 34}},
		{step.Sampling{Temperature: 1, TopP: 0.9}, [4]float64{0.5 / 0.95, 0.3 / 0.95, 0.15 / 0.95}},
		{step.Sampling{Temperature: 1, MinP: 0.5}, [4]float64{0.625, 0.375}},
	} {
		const draws = 10000
		var got [4]float64
		for position := range draws {
			got[choose(candidates, c.sampling, step.NoiseKey(1, 0, position))] += 1.0 / draws
		}
		for token, want := range c.want {
			if math.Abs(got[token]-want) > 0.015 || want == 0 && got[token] > 0 {
				t.Errorf("with %+v the shares are %.3f, not %.3f", c.sampling, got, c.want)
				break
			}
		}
	}
}
