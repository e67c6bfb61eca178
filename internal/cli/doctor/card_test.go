package doctor

import (
	"math"
	"strings"
	"testing"

	"radish/internal/compute/program"
	"radish/internal/testutil/testmodel"
)

// The counts are those of the model cards, in billions: all parameters, and those that one token uses.
func TestPublishedConfigsHaveTheirPublishedSizes(t *testing.T) {
	for name, want := range map[string][2]float64{
		"Qwen3-30B-A3B": {30.5, 3.3}, "Mixtral-8x7B-v0.1": {46.7, 12.9}, "gpt-oss-20b": {20.9, 3.6},
		"gemma-4-26B-A4B": {25.2, 3.8}, "DeepSeek-V3": {671, 37}, "Kimi-K2-Instruct": {1026, 32},
		"NVIDIA-Nemotron-3-Nano-30B-A3B-BF16": {31.6, 3.2}, "NVIDIA-Nemotron-3-Super-120B-A12B-FP8": {120.6, 12.1},
	} {
		d := &doctor{Options: Options{Model: testmodel.Published(t, name)}}
		if err := d.findSubjects(t.Context()); err != nil {
			t.Fatal(err)
		}
		p := d.subjects[0].program
		all := float64(p.Parameters()) / 1e9
		used := p.StepWork(program.StepSize{Batch: 1, NewTokens: 1, ContextTokens: 1}).FLOPs / 2e9
		// Some cards count the embeddings as used.
		if math.Abs(all/want[0]-1) > 0.005 || math.Abs(used/want[1]-1) > 0.08 {
			t.Errorf("%s has %.2f and %.2f, not %v", name, all, used, want)
		}
	}
}

func TestEveryPublishedConfigIsSizedForEveryCard(t *testing.T) {
	for _, name := range testmodel.PublishedNames() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var out strings.Builder
			d := &doctor{Options: Options{Model: testmodel.Published(t, name)}, out: &out}
			if err := d.findSubjects(t.Context()); err != nil {
				t.Fatal(err)
			}
			for _, d.Card = range CardNames() {
				out.Reset()
				if err := d.planForCard(); err == nil {
					expectLines(t, out.String(), `Weights +\d`, `KV pool +\d`, `Decode floor +\d`)
				} else if !strings.Contains(err.Error(), "does not fit") || d.subjects[0].program.WeightBytes() < cards[d.Card].memory().TotalBytes*7/10 {
					t.Errorf("on %s: %v", d.Card, err)
				}
			}
		})
	}
}

func TestACardsFloorIsWhatAStepReadsAtItsBandwidth(t *testing.T) {
	var out strings.Builder
	if err := Run(t.Context(), Options{Model: "Qwen3-8B", Card: "L4"}, &out); err != nil {
		t.Fatal(err)
	}
	// Without its embeddings it has 7.568e9 weights of 2 bytes, and 576 tokens of 147,456 bytes.
	expectLines(t, out.String(), `Plan for L4`, `Decode floor +50\.7\d ms at batch 1,`)
	for want, options := range map[string]Options{"gb10, h100, l4, rtxpro": {Card: "a100"}, "--bench": {Card: "l4", Bench: true}} {
		if err := Run(t.Context(), options, &out); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %q, got %v", want, err)
		}
	}
}

func TestACardsPlanCountsTheDraftModel(t *testing.T) {
	var out strings.Builder
	options := Options{Model: testmodel.SmolLM2(t), Card: "l4"}
	options.Engine.Speculation.Algorithm = "STANDALONE"
	options.Engine.Speculation.DraftDir = testmodel.SmolLM2ID
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err)
	}
	// It has 134.5 million weights, and 30 layers of 3 KV heads of 64.
	expectLines(t, out.String(), `Drafter +256\.6 MiB of weights, and 22\.5 KiB of each`, `KV pool .* tokens of 45\.0 KiB`)
}

func TestACardsPlanShowsHowThePoolIsShared(t *testing.T) {
	for name, line := range map[string]string{
		"Qwen3.6-27B": `Recurrent state +146\.8 MiB \(2349 slots\)`, "gpt-oss-20b": `Window +3\.0 MiB \(128 tokens of 24\.0 KiB`,
	} {
		var out strings.Builder
		if err := Run(t.Context(), Options{Model: name, Card: "gb10"}, &out); err != nil {
			t.Fatal(err)
		}
		expectLines(t, out.String(), line, `Shared pool +no fixed division; it holds \d+ running requests of 4096 tokens`)
	}
}

func TestTheBenchmarkGivesRecurrencesShare(t *testing.T) {
	var out strings.Builder
	options := Options{Model: testmodel.Family(t, "nemotron-moe").Dir, Bench: true, Cases: []Case{{2, 1, 9, 0}, {1, 5, 5, 0}, {1, 4, 9, 0}}}
	options.Engine.Device = "cpu"
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err)
	}
	expectLines(t, out.String(), `^  Recur +ok`, `tokens/s +recurrence$`, `decode, batch 2, context 9 .* \d+\.\d%$`, `prefill, batch 1, 5 tokens .* \d+\.\d%$`)
}
