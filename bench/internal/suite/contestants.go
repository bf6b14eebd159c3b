//go:build linux

package suite

import (
	"slices"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

func (w *Workspace) hello(kind string) process.Command {
	return w.program("hello", "--listen", listenAddr, "--server", kind)
}

func (w *Workspace) nginxlike(program string) process.Command {
	return w.program(program, "--listen", listenAddr, "--root", w.siteDir())
}

func (w *Workspace) server(kind string, args ...string) process.Command {
	return w.program("bench/server", slices.Concat([]string{"--listen", listenAddr, "--server", kind}, args)...)
}

// duet enters the servers once for each link.
func (w *Workspace) duet(servers ...process.Command) []Contestant {
	all := []Contestant{{Name: "xdp", newRig: xdpRig, servers: servers}, {Name: "tap", newRig: tapRig, servers: servers}}
	if w.hasDPDK {
		all = append(all, Contestant{Name: "dpdk", newRig: dpdkRig, servers: servers})
	}
	return all
}

func (w *Workspace) duetAndKernel(server process.Command) []Contestant {
	return append(w.duet(server), peer("kernel", kernelRig, server))
}

// direct enters a server on the links that its targets are for, and on the
// kernel, which shows how much of a gain is the server's and not the stack's.
func direct(server process.Command) []Contestant {
	servers := []process.Command{server}
	return []Contestant{
		{Name: "xdp", newRig: xdpRig, servers: servers},
		{Name: "tap", newRig: tapRig, servers: servers},
		{Name: "kernel", newRig: kernelRig, servers: servers},
	}
}

// everyMode adds netd, on either link.
func (w *Workspace) everyMode(server process.Command) []Contestant {
	return append(direct(server), w.shared("shared-xdp", xdpRig, server), w.shared("shared-tap", tapRig, server))
}

// directTarget is a bound that only direct mode is held to.
func directTarget(m *measure.Metric, timesPeer float64) report.Target {
	return report.Target{
		Metric: m, TimesPeer: timesPeer, PerCPUIfLoadIsFull: m == measure.Rate,
		Except: []string{"kernel", "shared-xdp", "shared-tap", "valkey", "ganesha-cold"},
	}
}

// gnetPeers are gnet as hello has it, then built with the tags that gnet offers
// for speed, level-triggered and edge-triggered.
func (w *Workspace) gnetPeers(newRig func() (*rig, error)) []Contestant {
	tuned := []string{"--listen", listenAddr, "--server", "gnet"}
	return []Contestant{
		peer("kernel", newRig, w.hello("gnet")),
		peer("kernel-lt", newRig, w.program("bench/server-tuned", tuned...)),
		peer("kernel-et", newRig, w.program("bench/server-tuned", append(tuned, "--edge-triggered")...)),
	}
}

// reported shows a rival beside the others, without making it the bar.
func reported(c Contestant) Contestant {
	c.isPeer = false
	return c
}

func peer(name string, newRig func() (*rig, error), servers ...process.Command) Contestant {
	return Contestant{Name: name, isPeer: true, newRig: newRig, servers: servers}
}
