package engine

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"io"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"radish/internal/compute/half"
	"radish/internal/compute/shard"
	"radish/internal/compute/weight"
	"radish/internal/model"
	"radish/internal/testutil/testmodel"
	"radish/kernels"
)

// wideLayout is a way to keep the wide dense model's matrices. The libraries' own fixtures show that one rank
// reads it rightly, but are too narrow to divide.
type wideLayout struct {
	method       string
	bits         int
	isShuffled   bool
	quantization string
	// hasExperts takes the model with latent attention instead, on two ranks that hold whole experts.
	hasExperts bool
}

func (l wideLayout) rankCase() rankCase {
	if l.hasExperts {
		return rankCase{"latent", shard.Size{Ranks: 2, ExpertRanks: 2}}
	}
	return rankCase{"dense", shard.Size{Ranks: 4}}
}

var wideLayouts = map[string]wideLayout{
	"awq":                  {method: "awq", bits: 4},
	"gptq":                 {method: "gptq", bits: 4},
	"gptq in 8 bits":       {method: "gptq", bits: 8},
	"gptq act-order":       {method: "gptq", bits: 4, isShuffled: true},
	"experts in act-order": {method: "gptq", bits: 4, isShuffled: true, hasExperts: true},
	"flag-int8":            {quantization: "int8"},
	"flag-fp8":             {quantization: "fp8"},
}

const wideGroup = 32

// write saves the model with random codes.
func (l wideLayout) write(t *testing.T) *testmodel.Fixture {
	fixture := testmodel.Wide(t, l.rankCase().model)
	fixture.Quantization = l.quantization
	if l.method == "" {
		return fixture
	}
	config := map[string]any{"quant_method": l.method, "bits": l.bits, "group_size": wideGroup, "sym": l.bits == 8, "desc_act": l.isShuffled}
	if l.method == "awq" {
		config = map[string]any{"quant_method": "awq", "bits": 4, "group_size": wideGroup, "zero_point": true, "version": "gemm"}
	}
	testmodel.EditConfig(t, fixture.Dir, map[string]any{"quantization_config": config})
	testmodel.EditTensors(t, fixture.Dir, func(tensors storedTensors) {
		random := rand.New(rand.NewPCG(1, 2))
		for _, name := range slices.Sorted(maps.Keys(tensors)) {
			if module, isProjection := strings.CutSuffix(name, "_proj.weight"); isProjection && tensors[name].Shape[1]%wideGroup == 0 {
				l.pack(tensors, module+"_proj.", tensors[name].Shape[0], tensors[name].Shape[1], random)
				delete(tensors, name)
			}
		}
	})
	return fixture
}

func (l wideLayout) pack(tensors storedTensors, module string, rows, cols int, random *rand.Rand) {
	words := func(next func(i int) uint32, shape ...int) *testmodel.Stored {
		stored := &testmodel.Stored{DType: "I32", Shape: shape}
		for i := range weight.NewView(weight.I32, bytes.NewReader(nil), shape...).Len() {
			stored.Data = binary.LittleEndian.AppendUint32(stored.Data, next(int(i)))
		}
		return stored
	}
	perWord, groups := 32/l.bits, cols/wideGroup
	anyCodes := func(int) uint32 { return random.Uint32() }
	zeros := func(int) uint32 { return 0x66666666 + random.Uint32()&0x11111111 }
	if l.bits == 8 {
		zeros = func(int) uint32 { return 0x7f7f7f7f }
	}
	tensors[module+"qzeros"] = words(zeros, groups, rows/perWord)
	scales := &testmodel.Stored{DType: "F16", Shape: []int{groups, rows}}
	for range groups * rows {
		scale := (2 + 2*random.Float64()) / math.Sqrt(float64(cols)) / float64(int(1)<<l.bits)
		scales.Data = binary.LittleEndian.AppendUint16(scales.Data, half.F16.Encode(float32(scale)))
	}
	tensors[module+"scales"] = scales
	if l.method == "awq" {
		tensors[module+"qweight"] = words(anyCodes, cols, rows/perWord)
		return
	}
	tensors[module+"qweight"] = words(anyCodes, cols/perWord, rows)
	// The gate and the up projection have one input, and so one order.
	places := rand.New(rand.NewPCG(uint64(crc32.ChecksumIEEE([]byte(strings.Replace(module, "gate_", "up_", 1)))), 0)).Perm(cols)
	if !l.isShuffled {
		slices.Sort(places)
	}
	tensors[module+"g_idx"] = words(func(col int) uint32 { return uint32(places[col] / wideGroup) }, cols)
}

// check requires the ranks to be as near to one rank as transformers in bfloat16 is to itself in float32.
func (l wideLayout) check(t *testing.T, device string) {
	fixture := l.write(t)
	options, expected := familyOptions(fixture, device), fixture.Expected
	options.CPUFloat32 = true
	one := logprobs(t, open(t, options, nil), expected, len(expected.Tokens))
	e := open(t, onRanks(options, l.rankCase().size), nil)
	several := logprobs(t, e, expected, len(expected.Tokens))
	checkBits(t, e, expected, several)

	ofOne, allowed := expected.Deviation(0, one)
	if l.quantization == "fp8" { // Each rank scales its own columns of a row, so the weights themselves differ.
		if ofSeveral, _ := expected.Deviation(0, several); !(ofSeveral.RMS < 1.2*ofOne.RMS) {
			t.Errorf("the ranks are off by %.4f, and one by %.4f", ofSeveral.RMS, ofOne.RMS)
		}
		return
	}
	expected.Float32 = one
	if apart, _ := expected.Deviation(0, several); !(apart.RMS < allowed.RMS && apart.Max < roundingOutlier*allowed.Max) {
		t.Errorf("the ranks are %+v from one, where %+v is allowed", apart, allowed)
	}
}

func TestWideLayoutsAgreeOnOneRankAndOnSeveral(t *testing.T) {
	for name, layout := range wideLayouts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			layout.check(t, "cpu")
		})
	}
}

// countedWeights is a checkpoint in memory that counts the bytes that are read from it.
type countedWeights struct {
	tensors storedTensors
	bytes   atomic.Int64
}

func (c *countedWeights) Names() []string { return slices.Sorted(maps.Keys(c.tensors)) }

func (c *countedWeights) Tensor(name string, _ ...int) (weight.View, error) {
	return c.Stored(name), nil
}

func (c *countedWeights) Stored(name string) weight.View {
	stored := c.tensors[name]
	return weight.NewView(weight.Element(stored.DType), countedReader{bytes.NewReader(stored.Data), &c.bytes}, stored.Shape...)
}

type countedReader struct {
	io.ReaderAt
	bytes *atomic.Int64
}

func (r countedReader) ReadAt(p []byte, offset int64) (int, error) {
	r.bytes.Add(int64(len(p)))
	return r.ReaderAt.ReadAt(p, offset)
}

// load returns the bytes that a device reads for some weights.
func (c *countedWeights) load(t *testing.T, weights []weight.Weight) int64 {
	device, err := openCPU(Options{Threads: 1}, kernels.BF16)
	if err != nil {
		t.Fatal(err)
	}
	defer device.Close()
	c.bytes.Store(0)
	for _, w := range weights {
		if err := device.Load(w); err != nil {
			t.Fatal(err)
		}
	}
	return c.bytes.Load()
}

// checkReads requires each rank to read, of the matrices that are divided, within a tenth of its share of what
// one device reads. A matrix with a repeated KV head counts with that head.
func checkReads(t *testing.T, fixture *testmodel.Fixture, size shard.Size) {
	files := &countedWeights{}
	testmodel.EditTensors(t, fixture.Dir, func(tensors storedTensors) { files.tensors = tensors })
	config, err := fixtureOptions(fixture, "cpu").LoadConfig(fixture.Dir)
	if err != nil {
		t.Fatal(err)
	}
	built, err := model.Build(config, files)
	if err != nil {
		t.Fatal(err)
	}
	wholeBytes := map[weight.Weight]int64{}
	whole := built.Weights()
	for _, w := range whole {
		wholeBytes[w] = files.load(t, []weight.Weight{w})
	}
	worst := 0.0
	for rank := range size.Ranks {
		p, err := shard.NewDivider(rank).Divide(built.Program, size)
		if err != nil {
			t.Fatal(err)
		}
		var divided []weight.Weight
		var share float64
		for i, w := range p.Weights() {
			if weight.MatrixOf(w) != nil && w.Parameters() < whole[i].Parameters() {
				divided = append(divided, w)
				share += float64(wholeBytes[whole[i]]) * float64(w.Parameters()) / float64(whole[i].Parameters())
			}
		}
		worst = max(worst, float64(files.load(t, divided))/share)
	}
	if t.Logf("%v: a rank reads up to %.3f times its share", size, worst); !(0.9 < worst && worst <= 1.1) {
		t.Error("that is not within a tenth")
	}
}

// Sorted columns lie all over the stored rows, so a rank reads all of a matrix in act-order whose columns it divides.
func TestEachRankReadsOnlyItsShare(t *testing.T) {
	for _, c := range rankCases {
		if c.size.Ranks >= 4 {
			t.Run(c.String(), func(t *testing.T) { checkReads(t, testmodel.Wide(t, c.model), c.size) })
		}
	}
	for name, layout := range wideLayouts {
		if !layout.isShuffled {
			t.Run("wide "+name, func(t *testing.T) { checkReads(t, layout.write(t), layout.rankCase().size) })
		}
	}
	// These two have experts in transposed stacks.
	for _, name := range []string{"gpt-oss", "qwen3-vl-moe"} {
		t.Run(name, func(t *testing.T) { checkReads(t, testmodel.Family(t, name), shard.Size{Ranks: 2}) })
	}
	for _, name := range testmodel.QuantisedNames() {
		if indivisible[name] == "" {
			t.Run(name, func(t *testing.T) { checkReads(t, testmodel.Quantised(t, name), shard.Size{Ranks: 2}) })
		}
	}
}

// This reaches the layouts of the fixtures that are too narrow for ranks, with cuts that no rank would make.
func TestACutOfAnyLibrarysMatrixHasItsWeights(t *testing.T) {
	for _, name := range testmodel.QuantisedNames() {
		if name == "flag-fp8" { // Its cuts have scales of their own.
			continue
		}
		for _, w := range buildProgram(t, fixtureOptions(testmodel.Quantised(t, name), "cpu")).Weights() {
			if m, isMatrix := w.(*weight.Matrix); isMatrix {
				checkCut(t, name, m.Parts[0])
			}
		}
	}
}

func checkCut(t *testing.T, name string, part weight.Part) {
	all, err := part.Floats()
	if err != nil {
		t.Fatal(err)
	}
	unit := max(weight.ColumnMultiple, part.Format().GroupCols)
	rows, cols := weight.Span{From: 13, To: part.Rows() - 3}, weight.Span{From: (part.Cols() - 1) / unit * unit, To: part.Cols()}
	cut := part.Cut(weight.Span{From: 9, To: part.Rows()}, weight.Span{To: part.Cols()}).Cut(rows.Shifted(-9), cols)
	var want []float32
	for row := rows.From; row < rows.To; row++ {
		want = append(want, all[row*part.Cols():][cols.From:cols.To]...)
	}
	if got, err := cut.Floats(); err != nil || !slices.Equal(got, want) {
		t.Errorf("%s: rows %v and columns %v of a matrix in %v have other weights (%v)", name, rows, cols, part.Format(), err)
	}
}

func TestExpertsInActOrderNeedExpertParallelism(t *testing.T) {
	options := familyOptions(wideLayouts["experts in act-order"].write(t), "cpu")
	refused(t, onRanks(options, shard.Size{Ranks: 2}), "act-order", "use --tp-size 1 or 2 (with --ep-size 2)")
}
