//go:build linux

package suite

import (
	"slices"
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/bench/internal/work"
	"github.com/duet/duet/examples/hello/gnethello"
)

var helloPage = page{path: "/", body: gnethello.Body}

// Cases returns every benchmark, with its targets.
func Cases(w *Workspace) []Case {
	return slices.Concat(
		group("stack", w.stackCases()),
		group("hooks", w.receiveHookCases()),
		group("ring", w.ringCases()),
		group("machine", w.machineCases()),
		group("netd", w.sharedCases()),
		group("firewall", w.firewallCases()),
		group("contention", w.contentionCases()),
		group("servers", w.webCases(), w.keyValueCases(), w.mixedCases(), w.pingPongCases()),
		group("programs", w.programCases()),
		group("everyday", w.everydayCases()),
		group("core", w.coreCases()),
		group("interfaces", w.interfaceCases()),
		group("storage", w.diskCases(), w.durableCases(), w.treeCases(), []Case{w.nfsCase(directions[1])}),
		group("files", w.fileCases()),
	)
}

func group(name string, parts ...[]Case) []Case {
	cases := slices.Concat(parts...)
	for i := range cases {
		cases[i].Group = name
	}
	return cases
}

func (w *Workspace) stackCases() []Case {
	steps := work.StepsFor(time.Millisecond) // once, so that all contestants do the same
	return []Case{
		{
			Rules: byRate("gnet", "veth, gnet handler, 13 B, 64 connections",
				timesPeer(measure.Rate, 1.35), timesPeer(measure.P99, 1)),
			load:        wrkLoad{page: helloPage, connections: 64},
			Contestants: slices.Concat(w.duet(w.hello("gnet")), w.gnetPeers(kernelRig)),
		},
		{
			Rules:       byRate("http", "veth, net/http, 13 B, 64 connections", timesPeer(measure.Rate, 1.4)),
			load:        wrkLoad{page: helloPage, connections: 64},
			Contestants: w.duetAndKernel(w.hello("http")),
		},
		{
			Rules:       byRate("fasthttp", "veth, fasthttp, 13 B, 64 connections"),
			load:        wrkLoad{page: helloPage, connections: 64},
			Contestants: w.duetAndKernel(w.hello("fasthttp")),
		},
		{
			Rules: byRate("nginx", "veth, nginxlike, 8 KiB, 50 connections", timesPeer(measure.Rate, 1.3)),
			load:  wrkLoad{page: filePage, connections: 50},
			Contestants: slices.Concat(
				w.duet(w.nginxlike("nginxlike")), w.nginxPeers()),
		},
		{
			Rules: report.Rules{
				Name: "latency", Title: "veth, gnet handler, 13 B, one connection",
				Main: measure.P50, Others: []*measure.Metric{measure.P99, measure.Rate, measure.CPUPerRequest},
				Targets: []report.Target{timesPeer(measure.P50, 1)},
			},
			load:        wrkLoad{page: helloPage, connections: 1},
			Contestants: slices.Concat(w.duet(w.hello("gnet")), w.gnetPeers(kernelRig)),
		},
		w.floorCase("xdp", xdpRig),
		w.floorCase("tap", tapRig),
		w.busyCase("busy", "one core", serverCore, steps),
		w.busyCase("busy2", "both cores, shared with wrk", bothCores, steps),
		w.socketCase("gnet"),
		w.socketCase("http"),
		w.idleCase(),
	}
}

// floorCase sets the gnet handler against the least that any stack could do on its link.
func (w *Workspace) floorCase(link string, newRig func() (*rig, error)) Case {
	rules := byRate("floor-"+link, "veth, gnet handler against a responder with no TCP state, 13 B, 64 connections", timesPeer(measure.Rate, 0.9))
	rules.Notes = []string{"the floor never sleeps, so its CPU per request is no floor; while wrk's core is full, wrk sets both rates"}
	return Case{
		Rules: rules,
		load:  wrkLoad{page: helloPage, connections: 64},
		Contestants: []Contestant{
			{Name: link, newRig: newRig, servers: []process.Command{w.hello("gnet")}},
			peer("floor", newRig, w.program("bench/floor")),
		},
	}
}

func (w *Workspace) busyCase(name, where string, cores cpu.Cores, steps int) Case {
	return Case{
		Rules: report.Rules{
			Name: name, Title: "veth, net/http handlers that compute for 1 ms and allocate, 64 connections, " + where,
			Main: measure.P99, Others: []*measure.Metric{measure.P50, measure.Rate, measure.CPUPerRequest},
			Targets: []report.Target{timesPeer(measure.P99, 1.5)},
		},
		load:        wrkLoad{page: helloPage, connections: 64},
		serverCores: cores,
		pace:        longTurns,
		Contestants: w.duetAndKernel(w.server("http", "--work", strconv.Itoa(steps))),
	}
}

func (w *Workspace) socketCase(kind string) Case {
	return Case{
		Rules: report.Rules{
			Name: "socket-" + kind, Title: "veth, a kernel socket in a " + kind + " server that wrk saturates",
			Main: measure.ProbeP99, Others: []*measure.Metric{measure.ProbeP50, measure.Rate, measure.CPUPerRequest, measure.P50, measure.P99},
			Targets: []report.Target{{Metric: measure.ProbeP99, Limit: (2 * time.Millisecond).Seconds()}},
		},
		pace:        longTurns,
		load:        probedLoad{wrkLoad{page: helloPage, connections: 64}, w.path("bench/probe")},
		Contestants: w.duetAndKernel(w.server(kind, "--echo", echoAddr)),
	}
}

func (w *Workspace) idleCase() Case {
	hello := w.hello("http")
	local := Contestant{Name: "local", newRig: loopbackRig("local"), servers: []process.Command{hello}}
	return Case{
		Rules: report.Rules{
			Name: "idle", Title: "an idle hello with 8 open connections", Main: measure.CPUShare,
			// Without receive interrupts, as here, DPDK has to poll.
			Targets: []report.Target{{Metric: measure.CPUShare, Limit: 0.01, Except: []string{"dpdk"}}},
		},
		pace:        idleRounds,
		load:        idleLoad{helloPage, 8},
		Contestants: append([]Contestant{local}, w.duetAndKernel(hello)...),
	}
}

func byRate(name, title string, targets ...report.Target) report.Rules {
	return report.Rules{
		Name: name, Title: title, Targets: targets,
		Main: measure.Rate, Others: []*measure.Metric{measure.CPUPerRequest, measure.P50, measure.P99},
	}
}

func timesPeer(m *measure.Metric, times float64) report.Target {
	return report.Target{Metric: m, TimesPeer: times}
}
