package cuda

import (
	"radish/internal/compute/program"
	"radish/internal/nvidia"
	"radish/kernels/cuda/internal/source"
)

// A mixture of experts routes on the device, so no launch depends on the routing, and one graph serves any.
// cu/experts.cu explains choices and places.

// experts is what an Experts operation needs beyond its router's product.
type experts struct {
	kernels      source.Experts
	gateUp, down product
	// activate follows a first matrix that is not gated.
	activate *nvidia.Kernel
}

func (d *device) compileExperts(o *program.Experts) (*experts, error) {
	kernels, err := d.library.Experts(o.Count(), &o.Routing)
	compiled := &experts{kernels: kernels, gateUp: d.productOf(o.GateUp, o.Activation), down: d.productOf(o.Down, o.Activation)}
	if err != nil || o.GateUp.First().Gated {
		return compiled, err
	}
	pointwise, err := d.library.Pointwise()
	compiled.activate = pointwise.Apply
	return compiled, err
}

// expertBuffers are shared by all layers.
type expertBuffers struct {
	logits nvidia.Ptr
	// chosen, weights and places have an entry for each choice, and sources has one for each place.
	chosen, weights, places, sources nvidia.Ptr
	groups                           nvidia.Ptr
	// These have a row for each place. reordered exists only if a stack has orders.
	activations, outputs, reordered nvidia.Ptr
}

func newExpertBuffers(a allocator, p *program.Program, maxRows int) (b expertBuffers) {
	var count, top, hidden, width, reorderedCols int
	for _, op := range p.Ops {
		o, isExperts := op.(*program.Experts)
		if !isExperts {
			continue
		}
		count = max(count, o.Count())
		top = max(top, o.Routing.Top)
		hidden = max(hidden, p.Cols(o.Dst))
		width = max(width, o.Width())
		if o.GateUp.Orders != nil || o.Down.Orders != nil {
			reorderedCols = max(hidden, width)
		}
	}
	if count == 0 {
		return b
	}
	choices := maxRows * top
	b.logits = a.Alloc(maxRows * roundUp(count, octet) * 4)
	for _, list := range []*nvidia.Ptr{&b.chosen, &b.weights, &b.places, &b.sources} {
		*list = a.Alloc(choices * wordBytes)
	}
	b.groups = a.Alloc(choices * nvidia.SizeOf[source.RowGroup]())
	b.activations = a.Alloc(choices * 2 * width)
	b.outputs = a.Alloc(choices * 2 * hidden)
	if reorderedCols > 0 {
		b.reordered = a.Alloc(choices * 2 * reorderedCols)
	}
	return b
}

// mostGroups bounds the groups of any routing. Each expert that is used has one, and one more for each
// full group that its other choices can fill.
func mostGroups(choices, experts, groupRows int) int {
	used := min(choices, experts)
	return used + (choices-used)/groupRows
}

func (e *engine) queueExperts(o *op, given *program.Experts, s *shape, narrow bool, rows int, realRows nvidia.Ptr) {
	b, k, routing := &e.experts, o.experts.kernels, &given.Routing
	gateUp, down := &o.experts.gateUp, &o.experts.down
	routerSrc, src := e.input(given.RouterSrc, s, narrow), e.input(given.Src, s, narrow)
	choices := rows * routing.Top
	// Twice the mean lets most experts have one group, and so be read once.
	usualRows := min(rows, divideUp(2*choices, given.Count()))
	groupRows := min(gateUp.plan.GroupRows(usualRows), down.plan.GroupRows(usualRows))
	groups := mostGroups(rows*min(routing.Top, given.Held()), given.Held(), groupRows)

	o.plan.Run(e.operands(&o.product, b.logits, routerSrc), rows)
	route := source.RouteArgs{
		Rows: realRows, Logits: b.logits, Bias: e.device.vectors[routing.Bias], ExpertScales: e.device.vectors[routing.ExpertScales],
		Experts: b.chosen, Weights: b.weights, Places: b.places, Sources: b.sources, Groups: b.groups,
		LogitStride: int32(o.matrix.storedRows), GroupRows: int32(groupRows), GroupCount: int32(groups), Scale: routing.Scale.Value(),
		FirstExpert: int32(given.FirstExpert), Held: int32(given.Held()),
	}
	nvidia.Launch(e.stream, k.Route, line(divideUp(rows, source.RouteRows)), route)
	if rows > source.RouteRows {
		nvidia.Launch(e.stream, k.Sort, line(1), route)
	}

	// multiply takes x by place if sources is 0.
	multiply := func(p *product, y, x, sources nvidia.Ptr) {
		if m := p.matrix; m.orders != 0 {
			nvidia.Launch(e.stream, k.Reorder, nvidia.Grid{X: choices, Y: divideUp(m.Cols(), k.Reorder.Threads)}, source.ReorderArgs{
				Rows: realRows, Experts: b.chosen, Places: b.places, Orders: m.orders, To: b.reordered, From: x,
				Columns: int32(m.Cols()), ByPlace: source.Bit(sources == 0),
			})
			x, sources = b.reordered, 0
		}
		p.plan.RunGroups(e.operands(p, y, x), usualRows, b.groups, groups, sources)
	}
	multiply(gateUp, b.activations, src, b.sources)
	if k := o.experts.activate; k != nil {
		quads := int32(given.Width() / 4)
		e.queuePointwise(k, choices, source.PointwiseArgs{To: b.activations, From: b.activations, Quads: quads, FromStride: quads, Function: program.SquaredReLU})
	}
	multiply(down, b.outputs, b.activations, 0)

	quads := e.tensors[given.Dst].rowBytes / quadBytes
	nvidia.Launch(e.stream, k.Combine, nvidia.Grid{X: rows, Y: divideUp(quads, k.Combine.Threads)}, source.CombineArgs{
		Rows: realRows, Places: b.places, Weights: b.weights, To: e.target(given.Dst, given.Adds, s, narrow), From: b.outputs,
		RowQuads: int32(quads), Adds: source.Bit(given.Adds),
	})
}
