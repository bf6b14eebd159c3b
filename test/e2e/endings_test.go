//go:build linux

package e2e

import (
	"cmp"
	"flag"
	"math/rand/v2"
	"net/netip"
	"os/exec"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/test/e2e/streamer/ledger"
)

var (
	endingCount   = flag.Int("endings", 5, "how many times each test of endings ends its program")
	promptEndings = flag.Bool("prompt-endings", false, "require that idle peers hear of an ending within 100 ms, or 500 ms on DPDK; needs idle cores")
)

// An ending is a way for a program to end.
type ending struct {
	name   string
	signal syscall.Signal
	status string // as os.ProcessState prints it
}

var allEndings = []ending{
	{"return", syscall.SIGUSR1, "exit status 0"},
	{"exit", syscall.SIGUSR1, "exit status 7"},
	{"panic", syscall.SIGUSR1, "exit status 2"},
	{"SIGTERM", syscall.SIGTERM, "signal: terminated"},
	{"SIGKILL", syscall.SIGKILL, "signal: killed"},
}

// An endingTest starts ./streamer again and again on one port, ends it at a
// random moment under load in each way in turn, and checks what its peers get.
// Only rig is required.
type endingTest struct {
	rig *rig
	// env follows the rig's own settings, and so overrides them.
	env []string
	// count replaces the flag -endings.
	count int
	// loss drops 2% of the packets each way. The program's address must be duetIP.
	loss bool
	// overlap starts the next program while the slow peers of the last have yet to read.
	overlap bool
	// container makes the program the first process of a PID namespace, which ends with it.
	container bool
	// prepare may change the command, such as its user.
	prepare func(*exec.Cmd)
	// addr returns the address of a program that is ready, if that is not duetIP.
	addr func(*process) netip.Addr
	// beforeEnd runs while the streams flow, and afterEnd once the program has gone and before its slow peers catch up.
	beforeEnd, afterEnd func(*process)
}

var buildStreamer = sync.OnceValue(func() error {
	args := []string{"-o", binDir + "/", "./test/e2e/streamer"}
	if withDPDK {
		args = append([]string{"-tags", "dpdk"}, args...)
	}
	return goBuild(nil, args...)
})

// maxLoadTime bounds the random time for which the streams flow.
const maxLoadTime = 30 * time.Millisecond

func (e endingTest) run(t *testing.T) {
	t.Helper()
	require.NoError(t, buildStreamer())
	before, began, count := takeInventory(t, e.rig), time.Now(), cmp.Or(e.count, *endingCount)
	var total streamTotals
	var draining *streamerRun
	for i := range count {
		run := e.start(t, allEndings[i%len(allEndings)], i == 0)
		if draining != nil && i%2 == 0 { // otherwise the old streams outlive this program too
			draining.check(t, &total)
			draining = nil
		}
		time.Sleep(rand.N(maxLoadTime))
		if e.beforeEnd != nil {
			e.beforeEnd(run.process)
		}
		run.end(t, e.container)
		if e.afterEnd != nil {
			e.afterEnd(run.process)
		}
		if draining != nil {
			draining.check(t, &total)
			draining = nil
		}
		if e.overlap && i < count-1 {
			draining = run
		} else {
			run.check(t, &total)
		}
	}
	t.Logf("%d endings in %v: %d MiB arrived, %d MiB of it after the program had gone; %d of %d resets were lost",
		count, time.Since(began).Round(time.Millisecond), total.bytes/mib, total.lateBytes/mib, total.lostResets, total.resets)
	assert.Positive(t, total.lateBytes, "no stream had anything left to deliver")
	assert.LessOrEqual(t, total.lostResets, total.resets/2, "resets that never arrived")
	e.checkIdleDelays(t, total.idleDelays)
	before.requireNothingMore(t, e.rig)
}

// start returns once every stream is under way.
func (e endingTest) start(t *testing.T, how ending, first bool) *streamerRun {
	t.Helper()
	cmd := command(slices.Concat(e.rig.env, e.env), "streamer", how.name)
	if e.prepare != nil {
		e.prepare(cmd)
	}
	if e.container {
		cmd.SysProcAttr = cmp.Or(cmd.SysProcAttr, new(syscall.SysProcAttr))
		cmd.SysProcAttr.Cloneflags |= syscall.CLONE_NEWPID
	}
	run := startStreamer(t, e.rig, cmd, how, e.loss)
	newDevice := e.rig.onTAP && !e.rig.tapIsOurs
	if newDevice {
		e.rig.adoptTAP(t)
	}
	require.NoError(t, e.rig.client.AwaitCarrier())
	if e.loss && first {
		e.rig.losePackets(t)
		// A lost SYN would only add a second's wait before the part that is tested.
		runTool(t, e.rig.client.Namespace, "nft", "insert rule ip loss inward tcp flags syn accept; insert rule ip loss outward tcp flags syn accept")
	} else if e.loss && newDevice {
		e.rig.prepareForLoss(t)
	}
	addr := duetIP
	if e.addr != nil {
		addr = e.addr(run.process)
	}
	run.connect(t, netip.AddrPortFrom(addr, ledger.Port))
	return run
}

func (e endingTest) checkIdleDelays(t *testing.T, delays []time.Duration) {
	t.Helper()
	slices.Sort(delays)
	percentile := func(p int) time.Duration { return delays[(len(delays)-1)*p/100].Round(10 * time.Microsecond) }
	t.Logf("%d idle peers heard after: median %v, p99 %v, max %v", len(delays), percentile(50), percentile(99), percentile(100))
	bound, judged := 10*time.Second, percentile(100)
	switch {
	case *promptEndings && e.rig.dpdk:
		bound = 500 * time.Millisecond
	case *promptEndings:
		bound = 100 * time.Millisecond
	}
	if e.loss { // a FIN that is lost waits for a retransmission timeout, as on Linux
		judged = percentile(90)
	}
	assert.LessOrEqual(t, judged, bound, "the time until idle peers heard")
}
