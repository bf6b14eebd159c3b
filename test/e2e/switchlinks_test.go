//go:build linux

package e2e

import (
	"fmt"
	"net/netip"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// requireRoundTrips moves a program there and back twice, with old and new connections.
func (r *switchRig) requireRoundTrips(t *testing.T, m *mover, connections int) {
	t.Helper()
	var streams []*checkedStream
	for range connections {
		streams = append(streams, r.startStream(t, m.echoAddr()))
	}
	for _, mode := range []string{"direct", "shared", "direct", "shared"} {
		r.move(t, m, mode)
		for _, stream := range streams {
			stream.requireFlowing(t)
		}
		streams[0].requireCarries(t, r.vfPort.Client, mode == "direct")
		requireEcho(t, r.dial(t, "tcp", m.echoAddr()), 20000)
	}
	t.Log("the client retransmitted ", r.tcpCounters(t)["RetransSegs"])
}

func TestSwitchBetweenLinksThatDiffer(t *testing.T) {
	for _, c := range []struct {
		name           string
		shared, direct testnet.PortOptions
		loops          int
	}{
		{"smaller MTU", testnet.PortOptions{}, testnet.PortOptions{MTU: 1200}, 1},
		{"larger MTU", testnet.PortOptions{}, testnet.PortOptions{MTU: 3000}, 1},
		{"more loops than queues", testnet.PortOptions{}, testnet.PortOptions{Queues: 2}, 5},
		{"fewer loops than queues", testnet.PortOptions{Queues: 2}, testnet.PortOptions{Queues: 4}, 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := newSwitchRig(t, c.shared, c.direct, "--vf", xdpVF, "--drain", "40ms")
			// A bridge takes its smallest port's, which would hide a promise that is too large.
			require.NoError(t, r.client.SetMTU(1499))
			r.startKeeper(t)
			r.requireRoundTrips(t, r.startMover(t, "a", fmt.Sprint("DUET_QUEUES=", c.loops)), 2*c.loops-1)
		})
	}
}

// A TAP device offloads checksums and segmentation, and has no carrier until it is opened.
func TestSwitchToATAPDevice(t *testing.T) {
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{}, "--vf", "tap:"+tapDevice, "--drain", "40ms")
	tap := r.server.Namespace.Device(tapDevice)
	require.NoError(t, tap.Namespace.Do(func() error {
		attrs := netlink.NewLinkAttrs()
		attrs.Name = tapDevice
		return netlink.LinkAdd(&netlink.Tuntap{LinkAttrs: attrs, Mode: netlink.TUNTAP_MODE_TAP})
	}))
	require.NoError(t, tap.SetUp(true))
	testrig.Bridge(t, r.vfPort.Server, tap)
	r.startKeeper(t)
	r.requireRoundTrips(t, r.startMover(t, "a", "DUET_QUEUES=2"), 3)
}

func TestPeerWithAStaticNeighbourIsServedForTheDrainTime(t *testing.T) {
	const drain = 2 * time.Second
	r := startSwitchRig(t, xdpVF, "--drain", drain.String())
	m := r.startMover(t, "a")
	sharedMAC, directMAC := linkOf(t, r.server).Attrs().HardwareAddr, linkOf(t, r.vfPort.Server).Attrs().HardwareAddr
	r.pinNeighbour(t, m.addr, sharedMAC)
	stream := r.startStream(t, m.echoAddr())
	r.move(t, m, "direct") // the shared link is served for good
	stream.requireCarries(t, r.vfPort.Client, true)

	r.pinNeighbour(t, m.addr, directMAC)
	began, outcome := time.Now(), r.beginSwitch(t, m, "shared")
	time.Sleep(drain / 2)
	echoedByHalfTime := stream.echoed.Load()
	require.NoError(t, <-outcome)
	require.GreaterOrEqual(t, time.Since(began), drain)
	require.Greater(t, stream.echoed.Load(), echoedByHalfTime)
	r.awaitFreeVF(t)
	r.pinNeighbour(t, m.addr, sharedMAC)
	stream.requireFlowing(t)
}

func TestOneProcessWithADirectStackAndASharedOne(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	cmd := r.moverCommand("both")
	cmd.Args = append(cmd.Args, "-also-shared", "7001")
	m := r.launchMover(t, cmd)
	m.addr = netip.MustParseAddr("198.18.0.12")
	sharedEcho := netip.AddrPortFrom(duetIP, 7001)
	own, shared := r.startStream(t, m.echoAddr()), r.startStream(t, sharedEcho)
	for _, mode := range []string{"direct", "shared"} {
		require.Contains(t, r.runDuet(t, "switch", "both", mode), "is now "+mode)
		own.requireCarries(t, r.vfPort.Client, mode == "direct")
		shared.requireCarries(t, r.bridge.Ports[0].Client, true)
		require.Equal(t, "ok", r.ask(t, m, "/fetch?from="+sharedEcho.String()))
	}
}

func TestProgramsReachEachOtherInEveryMode(t *testing.T) {
	r := startSwitchRig(t, xdpVF)
	a, b, tenant := r.startMover(t, "a"), r.startMover(t, "b"), r.startMover(t, "tenant", "DUET_LINK=shared")
	requireAllReach := func(when string) {
		for _, pair := range [][2]*mover{{a, tenant}, {tenant, a}, {a, b}, {b, a}} {
			began := time.Now()
			require.Equal(t, "ok", r.ask(t, pair[0], "/fetch?from="+pair[1].echoAddr().String()), "%s to %s, %s", pair[0].name, pair[1].name, when)
			if took := time.Since(began); took > 200*time.Millisecond {
				t.Logf("%s to %s, %s, took %v", pair[0].name, pair[1].name, when, took)
			}
		}
	}
	requireAllReach("at first")
	for _, mode := range []string{"direct", "shared"} {
		r.move(t, a, mode)
		requireAllReach("with a " + mode)
	}
}
