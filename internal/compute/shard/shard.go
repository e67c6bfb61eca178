// Package shard turns a model's program into one rank's part of it. It knows operations, and no architecture.
//
// Heads and the columns within an MLP do not see each other, so each rank computes an equal share of them. That
// decides the rest. The matrix before a share keeps only the rows that the share reads. The matrix after it keeps
// only the columns that multiply it, and gives a partial sum. Partial sums pass through whatever is linear, and
// are reduced when something needs the whole. So a block has one reduction, even with a shared expert.
//
// There are three passes over the operations: trace finds the values and which of them are shares, demand goes
// backwards to find the columns that a rank needs of the others, and rewrite makes the rank's operations.
//
// An operation that this package does not know runs whole on each rank, as a norm does. A tensor that is used
// whole keeps its number.
package shard

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"radish/internal/compute/program"
	"radish/internal/compute/weight"
)

// MaxRanks bounds a Size.
const MaxRanks = 64

// Size says how a model is divided.
type Size struct {
	Ranks int
	// ExpertRanks divides Ranks. The experts form so many sets, and the ranks that have one set divide the
	// columns of its experts. 0 stands for 1.
	ExpertRanks int
}

// String gives the flags that choose the size.
func (s Size) String() string {
	if s.ExpertRanks > 1 {
		return fmt.Sprintf("--tp-size %d with --ep-size %d", s.Ranks, s.ExpertRanks)
	}
	return fmt.Sprintf("--tp-size %d", s.Ranks)
}

// Divider makes one rank's parts of programs. Weights that the programs share, their parts share too.
type Divider struct {
	index int
	cuts  map[cutKey]weight.Weight
}

// NewDivider returns the divider of the rank with that index.
func NewDivider(index int) *Divider { return &Divider{index: index, cuts: map[cutKey]weight.Weight{}} }

// Divide returns the rank's part of a valid program, which for one rank is the program itself. It changes
// nothing of the program, and reads no weights. Check gives better errors.
func (d *Divider) Divide(whole *program.Program, size Size) (*program.Program, error) {
	if size.Ranks <= 1 {
		return whole, nil
	}
	size.ExpertRanks = max(1, size.ExpertRanks)
	if size.Ranks%size.ExpertRanks != 0 {
		return nil, fmt.Errorf("%d ranks cannot form %d equal sets", size.Ranks, size.ExpertRanks)
	}
	r := newRewriter(d, whole, size)
	if r.err != nil {
		return nil, r.err
	}
	nodes := trace(whole)
	r.demand(nodes)
	r.rewrite(nodes)
	if r.err != nil {
		return nil, r.err
	}
	return r.part, r.part.Validate()
}

// Check refuses a size that does not divide a program into parts that pass a device's check. Its error
// is one line that names the sizes that do.
func Check(whole *program.Program, size Size, check func(*program.Program) error) error {
	if err := whole.Validate(); err != nil {
		return err
	}
	try := func(size Size) error {
		part, err := NewDivider(size.Ranks-1).Divide(whole, size)
		if err != nil {
			return err
		}
		return check(part)
	}
	err := try(size)
	if err == nil {
		return nil
	}
	working := workingSizes(whole, size, try)
	if len(working) == 0 {
		return cmp.Or(check(whole), err)
	}
	// The remedy of a device's check is another model.
	cause, _, _ := strings.Cut(err.Error(), "; ")
	return fmt.Errorf("%v cannot divide this model: %s; use --tp-size %s", size, cause, either(working))
}

// workingSizes describes each number of ranks that works, with the --ep-size that it needs, if any.
func workingSizes(whole *program.Program, refused Size, try func(Size) error) (working []string) {
	hasExperts := slices.ContainsFunc(whole.Ops, func(op program.Op) bool {
		_, isExperts := op.(*program.Experts)
		return isExperts
	})
	for ranks := 1; ranks <= MaxRanks; ranks++ {
		if ranks != refused.Ranks && try(Size{Ranks: ranks}) == nil {
			working = append(working, strconv.Itoa(ranks))
			continue
		}
		var expertSizes []string
		for sets := 1; hasExperts && sets <= ranks; sets++ {
			if ranks%sets == 0 && try(Size{ranks, sets}) == nil {
				expertSizes = append(expertSizes, strconv.Itoa(sets))
			}
		}
		if expertSizes != nil {
			working = append(working, fmt.Sprintf("%d (with --ep-size %s)", ranks, either(expertSizes)))
		}
	}
	return working
}

func either(choices []string) string {
	last := len(choices) - 1
	if last == 0 {
		return choices[0]
	}
	return strings.Join(choices[:last], ", ") + " or " + choices[last]
}
