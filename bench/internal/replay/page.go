package replay

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"radish/bench/internal/record"
	"radish/bench/internal/report"
)

// page is the HTML report.
func page(studies []*study, command string) report.Page {
	var p report.Page
	if len(studies) > 1 {
		p.Sections = append(p.Sections, report.Section{Heading: "All traces", Paragraphs: []string{overviewCaption(studies)}, Table: overview(studies)})
	}
	var names []string
	source := report.Section{Heading: "What was run", Code: command}
	for _, s := range studies {
		names = append(names, s.name)
		sections := s.sections()
		if len(studies) == 1 {
			p.Subtitle = s.summary()
		} else {
			sections[0].Heading = s.name
			sections[0].Paragraphs = []string{s.summary() + "."}
			for i := 1; i < len(sections); i++ {
				sections[i].Heading += ": " + s.name
			}
		}
		p.Sections = append(p.Sections, sections...)
		source.Paragraphs = append(source.Paragraphs, strings.TrimSpace(fmt.Sprintf("The SHA-256 of %s is %s. %s", s.name, s.checksum, s.credit)))
	}
	p.Title = "Radish replay: " + record.List(names)
	p.Sections = append(p.Sections, source)
	return p
}

// sections begins with the findings.
func (s *study) sections() []report.Section {
	first := s.outcomes[0]
	sections := []report.Section{
		{Findings: s.findings(), Warnings: slices.Concat(s.notices, s.warnings())},
		{Heading: "By capacity", Paragraphs: []string{method(first.Serial, first.Cost, first.Model)}, Plots: s.capacityPlots()},
	}
	if plots := s.evictionPlots(); plots != nil {
		sections = append(sections, report.Section{Heading: "What was evicted", Plots: plots, Paragraphs: []string{
			"Of all the blocks that left the device: how long they had gone unused, and how many a later prompt wanted after all. " +
				"A good policy keeps the second curve low, and late.",
		}})
	}
	return append(sections, report.Section{Heading: "Every replay", Table: s.table()})
}

// group gathers the outcomes that have the same key, in order of appearance.
func (s *study) group(key func(*result) string) (groups [][]outcome) {
	for _, o := range s.outcomes {
		i := slices.IndexFunc(groups, func(g []outcome) bool { return key(g[0].result) == key(o.result) })
		if i < 0 {
			i = len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], o)
	}
	return groups
}

func policyName(r *result) string { return r.policyLabel }

func capacityLabel(r *result) string { return r.capacityLabel }

// mostNamed bounds the runners-up that a finding lists.
const mostNamed = 12

// findings name, for each capacity, the policies with the most hits. Those whose hit rates are equal
// as printed tie. Belady is a bound, and takes no part unless it is alone.
func (s *study) findings() (findings []report.Finding) {
	where := " at "
	hits := func(r *result) int64 { return r.HitTokens }
	rate := func(r *result) string { return r.percent(r.HitTokens) }
	if s.halves {
		where = " in the first half at "
		hits = (*result).firstHalfHits
		rate = (*result).firstHalfPercent
	}
	for _, group := range s.group(capacityLabel) {
		if len(group) > 1 {
			group = slices.DeleteFunc(group, func(o outcome) bool { return o.Policy == beladyName })
		}
		slices.SortStableFunc(group, func(a, b outcome) int { return cmp.Compare(hits(b.result), hits(a.result)) })
		best := rate(group[0].result)
		var leaders, others, later []string
		for _, o := range group {
			if rate(o.result) == best {
				leaders = append(leaders, o.policyLabel)
				later = append(later, o.secondHalfPercent())
			} else if len(others) < mostNamed {
				others = append(others, o.policyLabel+" "+rate(o.result))
			}
		}
		f := report.Finding{Label: "Most hits" + where + group[0].capacityText(), Value: leaders[0] + ", " + best}
		if len(group) == 1 {
			f.Label = "Hit rate" + where + group[0].capacityText()
		}
		if len(leaders) > 1 {
			f.Value = "a tie of " + record.List(leaders) + ", " + best
		}
		if s.halves {
			f.Value += ", and in the second half " + record.List(later)
		}
		if others != nil {
			f.Detail = "Then " + record.List(others) + "."
		}
		findings = append(findings, f)
	}
	return findings
}

func (s *study) capacityPlots() []report.Plot {
	byPolicy := s.group(policyName)
	series := func(name string, group []outcome, y func(*result) float64) report.Series {
		line := report.Series{Name: name}
		for _, o := range group {
			if o.CapacityTokens != nil {
				line.Points = append(line.Points, report.Point{X: float64(*o.CapacityTokens), Y: y(o.result)})
			}
		}
		return line
	}
	plot := func(title string, axis report.Axis, y func(*result) float64) report.Plot {
		p := report.Plot{Title: title, X: report.Axis{Label: "capacity, tokens", Log: true, Names: map[float64]string{}}, Y: axis}
		if s.outcomes[0].CapacityBytes > 0 {
			p.X.Label = "capacity"
		}
		for _, group := range byPolicy {
			p.Series = append(p.Series, series(group[0].policyLabel, group, y))
		}
		for _, o := range byPolicy[0] {
			if o.CapacityTokens != nil {
				p.X.Ticks = append(p.X.Ticks, float64(*o.CapacityTokens))
				p.X.Names[float64(*o.CapacityTokens)] = o.capacityLabel
			}
		}
		return p
	}
	plots := []report.Plot{
		plot("Hit rate", report.Axis{Label: "% of input tokens"}, func(r *result) float64 { return r.share(r.HitTokens) }),
		plot("Prefill saved", report.Axis{Label: "% of prefill time"}, (*result).savedPercent),
	}
	if s.outcomes[0].Serial {
		bound := func(name string, hits func(*result) *int64) {
			line := series(name, byPolicy[0], func(r *result) float64 { return r.share(*hits(r)) })
			line.Dashed = true
			plots[0].Series = append(plots[0].Series, line)
		}
		bound("Belady's bound", func(r *result) *int64 { return r.BeladyHitTokens })
		bound("unlimited cache", func(r *result) *int64 { return r.UnlimitedHitTokens })
		return plots
	}
	ttft := func(title string, pick func(*percentiles) float64) report.Plot {
		return plot(title, report.Axis{Label: "ms", Log: true}, func(r *result) float64 {
			if r.TTFT == nil {
				return math.NaN()
			}
			return pick(r.TTFT)
		})
	}
	return append(plots, ttft("Median TTFT", medianOf), ttft("p99 TTFT", tailOf))
}

func (s *study) evictionPlots() (plots []report.Plot) {
	for _, group := range s.group(capacityLabel) {
		if !slices.ContainsFunc(group, func(o outcome) bool { return o.evictions.blocks > 0 }) {
			continue
		}
		at := ", at " + group[0].capacityText()
		plots = append(plots,
			cumulative("Age at eviction"+at, "unused for at most, s", group, func(e *evictions) *timeHistogram { return &e.idle }),
			cumulative("Reuse after eviction"+at, "wanted again within, s", group, func(e *evictions) *timeHistogram { return &e.wanted }))
	}
	return plots
}

// cumulative plots each policy's running share of its evicted blocks, over the bins that any of them uses.
func cumulative(title, label string, group []outcome, pick func(*evictions) *timeHistogram) report.Plot {
	low, high := len(timeHistogram{}), 0
	for _, o := range group {
		for bin, count := range pick(o.evictions) {
			if count > 0 {
				low, high = min(low, bin), max(high, bin)
			}
		}
	}
	low = max(min(low, high)-1, 0)
	p := report.Plot{Title: title, X: report.Axis{Label: label, Log: true}, Y: report.Axis{Label: "% of evicted blocks"}}
	for _, o := range group {
		line := report.Series{Name: o.policyLabel}
		sum := 0
		for bin := low; bin <= high; bin++ {
			sum += pick(o.evictions)[bin]
			line.Points = append(line.Points, report.Point{X: binEnd(bin), Y: 100 * float64(sum) / float64(o.evictions.blocks)})
		}
		p.Series = append(p.Series, line)
	}
	return p
}

// table leaves out the policy's time, so that a rerun gives the same page.
func (s *study) table() *report.Table {
	list := s.columns(s.outcomes[0].Serial, slices.ContainsFunc(s.outcomes, func(o outcome) bool { return o.HostCapacityTokens > 0 }))
	list = list[:len(list)-1]
	t := &report.Table{}
	for i, c := range list {
		t.Columns = append(t.Columns, report.Column{Name: c.name, Numeric: i > 0})
		if c.name == "capacity" {
			list[i].cell = capacityLabel
		}
	}
	for _, o := range s.outcomes {
		row := report.Row{Flagged: o.BadVictims > 0}
		for _, c := range list {
			row.Cells = append(row.Cells, c.cell(o.result))
		}
		t.Rows = append(t.Rows, row)
	}
	return t
}
