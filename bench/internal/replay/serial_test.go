package replay

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"radish/bench/internal/trace"
)

var fixtureShipped = sync.OnceValues(func() (*workload, error) {
	w, err := readWorkload(shippedName, trace.Options{})
	return w, err
})

// fixtureLine is a request whose ids are spelt as in a file.
func fixtureLine(ms, input, output int, ids string) string {
	return fmt.Sprintf(`{"timestamp":%d,"input_length":%d,"output_length":%d,"hash_ids":[%s]}`+"\n", ms, input, output, ids)
}

func fixtureWorkload(tb testing.TB, blockTokens int, lines ...string) *workload {
	tb.Helper()
	t, err := trace.Read(strings.NewReader(strings.Join(lines, "")), "fixture", trace.Options{BlockTokens: blockTokens})
	if err != nil {
		tb.Fatal(err)
	}
	return workloadOf("fixture", t)
}

func fixtureReplay(tb testing.TB, w *workload, s setup) *result {
	tb.Helper()
	res, err := w.replay(s)
	if err != nil {
		tb.Fatal(err)
	}
	return res
}

// The counts are those of an independent simulator with the same rules.
func TestSerialReplayGivesTheReferenceCounts(t *testing.T) {
	w, err := fixtureShipped()
	if err != nil {
		t.Fatal(err)
	}
	for blocks, want := range map[int]int64{1024: 6_673_408, 4096: 13_550_592, unlimited: 54_063_104} {
		res := fixtureReplay(t, w, setup{capacityTokens: blocks * 512})
		if res.HitTokens != want || res.InputTokens != 144_793_823 || res.RecomputedTokens != 54_063_104-want {
			t.Errorf("%d blocks: %d of %d tokens hit and %d recomputed, want %d hits", blocks, res.HitTokens, res.InputTokens, res.RecomputedTokens, want)
		}
	}
	if res := fixtureReplay(t, w, setup{policy: beladyName, capacityTokens: 1024 * 512}); math.Round(res.HitRate*1e4) != 1853 {
		t.Errorf("Belady hits %v, want 18.53%%", res.HitRate)
	}
}

func TestLargeIDsStayApartAndPartialBlocksNeverHit(t *testing.T) {
	w := fixtureWorkload(t, 0,
		fixtureLine(0, 1100, 1, "9007199254740992,9007199254740994,7"),
		fixtureLine(1000, 1100, 1, "9007199254740993,9007199254740994,7"), // As floats, its ids are the first line's.
		fixtureLine(2000, 1100, 1, "9007199254740992,9007199254740994,7"),
		fixtureLine(3000, 1100, 1, "9007199254740992,9007199254740995"))
	for _, mode := range []*scheduling{nil, &defaultScheduling} {
		if res := fixtureReplay(t, w, setup{scheduling: mode}); res.HitTokens != 1024+512 || res.InputTokens != 4400 {
			t.Errorf("serial %v: %d of %d tokens hit", res.Serial, res.HitTokens, res.InputTokens)
		}
	}
}

// fixtureBestHits tries every choice of leaves to evict. Prefixes are spelt with a letter for each block.
func fixtureBestHits(cached, prompts []string, capacity int) (best int) {
	if len(prompts) == 0 {
		return 0
	}
	prompt, hits := prompts[0], 0
	for hits < len(prompt) && slices.Contains(cached, prompt[:hits+1]) {
		hits++
	}
	if len(cached)+len(prompt)-hits <= capacity {
		for end := hits + 1; end <= len(prompt); end++ {
			cached = append(slices.Clip(cached), prompt[:end])
		}
		return hits + fixtureBestHits(cached, prompts[1:], capacity)
	}
	for i, leaf := range cached {
		rest := slices.Delete(slices.Clone(cached), i, i+1)
		if !slices.ContainsFunc(append(slices.Clip(rest), prompt), func(other string) bool { return strings.HasPrefix(other, leaf) }) {
			best = max(best, fixtureBestHits(rest, prompts, capacity))
		}
	}
	return best
}

func TestBeladyEqualsAnExhaustiveSearch(t *testing.T) {
	beatenLRU := 0
	for seed := range uint64(150) {
		random := rand.New(rand.NewPCG(seed, 0))
		var prompts, lines []string
		for i := range 9 {
			var ids []string
			for range 1 + random.IntN(3) {
				ids = append(ids, fmt.Sprint(random.IntN(2)))
			}
			prompts, lines = append(prompts, strings.Join(ids, "")), append(lines, fixtureLine(i, len(ids), 1, strings.Join(ids, ",")))
		}
		w, want := fixtureWorkload(t, 1, lines...), int64(fixtureBestHits(nil, prompts, 4))
		if got := fixtureReplay(t, w, setup{policy: beladyName, capacityTokens: 4}); got.HitTokens != want || got.BadVictims > 0 {
			t.Fatalf("%v: Belady hits %d, and the best is %d", prompts, got.HitTokens, want)
		}
		if fixtureReplay(t, w, setup{capacityTokens: 4}).HitTokens < want {
			beatenLRU++
		}
	}
	if beatenLRU < 30 {
		t.Errorf("only %d of the traces tell Belady from LRU", beatenLRU)
	}
}

func TestTwoTiersUnderLRUHitLikeOneCacheOfTheirSum(t *testing.T) {
	w, err := generate("chat", 1, 1500)
	if err != nil {
		t.Fatal(err)
	}
	small, large := fixtureReplay(t, w, setup{capacityTokens: 256 * 512}), fixtureReplay(t, w, setup{capacityTokens: 1024 * 512})
	both := fixtureReplay(t, w, setup{capacityTokens: 256 * 512, hostTokens: 768 * 512})
	// The tiers differ from one cache only while a restore holds its pages in both.
	if both.HitTokens > large.HitTokens || both.HitTokens < large.HitTokens*98/100 || both.HitTokens-both.HostHitTokens != small.HitTokens {
		t.Errorf("the tiers hit %d, %d of them on the host; alone, the device hits %d and their sum %d",
			both.HitTokens, both.HostHitTokens, small.HitTokens, large.HitTokens)
	}
}

func TestGeneratorsRepeatWithTheirSeedAndNeedAPolicy(t *testing.T) {
	for _, name := range generatorNames() {
		var sums []string
		var w *workload
		for _, seed := range []uint64{2, 1, 1} {
			var err error
			if w, err = generate(name, seed, 600); err != nil {
				t.Fatal(err)
			}
			sums = append(sums, w.checksum)
		}
		if sums[0] == sums[1] || sums[1] != sums[2] || len(w.requests) != 600 {
			t.Errorf("%s: %d requests, with checksums %v", name, len(w.requests), sums)
		}
		lru, best := fixtureReplay(t, w, setup{capacityTokens: 256 * 512}), fixtureReplay(t, w, setup{policy: beladyName, capacityTokens: 256 * 512})
		if lru.HitRate == 0 || best.HitRate < lru.HitRate+0.02 {
			t.Errorf("%s leaves a policy nothing to win: LRU hits %v and Belady %v", name, lru.HitRate, best.HitRate)
		}
	}
}
