package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/kernelcheck"
	"radish/internal/compute/ranks"
	"radish/internal/compute/shard"
	"radish/internal/step"
	"radish/internal/testutil/testmodel"
	"radish/kernels"
	"radish/kvpool"
)

// rankCase is one of testmodel.WideNames at one size.
type rankCase struct {
	model string
	size  shard.Size
}

func (c rankCase) String() string {
	return fmt.Sprintf("%s tp%d ep%d", c.model, c.size.Ranks, c.size.ExpertRanks)
}

// rankCases has each kind of model at 2, 4 and 8 ranks, and its experts divided by columns, whole, and both.
var rankCases = slices.Concat(
	atSizes("dense", [][2]int{{2, 1}, {4, 1}, {8, 1}}),
	atSizes("experts", [][2]int{{2, 1}, {4, 1}, {8, 1}, {2, 2}, {4, 4}, {8, 8}, {8, 2}}),
	atSizes("deltanet", [][2]int{{2, 1}, {4, 4}, {8, 1}}),
	atSizes("mamba", [][2]int{{2, 2}, {4, 1}, {8, 4}}),
	atSizes("latent", [][2]int{{2, 1}, {4, 2}, {8, 8}}),
	atSizes("fp8-blocks", [][2]int{{2, 1}, {4, 1}}),
)

func atSizes(model string, sizes [][2]int) (cases []rankCase) {
	for _, size := range sizes {
		cases = append(cases, rankCase{model, shard.Size{Ranks: size[0], ExpertRanks: size[1]}})
	}
	return cases
}

func onRanks(options Options, size shard.Size) Options {
	options.Parallelism = Parallelism{Ranks: size.Ranks, ExpertRanks: size.ExpertRanks}
	return options
}

// check compares the case with transformers on a kind of device, and its bits cold, warm and batched.
func (c rankCase) check(t *testing.T, device string) {
	fixture := testmodel.Wide(t, c.model)
	checkFixture(t, fixture, onRanks(familyOptions(fixture, device), c.size), roundingOutlier)
}

func TestRanksAgreeWithTransformers(t *testing.T) {
	for _, c := range rankCases {
		t.Run(c.String(), func(t *testing.T) {
			t.Parallel()
			c.check(t, "cpu")
		})
	}
}

// sizeOfTwo returns a size of two ranks that divides a checkpoint, if there is one.
func sizeOfTwo(t *testing.T, options Options) (size shard.Size, err error) {
	p := buildProgram(t, options)
	for _, size = range []shard.Size{{Ranks: 2}, {Ranks: 2, ExpertRanks: 2}} {
		err = shard.Check(p, size, compute.Check)
		if err == nil {
			break
		}
	}
	return size, err
}

// checkOnTwoRanks requires a fixture to be right on two ranks, or else refused for the reason given.
func checkOnTwoRanks(t *testing.T, fixture *testmodel.Fixture, options Options, refusal string) {
	size, err := sizeOfTwo(t, options)
	if (err != nil) != (refusal != "") {
		t.Fatalf("dividing it gives %v, and should give %q", err, refusal)
	}
	if err != nil {
		refused(t, onRanks(options, size), refusal, "use --tp-size 1")
		return
	}
	checkFixture(t, fixture, onRanks(options, size), roundingOutlier)
}

const splitsGroup, oddHeads = "would split a quantisation group", "cannot share its 3"

// indivisible has the quantised fixtures that are too narrow for two ranks. Wider models have their layouts, in
// rankCases and in wideLayouts, and ranks_refitted_test.go makes some of them divisible.
var indivisible = map[string]string{
	"awq": splitsGroup, "gptq": splitsGroup, "gptq-v2": splitsGroup, "gptq-act-order": splitsGroup, "gptq-dynamic": splitsGroup,
	"fp8-block": splitsGroup, "ct-int4": splitsGroup,
	"flag-int8": oddHeads, "flag-fp8": oddHeads, "ct-fp8-block": oddHeads,
}

// These have what the wide models lack, such as norms on a block's output, padded heads and mixed formats.
func TestOtherFamiliesAgreeWithTransformersOnTwoRanks(t *testing.T) {
	for _, name := range []string{"gemma4-text", "gemma4-moe", "granite-moe", "mistral3", "gpt-oss", "qwen3-vl-moe",
		"qwen3.5-moe", "nemotron-heads-of-80", "nemotron-mixed", "kimi-k2"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := testmodel.Family(t, name)
			checkOnTwoRanks(t, fixture, familyOptions(fixture, "cpu"), "")
		})
	}
}

func TestEveryFormatAgreesWithTransformersOnTwoRanks(t *testing.T) {
	for _, name := range testmodel.QuantisedNames() {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture := testmodel.Quantised(t, name)
			checkOnTwoRanks(t, fixture, fixtureOptions(fixture, "cpu"), indivisible[name])
		})
	}
}

// The vocabulary is 1031, so the last rank has rows beyond it, which copy the first tokens'.
func checkRanksSampleAmongAllTokens(t *testing.T, device string) {
	fixture := testmodel.Wide(t, "dense")
	e := open(t, onRanks(familyOptions(fixture, device), shard.Size{Ranks: 4}), nil)
	vocab, prompt := e.Info.Vocab, fixture.Expected.Tokens[:3]
	for _, token := range []int32{0, 271, 272, 600, 1030} {
		mask := make([]uint32, step.MaskWords(vocab))
		mask[token/32] = 1 << (token % 32)
		seq := step.Seq{Rows: 3, Slots: []int32{0, 1, 2}, Sample: true, Sampling: step.Sampling{Temperature: 1, Key: 7}}
		result, err := kernelcheck.Step(e.Model, &step.Batch{Tokens: prompt, Seqs: []step.Seq{seq}, Adjusted: true}, []step.Adjustment{{Mask: mask}})
		if err != nil || result.Tokens[0] != token {
			t.Fatalf("a mask of token %d gives %+v, %v", token, result, err)
		}
		// Each rank goes on from the token that it sampled itself.
		var scores [][]step.Score
		for _, input := range []int32{step.LastSampled, token} {
			next := step.Seq{Start: 3, Rows: 1, Slots: []int32{3}, Sample: true, Logprobs: true, Top: step.MaxTop}
			result, err := kernelcheck.Step(e.Model, &step.Batch{Tokens: []int32{input}, Seqs: []step.Seq{next}}, nil)
			if err != nil {
				t.Fatal(err)
			}
			scores = append(scores, result.Scores)
		}
		top := scores[0][0].Top
		if !slices.Equal(top, scores[1][0].Top) || slices.ContainsFunc(top, func(l step.Logprob) bool { return int(l.Token) >= vocab }) {
			t.Errorf("after token %d the likeliest are %v, and %v if it is named", token, top, scores[1][0].Top)
		}
	}
}

func TestRanksSampleAmongAllTokens(t *testing.T) { checkRanksSampleAmongAllTokens(t, "cpu") }

func TestSizesThatCannotWorkAreRefusedWithThoseThatCan(t *testing.T) {
	for _, c := range []struct {
		rankCase
		cause, remedy string
	}{
		{rankCase{"dense", shard.Size{Ranks: 3}}, "3 ranks cannot share its 16 attention heads", "use --tp-size 1, 2, 4, 8 or 16"},
		{rankCase{"fp8-blocks", shard.Size{Ranks: 8}}, "would split a quantisation group of 128", "use --tp-size 1, 2 or 4"},
		{rankCase{"mamba", shard.Size{Ranks: 16}}, "16 ranks cannot share its 8 attention heads", "use --tp-size 1, 2, 4 or 8"},
		{rankCase{"dense", shard.Size{Ranks: 4, ExpertRanks: 3}}, "--ep-size 3 does not divide --tp-size 4", ""},
		{rankCase{"dense", shard.Size{Ranks: 65}}, "--tp-size 65 is out of range", ""},
	} {
		refused(t, onRanks(familyOptions(testmodel.Wide(t, c.model), "cpu"), c.size), c.cause, c.remedy)
	}
	// Its experts have two groups of 32 columns.
	options := familyOptions(testmodel.Wide(t, "experts"), "cpu")
	options.LoadFormat = "dummy"
	testmodel.EditConfig(t, options.Dir, map[string]any{"intermediate_size": 64})
	refused(t, onRanks(options, shard.Size{Ranks: 4}), "use --tp-size 1, 2, 4 (with --ep-size 2 or 4) or 8 (with --ep-size 4 or 8)")
}

func TestTheSizesArePartOfTheIdentity(t *testing.T) {
	options := familyOptions(testmodel.Wide(t, "experts"), "cpu")
	options.DigestDir = t.TempDir()
	seen := map[string]bool{}
	for _, size := range []shard.Size{{Ranks: 1}, {Ranks: 2}, {Ranks: 2, ExpertRanks: 2}, {Ranks: 2, ExpertRanks: 1}} {
		seen[strings.Join(open(t, onRanks(options, size), nil).Identity, "\n")] = true
	}
	if len(seen) != 3 {
		t.Errorf("three different sizes have %d identities", len(seen))
	}
}

func TestRanksShareTheirMachinesMemory(t *testing.T) {
	const gib = 1 << 30
	own, machine := kernels.Memory{TotalBytes: 64 * gib, FreeBytes: 8 * gib}, ranks.HostMemory{TotalBytes: 64 * gib, AvailableBytes: 40 * gib, Ranks: 4}
	for _, c := range []struct {
		info kernels.Info
		want kvpool.Memory
	}{
		{kernels.Info{Kind: "cuda"}, kvpool.Memory{TotalBytes: 64 * gib, AvailableBytes: 8 * gib}},
		{kernels.Info{Kind: "cpu", SharesHostMemory: true}, kvpool.Memory{Kind: kvpool.CPU, TotalBytes: 16 * gib, AvailableBytes: 10 * gib}},
	} {
		c.want.HostTotalBytes, c.want.HostAvailableBytes = 16*gib, 10*gib
		if got := usableMemory(c.info, own, machine); got != c.want {
			t.Errorf("a rank on %s has %+v", c.info.Kind, got)
		}
	}
}

// fakeCard is the CPU, which claims to be a card with some free memory.
type fakeCard struct {
	compute.Device
	compute.Joiner
	freeBytes int64
}

func (c fakeCard) Info() kernels.Info {
	return kernels.Info{Kind: "cuda", Name: "a card", DType: c.Device.Info().DType}
}

func (c fakeCard) Memory() (kernels.Memory, error) {
	return kernels.Memory{TotalBytes: 2 << 30, FreeBytes: c.freeBytes}, nil
}

func TestRanksTakeTheirCardsAndTheBudgetOfThePoorest(t *testing.T) {
	freeMiB := map[int]int64{1: 2000, 3: 600, 5: 2000}
	realOpen := openGPU
	t.Cleanup(func() { openGPU = realOpen })
	openGPU = func(options Options, dtype kernels.DType) (compute.Device, error) {
		if freeMiB[options.GPU] == 0 {
			return nil, fmt.Errorf("there is no GPU %d", options.GPU)
		}
		device, err := openCPU(options, dtype)
		return fakeCard{device, device.(compute.Joiner), freeMiB[options.GPU] << 20}, err
	}
	options := familyOptions(testmodel.Wide(t, "dense"), "cuda")
	options.MaxTotalTokens = 0
	options.GPU = 1
	options.Parallelism = Parallelism{Ranks: 2, GPUStep: 2}
	// The reserve is 512 MiB.
	if info := open(t, options, nil).Info; int64(info.PoolTokens)*info.BytesPerSlot>>20 > 88 || info.PoolTokens < 100_000 {
		t.Errorf("the pool has %d slots of %d bytes", info.PoolTokens, info.BytesPerSlot)
	}
	options.Parallelism.Ranks = 4
	refused(t, options, "--tp-size 4 needs 4 GPUs here, up to GPU 7, but cannot use GPU 7: there is no GPU 7")
}

func TestRanksGiveAnEmbeddingModelsHiddenStates(t *testing.T) {
	options := small(testmodel.Tiny(t, "qwen3"), "cpu")
	options.IsEmbedding = true
	options.CPUFloat32 = true
	var states [][]float32
	for _, size := range []shard.Size{{Ranks: 1}, {Ranks: 4}} {
		batch := &step.Batch{Tokens: []int32{9, 500, 1000}, Seqs: []step.Seq{{Rows: 3, Slots: []int32{0, 1, 2}, Hidden: true}}}
		result, err := kernelcheck.Step(open(t, onRanks(options, size), nil).Model, batch, nil)
		if err != nil {
			t.Fatal(err)
		}
		states = append(states, result.Hidden)
	}
	if len(states[0]) == 0 || !slices.EqualFunc(states[0], states[1], func(a, b float32) bool { return max(a-b, b-a) < 1e-2 }) {
		t.Errorf("one rank gives %v, and four %v", states[0], states[1])
	}
}
