//go:build linux

package suite

import (
	"fmt"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

const (
	crowdSize      = 64
	firstCrowdPort = 8000
)

// sharedCases have netd on the server's core, and count its CPU as the server's.
func (w *Workspace) sharedCases() []Case {
	hello, nginxlike := w.hello("gnet"), w.nginxlike("nginxlike")
	helloLoad, fileLoad := wrkLoad{page: helloPage, connections: 64}, wrkLoad{page: filePage, connections: 50}
	uncached := w.shared("nofetchcache", xdpRig, w.nginxlike("bench/nofetchcache/nginxlike"))
	uncached.netd.program = w.path("bench/nofetchcache/duet")
	return []Case{
		{
			Rules:       byRateWithNetd("shared-gnet", "veth, through netd against direct, gnet handler, 13 B, 64 connections", 0.85),
			load:        helloLoad,
			Contestants: []Contestant{w.shared("shared", xdpRig, hello), peer("direct", xdpRig, hello)},
		},
		{
			Rules:       byRateWithNetd("shared-file", "veth, through netd against direct, nginxlike, 8 KiB, 50 connections", 0.85),
			load:        fileLoad,
			Contestants: []Contestant{w.shared("shared", xdpRig, nginxlike), peer("direct", xdpRig, nginxlike)},
		},
		{
			Rules:       byRateWithNetd("shared-nginx", "veth, nginxlike through netd against nginx, 8 KiB, 50 connections", 1),
			load:        fileLoad,
			Contestants: append([]Contestant{w.shared("xdp", xdpRig, nginxlike), w.shared("tap", tapRig, nginxlike)}, w.nginxPeers()...),
		},
		{
			Rules:       byRateWithNetd("fetchcache", "veth, nginxlike through netd, with the fetch cache and without, 8 KiB, 50 connections", 0.98),
			load:        fileLoad,
			pace:        manyRounds,
			Contestants: []Contestant{w.shared("fetchcache", xdpRig, nginxlike), asPeer(uncached)},
		},
		{
			Rules:       byRateWithNetd("crowd", "veth, a busy gnet handler through netd, beside 64 idle programs and alone", 0.9),
			load:        helloLoad,
			Contestants: w.crowdedAndAlone(hello),
		},
		{
			Rules: report.Rules{
				Name: "crowd-idle", Title: "netd with an idle hello, beside 64 idle programs and alone",
				Main: measure.NetdShare, Others: []*measure.Metric{measure.CPUShare},
				Targets: []report.Target{{Metric: measure.NetdShare, Limit: 0.01}},
			},
			load:        idleLoad{helloPage, 8},
			pace:        idleRounds,
			Contestants: w.crowdedAndAlone(hello),
		},
		{
			Rules:       byRateWithNetd("switcher", "bridged veths, switched to a direct link against opening it plainly, gnet handler, 13 B, 64 connections", 0.99),
			load:        helloLoad,
			pace:        manyRounds,
			Contestants: w.switchedAndPlain(hello),
		},
	}
}

func (w *Workspace) shared(name string, newRig func() (*rig, error), server process.Command) Contestant {
	return Contestant{Name: name, newRig: newRig, netd: &network{program: w.path("duet")}, servers: []process.Command{onShared(server)}}
}

func (w *Workspace) crowdedAndAlone(server process.Command) []Contestant {
	crowded := w.shared("crowded", xdpRig, server)
	for i := range crowdSize {
		idle := w.program("hello", "--listen", fmt.Sprint(":", firstCrowdPort+i))
		crowded.netd.bystanders = append(crowded.netd.bystanders, onShared(idle))
	}
	return []Contestant{crowded, asPeer(w.shared("alone", xdpRig, server))}
}

func (w *Workspace) dedicated(name string, server process.Command) Contestant {
	return Contestant{
		Name: name, newRig: bridgedRig,
		netd: &network{program: w.path("duet"), lends: true}, servers: []process.Command{onDedicated(server)},
	}
}

// switchedAndPlain differ only in who opens the VF. The plain one has a netd
// that it does not use, as a link on one port changes the bridge's offloads.
func (w *Workspace) switchedAndPlain(server process.Command) []Contestant {
	switched := w.dedicated("switched", server)
	switched.netd.direct = true
	plain := peer("plain", bridgedRig, withEnv(server, "DUET_LINK="+vfLink, "DUET_ADDR="+dedicatedAddr.String()))
	plain.netd = &network{program: w.path("duet")}
	return []Contestant{switched, plain}
}

func asPeer(c Contestant) Contestant {
	c.isPeer = true
	return c
}

func byRateWithNetd(name, title string, timesPeersRate float64) report.Rules {
	rules := byRate(name, title, timesPeer(measure.Rate, timesPeersRate))
	rules.Others = []*measure.Metric{measure.CPUPerRequest, measure.NetdPerRequest, measure.P50, measure.P99}
	return rules
}
