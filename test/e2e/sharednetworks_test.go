//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/vif/netd/operator"
)

const dualPool = switchPool + ",2001:2::10-2001:2::12"

var dualAddrs = testnet.DuetAddr.String() + "," + testnet.DuetAddr6.String()

// dialEcho returns a connection that the program peer echoes.
func (r *rig) dialEcho(t *testing.T, addr netip.Addr) net.Conn {
	t.Helper()
	c := r.dial(t, "tcp", netip.AddrPortFrom(addr, peerAddr.Port()))
	_, err := io.WriteString(c, "echo\n")
	require.NoError(t, err)
	return c
}

// dialledBack has the program peer at addr dial the client at back, and returns that connection, which it echoes.
func (r *rig) dialledBack(t *testing.T, addr, back netip.Addr) net.Conn {
	t.Helper()
	ln := testrig.In(t, r.client.Namespace, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", &net.TCPAddr{IP: back.AsSlice()}) })
	defer ln.Close()
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience)))
	_, err := fmt.Fprintln(r.dial(t, "tcp", netip.AddrPortFrom(addr, peerAddr.Port())), "dial tcp", ln.Addr())
	require.NoError(t, err)
	c, err := ln.Accept()
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	_, err = io.WriteString(c, "echo\n")
	require.NoError(t, err)
	return c
}

// requireLargeDatagram has one echoed that takes several fragments each way.
func (r *rig) requireLargeDatagram(t *testing.T, addr netip.Addr) {
	t.Helper()
	c, want, got := r.dial(t, "udp", netip.AddrPortFrom(addr, peerAddr.Port())), fmt.Appendf(nil, "%9000s", addr), make([]byte, 10_000)
	require.Eventually(t, func() bool {
		_ = c.SetDeadline(time.Now().Add(250 * time.Millisecond))
		_, _ = c.Write(want)
		n, _ := c.Read(got)
		return slices.Equal(want, got[:n])
	}, patience, pollStep)
}

func (r *rig) requireRefused(t *testing.T, to netip.AddrPort) {
	t.Helper()
	require.ErrorIs(t, r.client.Namespace.Do(func() error {
		_, err := net.DialTimeout("tcp", to.String(), patience)
		return err
	}), syscall.ECONNREFUSED)
}

func TestSharedAddressesOfBothFamilies(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	far := netip.MustParsePrefix("2001:2:0:1::1/64")
	require.NoError(t, r.client.AddAddr(far))
	n := r.startNetd(t, "--addr", dualAddrs, "--routes", far.Masked().String()+"="+testnet.ClientAddr6.Addr().String())
	n.launch(t, n.app(nil, "peer"))
	conns := []net.Conn{r.dialEcho(t, duetIP), r.dialEcho(t, duetIP6), r.dialledBack(t, duetIP6, testnet.ClientAddr6.Addr()), r.dialledBack(t, duetIP, far.Addr())}
	requireEchoes(t, conns...)
	for range 16 {
		requireEcho(t, conns[1], 60_000) // super-frames each way
	}
	for _, addr := range []netip.Addr{duetIP, duetIP6} {
		r.requireLargeDatagram(t, addr)
		r.requireRefused(t, netip.AddrPortFrom(addr, 9))
	}
	n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
	requireEchoes(t, append(conns, r.dialEcho(t, duetIP6))...)
}

// Not every kernel has 802.1Q, so the other end is Duet too.
func TestSharedVLAN(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{})
	for _, d := range []testnet.Device{r.client, r.server} {
		require.NoError(t, d.Namespace.Do(func() error { return ethtool.DisableTagOffloads(d.Name) }))
	}
	n := r.startNetd(t, "--vlan", "7")
	n.launch(t, n.app(nil, "peer"))
	spawn(t, r.client.Namespace, command([]string{"DUET_LINK=xdp:" + r.client.Name, "DUET_ADDR=198.18.0.9/24", "DUET_VLAN=7"}, "peer")).awaitReady(t)
	require.Regexp(t, `Conn 198.18.0.9:\d+ 198.18.0.2:7000`, consult(t, r.client.Namespace, "ask ", peerAddr))
}

func TestSwitchMovesBothFamilies(t *testing.T) {
	t.Parallel()
	r := newSwitchRig(t, testnet.PortOptions{}, testnet.PortOptions{}, "--addr", dualAddrs, "--pool", dualPool, "--vf", xdpVF, "--drain", "40ms")
	require.NoError(t, r.client.AddAddr(testnet.ClientAddr6))
	r.startKeeper(t)
	m := r.startMover(t, "mover", "DUET_ADDR=2001:2::11")
	addrs := appStatus(r.status(t), m.process).Addrs
	require.Equal(t, []netip.Addr{netip.MustParseAddr("198.18.0.12"), netip.MustParseAddr("2001:2::11")}, addrs)
	conns := []net.Conn{r.dial(t, "tcp", netip.AddrPortFrom(addrs[0], moverEcho)), r.dial(t, "tcp", netip.AddrPortFrom(addrs[1], moverEcho))}
	requireEchoes(t, conns...)
	devices := map[string]testnet.Device{"direct": r.vfPort.Server, "shared": r.server}
	for _, mode := range []string{"direct", "shared"} {
		r.move(t, m, mode)
		mac := linkOf(t, devices[mode]).Attrs().HardwareAddr
		require.Eventually(t, func() bool { // with no traffic, so only an announcement can have told it
			neighbours, _ := r.client.Namespace.Netlink().NeighList(0, netlink.FAMILY_V6)
			return slices.ContainsFunc(neighbours, func(n netlink.Neigh) bool {
				return n.IP.Equal(addrs[1].AsSlice()) && slices.Equal(n.HardwareAddr, mac)
			})
		}, patience, pollStep)
		requireEchoes(t, conns...)
	}
}

func TestSharedHostAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{KernelAddr: true, IPv6: true})
	host, host6 := testnet.KernelAddr.Addr(), testnet.KernelAddr6.Addr()
	serveEcho(t, r.server.Namespace, netip.AddrPortFrom(host, 2222))
	kernels := r.dial(t, "tcp", netip.AddrPortFrom(host, 2222))
	requireKernel := func() { requireEchoes(t, kernels, r.dial(t, "tcp", netip.AddrPortFrom(host, 2222))) }
	kernelListens := func(addr netip.Addr) error {
		return r.server.Namespace.Do(func() error {
			ln, err := net.Listen("tcp", netip.AddrPortFrom(addr, peerAddr.Port()).String())
			if err == nil {
				_ = ln.Close()
			}
			return err
		})
	}

	n := r.startNetd(t, "--addr", "host")
	require.Contains(t, n.failure(t, n.app(nil, "hello", "--listen", ":2222")), "kernel")
	p := n.launch(t, n.app(nil, "peer"))
	conns := []net.Conn{r.dialEcho(t, host), r.dialEcho(t, host6), r.dialledBack(t, host, testnet.ClientAddr.Addr()), r.dialledBack(t, host, testnet.ClientAddr6.Addr())}
	requireEchoes(t, conns...)
	r.requireLargeDatagram(t, host)
	requireKernel()
	require.ErrorIs(t, kernelListens(host6), syscall.EADDRINUSE)
	requireEchoes(t, (&rig{client: r.server}).dialEcho(t, netip.MustParseAddr("127.0.0.1")))

	later := netip.MustParsePrefix("198.18.1.3/24")
	require.NoError(t, r.client.AddAddr(netip.MustParsePrefix("198.18.1.1/24")))
	// The kernel has the program's port on this one before the address arrives.
	floating := netip.MustParsePrefix("198.18.2.3/24")
	early := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		return c.Control(func(fd uintptr) {
			_ = syscall.SetsockoptInt(int(fd), syscall.SOL_IP, syscall.IP_FREEBIND, 1)
			_ = syscall.BindToDevice(int(fd), r.server.Name) // Otherwise it would conflict with the program's loopback listener.
		})
	}}
	defer testrig.In(t, r.server.Namespace, func() (net.Listener, error) {
		return early.Listen(t.Context(), "tcp4", netip.AddrPortFrom(floating.Addr(), peerAddr.Port()).String())
	}).Close()
	require.NoError(t, r.server.AddAddr(floating))
	require.NoError(t, r.server.AddAddr(later))
	status := n.awaitStatus(t, "the new address", func(s operator.Status) bool { return slices.Contains(s.Netd.Addrs, later) })
	require.NotContains(t, status.Netd.Addrs, floating)
	r.requireLargeDatagram(t, later.Addr()) // which waits for the program to have heard
	require.ErrorIs(t, kernelListens(later.Addr()), syscall.EADDRINUSE)

	n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
	requireEchoes(t, append(conns, r.dialEcho(t, later.Addr()))...)

	p.kill()
	require.Eventually(t, func() bool { return kernelListens(host) == nil }, patience, pollStep)
	n.keeper.stopWith(t, syscall.SIGTERM)
	requireKernel()
}
