//go:build linux

package suite

import (
	"slices"

	"github.com/duet/duet/bench/internal/report"
)

// maxLoss is how much slower than its baseline a build may be.
const maxLoss = 0.03

// Against makes a case of each contestant that is no peer, in which its peer is
// the same contestant among baseline, the cases of another build.
func Against(cases, baseline []Case) (pairs []Case) {
	for _, c := range cases {
		old := baseline[slices.IndexFunc(baseline, func(b Case) bool { return b.Name == c.Name })]
		bound := 1 + maxLoss
		if c.Main.HigherIsBetter {
			bound = 1 - maxLoss
		}
		for _, contestant := range c.Contestants {
			i := slices.Index(old.Names(), contestant.Name)
			if contestant.isPeer || i < 0 {
				continue
			}
			pair, peer := c, asPeer(old.Contestants[i])
			pair.Name, pair.Place, pair.Targets = c.Name+"-"+contestant.Name, report.Place{}, []report.Target{timesPeer(c.Main, bound)}
			contestant.Name, peer.Name = "this", "baseline"
			pair.Contestants = []Contestant{contestant, peer}
			pairs = append(pairs, pair)
		}
	}
	return pairs
}
