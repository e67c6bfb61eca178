//go:build quality

package replay

import (
	"cmp"
	"flag"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"radish/bench/internal/trace"
	"radish/radix"
)

var qualityFolder = flag.String("traces", "", "a folder of traces, each named *.jsonl or *.jsonl.gz")

const qualityRequests = 6000

// qualityTargets gives hazard's least hit rate by trace and capacity in blocks.
var qualityTargets = map[string]map[int]float64{
	"mooncake_conversation": {1024: 8, 4096: 16.5},
	"mooncake_synthetic":    {4096: 30},
	"agentic_merged":        {512: 38},
}

// qualityTraces reads the folder's traces, or else the shipped one.
func qualityTraces(t *testing.T) (traces []*workload) {
	paths := []string{shippedName}
	if *qualityFolder != "" {
		plain, _ := filepath.Glob(filepath.Join(*qualityFolder, "*.jsonl"))
		zipped, _ := filepath.Glob(filepath.Join(*qualityFolder, "*.jsonl.gz"))
		if paths = append(plain, zipped...); len(paths) == 0 {
			t.Fatalf("%s has no *.jsonl or *.jsonl.gz file", *qualityFolder)
		}
	}
	for _, path := range paths {
		w, err := readWorkload(path, trace.Options{})
		if err != nil {
			t.Fatal(err)
		}
		w.name, _, _ = strings.Cut(strings.ReplaceAll(filepath.Base(path), "-", "_"), ".jsonl")
		traces = append(traces, w)
	}
	return traces
}

// qualityJoin makes one workload of several that share no block: all at once, or each after the last.
func qualityJoin(name string, parts []*workload, inTurn bool) *workload {
	joined := &workload{name: name, blockTokens: parts[0].blockTokens, timeScale: 1}
	var start time.Duration
	for _, part := range parts {
		for _, r := range part.requests {
			r.at, r.blocks = start+r.at, slices.Clone(r.blocks)
			for i := range r.blocks {
				r.blocks[i] += int32(joined.distinctBlocks)
			}
			joined.requests = append(joined.requests, r)
		}
		joined.distinctBlocks += part.distinctBlocks
		if joined.inputTokens += part.inputTokens; inTurn {
			start = joined.requests[len(joined.requests)-1].at
		}
	}
	slices.SortStableFunc(joined.requests, func(a, b request) int { return cmp.Compare(a.at, b.at) })
	return joined
}

func qualityGenerators(t *testing.T, seed uint64, requests int) (all []*workload) {
	for _, name := range generatorNames() {
		all = append(all, qualityGenerate(t, name, seed, requests))
	}
	return all
}

func qualityGrid(t *testing.T, workloads []*workload) {
	fmt.Println("| Least gain over LRU | 256 | 512 | 1,024 | 2,048 | 4,096 | 8,192 | 16,384 | 32,768 |")
	for _, w := range workloads {
		row := "| " + w.name + " |"
		for blocks := 256; blocks <= 32768; blocks *= 2 {
			row += fmt.Sprintf(" %+.2f |", qualityGain(t, w, blocks, 0.1, 0.3, 1, 3, 10))
		}
		fmt.Println(row)
	}
}

func TestQualityOnTheTrafficUsedForTuning(t *testing.T) {
	qualityGrid(t, append(qualityTraces(t), qualityGenerators(t, 1, qualityRequests)...))
}

// Do not choose hazard's constants by these figures: they are worth something only as long as nobody has.
func TestQualityOnHeldOutTraffic(t *testing.T) {
	qualityGrid(t, append(qualityGenerators(t, 2, qualityRequests),
		qualityJoin("all four at once, seed 3", qualityGenerators(t, 3, qualityRequests/2), false),
		qualityJoin("all four in turn, seed 4", qualityGenerators(t, 4, qualityRequests/2), true)))
}

// Choose hazard's constants by the first halves alone, so that the second halves stay a fair test.
func TestQualityOfEveryPolicyAtTheTargets(t *testing.T) {
	for _, w := range qualityTraces(t) {
		for _, blocks := range slices.Sorted(maps.Keys(qualityTargets[w.name])) {
			fmt.Printf("%s in %d blocks: hit %% (prefill saved %%), first half / second half\n", w.name, blocks)
			for _, name := range append(radix.Policies(), beladyName) {
				s := setup{policy: name, policyConfig: map[string]string{"tlru": `{"threshold": 4096}`}[name]}
				score := qualityOf(t, w, s, blocks)
				row := fmt.Sprintf("  %-9s %5.2f (%.1f), %s", name, score.hits, score.prefill, score.halves)
				if want := qualityTargets[w.name][blocks]; name == "hazard" && score.hits < want {
					t.Errorf("%s in %d blocks: %.2f%%, want %v%%", w.name, blocks, score.hits, want)
				}
				if name == "hazard" || name == "lru" {
					s.scheduling = &defaultScheduling
					score = qualityOf(t, w, s, blocks)
					row += fmt.Sprintf(", under the scheduler %.2f (%.1f)", score.hits, score.prefill)
				}
				fmt.Println(row)
			}
		}
	}
}
