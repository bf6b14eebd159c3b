//go:build linux

package suite

import (
	"strconv"
	"strings"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/examples/hello/gnethello"
)

// everydayCases are common loads that are unlike the small requests for which the stack was first tuned.
func (w *Workspace) everydayCases() []Case {
	udp := w.exchangeCase(exchange{api: "libos", udp: true, size: 1200, connections: 64}, 2)
	udp.Name, udp.pace, udp.Targets[0].Except = "udp-1200", shortTurns, []string{"tap", "shared"}
	return append(append(w.streamCases(), w.jsonCases()...), udp)
}

// onXDPTarget holds xdp: to a bound, and only reports the other links.
func onXDPTarget(m *measure.Metric, times float64) []report.Target {
	return []report.Target{{Metric: m, TimesPeer: times, Except: []string{"tap", "shared"}}}
}

func (w *Workspace) linksAndKernel(server process.Command) []Contestant {
	return []Contestant{
		{Name: "xdp", newRig: xdpRig, servers: []process.Command{server}},
		{Name: "tap", newRig: tapRig, servers: []process.Command{server}},
		w.shared("shared", xdpRig, server), peer("kernel", kernelRig, server),
	}
}

func (w *Workspace) streamCases() []Case {
	server := w.program("bench/contended", "--listen", listenAddr)
	stream := func(name, title, kind string, args ...string) Case {
		return Case{
			Rules: report.Rules{
				Name: name, Title: "veth, net/http, " + title, Targets: onXDPTarget(measure.Throughput, 1),
				Main: measure.Throughput, Others: []*measure.Metric{measure.CPUPerMB},
			},
			load: w.transferLoad(kind, args...), pace: fewRounds, Contestants: w.linksAndKernel(server),
		}
	}
	lossy := stream("download-loss", "one download that loses 2% of its frames", "download")
	lossy.tune = loseFrames
	// A TAP device takes super-frames whatever its limit, so it would lose them whole.
	lossy.Contestants = preparing(append(lossy.Contestants[:1], lossy.Contestants[2:]...), nil, "nft")
	cubic := stream("upload-cubic", "one upload from a client with CUBIC, whatever the machine's default", "upload", "--congestion", "cubic")
	return []Case{stream("upload", "one upload", "upload"), cubic, stream("download", "one download", "download"), lossy}
}

func (w *Workspace) jsonCases() []Case {
	certificate, key := w.scratchPath("site.pem"), w.scratchPath("site.key")
	jsonCase := func(name, title string, l wrkLoad, server process.Command) Case {
		rules := serverRules(name, "veth, net/http with JSON, "+title, onXDPTarget(measure.Rate, 1.5)...)
		return Case{Rules: rules, load: l, pace: pace{rounds: 10, turn: 500 * time.Millisecond}, Contestants: w.linksAndKernel(server)}
	}
	greeting := page{path: "/", body: `{"message":"Hello, World!"}` + "\n"}
	secure := jsonCase("json-tls", "over TLS, 64 connections", wrkLoad{page: greeting, connections: 64, tls: true},
		w.server("json", "--certificate", certificate, "--key", key))
	secure.Contestants = preparing(secure.Contestants, func() error { return makeCertificate(certificate, key) }, "openssl")
	many := jsonCase("json-5000", "5,000 connections", wrkLoad{page: greeting, connections: 5000}, w.server("json"))
	many.pace, many.tune = pace{rounds: 6, turn: 2 * time.Second}, manyPorts
	proxy := jsonCase("json-proxy", "as a reverse proxy, 64 connections", wrkLoad{page: greeting, connections: 64},
		w.server("proxy", "--upstream", backendAddr))
	proxy.backends = []process.Command{withEnv(w.program("bench/server", "--server", "json", "--listen", backendAddr), "DUET_LINK=kernel")}
	return []Case{secure, many, proxy}
}

// pacedRate is a load that every contestant can serve with time to spare.
const pacedRate = 40_000

// coreCases count all the time of the server's core, which does only the work that it would do behind a NIC.
func (w *Workspace) coreCases() []Case {
	paced := func(name, title string, server process.Command, port uint16, request, ending, setUp string) Case {
		return Case{
			Rules: report.Rules{
				Name: "core-" + name, Title: "steered veth, " + title + ", " + strconv.Itoa(pacedRate) + " requests a second on 64 connections",
				Main: measure.CorePerRequest, Others: []*measure.Metric{measure.Rate, measure.P50, measure.P99},
				Targets: []report.Target{timesPeer(measure.CorePerRequest, 0.5)},
			},
			load: programLoad{served: true, parse: parseSample, command: func(r *rig, d time.Duration) []string {
				return w.program("bench/paced", "--server", r.at(port).String(), "--duration", d.String(), "--rate", strconv.Itoa(pacedRate),
					"--request", request, "--ending", ending, "--set-up", setUp).Args
			}},
			tune: steerToOwnCores, pace: pace{rounds: 6, turn: time.Second},
			Contestants: preparing([]Contestant{
				{Name: "xdp", newRig: xdpRig, servers: []process.Command{server}}, peer("kernel", kernelRig, server),
			}, nil, "unshare"),
		}
	}
	const get = "GET / HTTP/1.1\r\nHost: bench\r\n\r\n"
	value := strings.Repeat("v", 128)
	return []Case{
		paced("gnet", "gnet handler, 13 B", w.hello("gnet"), port, get, gnethello.Body, ""),
		paced("fasthttp", "fasthttp, 13 B", w.hello("fasthttp"), port, get, gnethello.Body, ""),
		paced("kv", "kv, GET of 128 B", w.kv(), respPort, "*2\r\n$3\r\nGET\r\n$1\r\nk\r\n", value+"\r\n", "SET k "+value+"\r\n"),
	}
}
