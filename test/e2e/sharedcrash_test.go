//go:build linux

package e2e

import (
	"bufio"
	"flag"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/vif/netd/operator"
)

var (
	forwarderKills = flag.Int("forwarder-kills", 5, "how often the forwarder gets SIGKILL")
	forwarderStops = flag.Int("forwarder-stops", 1, "how often the forwarder gets SIGSTOP")
	netdUpgrades   = flag.Int("upgrades", 4, "how often the forwarder is upgraded")
	keeperKills    = flag.Int("keeper-kills", 1, "how often the keeper gets SIGKILL, and SIGTERM")
	replacements   = flag.Int("replacements", 4, "how often the web server is replaced, by each kind in turn")
)

// betweenBlows is the datagrams that must pass before the next, so that each finds traffic flowing.
const betweenBlows = 30

func onServerLinks(t *testing.T, test func(*testing.T, link)) {
	runOn(t, xdpLink, test)
	runOn(t, afPacketLink, test)
}

// A busyServer is netd with hello under wrk, and the peer under a stream and a pulse.
type busyServer struct {
	*networkServer
	hello     *process
	pulse     *pulse
	stream    *echoStream
	finishWrk func()
}

func startBusyServer(t *testing.T, l link) *busyServer {
	t.Helper()
	n := newRig(t, l, testnet.VethOptions{}).startNetd(t)
	return n.keepBusy(t, n.launch(t, n.app(nil, "hello", "--listen", ":80", "--server", "gnet")))
}

// keepBusy takes any web server that answers as hello does.
func (n *networkServer) keepBusy(t *testing.T, hello *process) *busyServer {
	t.Helper()
	b := &busyServer{networkServer: n, hello: hello}
	b.launch(t, b.app(nil, "peer"))
	b.finishWrk, b.stream, b.pulse = b.startWrk(t), b.startStream(t), b.startPulse(t)
	return b
}

// finish requires that no connection was reset, no request failed and no byte was wrong.
func (b *busyServer) finish(t *testing.T) {
	t.Helper()
	b.stream.finish(t)
	assert.Equal(t, greeting, curl(t, b.client.Namespace, duetURL))
	counters := b.tcpCounters(t) // before wrk drops its connections
	b.finishWrk()
	assert.Zero(t, counters["EstabResets"]+counters["AttemptFails"], "resets")
	t.Logf("the client resent %d segments: %d probes, %d timeouts, %d recoveries, %d reported as duplicates; %d came out of order",
		counters["RetransSegs"], counters["TCPLossProbes"], counters["TCPTimeouts"], counters["TCPSackRecovery"], counters["TCPDSACKRecvSegs"], counters["TCPOFOQueue"])
}

// awaitTraffic keeps blows from following so fast that TCP only ever backs off.
func (b *busyServer) awaitTraffic(t *testing.T) {
	t.Helper()
	b.stream.await(t)
	b.pulse.await(t, betweenBlows)
}

func (b *busyServer) timeOutages(t *testing.T, signal syscall.Signal, count int) {
	t.Helper()
	var outages []time.Duration
	for range count {
		b.awaitTraffic(t)
		pid := b.signalForwarder(t, signal)
		start := time.Now()
		b.pulse.await(t, 1)
		outages = append(outages, time.Since(start))
		b.awaitForwarderAfter(t, pid)
	}
	t.Logf("forwarding resumed: %s", medianAndWorst(outages))
	b.awaitStatus(t, "every restart counted", func(s operator.Status) bool { return s.Netd.Restarts >= uint64(count) })
	b.finish(t)
}

func TestSharedForwarderIsKilled(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) { startBusyServer(t, l).timeOutages(t, syscall.SIGKILL, *forwarderKills) })
}

func TestSharedForwarderHangs(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) { startBusyServer(t, l).timeOutages(t, syscall.SIGSTOP, *forwarderStops) })
}

func TestSharedUpgrades(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) { startBusyServer(t, l).upgradeRepeatedly(t) })
}

func (b *busyServer) upgradeRepeatedly(t *testing.T) {
	for range *netdUpgrades {
		before := b.status(t).Netd.ForwarderPID
		after, err := operator.Upgrade(t.Context(), b.dir)
		require.NoError(t, err)
		require.NotEqual(t, before, after.Netd.ForwarderPID)
		b.awaitTraffic(t)
	}
	lost, server := b.pulse.lost(), b.status(t).Netd
	t.Logf("%d upgrades lost %d of %d datagrams", server.Upgrades, lost, b.pulse.sent.Load())
	assert.EqualValues(t, *netdUpgrades, server.Upgrades)
	if b.link == xdpLink { // a DPDK port dies with its process
		assert.Zero(t, lost)
		assert.Zero(t, server.Counters["drop_ring_full"]+server.Counters["drop_link_full"]+server.Counters["drop_owner_away"], server.Counters)
		// On a loaded machine Linux also resends what was only late, and then finds that out.
		tcp := b.tcpCounters(t)
		assert.LessOrEqual(t, tcp["RetransSegs"], tcp["TCPLossProbes"]+tcp["TCPDSACKRecvSegs"]+tcp["TCPSpuriousRTOs"]+tcp["TCPLossUndo"], "segments resent")
	}
	b.finish(t)
}

func TestSharedBrokenUpgradeLeavesTheOldForwarder(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) {
		b := startBusyServer(t, l)
		pid := b.status(t).Netd.ForwarderPID
		for name, install := range map[string]func() error{
			"missing":         func() error { return nil },
			"not a program":   func() error { return os.WriteFile(b.program, []byte("junk"), 0o755) },
			"not executable":  func() error { return os.WriteFile(b.program, []byte("#!/bin/sh\n"), 0o644) },
			"exits at once":   func() error { return os.WriteFile(b.program, []byte("#!/bin/sh\nexit 3\n"), 0o755) },
			"another program": func() error { return os.Symlink(filepath.Join(binDir, "hello"), b.program) },
		} {
			require.NoError(t, os.RemoveAll(b.program))
			require.NoError(t, install())
			assert.Contains(t, b.failure(t, b.duet("upgrade")), "the old one carries on", name)
			assert.Equal(t, pid, b.status(t).Netd.ForwarderPID, name)
		}
		for range 2 { // the spare, and then one that is started afresh
			b.awaitForwarderAfter(t, b.signalForwarder(t, syscall.SIGKILL))
		}
		require.NoError(t, os.RemoveAll(b.program))
		require.NoError(t, os.Symlink(filepath.Join(binDir, "duet"), b.program))
		assert.Contains(t, b.runDuet(t, "upgrade"), "upgraded")
		b.finish(t)
	})
}

func TestSharedKeeperIsKilled(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) { startBusyServer(t, l).killKeepers(t) })
}

func (b *busyServer) killKeepers(t *testing.T) {
	var outages []time.Duration
	for range *keeperKills {
		for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
			b.awaitTraffic(t)
			start := time.Now()
			require.NoError(t, b.keeper.cmd.Process.Signal(signal))
			assert.Equal(t, signal == syscall.SIGTERM, b.keeper.awaitExit(t) == 0, "a clean exit")
			b.startKeeper(t)
			b.pulse.await(t, 1)
			outages = append(outages, time.Since(start))
		}
	}
	t.Logf("forwarding resumed: %s", medianAndWorst(outages))
	b.finish(t)
}

// webServers are command lines that all answer GET / on port 80.
func webServers(t *testing.T) (servers [][]string) {
	t.Helper()
	for _, kind := range helloServers {
		servers = append(servers, []string{"hello", "--listen", ":80", "--server", kind})
	}
	return append(servers, []string{"nginxlike", "--listen", ":80", "--root", siteWith(t, greeting)})
}

func siteWith(t *testing.T, index string) string {
	t.Helper()
	root := publicDir(t)
	require.NoError(t, os.WriteFile(filepath.Join(root, "index.html"), []byte(index), 0o644))
	return root
}

func TestSharedReplacementFailsNoRequest(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) {
		b, servers := startBusyServer(t, l), webServers(t)
		var exits []time.Duration
		for i := range *replacements + 1 { // the first only removes the rig's own
			args := servers[i%len(servers)]
			next := b.launch(t, b.app([]string{"DUET_TAKEOVER=1"}, args[0], args[1:]...))
			start := time.Now()
			b.hello.stopWith(t, syscall.SIGTERM)
			b.hello, exits = next, append(exits, time.Since(start))
		}
		t.Logf("the old process left: %s", medianAndWorst(exits))
		b.finish(t)
	})
}

func TestSharedLameDuckSendsClientsAway(t *testing.T) {
	n := newRig(t, xdpLink, testnet.VethOptions{}).startNetd(t)
	for _, args := range webServers(t) {
		server := n.launch(t, n.app([]string{"DUET_TAKEOVER=1"}, args[0], args[1:]...))
		c := n.dial(t, "tcp", webAddr)
		in := bufio.NewReader(c)
		isLast := func() bool {
			_, err := io.WriteString(c, "GET / HTTP/1.1\r\nHost: duet\r\n\r\n")
			require.NoError(t, err, args)
			response, err := http.ReadResponse(in, nil)
			require.NoError(t, err, args)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			require.NoError(t, err, args)
			require.Equal(t, greeting, string(body), args)
			return response.Close
		}
		require.False(t, isLast(), args)
		require.NoError(t, server.cmd.Process.Signal(syscall.SIGTERM))
		for !isLast() {
			time.Sleep(time.Millisecond)
		}
		_, err := in.ReadByte()
		assert.ErrorIs(t, err, io.EOF, args)
		assert.Zero(t, server.awaitExit(t), args)
	}
}

func TestSharedAndDirectProgramsDoNotNoticeEachOther(t *testing.T) {
	onServerLinks(t, func(t *testing.T, l link) {
		b := startBusyServer(t, l)
		client := testrig.Namespace(t).Device(testnet.ClientDevice)
		beside := &rig{client: client, server: b.server.Namespace.Device("direct0")}
		beside.env = []string{"DUET_LINK=xdp:direct0", "DUET_ADDR=" + testnet.DuetAddr.String(), "DUET_DIR=" + b.dir}
		joinByVeth(t, beside.client, beside.server)
		require.NoError(t, client.AddAddr(testnet.ClientAddr))
		direct := beside.start(t, "peer")
		stream, pulse := beside.startStream(t), beside.startPulse(t)

		b.awaitForwarderAfter(t, b.signalForwarder(t, syscall.SIGKILL))
		b.keeper.kill()
		b.startKeeper(t)
		b.pulse.await(t, 1)
		stream.finish(t)
		assert.Zero(t, pulse.lost(), "datagrams of the direct program")

		pid, pulse := b.status(t).Netd.ForwarderPID, b.startPulse(t)
		direct.kill()
		pulse.await(t, betweenBlows)
		assert.Zero(t, pulse.lost(), "datagrams of the shared program")
		assert.Equal(t, pid, b.status(t).Netd.ForwarderPID)
		b.finish(t)
	})
}

func TestSharedDeviceIsReplaced(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		n := newRig(t, l, testnet.VethOptions{}).startNetd(t)
		n.launch(t, n.app(nil, "peer"))
		n.requireSurvival(t,
			func() { require.NoError(t, n.server.Remove()) },
			func() {
				if n.onTAP {
					n.adoptTAP(t)
					return
				}
				joinByVeth(t, n.client, n.server)
				require.NoError(t, n.client.AddAddr(testnet.ClientAddr))
			})
	})
}
