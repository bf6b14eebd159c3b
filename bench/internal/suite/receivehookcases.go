//go:build linux

package suite

import (
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/internal/testkit/testnet"
)

// receiveHookCases compare the hooks of xdp: on a veth. The targets are for tc, which is the default there.
func (w *Workspace) receiveHookCases() []Case {
	asFastAsKernel := []report.Target{{Metric: measure.Throughput, TimesPeer: 1, Except: []string{"native", "generic"}}}
	echo := w.pingPongCase(2 << 20)
	echo.Name, echo.Place, echo.Targets = "hooks-echo", report.Place{}, asFastAsKernel
	echo.Contestants = onEachHook(echo.Contestants[0].servers[0])
	return []Case{
		{
			Rules:       byRate("hooks-gnet", "veth, gnet handler, 13 B, 64 connections"),
			load:        wrkLoad{page: helloPage, connections: 64},
			Contestants: onEachHook(w.hello("gnet")),
		},
		{
			Rules:       byRate("hooks-http", "veth, net/http, 13 B, 64 connections"),
			load:        wrkLoad{page: helloPage, connections: 64},
			Contestants: onEachHook(w.hello("http")),
		},
		{
			Rules:       report.Rules{Name: "hooks-upload", Title: "veth, net/http, one upload", Main: measure.Throughput, Targets: asFastAsKernel},
			load:        w.transferLoad("upload"),
			Contestants: onEachHook(w.program("bench/contended", "--listen", listenAddr)),
		},
		echo,
	}
}

func onEachHook(server process.Command) (all []Contestant) {
	for _, hook := range []string{"tc", "native", "generic"} {
		newRig := func() (*rig, error) { return vethRig("xdp:"+testnet.ServerDevice+",hook="+hook, testnet.DuetAddr) }
		all = append(all, Contestant{Name: hook, newRig: newRig, servers: []process.Command{server}})
	}
	return append(all, peer("kernel", kernelRig, server))
}
