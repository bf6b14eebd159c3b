//go:build linux

package suite

import (
	"fmt"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/report"
)

const webConnections = 50

// fileTargets are times nginx's rate, by the file's size.
var fileTargets = map[int]float64{4 << 10: 1.5, 8 << 10: 1.5, 128 << 10: 1, 1 << 20: 1}

func (w *Workspace) webCases() (cases []Case) {
	for _, size := range fileSizes {
		cases = append(cases, w.fileCase(size))
	}
	for _, size := range []int{8 << 10, 128 << 10, 1 << 20} {
		cases = append(cases, jumbo(w.fileCase(size), report.JumboFileSweep))
	}
	return append(cases, Case{
		Rules:       serverRules("connect", "veth, nginxlike, 4 KiB, a new connection for each request, 50 at once", directTarget(measure.Rate, 1.3)),
		load:        wrkLoad{page: sizedPage(4 << 10), connections: webConnections, headers: []string{"Connection: close"}},
		tune:        manyPorts,
		Contestants: w.webServers(),
	})
}

func (w *Workspace) fileCase(size int) Case {
	rules := serverRules("file-"+sizeName(size), fmt.Sprintf("veth, nginxlike, %s, %d connections", sizeLabel(size), webConnections))
	rules.Others = append(rules.Others, measure.Throughput)
	rules.Place = report.Place{Sweep: report.FileSweep, Label: sizeLabel(size)}
	c := Case{Rules: rules, load: wrkLoad{page: sizedPage(size), connections: webConnections}, pace: fewRounds, Contestants: w.webServers()}
	if times, ok := fileTargets[size]; ok {
		c.Targets, c.pace = []report.Target{directTarget(measure.Rate, times)}, shortTurns
	}
	if size >= 1<<20 { // responses that a turn cuts short do not count, so they must be few among many
		c.pace = pace{rounds: 6, turn: time.Second}
	}
	return c
}

func (w *Workspace) webServers() []Contestant {
	return append(w.everyMode(w.nginxlike("nginxlike")), w.nginxPeers()...)
}

func serverRules(name, title string, targets ...report.Target) report.Rules {
	rules := byRate(name, title, targets...)
	rules.Others = []*measure.Metric{measure.RatePerCPU, measure.P50, measure.P99}
	return rules
}
