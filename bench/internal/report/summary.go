package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/duet/duet/bench/internal/measure"
)

// Summary is Markdown, with a line of ratios for each case. Neighbouring cases
// that have the same contestants share a table.
func Summary(cases []Case) string {
	var text strings.Builder
	var columns []string
	for _, c := range cases {
		names, cells := []string{"case", "peer"}, []string{c.Name, "-"}
		for _, row := range c.Rows {
			if row.Name == c.Peer {
				cells[1] = fmt.Sprintf("%s, %s %s", row.Name, c.Main.Format(row.Figures[c.Main.Name].Median), c.Main.Name)
			}
			if !row.IsPeer {
				names, cells = append(names, row.Name), append(cells, c.summaryCell(row))
			}
		}
		if !slices.Equal(names, columns) {
			columns = names
			fmt.Fprintf(&text, "\n| %s |\n|%s\n", strings.Join(names, " | "), strings.Repeat("---|", len(names)))
		}
		fmt.Fprintf(&text, "| %s |\n", strings.Join(cells, " | "))
	}
	return text.String()
}

func (c Case) summaryCell(row Row) string {
	r, ok := row.Ratios[c.Main.Name]
	switch {
	case row.failed():
		return "FAILED"
	case !ok:
		return c.Main.Format(row.Figures[c.Main.Name].Median)
	}
	cell := briefRatio(r)
	if perCPU, ok := row.Ratios[measure.RatePerCPU.Name]; ok && c.loadLimits(row) {
		cell += "; load full, per CPU second " + briefRatio(perCPU)
	}
	if p99, ok := row.Ratios[measure.P99.Name]; ok && c.Main != measure.P99 {
		cell += fmt.Sprintf("; p99 %.2fx", p99.Median)
	}
	return cell
}

func briefRatio(r measure.Ratio) string {
	if r.High == 0 {
		return fmt.Sprintf("%.2fx", r.Median)
	}
	return fmt.Sprintf("%.2fx (%.2f-%.2f)", r.Median, r.Low, r.High)
}
