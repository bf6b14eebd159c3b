//go:build linux

package suite

import (
	"strconv"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// ringCases show the stack's own cost: no kernel is on either side of it.
func (w *Workspace) ringCases() []Case {
	const many = 64
	loopback := loopbackRig("kernel")
	streamPeer := peer("kernel", loopback, w.server("stream"))
	streamPeer.load = w.ringLoad("--stream", "--kernel")
	return []Case{
		{
			Rules:       byRate("ring-gnet", "ring against loopback, gnet handler, 13 B, 64 connections", timesPeer(measure.Rate, 10)),
			load:        wrkLoad{page: helloPage, connections: many},
			Contestants: append(w.onRing("gnet", "--connections", strconv.Itoa(many)), w.gnetPeers(loopback)...),
		},
		{
			Rules:       byRate("ring-fasthttp", "ring against loopback, fasthttp, 13 B, 64 connections", timesPeer(measure.Rate, 4)),
			load:        wrkLoad{page: helloPage, connections: many},
			Contestants: append(w.onRing("fasthttp", "--connections", strconv.Itoa(many)), peer("kernel", loopback, w.hello("fasthttp"))),
		},
		{
			Rules: report.Rules{
				Name: "ring-latency", Title: "ring against loopback, gnet handler, 13 B, one connection",
				Main: measure.P50, Others: []*measure.Metric{measure.P99, measure.Rate},
				Targets: []report.Target{timesPeer(measure.P50, 1.0/5), timesPeer(measure.P99, 1.0/5)},
			},
			load:        wrkLoad{page: helloPage, connections: 1},
			Contestants: append(w.onRing("gnet", "--connections", "1"), w.gnetPeers(loopback)...),
		},
		{
			Rules: report.Rules{
				Name: "ring-stream", Title: "ring against loopback, one bulk stream through net.Conn",
				Main: measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
				Targets: []report.Target{timesPeer(measure.Throughput, 2)},
			},
			Contestants: append(w.onRing("stream", "--stream"), streamPeer),
		},
	}
}

func (w *Workspace) onRing(server string, loadArgs ...string) []Contestant {
	return []Contestant{{Name: "ring", newRig: ringRig, servers: []process.Command{w.server(server, "--ring")}, load: w.ringLoad(loadArgs...)}}
}

func (w *Workspace) ringLoad(args ...string) load { return ringLoad{w.path("bench/ringload"), args} }
