package kernelcheck

import (
	"fmt"
	"math"
	"slices"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// Shape is the one-layer model that a check runs, and how hard it is tried.
type Shape struct {
	Name                     string
	Hidden, Intermediate     int
	Heads, KVHeads, HeadSize int
	// ScoreScale is 1/sqrt(HeadSize) by default.
	ScoreScale float64
	// Vocab is at least 64.
	Vocab        int
	Bias, QKNorm bool
	// Format is that of every matrix, the head included. With a quantised one, Hidden and Intermediate
	// are multiples of weight.ColumnMultiple.
	Format weight.Format
	// FP8KV keeps K and V in FP8.
	FP8KV bool
	// Unstacked adds the operations that stand in for a stacked matrix whose parts differ.
	Unstacked bool
	// Mixed puts a layer with another kind of attention first: other heads, in a cache of their own.
	Mixed bool

	// These are as in package program. StillPairs counts the pairs of a head that are not rotated.
	Window, StillPairs         int
	Growth                     program.QueryGrowth
	Sinks, NormsValues, Latent bool
	Activation                 program.Activation
	LogitCap                   float32
	// Scaled scales the embeddings and both terms of the residual.
	Scaled bool
	// InnerNorms adds norms to the MLP, whose Intermediate is then at least 16.
	InnerNorms bool
	Experts    Experts
	// HomeHeadSize, unless it is 0, keeps the window in the slots of another cache, whose heads have this size.
	HomeHeadSize int
	// Recurrence has no cache. There is none if it has no heads.
	Recurrence program.Recurrence
	// Pointwise adds that operation, with each of its functions.
	Pointwise bool

	// Rows is the largest batch, at least 8. Attention is checked up to position ContextTokens,
	// which is at least Rows.
	Rows, ContextTokens int
	// Brief tries only one other batch for equal bits, and few draws of the sampler.
	Brief bool
	// Drafts adds the check of that name, for a device that verifies them.
	Drafts bool
	// VaryingBits excuses matrix products, and so whole steps, from giving equal bits.
	VaryingBits bool
}

// Experts describes a shape's mixture of experts. It has none if Count is 0.
type Experts struct {
	Count, Width int
	// These are as in package program.
	Top, Groups, TopGroups      int
	Sigmoid, Renormalises, Adds bool
	// Reordered gives each matrix an order of its own.
	Reordered bool
	Ungated   bool
}

// take gives the shape what an operation needs of the kernels.
func (s *Shape) take(op program.Op, kind *program.Attention) {
	switch op := op.(type) {
	case *program.Embed:
		s.Scaled = s.Scaled || op.Scale != 0
	case *program.AddNorm:
		s.Scaled = s.Scaled || op.ResidualScale != 0 || op.DeltaScale != 0
	case *program.InnerNorm:
		s.InnerNorms = true
	case *program.Linear:
		s.Bias = s.Bias || op.Matrix.HasBias()
		if op.Matrix.Gated {
			s.Intermediate = op.Matrix.Outputs()
			s.Activation = op.Activation
		}
	case *program.Gather, *program.Gate:
		s.Unstacked = true
	case *program.Pointwise, *program.Tap:
		s.Pointwise = true
	case *program.Experts:
		r := op.Routing
		s.Activation = op.Activation
		s.Experts = Experts{
			Count: op.Count(), Width: expertWidth, Top: r.Top, Groups: r.Groups, TopGroups: r.TopGroups,
			Sigmoid: r.Sigmoid, Renormalises: r.Renormalises, Adds: op.Adds, Reordered: op.GateUp.Orders != nil || op.Down.Orders != nil,
			Ungated: !op.GateUp.First().Gated,
		}
	case *program.StoreKV:
		s.QKNorm = s.QKNorm || op.Attention == kind && op.QNorm != nil
		s.NormsValues = s.NormsValues || op.NormsValues
	case *program.Attend:
		s.Sinks = s.Sinks || op.Sinks != nil
	case *program.Logits:
		s.LogitCap = op.Cap
	}
}

// A model's own sizes would be too costly to check, or out of a check's reach. No kernel is specialised to these.
const expertWidth, longestWindow, growthTokens = 80, 270, 100

// Layers returns the shape of a program's layers, for each kind of attention and each format. The caller chooses
// the vocabulary, the rows and the context.
func Layers(p *program.Program) (shapes []Shape) {
	final, _ := p.Final()
	for _, kind := range p.Attentions {
		cache := kind.Cache
		shape := Shape{
			Hidden: p.Cols(final), Intermediate: weight.ColumnMultiple,
			Heads: kind.Heads, KVHeads: cache.KVHeads, HeadSize: cache.HeadSize, FP8KV: cache.FP8, Latent: cache.Latent,
			// Random heads need the usual scale, or their softmax would hang on a rounding.
			ScoreScale: min(kind.Scale, 1/math.Sqrt(float64(cache.HeadSize))),
			Window:     min(kind.Window, longestWindow), Growth: program.QueryGrowth{Rate: kind.Growth.Rate, Tokens: growthTokens},
		}
		if cache.Kind == program.Window {
			shape.HomeHeadSize = p.Home().HeadSize
		}
		if firstStill := slices.Index(kind.Rope.InvFreq, 0); firstStill >= 0 {
			shape.StillPairs = len(kind.Rope.InvFreq) - firstStill
		}
		for _, op := range slices.Backward(p.Ops) {
			shape.take(op, kind)
		}
		shapes = append(shapes, shape)
	}
	// Each format goes with one kind of attention.
	for i, format := range formatsOf(p) {
		if i >= len(shapes) {
			shapes = append(shapes, shapes[0])
		}
		shapes[i].Format = format
	}
	if r := p.Recurrence; r != nil {
		// No kernel is specialised to the number of heads.
		shapes[0].Recurrence = program.Recurrence{KeyHeads: 2, ValueHeads: 2 * min(r.Group(), 3), KeySize: r.KeySize, ValueSize: r.ValueSize, Delta: r.Delta}
	}
	return shapes
}

func formatsOf(p *program.Program) (formats []weight.Format) {
	for _, w := range p.Weights() {
		if m := weight.MatrixOf(w); m != nil && !slices.Contains(formats, m.Format()) {
			formats = append(formats, m.Format())
		}
	}
	return formats
}

// Short returns the shapes that a server checks before it is ready: the program's own attention, since
// kernels are specialised to it, around matrices small enough to cost a few milliseconds. Their context
// is just past the 512 keys at which a GPU starts to cut a prefill into pieces and merge them.
func Short(p *program.Program) []Shape {
	shapes := Layers(p)
	for i := range shapes {
		s := &shapes[i]
		s.Name = "short"
		s.Hidden, s.Intermediate, s.Vocab = 64, 72, 211
		if s.Format.Code != weight.Float {
			// Rows of several groups, of which the last is short.
			s.Hidden, s.Intermediate = 144, 80
		}
		s.Bias, s.QKNorm = true, true
		s.Rows, s.ContextTokens = 9, 516
		s.Brief = true
	}
	return shapes
}

// Quantised returns a small shape for each family of formats that checkpoints come in, and for FP8 KV.
func Quantised() (shapes []Shape) {
	for i, format := range []weight.Format{
		{Code: weight.FP8},
		{Code: weight.FP8, FP8Inputs: true},
		{Code: weight.FP8, GroupCols: 128, ScaleType: weight.F32, FP8Inputs: true},
		{Code: weight.Int8},
		{Code: weight.Int8, GroupCols: 32, ScaleType: weight.F16},
		{Code: weight.Int4, GroupCols: 32, ScaleType: weight.BF16},
		{Code: weight.Int4, GroupCols: 128, ScaleType: weight.F16, HasZeros: true},
		{Code: weight.FP4, GroupCols: 16, ScaleType: weight.E4M3},
		{Code: weight.FP4, GroupCols: 32, ScaleType: weight.E8M0},
	} {
		shapes = append(shapes, Shape{
			Name: fmt.Sprintf("%v, FP8 inputs %t", format, format.FP8Inputs), Format: format, Bias: i%2 == 0, Unstacked: i%4 == 0,
			Hidden: 272, Intermediate: 80, Heads: 2, KVHeads: 1, HeadSize: 64, Vocab: 75, Rows: 19, ContextTokens: 30,
		})
	}
	return append(shapes,
		Shape{Name: "FP8 KV, heads of 64", FP8KV: true, Hidden: 32, Intermediate: 32, Heads: 6, KVHeads: 2, HeadSize: 64, Vocab: 64, Rows: 35, ContextTokens: 300},
		Shape{Name: "FP8 KV, heads of 128", FP8KV: true, QKNorm: true, Hidden: 32, Intermediate: 32, Heads: 4, KVHeads: 1, HeadSize: 128, Vocab: 64, Rows: 20, ContextTokens: 600})
}

// Full returns small shapes that between them reach every feature and ragged edge of the kernels.
func Full() []Shape {
	return []Shape{
		{Name: "3 heads a group", Hidden: 136, Intermediate: 200, Heads: 6, KVHeads: 2, HeadSize: 64, Vocab: 1031, Rows: 35, ContextTokens: 300},
		{Name: "heads of 128", Hidden: 256, Intermediate: 128, Heads: 4, KVHeads: 1, HeadSize: 128, Vocab: 515, Bias: true, QKNorm: true, Rows: 20, ContextTokens: 1100},
		{Name: "many rows", Hidden: 72, Intermediate: 40, Heads: 1, KVHeads: 1, HeadSize: 64, Vocab: 97, Bias: true, Rows: 150, ContextTokens: 200},
	}
}

// Families returns small shapes with what the families beyond Llama and Qwen need: experts, windows, sinks,
// wide heads, latent attention and recurrence.
func Families() []Shape {
	clamped := program.Activation{Slope: 1.702, Limit: 2, UpOffset: 1}
	int4 := weight.Format{Code: weight.Int4, GroupCols: 32, ScaleType: weight.F16}
	mxfp4 := weight.Format{Code: weight.FP4, GroupCols: 32, ScaleType: weight.E8M0}
	fp8 := weight.Format{Code: weight.FP8, GroupCols: 128, ScaleType: weight.F32, FP8Inputs: true}
	shapes := []Shape{
		{
			Name: "a short window with sinks", Heads: 8, KVHeads: 1, HeadSize: 64, Window: 21, Sinks: true, Bias: true, Rows: 40, ContextTokens: 290,
			Format: mxfp4, Activation: clamped, Experts: Experts{Count: 6, Width: 48, Top: 2, Renormalises: true},
		},
		{
			Name: "a window of two segments", Heads: 2, KVHeads: 1, HeadSize: 128, Window: 530, Rows: 19, ContextTokens: 830,
			Growth: program.QueryGrowth{Rate: 0.3, Tokens: 100}, Scaled: true, NormsValues: true, Experts: Experts{Count: 45, Width: 24, Top: 5},
		},
		{
			Name: "heads of 256 in a window", Heads: 4, KVHeads: 2, HeadSize: 256, Window: 270, QKNorm: true, Sinks: true, Rows: 20, ContextTokens: 530,
			Activation: program.GELU, Scaled: true, InnerNorms: true, Unstacked: true, LogitCap: 4, Mixed: true,
		},
		{
			Name: "heads of 512 in FP8", Heads: 3, KVHeads: 1, HeadSize: 512, StillPairs: 192, QKNorm: true, NormsValues: true, FP8KV: true, Rows: 13, ContextTokens: 270,
			Format: int4, Growth: program.QueryGrowth{Rate: 0.3, Tokens: 100}, Experts: Experts{Count: 3, Width: 32, Top: 3, Reordered: true},
		},
		{
			Name: "a latent of 576", Heads: 2, KVHeads: 1, HeadSize: 576, StillPairs: 256, Latent: true, InnerNorms: true, Rows: 10, ContextTokens: 520,
			Format: fp8, Experts: Experts{Count: 48, Width: 16, Top: 4, Groups: 4, TopGroups: 2, Sigmoid: true, Renormalises: true, Adds: true},
		},
		{
			Name: "40 heads on a latent in FP8", Heads: 40, KVHeads: 1, HeadSize: 128, StillPairs: 32, Latent: true, FP8KV: true, Rows: 8, ContextTokens: 260,
		},
		{
			Name: "many rows for each expert", Heads: 1, KVHeads: 1, HeadSize: 64, Window: 1, Rows: 150, ContextTokens: 150,
			Experts: Experts{Count: 3, Width: 40, Top: 2, Sigmoid: true},
		},
		{
			Name: "DeltaNet", Heads: 2, KVHeads: 1, HeadSize: 256, StillPairs: 96, Rows: 37, ContextTokens: 37, Pointwise: true,
			Recurrence: program.Recurrence{KeyHeads: 3, ValueHeads: 6, KeySize: 128, ValueSize: 128, Delta: true},
		},
		{
			Name: "Mamba-2 in slots of FP8", Heads: 2, KVHeads: 1, HeadSize: 128, StillPairs: 64, FP8KV: true, Rows: 20, ContextTokens: 20,
			Recurrence: program.Recurrence{KeyHeads: 2, ValueHeads: 6, KeySize: 128, ValueSize: 64},
			Experts:    Experts{Count: 5, Width: 48, Top: 2, Sigmoid: true, Ungated: true},
		},
		{
			Name: "a state of 256 beside window slots", Heads: 4, KVHeads: 2, HeadSize: 64, Window: 21, HomeHeadSize: 64, Rows: 19, ContextTokens: 290,
			Recurrence: program.Recurrence{KeyHeads: 1, ValueHeads: 2, KeySize: 256, ValueSize: 64},
		},
		{Name: "window slots for heads of 128", Heads: 2, KVHeads: 2, HeadSize: 128, Window: 300, HomeHeadSize: 128, Rows: 19, ContextTokens: 280},
		{Name: "window slots in wider heads", Heads: 4, KVHeads: 4, HeadSize: 256, Window: 45, HomeHeadSize: 512, FP8KV: true, Rows: 19, ContextTokens: 140},
	}
	for i := range shapes {
		s := &shapes[i]
		s.Hidden, s.Intermediate, s.Vocab = 144, 48, 70
	}
	return shapes
}
