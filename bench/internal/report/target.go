package report

import (
	"fmt"
	"slices"

	"github.com/duet/duet/bench/internal/measure"
)

// A Target bounds the median of a metric, on the side that is worse.
type Target struct {
	Metric *measure.Metric
	// TimesPeer is the bound on the median ratio to the peer. If it is zero, Limit is the bound.
	TimesPeer, Limit float64
	// PerCPUIfLoadIsFull adds a verdict on requests per server CPU second, with
	// the same bound, where the load generator's core is full for the contestant or the peer.
	PerCPUIfLoadIsFull bool
	// Except names contestants that are only reported.
	Except []string
}

// A Verdict says how one contestant did against one target.
type Verdict struct {
	Target string `json:"target"`
	Got    string `json:"got"`
	Met    bool   `json:"met"`
	// Doubtful is set if the bound lies within the confidence interval.
	Doubtful bool `json:"doubtful,omitempty"`
}

// judge reports false if the target does not apply, or needs a peer and has none.
func (t Target) judge(row Row, peer *Row) (Verdict, bool) {
	if slices.Contains(t.Except, row.Name) {
		return Verdict{}, false
	}
	got, bound, format := t.Metric.Over(row.Samples).Median, t.Limit, t.Metric.Format
	doubtful := false
	if t.TimesPeer != 0 {
		r, ok := ratio(t.Metric, row, peer)
		if !ok {
			return Verdict{}, false
		}
		got, bound, format = r.Median, t.TimesPeer, formatRatio
		doubtful = r.Low < bound && bound < r.High
	}
	side := "at most"
	if t.Metric.HigherIsBetter {
		side = "at least"
	}
	target := fmt.Sprintf("%s %s %s", t.Metric.Name, side, format(bound))
	if !t.Metric.Measured(row.Samples) {
		return Verdict{Target: target, Got: "no figure"}, true
	}
	return Verdict{Target: target, Got: format(got), Met: t.Metric.AtLeastAsGood(got, bound) && !row.failed(), Doubtful: doubtful}, true
}

func ratio(m *measure.Metric, row Row, peer *Row) (measure.Ratio, bool) {
	if peer == nil {
		return measure.Ratio{}, false
	}
	return m.Ratio(row.Samples, peer.Samples)
}

func formatRatio(r float64) string { return fmt.Sprintf("%.3fx", r) }
