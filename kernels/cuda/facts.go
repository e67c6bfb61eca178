package cuda

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"radish/kernels"
	"radish/kernels/cuda/internal/gemm"
)

func (e *engine) Facts() []kernels.Fact {
	library := e.device.library
	facts := []kernels.Fact{
		fact("kernels", "%d modules compiled in %.1f s and %d read from the cache; products timed in %.1f s",
			library.Compiled, library.CompileTime.Seconds(), library.Cached, e.device.planner.TuneTime.Seconds()),
		fact("kernel cache", "%s", library.Cache),
		fact("register spills", "%s", e.spills()),
		fact("decode graphs", "%s", e.graphReport()),
		fact("prefill graphs", "%s", e.prefillGraphReport()),
		fact("cost of equal bits", "%s", e.costReport()),
	}
	if verify := e.graphs.verify; len(verify) > 0 {
		facts = append(facts, fact("verification graphs", "%d, for steps of up to %d rows", len(verify), verify[len(verify)-1].rows))
	}
	if nccl := e.device.nccl; nccl != nil {
		facts = append(facts, fact("NCCL", "%s (%s)", nccl.Version, nccl.Path))
	}
	seen := map[*gemm.Plan]bool{}
	for o := range e.compiled.products {
		if !seen[o.plan] {
			seen[o.plan] = true
			facts = append(facts, fact(fmt.Sprintf("product %d x %d", o.matrix.Rows(), o.matrix.Cols()), "%s", o.plan))
		}
	}
	return facts
}

func (e *engine) spills() string {
	var spilling []string
	for _, k := range e.device.library.Loaded() {
		if k.LocalBytes > 0 {
			spilling = append(spilling, fmt.Sprintf("%s (%d bytes a thread)", k.Name, k.LocalBytes))
		}
	}
	if spilling == nil {
		return "none"
	}
	return strings.Join(spilling, ", ")
}

func (e *engine) noGraphsReport() string {
	if slices.Contains(e.device.postponed, e) {
		return "on, and captured by all ranks at their first step"
	}
	return "off"
}

func (e *engine) graphReport() string {
	decode := e.graphs.decode
	if len(decode) == 0 {
		return e.noGraphsReport()
	}
	layers := 0
	for _, cache := range e.program.Caches {
		layers += cache.Layers
	}
	return fmt.Sprintf("%d, for batches up to %d; %d launches a step at batch 1, for %d layers",
		len(decode), decode[len(decode)-1].rows, decode[0].launches, layers)
}

func (e *engine) prefillGraphReport() string {
	prefill := e.graphs.prefill
	if len(prefill) == 0 {
		return e.noGraphsReport()
	}
	return fmt.Sprintf("%d, for steps of up to %d rows", len(prefill), prefill[len(prefill)-1].rows)
}

// costReport compares the chosen products of the layers with the fastest, at a few sizes.
func (e *engine) costReport() string {
	if e.device.options.AllowNondeterministic {
		return "none is paid: a row's bits may depend on its batch"
	}
	var costs []string
	for _, rows := range []int{8, 32, 128, 512, 4096} {
		var chosen, fastest time.Duration
		for _, o := range e.compiled.ops {
			if o.plan != nil {
				c, f := o.plan.Cost(rows)
				chosen, fastest = chosen+c, fastest+f
			}
		}
		if fastest > 0 {
			costs = append(costs, fmt.Sprintf("%.1f%% at %d rows", 100*float64(chosen-fastest)/float64(fastest), rows))
		}
	}
	if costs == nil {
		return "not measured"
	}
	report := "matrix products take longer by " + strings.Join(costs, ", ")
	if e.device.planner.Crawling() {
		report += " (on a device far slower than any card, so this says nothing of one)"
	}
	return report
}
