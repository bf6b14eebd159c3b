//go:build linux

package suite

import (
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/cpu"
	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
	"github.com/duet/duet/bench/internal/work"
)

// A contention is what a server has to do beside the traffic that is measured.
type contention struct {
	name, title string
	args, env   []string
	cores       cpu.Cores
	// handlers is a number of connections that ask for /work, and stalled one of uploads that nobody reads.
	handlers, stalled int
}

func contentions() []contention {
	beside := func(kind string, goroutines int) []string {
		return []string{"--beside", kind, "--goroutines", strconv.Itoa(goroutines)}
	}
	return []contention{
		{name: "compute", title: "one computing goroutine on one P", args: beside("compute", 1)},
		{name: "compute2", title: "two computing goroutines on two Ps, which the load shares", args: beside("compute", 2), cores: bothCores},
		{name: "runnable", title: "10,000 runnable goroutines", args: beside("runnable", 10_000)},
		{name: "syscalls", title: "200 goroutines in system calls that block for 10 ms", args: beside("syscalls", 200)},
		{
			name: "handlers", title: "64 clients of handlers that compute for 1 ms",
			args: []string{"--work", strconv.Itoa(work.StepsFor(time.Millisecond))}, handlers: 64,
		},
		{name: "collector", title: "a collector that never rests, with 1 GiB of live heap", args: beside("collector", 1)},
		{name: "stalled", title: "1,000 stalled uploads", stalled: 1000},
		{name: "spent", title: "1,000 stalled uploads, with only 64 MiB for Duet's queues", stalled: 1000, env: []string{"DUET_MEMORY=64MiB"}},
	}
}

// transferLoad is an upload, a download or a UDP echo for the program contended.
func (w *Workspace) transferLoad(kind string, args ...string) load {
	return programLoad{parse: parseSample, served: true, command: func(r *rig, d time.Duration) []string {
		return append(w.program("bench/transfer", "--kind", kind, "--server", r.target(), "--duration", d.String()).Args, args...)
	}}
}

// contentionCases are each kind of traffic beside each contention.
func (w *Workspace) contentionCases() (cases []Case) {
	traffic := []struct {
		name, title string
		main        *measure.Metric
		load        load
	}{
		{"requests", "13 B, 256 connections", measure.Rate, wrkLoad{page: helloPage, connections: 256}},
		{"upload", "one upload, timed in pieces of 16 MiB", measure.Throughput, w.transferLoad("upload")},
		{"download", "one download, timed in pieces of 16 MiB", measure.Throughput, w.transferLoad("download")},
		{"udp", "a UDP echo of 64 datagrams at a time", measure.Rate, w.transferLoad("udp")},
	}
	for _, c := range contentions() {
		server := withEnv(w.program("bench/contended", append([]string{"--listen", listenAddr}, c.args...)...), c.env...)
		for _, t := range traffic {
			cases = append(cases, Case{
				Rules: report.Rules{
					Name: t.name + "-" + c.name, Title: "veth, net/http, " + t.title + ", beside " + c.title,
					Main: t.main, Others: []*measure.Metric{measure.P99, measure.P50, measure.PartRate("other work/s", 0)},
					Targets: []report.Target{
						{Metric: t.main, TimesPeer: 0.8, Except: []string{"local"}},
						{Metric: t.main, TimesPeer: 0.5, Except: []string{"xdp", "tap", "shared"}},
						timesPeer(measure.P99, 1.5),
					},
				},
				load:        contendedLoad{t.load, c},
				serverCores: c.cores,
				pace:        pace{rounds: 3, turn: time.Second},
				Contestants: []Contestant{
					{Name: "xdp", newRig: xdpRig, servers: []process.Command{server}},
					{Name: "tap", newRig: tapRig, servers: []process.Command{server}},
					w.shared("shared", xdpRig, server),
					{Name: "local", newRig: kernelRig, servers: []process.Command{withEnv(server, "DUET_LINK=local")}},
					peer("kernel", kernelRig, server),
				},
			})
		}
	}
	return cases
}
