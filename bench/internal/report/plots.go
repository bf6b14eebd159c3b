package report

import (
	"slices"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/plot"
)

// The sweeps that the plots show.
const (
	FileSweep          = "files"
	JumboFileSweep     = "files-jumbo"
	PingPongSweep      = "pingpong"
	JumboPingPongSweep = "pingpong-jumbo"
	KeyValueSweep      = "keyvalue"
)

// A view is one panel: a sweep, and what is read from each of its rows.
type view struct {
	sweep, title string
	kind         plot.Kind
	read         func(Case, Row) (float64, bool)
}

var figures = map[string][]view{
	"files.svg": {
		{FileSweep, "MB/s, MTU 1500", plot.Lines, median(measure.Throughput, 1)},
		{FileSweep, "times the faster nginx, MTU 1500", plot.Lines, timesPeer},
		{JumboFileSweep, "times the faster nginx, MTU 9000", plot.Lines, timesPeer},
	},
	"pingpong.svg": {
		{PingPongSweep, "µs one way by message bytes, MTU 1500", plot.LogLines, median(measure.OneWay, 1e6)},
		{PingPongSweep, "MB/s, MTU 1500", plot.Lines, median(measure.Throughput, 1)},
		{JumboPingPongSweep, "MB/s, MTU 9000", plot.Lines, median(measure.Throughput, 1)},
	},
	"keyvalue.svg": {
		{KeyValueSweep, "requests a second, times the best peer", plot.Bars, timesPeer},
		{KeyValueSweep, "requests per server CPU second, times the best peer", plot.Bars, timesFrugalPeer},
	},
}

// Plots draws what the cases have figures for, as SVG by file name. They may come from JSON.
func Plots(cases []Case) map[string][]byte {
	files := map[string][]byte{}
	for name, views := range figures {
		var panels []plot.Panel
		for _, v := range views {
			if p := v.panel(cases); len(p.Series) > 0 {
				panels = append(panels, p)
			}
		}
		if len(panels) > 0 {
			files[name] = plot.SVG(panels)
		}
	}
	return files
}

// bestPeerSeries stands for the peers, of which each case shows its best.
const bestPeerSeries = "best Linux peer"

func (v view) panel(cases []Case) plot.Panel {
	p := plot.Panel{Title: v.title, Kind: v.kind}
	for _, c := range cases {
		if c.Place.Sweep != v.sweep {
			continue
		}
		for _, row := range c.Rows {
			value, ok := v.read(c, row)
			if !ok || row.failed() || row.IsPeer && row.Name != c.Peer {
				continue
			}
			name := row.Name
			if row.IsPeer {
				name = bestPeerSeries
			}
			i := slices.IndexFunc(p.Series, func(s plot.Series) bool { return s.Name == name })
			if i < 0 {
				i, p.Series = len(p.Series), append(p.Series, plot.Series{Name: name, Baseline: row.IsPeer})
			}
			p.Series[i].Points = append(p.Series[i].Points, plot.Point{At: len(p.Labels), Value: value})
		}
		p.Labels = append(p.Labels, c.Place.Label)
	}
	return p
}

func median(m *measure.Metric, scale float64) func(Case, Row) (float64, bool) {
	return func(_ Case, row Row) (float64, bool) {
		return scale * m.Over(row.Samples).Median, len(row.Samples) > 0
	}
}

func timesPeer(_ Case, row Row) (float64, bool)       { return row.medianRatio(measure.Rate) }
func timesFrugalPeer(_ Case, row Row) (float64, bool) { return row.medianRatio(measure.RatePerCPU) }

func (r Row) medianRatio(m *measure.Metric) (float64, bool) {
	if r.IsPeer {
		return 1, true
	}
	ratio, ok := r.Ratios[m.Name]
	return ratio.Median, ok
}
