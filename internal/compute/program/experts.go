package program

import (
	"cmp"
	"errors"
	"fmt"

	"radish/internal/compute/weight"
)

// Experts is a mixture of experts. Each row goes through the few MLPs that its routing chooses, and
// Dst gets the weighted sum of their outputs, added up from the first choice to the last. No row is ever dropped.
type Experts struct {
	// Dst may be Src or RouterSrc.
	Dst, Src Tensor
	// Router turns RouterSrc into a logit for each expert.
	RouterSrc Tensor
	Router    *weight.Matrix
	Routing   Routing

	// If GateUp is not gated, SquaredReLU takes the place of Activation.
	GateUp, Down *weight.Stack
	Activation   Activation
	// Adds starts the sum from what Dst holds, such as the output of a shared expert.
	Adds bool
	// The stacks of a rank may hold only some of the router's experts: those from FirstExpert on. Rows
	// choose and weigh among all experts as usual, and the sum leaves out the choices of the others.
	// A row with no choice here gets zeros, or with Adds keeps what it has.
	FirstExpert int
}

// Routing is the rule by which a row's logits choose and weigh experts. Ties go to the lower index.
type Routing struct {
	// Top is how many experts a row uses: those with the best scores.
	Top int
	// Sigmoid makes each score the sigmoid of its logit. Otherwise the scores are the softmax of all.
	Sigmoid bool
	// Bias is nil, or is added to the sigmoids for the choice alone.
	Bias *weight.Vector
	// If Groups is above 1, the experts form so many equal groups, and only the best TopGroups of those
	// are chosen from. A group counts as the sum of its two best sigmoids.
	Groups, TopGroups int

	// A weight is the chosen expert's score. Renormalises divides it by the sum of the chosen scores.
	// Scale then multiplies it, and so does its entry of ExpertScales, unless that is nil.
	Renormalises bool
	Scale        Factor
	ExpertScales *weight.Vector
}

// LeastScoreSum is added to the sum that Renormalises divides by, since sigmoids may all be 0.
const LeastScoreSum = 1e-20

// Name implements Op.
func (*Experts) Name() string { return "Experts" }

// Count returns the number of experts that a row chooses from.
func (o *Experts) Count() int { return o.Router.Rows() }

// Held returns the number of experts in the stacks.
func (o *Experts) Held() int { return len(o.GateUp.Matrices) }

// Width returns the number of activations within an expert.
func (o *Experts) Width() int { return o.Down.First().Cols() }

// Operands implements Op.
func (o *Experts) Operands() Operands {
	operands := Operands{
		Reads: []Tensor{o.Src, o.RouterSrc}, Writes: []Tensor{o.Dst},
		Weights: append(vectors(o.Routing.Bias, o.Routing.ExpertScales), o.Router, o.GateUp, o.Down),
	}
	if o.Adds {
		operands.Reads = append(operands.Reads, o.Dst)
	}
	return operands
}

func (o *Experts) validate(p *Program) error {
	gateUp, down := o.GateUp.First(), o.Down.First()
	switch {
	case down.Gated || o.Router.Gated:
		return errors.New("only an expert's first matrix can be gated")
	case len(o.Down.Matrices) != o.Held() || o.Held() != o.Count() && !p.Rank.IsPart():
		return fmt.Errorf("it has %d first and %d second matrices, and a router for %d", o.Held(), len(o.Down.Matrices), o.Count())
	case o.FirstExpert < 0 || o.FirstExpert+o.Held() > o.Count():
		return fmt.Errorf("it cannot hold %d of %d experts from expert %d on", o.Held(), o.Count(), o.FirstExpert)
	case gateUp.Outputs() != down.Cols() || gateUp.Cols() != down.Rows():
		return fmt.Errorf("an expert goes from %d to %d columns, and then from %d to %d", gateUp.Cols(), gateUp.Outputs(), down.Cols(), down.Rows())
	}
	return cmp.Or(o.Routing.validate(o.Count()), p.needCols(gateUp.Cols(), o.Dst, o.Src), p.needCols(o.Router.Cols(), o.RouterSrc))
}

func (r *Routing) validate(experts int) error {
	eligible := experts
	if r.Groups > 1 {
		if experts%r.Groups != 0 || experts < 2*r.Groups || r.TopGroups > r.Groups {
			return fmt.Errorf("it cannot choose %d of %d equal groups of two or more among %d experts", r.TopGroups, r.Groups, experts)
		}
		eligible = experts / r.Groups * r.TopGroups
	}
	switch {
	case r.Top < 1 || r.Top > eligible:
		return fmt.Errorf("it cannot choose %d of %d experts", r.Top, eligible)
	case !r.Sigmoid && (r.Bias != nil || r.Groups > 1):
		return errors.New("only sigmoids can have a bias or groups")
	case r.Bias != nil && r.Bias.Len() != experts, r.ExpertScales != nil && r.ExpertScales.Len() != experts:
		return fmt.Errorf("its routing lacks a bias or a scale for each of %d experts", experts)
	}
	return nil
}
