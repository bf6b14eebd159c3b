package report

import (
	"fmt"
	"strings"
	"text/tabwriter"

	"github.com/duet/duet/bench/internal/measure"
)

const (
	// fullCore is the load from which a generator may be what limits the rate.
	fullCore = 0.95
	// muchStolen is the hypervisor's share from which figures are in doubt.
	muchStolen = 0.05
)

// String is a table of medians, followed by verdicts, errors and caveats.
func (c Case) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "%s: %s\n", c.Name, c.Title)
	table := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, cells := range c.table() {
		fmt.Fprintf(table, "  %s\n", strings.Join(cells, "\t"))
	}
	_ = table.Flush() // a Builder takes everything
	for _, row := range c.Rows {
		for _, note := range c.notes(row) {
			fmt.Fprintf(&text, "  %s: %s\n", row.Name, note)
		}
	}
	for _, note := range c.Notes {
		fmt.Fprintf(&text, "  note: %s\n", note)
	}
	return text.String()
}

func (c Case) table() [][]string {
	header := []string{"", c.Main.Name, "min-max", "ratio", "min-max", "95% interval"}
	for _, m := range c.Others {
		header = append(header, m.Name)
	}
	table := [][]string{append(header, "server core (softirq)", "load core (softirq)", "failures")}
	for _, row := range c.Rows {
		if len(row.Samples) > 0 {
			table = append(table, c.cells(row))
		}
	}
	return table
}

func (c Case) cells(row Row) []string {
	median := func(m *measure.Metric) string { return m.Format(m.Over(row.Samples).Median) }
	spread, ratio, extremes, interval := row.Figures[c.Main.Name], "-", "-", "-"
	if r, ok := row.Ratios[c.Main.Name]; ok {
		ratio, extremes, interval = formatRatio(r.Median), fmt.Sprintf("%.2f-%.2f", r.Min, r.Max), formatInterval(r)
	} else if row.Name == c.Peer {
		ratio = "peer"
	}
	cells := []string{row.Name, median(c.Main), c.Main.Format(spread.Min) + "-" + c.Main.Format(spread.Max), ratio, extremes, interval}
	for _, m := range c.Others {
		cells = append(cells, median(m))
	}
	return append(cells,
		fmt.Sprintf("%s (%s)", median(measure.ServerBusy), median(measure.ServerSoftirq)),
		fmt.Sprintf("%s (%s)", median(measure.LoadBusy), median(measure.LoadSoftirq)),
		fmt.Sprint(row.Failures))
}

func (c Case) notes(row Row) (notes []string) {
	for _, v := range row.Verdicts {
		outcome := "MISSED"
		if v.Met {
			outcome = "met"
		} else if row.failed() || c.peerFailed() {
			outcome = "MISSED, with failures"
		}
		if v.Doubtful {
			outcome += " (within the noise)"
		}
		notes = append(notes, fmt.Sprintf("%s, got %s: %s", v.Target, v.Got, outcome))
	}
	for _, err := range row.Errors {
		notes = append(notes, "FAILED: "+err)
	}
	if cost, ok := row.Ratios[measure.CPUPerRequest.Name]; ok && c.Main == measure.Rate && !row.IsPeer {
		notes = append(notes, "CPU per request is "+compared(cost, "the peer"))
	}
	if r, ok := row.Ratios[measure.RatePerCPU.Name]; ok && c.loadLimits(row) && !row.IsPeer {
		notes = append(notes, "the load generator's core is full, here or for the peer; requests per server CPU second are "+compared(r, c.FrugalPeer))
	}
	if stolen := measure.Stolen.Over(row.Samples).Median; stolen >= muchStolen {
		notes = append(notes, fmt.Sprintf("the hypervisor took %s of a core", measure.Stolen.Format(stolen)))
	}
	return notes
}

func compared(r measure.Ratio, with string) string {
	text := fmt.Sprintf("%s %s's", formatRatio(r.Median), with)
	if r.High > 0 {
		text += fmt.Sprintf(" (95%% interval %s)", formatInterval(r))
	}
	return text
}

func formatInterval(r measure.Ratio) string {
	if r.High == 0 {
		return "-"
	}
	return fmt.Sprintf("%.3f-%.3f", r.Low, r.High)
}
