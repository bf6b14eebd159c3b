package report

import (
	"slices"
	"time"

	"github.com/duet/duet/bench/internal/measure"
)

// Rules say how a case is shown and judged.
type Rules struct {
	Name  string `json:"name"`
	Title string `json:"title"`
	Group string `json:"group"`
	// Notes say what a reader must know to weigh the figures.
	Notes []string `json:"notes,omitempty"`
	// Place is where the plots show the case, if they do.
	Place Place `json:"place,omitzero"`
	// Main is the metric that ratios compare, and that picks the best peer.
	Main    *measure.Metric   `json:"-"`
	Others  []*measure.Metric `json:"-"`
	Targets []Target          `json:"-"`
}

// A Place is a position on the horizontal axis of a sweep.
type Place struct {
	Sweep string `json:"sweep"`
	Label string `json:"label"`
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
	// Ratios compare the main metric, the CPU per request and the targets' metrics with the peer's,
	// and the requests per CPU second with the frugal peer's.
	Ratios   map[string]measure.Ratio `json:"ratios,omitempty"`
	Verdicts []Verdict                `json:"verdicts,omitempty"`
}

func (r Row) failed() bool { return r.Failures > 0 || len(r.Errors) > 0 }

// loadIsFull reports whether the generator, and not the server, may have set the rate.
func (r Row) loadIsFull() bool { return measure.LoadBusy.Over(r.Samples).Median >= fullCore }

// A Case is the judged result of one benchmark.
type Case struct {
	Rules
	// Peer names the best of the peers, which ratios refer to.
	Peer string `json:"peer,omitempty"`
	// FrugalPeer names the peer with the most requests per CPU second. A full
	// load generator gives all peers one rate, so it need not be Peer.
	FrugalPeer string `json:"frugal_peer,omitempty"`
	Rows       []Row  `json:"contestants"`
	// Took is the wall time of the whole case.
	Took time.Duration `json:"took_ns"`
}

// Judge compares each contestant with the best peer. One that had a failure meets
// no target, and none is beaten by default: a peer's failure spoils those that are ratios.
func Judge(rules Rules, contestants []Rounds) Case {
	c := Case{Rules: rules}
	for _, rounds := range contestants {
		c.Rows = append(c.Rows, c.summarise(rounds))
	}
	peer, frugal := c.bestPeer(c.Main), c.bestPeer(measure.RatePerCPU)
	if peer != nil {
		c.Peer, c.FrugalPeer = peer.Name, frugal.Name
	}
	for i := range c.Rows {
		row := &c.Rows[i]
		if len(row.Samples) == 0 {
			continue
		}
		row.Ratios = map[string]measure.Ratio{}
		for _, m := range c.compared() {
			if r, ok := ratio(m, *row, peer); ok && row != peer {
				row.Ratios[m.Name] = r
			}
		}
		if r, ok := ratio(measure.RatePerCPU, *row, frugal); ok && row != frugal {
			row.Ratios[measure.RatePerCPU.Name] = r
		}
		if !row.IsPeer {
			row.Verdicts = c.verdicts(*row, peer, frugal)
		}
	}
	return c
}

// compared lists the metrics that get a ratio to the peer.
func (r Rules) compared() []*measure.Metric {
	metrics := []*measure.Metric{r.Main, measure.CPUPerRequest}
	for _, target := range r.Targets {
		if target.TimesPeer != 0 {
			metrics = append(metrics, target.Metric)
		}
	}
	return metrics
}

func (c Case) verdicts(row Row, peer, frugal *Row) (all []Verdict) {
	for _, target := range c.Targets {
		judge := func(peer *Row) {
			if verdict, ok := target.judge(row, peer); ok {
				verdict.Met = verdict.Met && (target.TimesPeer == 0 || !c.peerFailed())
				all = append(all, verdict)
			}
		}
		judge(peer)
		if target.PerCPUIfLoadIsFull && c.loadLimits(row) {
			target.Metric = measure.RatePerCPU
			judge(frugal)
		}
	}
	return all
}

func (c Case) peerFailed() bool {
	return slices.ContainsFunc(c.Rows, func(r Row) bool { return r.IsPeer && r.failed() })
}

// loadLimits reports whether the generator may have set a row's ratio. It can
// flatter a contestant by holding back the peer alone.
func (c Case) loadLimits(row Row) bool {
	return c.Main == measure.Rate && (row.loadIsFull() || slices.ContainsFunc(c.Rows, func(r Row) bool { return r.Name == c.Peer && r.loadIsFull() }))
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

func (c Case) bestPeer(m *measure.Metric) (best *Row) {
	for i, row := range c.Rows {
		if !row.IsPeer || len(row.Samples) == 0 {
			continue
		}
		if best == nil || m.AtLeastAsGood(m.Over(row.Samples).Median, m.Over(best.Samples).Median) {
			best = &c.Rows[i]
		}
	}
	return best
}
