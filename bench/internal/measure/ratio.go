package measure

import (
	"math"
	"slices"
)

// tailChance is how often the true median may lie beyond each end of an interval.
const tailChance = 0.025

// A Ratio summarises the ratios between two contestants, taken round by round
// so that a drift in the machine's speed cancels.
type Ratio struct {
	Spread
	// Low and High bound the median with at least 95% confidence, if rounds are
	// independent. Both are zero with fewer than six rounds.
	Low  float64 `json:"low,omitempty"`
	High float64 `json:"high,omitempty"`
}

// Ratio compares the rounds that both have. It reports false if none gives a ratio.
func (m *Metric) Ratio(samples, peer []Sample) (Ratio, bool) {
	var ratios []float64
	for i := range min(len(samples), len(peer)) {
		if base := m.Of(peer[i]); base != 0 {
			ratios = append(ratios, m.Of(samples[i])/base)
		}
	}
	slices.Sort(ratios)
	r := Ratio{Spread: SpreadOf(ratios)}
	if rank := intervalRank(len(ratios)); rank > 0 {
		r.Low, r.High = ratios[rank-1], ratios[len(ratios)-rank]
	}
	return r, len(ratios) > 0
}

// intervalRank tells which of n sorted values, counted from each end, bound the
// median. Whatever their distribution, the number below the median is binomial.
func intervalRank(n int) (rank int) {
	logChance, tail := -float64(n)*math.Ln2, 0.0 // in logarithms, as 2^-n underflows
	for ; ; rank++ {
		if tail += math.Exp(logChance); tail > tailChance {
			return rank
		}
		logChance += math.Log(float64(n-rank) / float64(rank+1))
	}
}
