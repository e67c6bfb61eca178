package replay

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"radish/bench/internal/record"
)

// column is one figure of a result, in the terminal and in the report.
type column struct {
	name string
	cell func(r *result) string
}

func (s *study) columns(serial, hostTier bool) []column {
	list := []column{
		{"policy", policyName},
		{"capacity", capacityName},
		{"hit tokens", func(r *result) string { return grouped(r.HitTokens) }},
		{"hit rate", func(r *result) string { return r.percent(r.HitTokens) }},
	}
	if s.halves {
		list = append(list, column{"1st half", (*result).firstHalfPercent}, column{"2nd half", (*result).secondHalfPercent})
	}
	if s.recorded {
		list = append(list, column{"minus server", func(r *result) string { return fmt.Sprintf("%+d", r.HitTokens-*r.RecordedHitTokens) }})
	}
	if hostTier {
		list = append(list, column{"from host", func(r *result) string { return r.percent(r.HostHitTokens) }})
	}
	if serial {
		list = append(list,
			column{"belady", func(r *result) string { return r.percent(*r.BeladyHitTokens) }},
			column{"unlimited", func(r *result) string { return r.percent(*r.UnlimitedHitTokens) }})
	}
	list = append(list,
		column{"recomputed", func(r *result) string { return grouped(r.RecomputedTokens) }},
		column{"prefill saved", func(r *result) string { return fmt.Sprintf("%.2f%%", r.savedPercent()) }})
	if !serial {
		list = append(list, column{"TTFT ms p50", ttftCell(medianOf)}, column{"p90", ttftCell(func(p *percentiles) float64 { return p.P90 })},
			column{"p99", ttftCell(tailOf)})
	}
	return append(list, column{"policy CPU s", func(r *result) string { return fmt.Sprintf("%.3f", r.PolicyCPUSeconds) }})
}

func medianOf(p *percentiles) float64 { return p.P50 }
func tailOf(p *percentiles) float64   { return p.P99 }

func ttftCell(pick func(*percentiles) float64) func(*result) string {
	return func(r *result) string {
		if r.TTFT == nil {
			return record.Missing
		}
		return record.Number(new(pick(r.TTFT)))
	}
}

func (res *result) share(tokens int64) (percent float64) {
	return 100 * float64(tokens) / float64(max(res.InputTokens, 1))
}

func percent(part, whole int64) string {
	return fmt.Sprintf("%.2f%%", 100*float64(part)/float64(max(whole, 1)))
}

func (res *result) percent(tokens int64) string { return percent(tokens, res.InputTokens) }

func (res *result) firstHalfHits() int64 { return res.HitTokens - res.SecondHalfHitTokens }

func (res *result) firstHalfPercent() string {
	return percent(res.firstHalfHits(), res.InputTokens-res.SecondHalfInputTokens)
}

func (res *result) secondHalfPercent() string {
	return percent(res.SecondHalfHitTokens, res.SecondHalfInputTokens)
}

func (res *result) savedPercent() float64 {
	if res.PrefillSeconds == 0 {
		return 0
	}
	return 100 * res.PrefillSavedSeconds / res.PrefillSeconds
}

func capacityName(r *result) string {
	if r.CapacityTokens == nil {
		return "unlimited"
	}
	if r.CapacityBytes > 0 {
		return r.capacityLabel
	}
	return grouped(*r.CapacityTokens)
}

// grouped spells a count with commas.
func grouped[T int | int64](n T) string {
	text := strconv.FormatInt(int64(n), 10)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

func (w *workload) summary() string {
	span := w.requests[len(w.requests)-1].at
	return fmt.Sprintf("%s requests over %v, with %s input tokens in blocks of %d", grouped(w.prompts), span.Round(time.Second),
		grouped(w.inputTokens), w.blockTokens)
}

func method(serial bool, cost Cost, model modelSizes) string {
	text := fmt.Sprintf("The full scheduler, on a virtual clock: %v.", cost)
	if serial {
		text = fmt.Sprintf("One request at a time. Prefill costs %g µs a token and %g ns an attended pair.", cost.TokenUs, cost.PairNs)
	}
	if model.SlotBytes > 0 {
		text += " " + model.String()
	}
	return text
}

// printer prints each row when it is known, so its columns' widths are fixed beforehand.
type printer struct {
	out     io.Writer
	columns []column
	widths  []int
}

func newPrinter(out io.Writer, w *study, setups []setup) *printer {
	serial := setups[0].scheduling == nil
	p := &printer{out: out, columns: w.columns(serial, slices.ContainsFunc(setups, func(s setup) bool { return s.hostTokens > 0 }))}
	tokens := len(grouped(w.inputTokens))
	widest := map[string]int{"hit tokens": tokens, "recomputed": tokens, "capacity": len("unlimited")}
	for _, s := range setups {
		widest["policy"] = max(widest["policy"], len(s.label()))
		widest["capacity"] = max(widest["capacity"], len(grouped(s.capacityTokens)), len(s.capacityLabel))
	}
	for _, c := range p.columns {
		p.widths = append(p.widths, max(len(c.name), widest[c.name], 7))
	}
	fmt.Fprintf(out, "%s: %s.\n%s\n\n", record.Plain(w.name), w.summary(), method(serial, setups[0].cost, setups[0].model))
	p.print(func(c column) string { return c.name })
	return p
}

func (p *printer) row(r *result) { p.print(func(c column) string { return c.cell(r) }) }

func (p *printer) print(text func(column) string) {
	var line strings.Builder
	fmt.Fprintf(&line, "%-*s", p.widths[0], text(p.columns[0]))
	for i := 1; i < len(p.columns); i++ {
		fmt.Fprintf(&line, "  %*s", p.widths[i], text(p.columns[i]))
	}
	fmt.Fprintln(p.out, line.String())
}

func (s *study) printFindings(out io.Writer) {
	if len(s.group(policyName)) == 1 {
		return
	}
	fmt.Fprintln(out)
	for _, f := range s.findings() {
		fmt.Fprintln(out, record.Plain(f.String()))
	}
}

// warnings says what could mislead a reader of the table.
func (s *study) warnings() (warnings []string) {
	add := func(format string, args ...any) {
		if text := fmt.Sprintf(format, args...); !slices.Contains(warnings, text) {
			warnings = append(warnings, text)
		}
	}
	for _, o := range s.outcomes {
		if o.RecordedHitTokens != nil {
			add("%s", o.aboutTheServer())
		}
		if o.narrowed {
			add("More than %s tokens were waiting at once, and the queue's order chose among the oldest of them only. "+
				"With --max-queued-tokens unlimited it sees them all, for 4 bytes a token.", grouped(o.Scheduler.MaxQueuedTokens))
		}
		if o.Oversized > 0 {
			fate := "The server would refuse them, so they count as misses, and towards no TTFT."
			if o.Serial {
				fate = "Only their beginnings are cached."
			}
			pool := "a capacity of " + o.capacityLabel
			if o.Policy == sglangName {
				pool = "the KV pool that sglang makes of " + pool
			}
			add("%s of the requests are longer than %s. %s", grouped(o.Oversized), pool, fate)
		}
		if o.BadVictims > 0 {
			add("%s named a node that could not be evicted, and the tree chose another in its place.", o.policyLabel)
		}
		if o.TTFT != nil && o.TTFT.P50 > overloadedMs {
			add("At a capacity of %s most requests wait over a minute: the modelled device cannot keep up. Raise --time-scale, or lower the --cost flags.",
				o.capacityLabel)
		}
	}
	return warnings
}

// aboutTheServer says what the server of a recording hit, and by how much a replay with its settings may differ.
func (res *result) aboutTheServer() string {
	hits, partial := *res.RecordedHitTokens, *res.RecordedPartialHitTokens
	text := fmt.Sprintf("The server that recorded this trace hit %s tokens (%s).", grouped(hits), res.percent(hits))
	if partial == 0 {
		return text
	}
	return text + fmt.Sprintf(" Its pages were smaller than the recording's blocks of %d tokens, and %s of its hits (%.2f points) lie in "+
		"blocks that matched only in part. With the server's settings, a replay is short by exactly that while requests come one at a time "+
		"and nothing is evicted, and by about that otherwise. To replay exactly, record with a --record-trace-block-size of one page.",
		res.BlockSize, grouped(partial), res.share(partial))
}

const overloadedMs = 60_000
