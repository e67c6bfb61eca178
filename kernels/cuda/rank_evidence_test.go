//go:build cuda

package cuda

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/step"
	"radish/internal/testutil/gputest"
	"radish/internal/testutil/testprogram"
)

// launchesOf returns the names of the launches in the simulator's log that have all of some traits.
func launchesOf(log []string, traits ...string) (names []string) {
	for _, line := range log {
		words := strings.Fields(line)
		lacks := func(trait string) bool { return !slices.Contains(words, trait) }
		if len(words) > 1 && words[0] == "run" && !slices.ContainsFunc(traits, lacks) {
			names = append(names, words[1])
		}
	}
	return names
}

func collectivesOf(log []string, traits ...string) []string {
	return slices.DeleteFunc(launchesOf(log, traits...), func(name string) bool { return !strings.HasPrefix(name, "nccl_") })
}

func decodeRows(rows int) *step.Batch {
	batch := &step.Batch{Tokens: count(0, rows)}
	for _, lane := range count(0, rows) {
		batch.Seqs = append(batch.Seqs, step.Seq{Lane: lane, Rows: 1, Slots: []int32{lane}, Sample: true, Logprobs: true, Top: step.MaxTop})
	}
	return batch
}

func TestEvidenceOfTwoReductionsALayerInsideTheGraph(t *testing.T) {
	if !gputest.OnWatchedCards(t) {
		return
	}
	const layers = 2
	for _, c := range []struct {
		ranks, rows int
		reduction   []string
	}{
		{2, 1, []string{"nccl_all_reduce"}},
		{4, 1, []string{"nccl_all_gather"}},
		{4, 9, []string{"nccl_send_recv", "nccl_all_gather"}},
	} {
		t.Run(fmt.Sprintf("%d ranks and %d rows", c.ranks, c.rows), func(t *testing.T) {
			devices := joinTeam(t, Options{}, c.ranks)
			engines := devices.start(t, testprogram.Qwen3(dividedSizes), limits{rows: c.rows, lanes: c.rows, context: 16, slots: 16})
			check(t, errors.Join(devices.each(func(_ int, d *device) error { return d.capturePostponed() })...))
			log := gputest.Logged(t, func() { devices.stepAll(t, engines, decodeRows(c.rows)) })
			// The embeddings and the logits have one collective each.
			want := slices.Concat([]string{"nccl_all_reduce"}, slices.Repeat(c.reduction, 2*layers), []string{"nccl_all_gather"})
			for rank := range devices {
				card := fmt.Sprint("device", rank)
				if all, inGraph := collectivesOf(log, card), collectivesOf(log, card, "graph"); !slices.Equal(all, want) || !slices.Equal(inGraph, want) {
					t.Errorf("rank %d runs %v, of which %v are in the graph; want %v", rank, all, inGraph, want)
				}
			}
		})
	}
}

// rankTraffic is what one device's launches did.
type rankTraffic struct{ productReadBytes, hostBytes int }

func trafficByDevice(t *testing.T, work func()) map[int]rankTraffic {
	path := os.Getenv("GPUSIM_TRAFFIC")
	check(t, os.WriteFile(path, nil, 0o600))
	work()
	lines, err := os.ReadFile(path)
	check(t, err)
	sums := map[int]rankTraffic{}
	for line := range strings.Lines(string(lines)) {
		var launch struct {
			traffic
			Device    int `json:"device"`
			HostBytes int `json:"host_bytes"`
		}
		check(t, json.Unmarshal([]byte(line), &launch))
		sum := sums[launch.Device]
		sum.hostBytes += launch.HostBytes
		if strings.HasPrefix(launch.Kernel, "product") {
			sum.productReadBytes += launch.ReadBytes
		}
		sums[launch.Device] = sum
	}
	return sums
}

// A product's reads include its input, once for each block.
func TestEvidenceOfEachRanksShareOfTheWeightsAndOfWhatReachesTheHost(t *testing.T) {
	if !gputest.OnWatchedCards(t) {
		return
	}
	sizes := testprogram.Sizes{Hidden: 512, Intermediate: 1024, Layers: 1, Heads: 24, KVHeads: 8, Vocab: 4099}
	whole := testprogram.Qwen3(sizes)
	qkvCols, outputCols := (sizes.Heads+2*sizes.KVHeads)*64, sizes.Heads*64
	matrixBytes := 2 * sizes.Hidden * (qkvCols + outputCols + 3*sizes.Intermediate + sizes.Vocab)
	fmt.Printf("%5s %22s %16s\n", "ranks", "read, of an even share", "bytes to the host")
	for _, ranks := range []int{2, 4, 8} {
		t.Run(fmt.Sprint(ranks), func(t *testing.T) {
			devices := joinTeam(t, Options{DisableGraphs: true}, ranks)
			engines := devices.start(t, whole, limits{rows: 1, lanes: 1, context: 16, slots: 16})
			var log []string
			sums := trafficByDevice(t, func() { log = gputest.Logged(t, func() { devices.stepAll(t, engines, decodeRows(1)) }) })
			for rank := range devices {
				share := float64(sums[rank].productReadBytes) * float64(ranks) / float64(matrixBytes)
				if rank == 0 {
					fmt.Printf("%5d %21.1f%% %16d\n", ranks, 100*share, sums[rank].hostBytes)
				}
				if share < 0.9 || share > 1.1 {
					t.Errorf("rank %d reads %.3f of its share", rank, share)
				}
				// A token, and its logprob with the likeliest others.
				if got, want := sums[rank].hostBytes, wordBytes*(1+scoreWords(step.MaxTop, 0)); got != want || gputest.Count(log, "download") > 0 {
					t.Errorf("rank %d writes %d bytes to the host, not %d, or copies some", rank, got, want)
				}
			}
		})
	}
}

func TestEvidenceThatOneCardLaunchesNothingForRanks(t *testing.T) {
	if !gputest.OnWatchedCards(t) {
		return
	}
	d := openDevice(t, Options{})
	e := start(t, compute.Untimed(d), testprogram.Qwen3(smallSizes), limits{rows: 1, lanes: 1, context: 16, slots: 16})
	log := gputest.Logged(t, func() { run(t, e, decodeRows(1)) })
	got := launchesOf(log, "graph")
	for i, name := range got {
		if strings.HasPrefix(name, "product") {
			got[i] = "product"
		}
	}
	layer := []string{"product", "decode", "product", "add_norm", "product", "product", "add_norm"}
	want := slices.Concat([]string{"begin_step", "embed", "add_norm"}, layer, layer, []string{"product", "sample"})
	if !slices.Equal(got, want) {
		t.Errorf("a decode graph runs %v, want %v", got, want)
	}
	mapped, err := os.ReadFile("/proc/self/maps")
	check(t, err)
	if strings.Contains(string(mapped), "libnccl") || gputest.Count(log, "Query") > 0 {
		t.Error("NCCL is loaded, or a wait polls")
	}
}
