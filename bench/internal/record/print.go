package record

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"radish/bench/internal/stats"
)

// Missing is shown for a null.
const Missing = "n/a"

// Number spells v to a precision that suits its size.
func Number(v *float64) string {
	if v == nil {
		return Missing
	}
	decimals := 2
	if size := max(*v, -*v); size >= 1000 {
		decimals = 0
	} else if size >= 10 {
		decimals = 1
	}
	return strconv.FormatFloat(*v, 'f', decimals, 64)
}

// Ratio spells a over b. It divides them as Number spells them, so that a reader gets the same ratio.
func Ratio(a, b float64) string {
	top, _ := strconv.ParseFloat(Number(&a), 64)
	bottom, _ := strconv.ParseFloat(Number(&b), 64)
	if bottom == 0 {
		return Missing
	}
	return fmt.Sprintf("%.2fx", top/bottom)
}

// Reported spells something that a server may not have told.
func Reported(text *string) string {
	if text == nil {
		return "not reported"
	}
	return *text
}

// List joins items as a sentence does: "a, b and c".
func List(items []string) string {
	last := len(items) - 1
	if last < 1 {
		return strings.Join(items, "")
	}
	return strings.Join(items[:last], ", ") + " and " + items[last]
}

// Percent spells a share.
func Percent(v *float64) string {
	if v == nil {
		return Missing
	}
	return fmt.Sprintf("%.1f%%", 100**v)
}

// Count spells n.
func Count(n *int) string {
	if n == nil {
		return Missing
	}
	return strconv.Itoa(*n)
}

// Plain makes text from a file or a server safe for one cell of a terminal.
func Plain(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, text)
}

// Protocol names the cache protocol with its share.
func (r *Record) Protocol() string {
	switch r.CacheProtocol {
	case "":
		return "unknown"
	case Primed:
		return Primed + " " + Percent(r.PrimedShare)
	}
	return r.CacheProtocol
}

// Print writes the table that ends a run.
func (r *Record) Print(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	defer w.Flush()
	row := func(label, format string, args ...any) {
		fmt.Fprintf(w, "%s\t%s\n", label, Plain(fmt.Sprintf(format, args...)))
	}
	row("Server", "%s at %s, %s", r.Server.Kind, r.Server.URL, r.Server.Model)
	row("Hardware", "%s", Reported(r.Server.Hardware))
	row("Weights commit", "%s", Reported(r.Server.WeightsCommit))
	row("Workload", "%s on backend %s, seed %d", r.Dataset, r.Backend, r.Seed)
	row("Requests", "%d completed and %d failed in %.2f s, %.1f at a time", r.Completed, r.Failed, r.Duration, r.Concurrency)
	row("Tokens", "%d in, %d out", r.InputTokens, r.OutputTokens)
	row("Throughput", "%s output tokens/s, %s input tokens/s, %s requests/s", Number(&r.OutputThroughput), Number(&r.InputThroughput), Number(&r.RequestThroughput))
	if r.AcceptLength != nil {
		row("Speculation", "%.2f tokens a verification", *r.AcceptLength)
	}
	if g := r.Goodput; g != nil {
		row("Goodput", "%s output tokens/s, %s requests/s; %s of requests met the limits", Number(&g.OutputThroughput), Number(&g.RequestThroughput), Percent(&g.Share))
	}
	if a := r.Accuracy; a != nil {
		row("Accuracy", "%s: %d of %d, %d-shot", Percent(&a.Score), a.Correct, a.Questions, a.Shots)
	}
	planned := ""
	if r.Planned != nil {
		planned = fmt.Sprintf(" (planned %d to %d)", r.Planned.Min, r.Planned.Max)
	}
	flushed := map[bool]string{true: "flushed", false: "not flushed"}[r.FlushedCache]
	row("Cache", "%s, %s: hit rate %s, %s cached tokens%s", r.Protocol(), flushed, Percent(r.CacheHitRate), Count(r.CachedTokens), planned)
	if tiers := r.CacheReport; tiers != nil && tiers.StorageTokens != nil {
		row("Hits by tier", "%s on the device, %s on the host, %s in storage", Count(tiers.DeviceTokens), Count(tiers.HostTokens), Count(tiers.StorageTokens))
	}
	row("Retractions", "%s", Count(r.Retractions))
	w.Flush()

	r.printTables(out)
	fmt.Fprintln(out)
	for _, notice := range r.Notices {
		row("Note", "%s", notice)
	}
	row("Repeat with", "%s", r.Command)
	row("Result", "%s", strings.ToUpper(r.Verdict()))
	for _, reason := range r.InvalidReasons {
		row("  because", "%s", reason)
	}
}

func (r *Record) printTables(out io.Writer) {
	w := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	defer w.Flush()
	row := func(cells ...string) { fmt.Fprintln(w, strings.Join(cells, "\t")+"\t") }
	latency := func(name string, s stats.Summary) {
		row(name, Number(s.Mean), Number(s.Median), Number(s.P90), Number(s.P95), Number(s.P99))
	}
	row("\nms", "mean", "median", "p90", "p95", "p99")
	latency("TTFT", stats.Summary(r.TTFT))
	latency("TPOT", stats.Summary(r.TPOT))
	latency("ITL", stats.Summary(r.ITL))
	latency("End to end", stats.Summary(r.E2E))
	if r.Turns != nil {
		row("\nTurn", "requests", "mean input", "hit rate", "median TTFT ms", "p99 TTFT ms")
	}
	for _, t := range r.Turns {
		row(Count(&t.Turn), Count(&t.Completed), Count(new(t.InputTokens/max(t.Completed, 1))), Percent(t.CacheHitRate), Number(t.Median), Number(t.P99))
	}
	if r.LongContext != nil {
		row("\nInput", "cached", "prefill ms", "decode ms", "prefill tokens/s", "by stream", "decode tokens/s", "by stream", "agree")
	}
	for _, p := range r.LongContext {
		row(Count(&p.InputTokens), Count(p.CachedTokens), Number(&p.PrefillMS), Number(&p.DecodeMS), Number(&p.PrefillRate), Number(p.StreamPrefillRate),
			Number(p.DecodeRate), Number(p.StreamDecodeRate), map[bool]string{true: "yes", false: "NO"}[p.Agrees])
	}
}
