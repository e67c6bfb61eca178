package gemm

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// Cost returns the measured time of a bucket, and that of its fastest candidate whatever its bits.
// Both are 0 if it was not measured.
func (p *Plan) Cost(bucket int) (chosen, fastest time.Duration) {
	for i, c := range p.free {
		if c.bucket == bucket {
			return p.choices[i].Time, c.Time
		}
	}
	return 0, 0
}

// String says which kernel serves which rows.
func (p *Plan) String() string {
	var text string
	for i, c := range p.choices {
		if i == len(p.choices)-1 {
			text += c.Method.String()
		} else if c.Method.String() != p.choices[i+1].Method.String() {
			text += fmt.Sprintf("%s up to %d rows, then ", c.Method, c.bucket)
		}
	}
	if p.free == nil {
		text += " (not timed)"
	}
	return text
}

// Arithmetic is equal for plans that give equal bits with the same kernels. All tiles do, and cuBLASLt's
// algorithms are told apart by their probes.
func (p *Plan) Arithmetic() string {
	shape := fmt.Sprintf("%#v", p.shape)
	switch {
	case p.planner.Nondeterministic:
		return shape + " in any order"
	case slices.ContainsFunc(p.choices, func(c choice) bool { return c.Method.isOwn() }):
		return shape + " as the tiles do"
	}
	return fmt.Sprintf("%s by cuBLASLt %s, with the probe %s", shape, p.planner.Lt.Version, p.choices[0].Bits)
}

// acceptableLoss is the share of a product's time that equal bits may cost without a warning.
const acceptableLoss = 0.10

// worstLoss returns the bucket at which equal bits cost the most, and that cost as a share.
func (p *Plan) worstLoss() (bucket int, loss float64) {
	for _, c := range p.free {
		chosen, fastest := p.Cost(c.bucket)
		if share := float64(chosen-fastest) / float64(fastest); share > loss {
			bucket, loss = c.bucket, share
		}
	}
	return bucket, loss
}

// Warnings says which of some plans are slower than the card allows, and why.
func (p *Planner) Warnings(plans []*Plan) (warnings []string) {
	cutShort := map[string][]string{}
	var losses []string
	for _, plan := range plans {
		if plan.cutShort != "" {
			cutShort[plan.cutShort] = append(cutShort[plan.cutShort], plan.shape.String())
		} else if bucket, loss := plan.worstLoss(); loss > acceptableLoss {
			losses = append(losses, fmt.Sprintf("%v by %.0f%% at %d rows", plan.shape, 100*loss, bucket))
		}
	}
	for _, reason := range slices.Sorted(maps.Keys(cutShort)) {
		warnings = append(warnings, fmt.Sprintf(
			"The timing of some matrix products (%s) was cut short, because %s, so they may be slow. "+
				"Every start keeps that choice, so that the bits hold. To time them again, empty the kernel cache: %s.",
			strings.Join(cutShort[reason], ", "), reason, p.Library.Cache))
	}
	if losses != nil {
		warnings = append(warnings, fmt.Sprintf(
			"Equal bits in every batch slow some matrix products by more than %.0f%%: %s. "+
				"--allow-nondeterministic takes the fastest instead, and `radish doctor --bench` shows the cost for a whole step.",
			100*acceptableLoss, strings.Join(losses, ", ")))
	}
	return warnings
}
