//go:build linux

package suite

import (
	"strconv"
	"time"

	"github.com/duet/duet/bench/internal/measure"
	"github.com/duet/duet/bench/internal/process"
	"github.com/duet/duet/bench/internal/report"
)

var messageSizes = []int{8, 64, 512, 4 << 10, 32 << 10, 256 << 10, 2 << 20}

func (w *Workspace) pingPongCases() (cases []Case) {
	var jumboCases []Case
	for _, size := range messageSizes {
		c := w.pingPongCase(size)
		cases = append(cases, c)
		if size > 1500 { // the MTU is nothing to a message that fits one frame
			jumboCases = append(jumboCases, jumbo(c, report.JumboPingPongSweep))
		}
	}
	return append(cases, jumboCases...)
}

func (w *Workspace) pingPongCase(size int) Case {
	pingpong := func(args ...string) process.Command {
		return w.program("bench/pingpong", append(args, "--size", strconv.Itoa(size))...)
	}
	client := func(r *rig, d time.Duration) []string {
		return pingpong("--server", r.target(), "--duration", d.String()).Args
	}
	main, other := measure.Throughput, measure.OneWay
	if size <= 4<<10 { // small messages are about latency
		main, other = other, main
	}
	return Case{
		Rules: report.Rules{
			Name: "pingpong-" + sizeName(size), Title: "veth, a message of " + sizeLabel(size) + " sent to and fro, as in NetPIPE",
			Place: report.Place{Sweep: report.PingPongSweep, Label: sizeName(size)},
			Main:  main, Others: []*measure.Metric{other, measure.P99, measure.CPUPerRequest},
		},
		load: programLoad{command: client, parse: parseSample, served: true},
		pace: pace{rounds: 6, turn: 60 * time.Millisecond},
		Contestants: append(w.everyMode(pingpong("--listen", listenAddr)),
			peer("blocking", kernelRig, pingpong("--listen", listenAddr, "--blocking"))),
	}
}
