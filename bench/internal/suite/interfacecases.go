//go:build linux

package suite

import (
	"fmt"
	"net/netip"
	"slices"
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/internal/testkit/testnet"
)

// An exchange is one way to use Duet for messages that are echoed.
type exchange struct {
	api               string // libos, gnetrun, or net in a program that duet go has built
	dials, udp, ipv6  bool
	size, connections int
}

// interfaceCases time each interface at each size and at each number of connections. Only a TCP server on libos
// has every pair of the two. The others vary one at a time, from 64 B on 100 connections.
func (w *Workspace) interfaceCases() (cases []Case) {
	const usualSize, usualConnections = 64, 100
	for i, way := range []exchange{
		{api: "libos"}, {api: "gnetrun"}, {api: "net"}, {api: "libos", dials: true}, {api: "net", dials: true}, {api: "libos", ipv6: true},
		{api: "libos", udp: true}, {api: "gnetrun", udp: true}, {api: "net", udp: true},
		{api: "libos", udp: true, dials: true}, {api: "libos", udp: true, ipv6: true},
	} {
		for _, way.size = range []int{usualSize, 16 << 10, 4 << 20} {
			for _, way.connections = range []int{1, usualConnections, 10_000} {
				if (i == 0 || way.size == usualSize || way.connections == usualConnections) && (!way.udp || way.size < 1<<16) {
					cases = append(cases, w.exchangeCase(way, 0.9))
				}
			}
		}
	}
	return cases
}

func (w *Workspace) exchangeCase(e exchange, timesKernel float64) Case {
	network, role, backend := "tcp", "listen", testnet.ClientAddr.Addr()
	if e.udp {
		network = "udp"
	}
	shape := []string{"--network", network, "--size", strconv.Itoa(e.size), "--connections", strconv.Itoa(e.connections)}
	onKernel := func(args ...string) process.Command {
		return w.program("bench/exchange", slices.Concat(shape, args)...)
	}
	c := Case{
		pace: pace{rounds: 6, turn: 150 * time.Millisecond},
		load: programLoad{served: true, parse: parseSample, command: func(r *rig, d time.Duration) []string {
			return onKernel("--server", r.target(), "--duration", d.String()).Args
		}},
	}
	if e.ipv6 {
		network, backend, c.tune = network+"6", testnet.ClientAddr6.Addr(), useIPv6
	}
	args := slices.Concat(shape, []string{"--api", e.api})
	if e.dials {
		address := netip.AddrPortFrom(backend, 8080).String()
		role, args = "dial", append(args, "--control", listenAddr, "--server", address)
		c.load, c.backends = controlledLoad{}, []process.Command{onKernel("--listen", address)}
	}
	plain := w.program("bench/exchange", args...)
	onDuet := plain
	if e.api == "net" { // neither build has the compiler's profile
		onDuet, plain = w.program(duetBuild+"exchange", args...), w.program(plainBuild+"exchange", args...)
	}
	shared := w.shared("shared", xdpRig, onDuet)
	shared.netd.args = []string{"--port-quota", "16384"} // one destination gets all the dials
	c.Contestants = []Contestant{
		{Name: "xdp", newRig: xdpRig, servers: []process.Command{onDuet}},
		{Name: "tap", newRig: tapRig, servers: []process.Command{onDuet}},
		shared, peer("kernel", kernelRig, plain),
	}
	c.Rules = report.Rules{
		Name:  fmt.Sprintf("%s-%s-%s-%s-%d", e.api, role, network, sizeName(e.size), e.connections),
		Title: fmt.Sprintf("veth, %s, %s, %s, an echo of %s, %d connections", e.api, role, network, sizeLabel(e.size), e.connections),
		Main:  measure.Rate, Others: []*measure.Metric{measure.RatePerCPU, measure.P50, measure.P99},
		Targets: []report.Target{timesPeer(measure.Rate, timesKernel)},
	}
	return c
}
