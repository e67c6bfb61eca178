package replay

import (
	"testing"

	"radish/bench/internal/trace"
)

// qualityMargin is the most that hazard may lose to LRU, in points of hit rate.
const qualityMargin = 0.5

// qualityScore holds the shares of the input tokens that hit and of the prefill time that they saved, in percent.
type qualityScore struct {
	hits, prefill float64
	// halves spells the hit rates of the first half and the second.
	halves string
}

func qualityOf(t *testing.T, w *workload, s setup, blocks int) qualityScore {
	t.Helper()
	s.capacityTokens = blocks * w.blockTokens
	res, err := w.replay(s)
	if err != nil {
		t.Fatal(err)
	}
	if res.BadVictims > 0 {
		t.Errorf("%s named %d bad victims on %s", s.policy, res.BadVictims, w.name)
	}
	return qualityScore{100 * res.HitRate, 100 * res.PrefillSavedSeconds / res.PrefillSeconds, res.firstHalfPercent() + " / " + res.secondHalfPercent()}
}

// qualityGain returns the least that hazard gains over LRU under any scaling of the clock.
func qualityGain(t *testing.T, w *workload, blocks int, scales ...float64) (least float64) {
	t.Helper()
	lru, least := qualityOf(t, w, setup{}, blocks), 100.0
	for _, scale := range scales {
		scaled, err := w.scaled(scale)
		if err != nil {
			t.Fatal(err)
		}
		gain := qualityOf(t, scaled, setup{policy: "hazard"}, blocks).hits - lru.hits
		if least = min(least, gain); gain < -qualityMargin {
			t.Errorf("%s in %d blocks, with the clock times %g: hazard loses %.2f points to LRU", w.name, blocks, scale, -gain)
		}
	}
	return least
}

func qualityGenerate(t *testing.T, name string, seed uint64, requests int) *workload {
	t.Helper()
	w, err := generate(name, seed, requests)
	if err != nil {
		t.Fatal(err)
	}
	return w
}

func TestHazardReachesItsHitRatesOnTheShippedTrace(t *testing.T) {
	w, err := readWorkload(shippedName, trace.Options{})
	if err != nil {
		t.Fatal(err)
	}
	for blocks, want := range map[int]float64{1024: 8, 4096: 16.5} {
		if got := qualityOf(t, w, setup{policy: "hazard"}, blocks).hits; got < want {
			t.Errorf("%.2f%% in %d blocks, want %v%%", got, blocks, want)
		}
	}
}

func TestHazardBeatsLRUInASmallCacheAndKeepsUpInALargeOne(t *testing.T) {
	for _, name := range generatorNames() {
		w := qualityGenerate(t, name, 1, 3000)
		if gain := qualityGain(t, w, 256, 0.1, 10); gain < 3 {
			t.Errorf("%s: hazard gains only %.2f points", name, gain)
		}
		qualityGain(t, w, 4096, 0.1, 10)
	}
}

func TestHazardInTwoTiersHitsAboutAsMuchAsInOneCacheOfTheirSum(t *testing.T) {
	w := qualityGenerate(t, "skewed", 1, 2000)
	lru, sum := qualityOf(t, w, setup{}, 1024), qualityOf(t, w, setup{policy: "hazard"}, 1024)
	tiers := qualityOf(t, w, setup{policy: "hazard", hostTokens: 896 * w.blockTokens}, 128)
	if sum.hits < lru.hits+5 || tiers.hits < sum.hits-1 {
		t.Errorf("hazard hits %.2f%% in two tiers and %.2f%% in one, where LRU hits %.2f%%", tiers.hits, sum.hits, lru.hits)
	}
}
