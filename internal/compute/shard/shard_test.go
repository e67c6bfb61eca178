package shard

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/model"
	"radish/internal/testutil/testmodel"
	"radish/internal/testutil/testprogram"
)

// internal/engine compares what the parts compute with transformers. These tests are of their structure.

func published(t *testing.T, name string) *program.Program {
	config, err := model.LoadConfig(testmodel.Published(t, name))
	if err != nil {
		t.Fatal(err)
	}
	return testprogram.Of(config)
}

func divide(t *testing.T, whole *program.Program, rank int, size Size) *program.Program {
	t.Helper()
	part, err := NewDivider(rank).Divide(whole, size)
	if err == nil {
		err = compute.Check(part)
	}
	if err != nil {
		t.Fatal(err)
	}
	return part
}

func count(p *program.Program, name string) (n int) {
	for _, op := range p.Ops {
		if op.Name() == name {
			n++
		}
	}
	return n
}

// structure is all that the parts of two ranks must have in common.
func structure(p *program.Program) (all []any) {
	all = append(all, p.Tensors, p.Caches, p.Attentions, p.Recurrence, p.StepCaches())
	for _, op := range p.Ops {
		all = append(all, op.Name(), op.Operands().Reads, op.Operands().Writes)
	}
	for _, w := range p.Weights() {
		all = append(all, w.DeviceBytes())
		if m := weight.MatrixOf(w); m != nil {
			all = append(all, m.Kind())
		}
	}
	return all
}

func TestPublishedModelsHaveOneReductionABlockAndEqualParts(t *testing.T) {
	for _, c := range []struct {
		name string
		size Size
		// blocks follows from the config: two a layer, but one in Nemotron, and three in Gemma 4 with experts.
		blocks int
	}{
		{"Qwen3-30B-A3B", Size{8, 1}, 2 * 48}, {"Mixtral-8x7B-v0.1", Size{4, 4}, 2 * 32}, {"gpt-oss-20b", Size{8, 4}, 2 * 24},
		{"Qwen3.5-27B", Size{8, 1}, 2 * 64}, {"Qwen3.5-35B-A3B", Size{4, 1}, 2 * 40}, {"Kimi-K2.6-NVFP4", Size{8, 1}, 2 * 61},
		{"DeepSeek-V3", Size{16, 1}, 2 * 61}, {"Gemma-4-31B-IT-NVFP4", Size{4, 1}, 2 * 60}, {"gemma-4-26B-A4B", Size{2, 1}, 3 * 30},
		{"NVIDIA-Nemotron-3-Super-120B-A12B-FP8", Size{8, 8}, 88},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			whole := published(t, c.name)
			before := structure(whole)
			first, last := divide(t, whole, 0, c.size), divide(t, whole, c.size.Ranks-1, c.size)
			// The embeddings have one more.
			if reductions := count(first, "Reduce"); reductions != c.blocks+1 || count(first, "AllGather") != 0 {
				t.Errorf("it has %d reductions and %d gathers for %d blocks", reductions, count(first, "AllGather"), c.blocks)
			}
			if !reflect.DeepEqual(structure(first), structure(last)) || !reflect.DeepEqual(structure(whole), before) {
				t.Error("two ranks differ in their structure, or the whole has changed")
			}
			if share := float64(first.WeightBytes()) * float64(c.size.Ranks) / float64(whole.WeightBytes()); share < 1 || share > 1.1 {
				t.Errorf("a rank holds %.3f times its share of all weights", share)
			}
		})
	}
}

func TestTiedWeightsStayTiedAcrossPrograms(t *testing.T) {
	whole := testprogram.Builtin("Qwen3-0.6B")
	divider := NewDivider(1)
	first, _ := divider.Divide(whole, Size{Ranks: 2})
	second, _ := divider.Divide(whole, Size{Ranks: 2})
	if testprogram.Last[*program.Embed](first).Table != first.Head().Head || !slices.Equal(first.Weights(), second.Weights()) {
		t.Error("a weight has been cut twice")
	}
	if same, _ := divider.Divide(whole, Size{Ranks: 1}); same != whole {
		t.Error("one rank's part is not the program itself")
	}
}

func TestANormOverSeveralRanksColumnsIsRefused(t *testing.T) {
	whole := testprogram.Qwen3(testprogram.Sizes{Heads: 2, Intermediate: 64})
	at := slices.Index(whole.Ops, program.Op(testprogram.Last[*program.Attend](whole)))
	attended := whole.Ops[at].Operands().Writes[0]
	ones := weight.Computed(1, 128, func() ([]float32, error) { return slices.Repeat([]float32{1}, 128), nil }).At(0)
	whole.Ops = slices.Insert(whole.Ops, at+1, program.Op(&program.InnerNorm{Dst: attended, Src: attended, Weight: &weight.Vector{Values: ones}}))
	if err := Check(whole, Size{Ranks: 2}, compute.Check); err == nil || !strings.HasSuffix(err.Error(), "InnerNorm needs columns that other ranks have; use --tp-size 1") {
		t.Errorf("the error is %v", err)
	}
}

func TestRefusalsOfPublishedModelsNameTheSizesThatWork(t *testing.T) {
	for _, c := range []struct {
		name  string
		ranks int
		want  string
	}{
		// An expert has 90 groups of 32 columns.
		{"gpt-oss-20b", 4, "720 of a matrix's 2880 columns would split a quantisation group of 32; use --tp-size 1, 2, 4 (with --ep-size 2 or 4), 8 (with --ep-size 4 or 8), "},
		{"Nemotron-H-56B-Base-8K", 16, "16 ranks cannot share its 8 groups of recurrent heads equally; use --tp-size 1, 2, 4 or 8"},
	} {
		if err := Check(published(t, c.name), Size{Ranks: c.ranks}, compute.Check); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s gives %v", c.name, err)
		}
	}
}
