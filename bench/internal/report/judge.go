package report

import (
	"slices"

	"github.com/duet/duet/bench/internal/measure"
)

// Rules say how a case is shown and judged.
type Rules struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	// Main is the metric that ratios compare, and that picks the best peer.
	Main    *measure.Metric   `json:"-"`
	Others  []*measure.Metric `json:"-"`
	Targets []Target          `json:"-"`
}

// Rounds are all that one contestant did.
type Rounds struct {
	Name   string `json:"name"`
	IsPeer bool   `json:"is_peer"`
	// Samples has one for each round, up to the first that failed.
	Samples []measure.Sample `json:"samples"`
	// Errors tell why the contestant dropped out.
	Errors []string `json:"errors,omitempty"`
}

// A Row is a contestant's rounds and what follows from them.
type Row struct {
	Rounds
	Failures int64                     `json:"failures"`
	Figures  map[string]measure.Spread `json:"figures,omitempty"`
	// Ratios compare the main metric, and the CPU per request, with the peer's.
	Ratios   map[string]measure.Ratio `json:"ratios,omitempty"`
	Verdicts []Verdict                `json:"verdicts,omitempty"`
}

func (r Row) failed() bool { return r.Failures > 0 || len(r.Errors) > 0 }

// A Case is the judged result of one benchmark.
type Case struct {
	Rules
	// Peer names the best of the peers, which all ratios refer to.
	Peer string `json:"peer,omitempty"`
	Rows []Row  `json:"contestants"`
}

// Judge compares each contestant with the best peer. One that had a failure meets no target.
func Judge(rules Rules, contestants []Rounds) Case {
	c := Case{Rules: rules}
	for _, rounds := range contestants {
		c.Rows = append(c.Rows, c.summarise(rounds))
	}
	peer := c.bestPeer()
	if peer != nil {
		c.Peer = peer.Name
	}
	for i := range c.Rows {
		row := &c.Rows[i]
		if len(row.Samples) == 0 {
			continue
		}
		row.Ratios = map[string]measure.Ratio{}
		for _, m := range []*measure.Metric{c.Main, measure.CPUPerRequest} {
			if r, ok := ratio(m, *row, peer); ok && row != peer {
				row.Ratios[m.Name] = r
			}
		}
		for _, target := range c.Targets {
			if verdict, ok := target.judge(*row, peer); ok && !row.IsPeer {
				row.Verdicts = append(row.Verdicts, verdict)
			}
		}
	}
	return c
}

// Failed reports whether any request or round went wrong. A missed target is no failure.
func (c Case) Failed() bool { return slices.ContainsFunc(c.Rows, Row.failed) }

func (c Case) summarise(rounds Rounds) Row {
	row := Row{Rounds: rounds}
	if len(rounds.Samples) == 0 {
		return row
	}
	for _, s := range rounds.Samples {
		row.Failures += s.Traffic.Failures + s.Probe.Failures
	}
	row.Figures = map[string]measure.Spread{c.Main.Name: c.Main.Over(rounds.Samples)}
	for _, m := range c.Others {
		row.Figures[m.Name] = m.Over(rounds.Samples)
	}
	return row
}

func (c Case) bestPeer() (best *Row) {
	for i, row := range c.Rows {
		if !row.IsPeer || len(row.Samples) == 0 {
			continue
		}
		if best == nil || c.Main.AtLeastAsGood(row.Figures[c.Main.Name].Median, best.Figures[c.Main.Name].Median) {
			best = &c.Rows[i]
		}
	}
	return best
}
