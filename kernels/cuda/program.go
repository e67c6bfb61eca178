package cuda

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"radish/internal/compute"
	"radish/internal/compute/program"
	"radish/internal/compute/weight"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/gemm"
	"radish/kernels/cuda/internal/packed"
	"radish/kernels/cuda/internal/source"
)

// op is an operation with what it needs on this device.
type op struct {
	program.Op
	// product is that of a Linear, a HeadLinear or a Logits, or the router's of an Experts.
	product
	// kernels is set for an embedding or a norm, and experts for an Experts.
	kernels source.Residual
	experts *experts
	// pointwise is set for a Pointwise, a GatedNorm and a Tap.
	pointwise source.Pointwise
	// foldable is set for a StoreKV and the Attend after it, if decode can do both.
	foldable *program.StoreKV
	// packedEmbed replaces kernels.Embed for a quantised table.
	packedEmbed *nvidia.Kernel
}

// product is a matrix, or a stack, with the way to multiply by it.
type product struct {
	matrix *matrix
	shape  gemm.Shape
	plan   *gemm.Plan
	// isUntimed keeps it to Radish's own kernel.
	isUntimed bool
	// mostRows is 0, or bounds the rows that the plan is prepared for.
	mostRows int
}

// compiled is a checked list of operations.
type compiled struct {
	ops []op
	// From ops[narrowFrom] on only output rows matter, and no row depends on another.
	narrowFrom int
	// head is the closing Logits, if there is one. It is not among ops.
	head *op
	exchange
	// stores is nil, or has the operations before EndOfStores.
	stores *compiled
}

func (sizer) Check(p *program.Program) error {
	if err := compute.Check(p); err != nil {
		return err
	}
	if len(p.Attentions) == 0 {
		return errors.New("CUDA cannot run a program without attention")
	}
	for _, a := range p.Attentions {
		if a.Group() > source.PrefillQueries {
			return fmt.Errorf("operation Attend cannot run on CUDA with %v, since at most %d can share a KV head; use --device cpu", a, source.PrefillQueries)
		}
	}
	for i, t := range p.Tensors {
		if t.Residual && t.Cols%octet != 0 {
			return fmt.Errorf("tensor %d is a residual of %d columns, and needs a multiple of %d", i, t.Cols, octet)
		}
	}
	for _, o := range p.Ops {
		if err := cmp.Or(checkOperands(p, o), checkCollective(p, o)); err != nil {
			return fmt.Errorf("operation %s cannot run on CUDA: %w", o.Name(), err)
		}
	}
	return nil
}

func (d *device) InputRounding(format weight.Format) float64 {
	if d.library.PackedFormat(format).FP8Inputs {
		return 0x1p-8 // Half of the second term's last place.
	}
	return 0
}

func checkOperands(p *program.Program, o program.Op) error {
	operands := o.Operands()
	for _, w := range operands.Weights {
		if err := checkWeight(w); err != nil {
			return err
		}
	}
	// A residual is in float32 and all else in 16 bits, so neither can stand for the other.
	if _, takesEither := o.(*program.Reduce); takesEither {
		return nil
	}
	residual, hasResidual := residualOf(o)
	for _, t := range slices.Concat(operands.Reads, operands.Writes) {
		if want := hasResidual && t == residual; p.Tensors[t].Residual != want {
			return fmt.Errorf("tensor %d should have Residual set to %t", t, want)
		}
	}
	return nil
}

func residualOf(o program.Op) (program.Tensor, bool) {
	switch o := o.(type) {
	case *program.Embed:
		return o.Residual, true
	case *program.Norm:
		return o.Residual, true
	case *program.AddNorm:
		return o.Residual, true
	case *program.Tap:
		return o.Residual, true
	}
	return 0, false
}

// checkLoaded is Check for a program that is about to run.
func (d *device) checkLoaded(p *program.Program) error {
	if err := d.Check(p); err != nil {
		return err
	}
	for _, o := range p.Ops {
		for _, w := range o.Operands().Weights {
			if !d.isLoaded(w) {
				return fmt.Errorf("a weight of %s has not been loaded", o.Name())
			}
		}
	}
	return nil
}

// planSource is gemm.Planner's Timed or Untimed.
type planSource func(gemm.Shape, []gemm.Operands) (*gemm.Plan, error)

// compile finds or makes the kernels and plans of a program that has passed checkLoaded.
func (d *device) compile(p *program.Program, planOf planSource) (*compiled, error) {
	c := &compiled{}
	outputRowsOnly := false
	for _, given := range p.Ops {
		o, err := d.compileOp(p, given)
		if err != nil {
			return nil, err
		}
		switch given := given.(type) {
		case *program.OutputRowsOnly:
			outputRowsOnly = true
		case *program.Logits:
			c.head = &o
		case *program.Import:
			c.imports = given
		case *program.Export:
			c.exports = given
		case *program.EndOfStores:
			c.endStores()
		case *program.HiddenStates: // It needs no kernel of its own.
		default:
			c.ops = append(c.ops, o)
			if !outputRowsOnly || usesPositions(given) {
				c.narrowFrom = len(c.ops)
			}
		}
	}
	c.foldStores()
	return c, c.planProducts(planOf, d.planner.Untimed)
}

// usesPositions reports whether an operation finds its rows' tokens or slots by their places in the batch.
func usesPositions(o program.Op) bool {
	_, embeds := o.(*program.Embed)
	operands := o.Operands()
	return embeds || operands.Attention != nil || operands.Recurrence != nil
}

func (d *device) compileOp(p *program.Program, given program.Op) (o op, err error) {
	o.Op = given
	if norm, isInner := given.(*program.InnerNorm); isInner {
		o.kernels, err = d.library.Residual(norm.Weight.Len())
	} else if residual, ok := residualOf(given); ok {
		o.kernels, err = d.library.Residual(p.Cols(residual))
	}
	switch given := given.(type) {
	case *program.Linear:
		o.product = d.productOf(given.Matrix, given.Activation)
	case *program.HeadLinear:
		o.product = d.productOf(given.Heads, program.Activation{})
	case *program.Logits:
		o.product = d.productOf(given.Head, program.Activation{})
		o.shape.Ending = source.Float32
		o.mostRows = logitRows
	case *program.Experts:
		o.product = d.productOf(given.Router, program.Activation{})
		o.shape.Ending = source.Float32
		o.isUntimed = true // Timed plans in float32 take only a few rows.
		o.experts, err = d.compileExperts(given)
	case *program.Pointwise, *program.GatedNorm, *program.Tap:
		o.pointwise, err = d.library.Pointwise()
	case *program.Embed:
		if layout := packed.LayoutOf(given.Table.Format()); layout.IsQuantised() && err == nil {
			o.packedEmbed, err = d.library.PackedEmbed(layout)
		}
	}
	return o, err
}

func (d *device) productOf(w weight.Weight, activation program.Activation) product {
	m := d.matrices[w]
	p := product{matrix: m, shape: gemm.Shape{Outputs: m.storedRows, Inputs: m.Cols(), Bias: m.bias != 0, Packed: d.library.PackedFormat(m.Format())}}
	if m.Gated {
		p.shape.Ending = source.Gated
		p.shape.Activation = activation
	}
	if _, isStack := w.(*weight.Stack); isStack {
		p.shape.Grouped = true
		p.shape.Packed.FP8Inputs = false // A grouped product reads its rows where they lie.
		p.isUntimed = true
		p.mostRows = gemm.MaxGroupRows
	}
	return p
}

// planProducts gives the planner all matrices of a shape together, so that it can time them from memory
// and not from the cache.
func (c *compiled) planProducts(planOf, untimed planSource) (err error) {
	weights := map[gemm.Shape][]gemm.Operands{}
	for p := range c.products {
		weights[p.shape] = append(weights[p.shape], p.weights())
	}
	for p := range c.products {
		if p.isUntimed {
			p.plan, err = untimed(p.shape, nil)
		} else {
			p.plan, err = planOf(p.shape, weights[p.shape])
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// plans lists the products' plans, each once.
func (c *compiled) plans() (plans []*gemm.Plan) {
	for o := range c.products {
		if !slices.Contains(plans, o.plan) {
			plans = append(plans, o.plan)
		}
	}
	return plans
}

// products yields all of them, in the order in which they run.
func (c *compiled) products(yield func(*product) bool) {
	if c.stores != nil {
		for p := range c.stores.products {
			if !yield(p) {
				return
			}
		}
	}
	for i := range c.ops {
		o := &c.ops[i]
		if o.matrix != nil && !yield(&o.product) {
			return
		}
		if o.experts != nil && (!yield(&o.experts.gateUp) || !yield(&o.experts.down)) {
			return
		}
	}
	if c.head != nil {
		yield(&c.head.product)
	}
}

func (p *product) weights() gemm.Operands {
	return gemm.Operands{W: p.matrix.weights, Bias: p.matrix.bias}
}

// rowsUpTo returns the most rows that the plan is asked for, in steps of up to maxRows.
func (p *product) rowsUpTo(maxRows int) int { return min(maxRows, cmp.Or(p.mostRows, maxRows)) }
