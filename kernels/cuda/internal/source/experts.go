package source

import (
	"radish/internal/compute/program"
	"radish/internal/nvidia"
)

// RouteRows is how many rows a block of route takes. If one block takes them all, it sorts them too.
const RouteRows = 32

// Experts is the kernels around the grouped products of a mixture of experts.
type Experts struct{ Route, Sort, Reorder, Combine *nvidia.Kernel }

// Experts loads them for so many experts.
func (l *Library) Experts(count int, r *program.Routing) (k Experts, err error) {
	constants := defines{
		"EXPERTS": count, "TOP": r.Top, "GROUPS": max(1, r.Groups), "TOP_GROUPS": max(1, r.TopGroups),
		"SIGMOID": int(Bit(r.Sigmoid)), "RENORMALISES": int(Bit(r.Renormalises)),
	}
	err = l.load("experts.cu", constants,
		request{&k.Route, "route", 32 * RouteRows, 0},
		request{&k.Sort, "sort_routes", 32 * RouteRows, 0},
		request{&k.Reorder, "reorder_inputs", 256, 0},
		request{&k.Combine, "combine_experts", 256, 0})
	return k, err
}

// RouteArgs is the argument of route and sort_routes.
type RouteArgs struct {
	Rows, Logits, Bias, ExpertScales          nvidia.Ptr
	Experts, Weights, Places, Sources, Groups nvidia.Ptr
	LogitStride, GroupRows, GroupCount        int32
	Scale                                     float32
	FirstExpert, Held                         int32
}

// ReorderArgs is the argument of reorder_inputs.
type ReorderArgs struct {
	Rows, Experts, Places, Orders, To, From nvidia.Ptr
	Columns, ByPlace                        int32
}

// CombineArgs is the argument of combine_experts.
type CombineArgs struct {
	Rows, Places, Weights, To, From nvidia.Ptr
	RowQuads, Adds                  int32
}
