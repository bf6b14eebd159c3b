//go:build linux

package e2e

import (
	"flag"
	"fmt"
	"io"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"
)

var (
	pathTime = flag.Duration("path-time", 8*time.Second, "how long the path benchmarks let each flow run")
	pathSeed = flag.Uint64("path-seed", 1, "which packets the path benchmarks lose")
)

const endless = 1 << 40

// startFlow moves data until the connection closes.
func startFlow(b *testing.B, c *net.TCPConn, toServer bool) {
	order := fmt.Sprintln("send", endless)
	if toServer {
		order = "sum\n"
	}
	_, err := io.WriteString(c, order)
	require.NoError(b, err)
	if toServer {
		go writeZeros(c)
	} else {
		go func() { _, _ = io.Copy(io.Discard, c) }()
	}
}

// goodputs lets flows run, and returns what each delivered in order, in Mbit/s.
func goodputs(b *testing.B, flows ...*net.TCPConn) (rates []float64) {
	start := time.Now()
	time.Sleep(*pathTime)
	for _, c := range flows {
		raw, err := c.SyscallConn()
		require.NoError(b, err)
		var info *unix.TCPInfo
		require.NoError(b, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
		require.NoError(b, err)
		if info.Bytes_acked > info.Bytes_received {
			b.Logf("Linux sent %d segments: %d again, %d of those needlessly; round trip %d µs, window %d",
				info.Data_segs_out, info.Total_retrans, info.Dsack_dups, info.Rtt, info.Snd_cwnd)
		}
		rates = append(rates, float64(info.Bytes_acked+info.Bytes_received)*8/1e6/time.Since(start).Seconds())
	}
	b.ReportMetric(0, "ns/op")
	return rates
}

// BenchmarkPathGoodput runs Linux to Linux, Duet to Linux and Linux to Duet
// at the same time, each on a copy of the path. Use -benchtime 1x.
func BenchmarkPathGoodput(b *testing.B) {
	const ms = time.Millisecond
	for _, path := range []struct {
		name string
		pathShape
	}{
		{"loss=1%", pathShape{rtt: 10 * ms, queue: 10 * ms, megabits: 100, loss: 0.01}},
		{"loss=5%", pathShape{rtt: 10 * ms, queue: 10 * ms, megabits: 100, loss: 0.05}},
		{"rtt=40ms", pathShape{rtt: 40 * ms, queue: 40 * ms, megabits: 100}},
		{"rtt=40ms,loss=0.1%", pathShape{rtt: 40 * ms, queue: 40 * ms, megabits: 100, loss: 0.001}},
		{"reordering", pathShape{rtt: 10 * ms, queue: 20 * ms, megabits: 50, late: 0.05, lateBy: 3 * ms}},
	} {
		b.Run(path.name, func(b *testing.B) {
			data, acks := *pathSeed, ^*pathSeed
			linux := newPath(b, path.pathShape, data, acks, linuxServer).dial(b, 0)
			sender := newPath(b, path.pathShape, acks, data, duetServer).dial(b, 0)
			receiver := newPath(b, path.pathShape, data, acks, duetServer).dial(b, 0)
			startFlow(b, linux, true)
			startFlow(b, sender, false)
			startFlow(b, receiver, true)
			rates := goodputs(b, linux, sender, receiver)
			b.ReportMetric(rates[0], "linux-Mbit/s")
			b.ReportMetric(rates[1]/rates[0], "x-as-sender")
			b.ReportMetric(rates[2]/rates[0], "x-as-receiver")
		})
	}
}

// BenchmarkPathShare has Duet and Linux send through one bottleneck. Use -benchtime 1x.
func BenchmarkPathShare(b *testing.B) {
	for _, rtt := range []time.Duration{10 * time.Millisecond, 40 * time.Millisecond} {
		b.Run(fmt.Sprint("rtt=", rtt), func(b *testing.B) {
			p := newPath(b, pathShape{rtt: rtt, queue: rtt, megabits: 30}, 1, 2, duetServer, linuxServer)
			duet, linux := p.dial(b, 0), p.dial(b, 1)
			startFlow(b, duet, false)
			startFlow(b, linux, false)
			rates := goodputs(b, duet, linux)
			b.ReportMetric(rates[0]+rates[1], "Mbit/s")
			b.ReportMetric(100*rates[0]/(rates[0]+rates[1]), "%-duet")
		})
	}
}
