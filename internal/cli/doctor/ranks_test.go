package doctor

import (
	"strings"
	"testing"

	"radish/internal/engine"
	"radish/internal/testutil/testmodel"
)

func TestKimiInNVFP4FitsEightRTXPROsWithItsLongContext(t *testing.T) {
	var out strings.Builder
	options := Options{Model: testmodel.Published(t, "Kimi-K2.6-NVFP4"), Card: "rtxpro"}
	options.Engine = engine.Options{ContextTokens: 200_000, Parallelism: engine.Parallelism{Ranks: 8}}
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err, "\n", out.String())
	}
	expectLines(t, out.String(), `Ranks +8;`, `8 heads and 1 KV heads of 576$`, `384 of 384 experts, with 256 columns`, `Reductions +123 `, `Context +200000 tokens`)

	options.Engine.Parallelism.Ranks = 4
	if err := Run(t.Context(), options, &out); err == nil || !strings.Contains(err.Error(), "does not fit") {
		t.Errorf("on four cards: %v", err)
	}
}

func TestTheReportHasEachRankAndTimesTheirReductions(t *testing.T) {
	var out strings.Builder
	options := Options{Model: testmodel.Wide(t, "deltanet").Dir, Bench: true, Cases: []Case{{2, 1, 9, 0}}}
	options.Engine = engine.Options{Device: "cpu", MaxTotalTokens: 8192, Parallelism: engine.Parallelism{Ranks: 2, ExpertRanks: 2}}
	if err := Run(t.Context(), options, &out); err != nil {
		t.Fatal(err, "\n", out.String())
	}
	expectLines(t, out.String(), `^  Rank 1 +a share of the CPU, \d`, `2 key heads of 128 and 4 value heads`, `4 of 8 experts, with 64 columns`,
		`^Reductions of 96 columns among 2 ranks`, `^  Rows: 2048 +\d+\.\d µs each, so .* for the 5 of a step`, `^  decode, batch 2, context 9 +\d`, `^No problems`)

	options.Engine.Parallelism = engine.Parallelism{Ranks: 3}
	if err := Run(t.Context(), options, &out); err == nil || !strings.HasSuffix(err.Error(), "use --tp-size 1, 2, 4 or 8") {
		t.Errorf("on three ranks: %v", err)
	}
}

func TestAGroupOnSeveralMachinesIsPlannedFromOneDevice(t *testing.T) {
	var out strings.Builder
	options := Options{Model: testmodel.Wide(t, "dense").Dir}
	options.Engine = engine.Options{Device: "cpu", MaxTotalTokens: 8192, Parallelism: engine.Parallelism{Ranks: 2}, Nodes: engine.Nodes{Count: 2}}
	if err := Run(t.Context(), options, &out); err != nil || strings.Contains(out.String(), "Rank 1") {
		t.Fatal(err, "\n", out.String())
	}
	expectLines(t, out.String(), `^  Nodes +2; only this device`, `Ranks +2;`, `^No problems`)

	options.Bench = true
	if err := Run(t.Context(), options, &out); err == nil || !strings.Contains(err.Error(), "leave out --nnodes") {
		t.Errorf("with --bench: %v", err)
	}
}

func TestACardsPlanHasAHostTier(t *testing.T) {
	var out strings.Builder
	if err := Run(t.Context(), Options{Model: "Qwen3-8B", Card: "l4", Engine: engine.Options{HostTier: true, MaxTotalTokens: 1000}}, &out); err != nil {
		t.Fatal(err)
	}
	expectLines(t, out.String(), `Host tier .* \(2000 tokens\)`, `host's memory is not known`)
}
