//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
)

// newHostRig gives the server's kernel the addresses that are otherwise Duet's.
func newHostRig(t *testing.T) *rig {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true, Queues: 2})
	require.NoError(t, r.server.AddAddr(testnet.DuetAddr))
	require.NoError(t, r.server.AddAddr(testnet.DuetAddr6))
	r.env = append(r.env, "DUET_ADDR=host")
	return r
}

// fromHost is the rig with the server's kernel as its client.
func (r *rig) fromHost() *rig { return &rig{client: r.server} }

// kernelAccepts counts the connections that the server's kernel has taken.
func (r *rig) kernelAccepts(t *testing.T) int {
	return r.fromHost().tcpCounters(t)["PassiveOpens"]
}

func TestKernelListenerWorksBeforeDuringAndAfterAHostRun(t *testing.T) {
	r := newHostRig(t)
	var sessions []net.Conn
	kernels := []netip.AddrPort{netip.AddrPortFrom(duetIP, 22), netip.AddrPortFrom(duetIP6, 22)}
	for _, addr := range kernels {
		serveEcho(t, r.server.Namespace, addr)
		sessions = append(sessions, r.dial(t, "tcp", addr))
	}
	requireKernel := func() {
		t.Helper()
		for i, addr := range kernels {
			requireEcho(t, sessions[i], 10_000)
			requireEcho(t, r.dial(t, "tcp", addr), 100)
		}
		ping(t, r.client.Namespace, 56)
	}
	web := netip.AddrPortFrom(duetIP, 80)
	requireKernel()
	for server, signal := range map[string]syscall.Signal{"http": syscall.SIGTERM, "gnet": syscall.SIGKILL} {
		hello := r.start(t, "hello", "--listen", ":80", "--server", server)
		before := r.kernelAccepts(t)
		assert.Equal(t, greeting, curl(t, r.client.Namespace, duetURL))
		assert.Equal(t, greeting, curl(t, r.client.Namespace, "http://["+duetIP6.String()+"]/"))
		assert.Equal(t, before, r.kernelAccepts(t), "the kernel carried Duet's connections")
		assert.Equal(t, greeting, curl(t, r.server.Namespace, duetURL), "from the host itself")
		assert.ErrorIs(t, r.tryKernelBind(web), syscall.EADDRINUSE)
		requireKernel()

		require.NoError(t, hello.cmd.Process.Signal(signal))
		hello.awaitExit(t)
		requireKernel()
		assert.NoError(t, r.tryKernelBind(web))
	}
}

func TestHostRunSharesPortsWithTheKernel(t *testing.T) {
	r := newHostRig(t)
	ssh := netip.AddrPortFrom(duetIP, 22)
	serveEcho(t, r.server.Namespace, ssh)
	r.start(t, "peer")
	assert.Contains(t, consult(t, r.server.Namespace, "listen :22"), "address already in use")
	assert.Contains(t, consult(t, r.server.Namespace, "ask ", ssh), "*loopback.Conn")
	requireEcho(t, r.dial(t, "tcp", ssh), 100)

	assert.Equal(t, "ok", consult(t, r.server.Namespace, "listen :23"))
	given := netip.AddrPortFrom(duetIP, 23)
	require.Eventually(t, func() bool { return r.tryKernelBind(given) == nil }, patience, pollStep, "a closed port is kept")
	serveEcho(t, r.server.Namespace, given)
	requireEcho(t, r.dial(t, "tcp", given), 100)

	dialled := r.acceptFromDuet(t, listenTCP(t, r.client.Namespace, testnet.ClientAddr.Addr()))
	assert.ErrorIs(t, r.tryKernelBind(dialled.RemoteAddr().(*net.TCPAddr).AddrPort()), syscall.EADDRINUSE)
	download(t, dialled, mib)

	for _, to := range []netip.AddrPort{peerAddr, peerAddr6} {
		requireEcho(t, r.dial(t, "udp", to), 100)
		requireEcho(t, r.fromHost().dial(t, "udp", to), 100)
	}
}

func (r *rig) tryKernelBind(addr netip.AddrPort) error {
	syscall.ForkLock.RLock() // or another test's child could hold the socket for a moment longer
	defer syscall.ForkLock.RUnlock()
	return r.server.Namespace.Do(func() error {
		ln, err := net.Listen("tcp", addr.String())
		if err != nil {
			return err
		}
		return ln.Close()
	})
}

func TestHostRunFollowsTheKernelsRoutesAndAddresses(t *testing.T) {
	r := newHostRig(t)
	r.start(t, "peer")
	far := r.addFarSubnet(t)
	for target, router := range map[netip.Prefix]netip.Prefix{farAddr: testnet.ClientAddr, farAddr6: testnet.ClientAddr6} {
		echo := netip.AddrPortFrom(target.Addr(), 7)
		serveEcho(t, far, echo)
		assert.Contains(t, consult(t, r.server.Namespace, "ask ", echo), "unreachable")
		require.NoError(t, r.server.Namespace.Netlink().RouteAdd(&netlink.Route{Dst: testnet.IPNet(target.Masked()), Gw: router.Addr().AsSlice()}))
		for deadline := time.Now().Add(patience); !strings.HasPrefix(consult(t, r.server.Namespace, "ask ", echo), "*engine.Conn"); time.Sleep(pollStep) {
			require.True(t, time.Now().Before(deadline), "the stack does not take the route")
		}
	}
	r.requireOutbound(t, far, farAddr.Addr())

	require.NoError(t, r.server.AddAddr(testnet.KernelAddr))
	added := r.awaitAddr(t, "198.18.0.3/32")
	before := r.kernelAccepts(t)
	r.requireEchoAt(t, netip.AddrPortFrom(added, peerAddr.Port()))
	assert.Equal(t, before, r.kernelAccepts(t))
}

func TestHostRunLeavesDialsToTheKernelWhenShortOfDescriptors(t *testing.T) {
	r := newHostRig(t)
	echo := netip.AddrPortFrom(testnet.ClientAddr.Addr(), 7)
	serveEcho(t, r.client.Namespace, echo)
	peer := command(r.env, "peer")
	limited := exec.Command("sh", "-c", `ulimit -n 256 && exec "$0"`, peer.Path)
	limited.Env = peer.Env
	p := spawn(t, r.server.Namespace, limited)
	p.awaitReady(t)
	assert.Contains(t, consult(t, r.server.Namespace, "ask ", echo), "*net.TCPConn")
	awaitLog(t, p, "raise `ulimit -n`", 1)
}

func TestHostRunOutlivesItsInterface(t *testing.T) {
	r := newHostRig(t)
	p := r.start(t, "peer")
	session := r.openEcho(t)
	require.NoError(t, r.server.SetUp(false))
	require.NoError(t, r.server.SetUp(true))
	requireEcho(t, session, 100)

	require.NoError(t, r.server.Remove())
	joinByVeth(t, r.client, r.server)
	require.NoError(t, r.server.AddAddr(testnet.DuetAddr))
	awaitLog(t, p, "the link is back", 1)
	r.awaitAddr(t, "198.18.0.2/32")
	r.addClientAddrs(t)
	requireEcho(t, session, 100)
}

func TestHostRunKeepsToARoutesMTUAndToRoutingRules(t *testing.T) {
	r := newHostRig(t)
	far, kernel := r.addFarSubnet(t), r.server.Namespace.Netlink()
	require.NoError(t, kernel.RouteAdd(&netlink.Route{Gw: testnet.ClientAddr.Addr().AsSlice(), MTU: 1300}))
	echo := netip.AddrPortFrom(farAddr.Addr(), 7)
	serveEcho(t, far, echo)
	serveEcho(t, r.server.Namespace, netip.AddrPortFrom(duetIP, 22))
	r.start(t, "peer")
	fromFar := &rig{client: testnet.Device{Namespace: far}}
	linux := sendMSS(t, fromFar.dial(t, "tcp", netip.AddrPortFrom(duetIP, 22)))
	assert.Equal(t, 1300-headersWithTimestamps, linux)
	assert.Equal(t, linux, sendMSS(t, fromFar.dialEcho(t, duetIP)))

	require.Contains(t, consult(t, r.server.Namespace, "ask ", echo), "*engine.Conn")
	rule := netlink.NewRule()
	rule.Dst, rule.Type = testnet.IPNet(farAddr.Masked()), syscall.RTN_PROHIBIT
	require.NoError(t, kernel.RuleAdd(rule))
	require.Eventually(t, func() bool {
		return strings.Contains(consult(t, r.server.Namespace, "ask ", echo), "permission denied")
	}, patience, 10*pollStep, "as Linux says")
}

func TestHostRunAnswersNoClientThatARouteBlocks(t *testing.T) {
	r := newHostRig(t)
	kernel, far := r.server.Namespace.Netlink(), r.addFarSubnet(t)
	require.NoError(t, kernel.RouteAdd(&netlink.Route{Gw: testnet.ClientAddr.Addr().AsSlice()}))
	blackhole := &netlink.Route{Dst: testnet.IPNet(farAddr.Masked()), Type: syscall.RTN_BLACKHOLE}
	require.NoError(t, kernel.RouteAdd(blackhole))
	linux := netip.AddrPortFrom(duetIP, 22)
	serveEcho(t, r.server.Namespace, linux)
	r.start(t, "peer")
	r.requireEchoAt(t, peerAddr)
	for _, server := range []netip.AddrPort{linux, peerAddr} {
		assert.ErrorContains(t, far.Do(func() error {
			_, err := net.DialTimeout("tcp", server.String(), 500*time.Millisecond)
			return err
		}), "timeout", server)
	}
	require.NoError(t, kernel.RouteDel(blackhole))
	(&rig{client: testnet.Device{Namespace: far}}).requireEchoAt(t, peerAddr)
}
