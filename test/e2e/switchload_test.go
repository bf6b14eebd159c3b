//go:build linux

package e2e

import (
	"flag"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/vif/netd/operator"
)

var switchCount = flag.Int("switches", 20, "how often TestSwitchingUnderLoad switches on each kind of link")

// A gapMeter has one byte echoed over and over, and notes the longest wait between two.
type gapMeter struct {
	mu      sync.Mutex
	last    time.Time
	longest time.Duration
	err     error
}

func (g *gapMeter) run(c net.Conn) {
	for one, err := []byte{1}, error(nil); err == nil; {
		if _, err = c.Write(one); err == nil {
			_, err = io.ReadFull(moving{c}, one)
		}
		_ = c.SetWriteDeadline(time.Time{})
		g.mu.Lock()
		now := time.Now()
		g.last, g.longest, g.err = now, max(g.longest, now.Sub(g.last)), err
		g.mu.Unlock()
	}
}

// take waits for the echo that is under way, and returns the longest gap since the last take.
func (g *gapMeter) take(t *testing.T) time.Duration {
	t.Helper()
	for began := time.Now(); ; time.Sleep(200 * time.Microsecond) {
		g.mu.Lock()
		longest, err, answered := g.longest, g.err, g.last.After(began)
		if answered {
			g.longest = 0
		}
		g.mu.Unlock()
		require.NoError(t, err)
		if answered {
			return longest
		}
	}
}

// signsOfResending are the client's own retransmissions, and what it can see of
// Duet's: a segment that comes twice, and one that comes after a hole.
var signsOfResending = []string{"RetransSegs", "DelayedACKLost", "TCPDSACKOldSent", "TCPOFOQueue"}

// windows sums up stretches of time, each with a switch in it or each without.
type windows struct {
	gaps  []time.Duration
	clean int            // with no retransmission at all
	whole int            // with none but probes that turned out to be duplicates
	signs map[string]int // in how many windows each showed
}

func (w *windows) observe(t *testing.T, r *switchRig, meter *gapMeter, during func()) (took time.Duration) {
	t.Helper()
	before := r.tcpCounters(t)
	meter.take(t)
	began := time.Now()
	during()
	took = time.Since(began)
	w.gaps = append(w.gaps, meter.take(t))
	after, clean := r.tcpCounters(t), 1
	for _, name := range signsOfResending {
		require.Contains(t, after, name)
		if after[name] > before[name] {
			w.signs[name]++
			clean = 0
		}
	}
	w.clean += clean
	grown := func(name string) int { return after[name] - before[name] }
	if grown("TCPOFOQueue") == 0 && grown("RetransSegs") <= grown("TCPDSACKRecvSegs") {
		w.whole++
	}
	return took
}

func (w *windows) log(t *testing.T, what string) {
	t.Helper()
	var byMode [2][]time.Duration
	for i, gap := range w.gaps {
		byMode[i%2] = append(byMode[i%2], gap)
	}
	t.Logf("%s: %d of %d (%.1f%%) without retransmission %v, %d without a loss; median of the longest gap %v (ending direct %v, shared %v)",
		what, w.clean, len(w.gaps), 100*float64(w.clean)/float64(len(w.gaps)), w.signs, w.whole, medianDuration(w.gaps), medianDuration(byMode[0]), medianDuration(byMode[1]))
}

// Each switch's window is followed by one as long without a switch, so both kinds meet the same noise.
func TestSwitchingUnderLoad(t *testing.T) {
	// The kernel frees a link in the background, and a retransmission comes some time after its cause.
	const aftermath = 20 * time.Millisecond
	onEachVF(t, func(t *testing.T, vf string) {
		r := startSwitchRig(t, vf)
		m := r.startMover(t, "moved", "GOMAXPROCS=1")
		stopWrk, stream, meter := r.startWrk(t, m, 16), r.startStream(t, m.echoAddr()), &gapMeter{last: time.Now()}
		go meter.run(r.dial(t, "tcp", m.echoAddr()))

		with, without := &windows{signs: map[string]int{}}, &windows{signs: map[string]int{}}
		var pauses, lengths []time.Duration
		for i := range max(*switchCount, 2) {
			took := with.observe(t, r, meter, func() {
				pause, err := operator.Switch(t.Context(), r.dir, m.name, []string{"direct", "shared"}[i%2])
				require.NoError(t, err, "switch %d", i)
				require.Positive(t, pause, "switch %d found it there already", i)
				pauses = append(pauses, pause)
				time.Sleep(aftermath)
			})
			without.observe(t, r, meter, func() { time.Sleep(took) })
			lengths = append(lengths, took)
		}
		stream.requireFlowing(t)
		counters := r.tcpCounters(t)
		require.Zero(t, counters["EstabResets"]+counters["OutRsts"]+counters["InCsumErrors"], "resets and bad checksums")
		t.Log(stopWrk())
		t.Logf("%d MiB echoed; median pause %v; median window %v", stream.echoed.Load()/mib, medianDuration(pauses), medianDuration(lengths))
		with.log(t, "windows with a switch")
		without.log(t, "windows without")
	})
}
