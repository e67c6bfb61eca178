package replay

import (
	"fmt"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"text/tabwriter"

	"radish/bench/internal/record"
	"radish/bench/internal/report"
)

// overview is the one table of several traces: a row for each policy, and a column for each trace and capacity.
func overview(studies []*study) *report.Table {
	t := &report.Table{Columns: []report.Column{{Name: "policy"}}}
	for _, group := range studies[0].group(policyName) {
		t.Rows = append(t.Rows, report.Row{Cells: []string{group[0].policyLabel}})
	}
	for _, s := range studies {
		for _, group := range s.group(capacityLabel) {
			t.Columns = append(t.Columns, report.Column{Name: s.shortName(studies) + ", " + group[0].capacityLabel, Numeric: true})
			// Every capacity has the same policies in the same order, unless a failure cut the last one short.
			for i := range t.Rows {
				cell := record.Missing
				if i < len(group) {
					cell = s.overviewCell(group[i].result)
				}
				t.Rows[i].Cells = append(t.Rows[i].Cells, cell)
			}
		}
	}
	return t
}

func (s *study) overviewCell(r *result) string {
	if s.halves {
		return r.firstHalfPercent() + " / " + r.secondHalfPercent()
	}
	return r.percent(r.HitTokens)
}

func overviewCaption(studies []*study) string {
	if studies[0].halves {
		return "Hit rate in the first half / in the second half, by trace and capacity."
	}
	return "Hit rate by trace and capacity."
}

// shortName is the trace's name without its folder and endings, unless that is another's too.
func (s *study) shortName(all []*study) string {
	short := func(s *study) string {
		name := filepath.Base(s.name)
		for _, ending := range []string{".gz", ".tar", ".jsonl", ".json"} {
			name = strings.TrimSuffix(name, ending)
		}
		return name
	}
	if slices.ContainsFunc(all, func(other *study) bool { return other != s && short(other) == short(s) }) {
		return s.name
	}
	return short(s)
}

func printOverview(out io.Writer, studies []*study) {
	fmt.Fprintf(out, "\n%s\n\n", overviewCaption(studies))
	t := overview(studies)
	var header []string
	for _, c := range t.Columns {
		header = append(header, record.Plain(c.Name))
	}
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(aligned, strings.Join(header, "\t"))
	for _, row := range t.Rows {
		fmt.Fprintln(aligned, strings.Join(row.Cells, "\t"))
	}
	aligned.Flush()
}
