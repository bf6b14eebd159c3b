//go:build linux

package suite

import (
	"slices"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

// machineCases set two Duet programs that talk over loopback against the same two on the kernel.
func (w *Workspace) machineCases() []Case {
	echo := w.program("bench/pingpong", "--listen", listenAddr, "--size=64")
	exchange := func(args ...string) load { return linkLoad{w.path("bench/machineload"), args} }
	onLinks := func(rules report.Rules, server process.Command, client load) Case {
		rules.Notes = []string{"the server has the named link, which stays idle; CPU/request is that of both programs"}
		return Case{Rules: rules, load: client, Contestants: onLoopback(server, peer("kernel", loopbackRig("kernel"), server))}
	}
	noWorse := func(name, title string, main *measure.Metric, client load) Case {
		return onLinks(report.Rules{
			Name: name, Title: "loopback, " + title, Main: main, Others: []*measure.Metric{measure.CPUPerRequest, measure.P99},
			Targets: []report.Target{timesPeer(main, 1), timesPeer(measure.CPUPerRequest, 1)},
		}, echo, client)
	}
	oneCore := noWorse("machine-one-core", "round trips of 64 B with both programs on one core", measure.Rate, exchange())
	oneCore.serverCores = loadCore
	return slices.Concat([]Case{
		onLinks(timesLoopback("machine-echo", "round trips of 64 B on one connection", 8), echo, exchange()),
		w.machineGnetCase(),
		onLinks(timesLoopback("machine-fasthttp", "fasthttp at both ends, 13 B, 64 connections", 5),
			w.hello("fasthttp"), exchange("--protocol=fasthttp", "--connections=64")),
		onLinks(report.Rules{
			Name: "machine-stream", Title: "loopback, one bulk stream", Main: measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
			Targets: []report.Target{timesPeer(measure.Throughput, 3)},
		}, w.server("stream"), exchange("--protocol=stream")),
		noWorse("machine-connect", "a new connection for each request", measure.Rate, exchange("--reconnect")),
		noWorse("machine-rare", "one request every 10 ms", measure.P50, exchange("--pause=10ms")),
		oneCore,
	}, w.machineProgramCases())
}

func timesLoopback(name, title string, times float64) report.Rules {
	return byRate(name, "loopback, "+title, timesPeer(measure.Rate, times))
}

// onLoopback enters a server with the default link and with a direct one, and then the peers.
func onLoopback(server process.Command, peers ...Contestant) []Contestant {
	servers := []process.Command{server}
	return append([]Contestant{
		{Name: "local", newRig: loopbackRig("local"), servers: servers},
		{Name: "tap", newRig: loopbackRig("tap:" + tapName), servers: servers},
	}, peers...)
}

func (w *Workspace) machineGnetCase() Case {
	const connections = "--connections=64"
	kernel := peer("kernel", loopbackRig("kernel"), w.hello("gnet"))
	kernel.load = w.ringLoad(connections, "--kernel")
	return Case{
		Rules: timesLoopback("machine-gnet", "gnet handlers at both ends, 13 B, 64 connections", 14),
		load:  w.ringLoad(connections, "--local"), Contestants: onLoopback(w.hello("gnet"), kernel),
	}
}

// machineProgramCases have `duet go build` at both ends, but for kv, which uses libos.
func (w *Workspace) machineProgramCases() []Case {
	bothEnds := func(rules report.Rules, server func(build string) process.Command, client string, args ...string) Case {
		plain := peer("plain", loopbackRig("kernel"), server(plainBuild))
		plain.load = linkLoad{w.path(plainBuild + client), args}
		return Case{Rules: rules, load: linkLoad{w.path(duetBuild + client), args}, Contestants: onLoopback(server(duetBuild), plain)}
	}
	listening := func(name string) func(string) process.Command {
		return func(build string) process.Command { return w.unmodified(build+name, "--listen", listenAddr) }
	}
	kv := func(string) process.Command { return w.program("kv", "--resp", listenAddr) }
	return []Case{
		bothEnds(timesLoopback("machine-http", "unmodified net/http at both ends, 13 B, 32 connections", 1.6), listening("web"), "webload", "--clients=32"),
		bothEnds(timesLoopback("machine-grpc", "unmodified grpc-go at both ends, 64 B, 32 connections", 1.4), listening("grpc"), "grpc", "--clients=32"),
		bothEnds(timesLoopback("machine-redis", "unmodified go-redis with kv, GET of 64 B, 32 at once", 2.5), kv, "redis", "--clients=32", "--tls=false"),
	}
}

// A linkLoad runs a client with the server's DUET_LINK for each turn. It dials only loopback, and so never opens that link.
type linkLoad struct {
	program string
	args    []string
}

func (l linkLoad) programs() []string { return []string{l.program} }

func (l linkLoad) open(r *rig) (driver, error) {
	return programLoad{
		served: true,
		command: func(r *rig, d time.Duration) []string {
			return slices.Concat([]string{"env", "DUET_DIR=" + r.dir}, r.env(), []string{l.program, "--server", r.target(), "--duration", d.String()}, l.args)
		},
		parse: func(output string) (measure.Sample, error) {
			return parseSample(output[max(strings.Index(output, "{"), 0):]) // after what the local link logs
		},
	}.open(r)
}
