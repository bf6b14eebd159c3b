//go:build linux

package suite

import (
	"slices"
	"strconv"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// ringCases show the stack's own cost: no kernel is on either side of it.
func (w *Workspace) ringCases() []Case {
	loopback := loopbackRig("kernel")
	streamPeer := peer("kernel", loopback, w.server("stream"))
	streamPeer.load = w.ringLoad("--stream", "--kernel")
	latency := report.Rules{
		Name: "ring-latency", Title: "ring against loopback, gnet handler, 13 B, one connection",
		Main: measure.P50, Others: []*measure.Metric{measure.P99, measure.Rate},
		Targets: []report.Target{timesPeer(measure.P50, 1.0/5), timesPeer(measure.P99, 1.0/5)},
	}
	return []Case{
		w.ringCase(byRate("ring-gnet", "ring against loopback, gnet handler, 13 B, 64 connections", timesPeer(measure.Rate, 10)),
			"gnet", 64, w.gnetPeers(loopback)...),
		w.ringCase(byRate("ring-fasthttp", "ring against loopback, fasthttp, 13 B, 64 connections", timesPeer(measure.Rate, 4)),
			"fasthttp", 64, peer("kernel", loopback, w.hello("fasthttp"))),
		w.ringCase(latency, "gnet", 1, w.gnetPeers(loopback)...),
		{
			Rules: report.Rules{
				Name: "ring-stream", Title: "ring against loopback, one bulk stream through net.Conn",
				Main: measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
				Targets: []report.Target{timesPeer(measure.Throughput, 2)},
			},
			Contestants: []Contestant{w.onRing("stream", "--stream"), streamPeer},
		},
	}
}

// ringCase enters the first peer once more with the ring's own client, so that
// no part of a ratio comes from the ring having a better client than wrk.
func (w *Workspace) ringCase(rules report.Rules, server string, connections int, peers ...Contestant) Case {
	rules.Notes = []string{"ring and kernel-ringload are driven by ringload, and the others by wrk"}
	count := "--connections=" + strconv.Itoa(connections)
	sameClient := peers[0]
	sameClient.Name, sameClient.load = "kernel-ringload", w.ringLoad(count, "--kernel")
	return Case{
		Rules:       rules,
		load:        wrkLoad{page: helloPage, connections: connections},
		Contestants: slices.Concat([]Contestant{w.onRing(server, count)}, peers, []Contestant{sameClient}),
	}
}

func (w *Workspace) onRing(server string, loadArgs ...string) Contestant {
	return Contestant{Name: "ring", newRig: ringRig, servers: []process.Command{w.server(server, "--ring")}, load: w.ringLoad(loadArgs...)}
}

func (w *Workspace) ringLoad(args ...string) load { return ringLoad{w.path("bench/ringload"), args} }
