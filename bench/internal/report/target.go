package report

import (
	"fmt"
	"slices"

	"github.com/duet/duet/bench/internal/measure"
)

// A Target bounds the median of a metric, on the side that is worse.
type Target struct {
	Metric *measure.Metric
	// TimesPeer is the bound as a multiple of the peer's median. If it is zero, Limit is the bound.
	TimesPeer, Limit float64
	// Except names contestants that are only reported.
	Except []string
}

// A Verdict says how one contestant did against one target.
type Verdict struct {
	Target string `json:"target"`
	Got    string `json:"got"`
	Met    bool   `json:"met"`
}

// judge reports false if the target does not apply, or needs a peer and has none.
func (t Target) judge(row Row, peer *Row) (Verdict, bool) {
	if slices.Contains(t.Except, row.Name) {
		return Verdict{}, false
	}
	got, bound, format := t.Metric.Over(row.Samples).Median, t.Limit, t.Metric.Format
	if t.TimesPeer != 0 {
		var ok bool
		if got, ok = ratio(t.Metric, row, peer); !ok {
			return Verdict{}, false
		}
		bound, format = t.TimesPeer, formatRatio
	}
	side := "at most"
	if t.Metric.HigherIsBetter {
		side = "at least"
	}
	return Verdict{
		Target: fmt.Sprintf("%s %s %s", t.Metric.Name, side, format(bound)),
		Got:    format(got),
		Met:    t.Metric.AtLeastAsGood(got, bound) && !row.failed(),
	}, true
}

func ratio(m *measure.Metric, row Row, peer *Row) (float64, bool) {
	if peer == nil {
		return 0, false
	}
	base := m.Over(peer.Samples).Median
	if base == 0 {
		return 0, false
	}
	return m.Over(row.Samples).Median / base, true
}

func formatRatio(r float64) string { return fmt.Sprintf("%.2fx", r) }
