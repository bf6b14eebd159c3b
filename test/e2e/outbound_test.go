//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

// The subnet behind the gateway.
var (
	routerAddr = netip.MustParsePrefix("198.19.0.1/24")
	farAddr    = netip.MustParsePrefix("198.19.0.2/24")

	routerAddr6 = netip.MustParsePrefix("2001:2:0:1::1/64")
	farAddr6    = netip.MustParsePrefix("2001:2:0:1::2/64")
)

// startBehindGateway runs the peer with the client as its router, and returns the namespace beyond that.
func (r *rig) startBehindGateway(t *testing.T) *testnet.Namespace {
	t.Helper()
	r.env = append(r.env, "DUET_GATEWAY="+testnet.ClientAddr.Addr().String())
	r.start(t, "peer")
	return r.addFarSubnet(t)
}

// addFarSubnet makes the client a router, and returns the namespace beyond it.
func (r *rig) addFarSubnet(t *testing.T) *testnet.Namespace {
	t.Helper()
	router, far := r.client.Namespace.Device("router0"), testrig.Namespace(t).Device("far0")
	joinByVeth(t, router, far)
	route := func(routerAddr, farAddr netip.Prefix, forwarding string) {
		require.NoError(t, router.AddAddr(routerAddr))
		require.NoError(t, far.AddAddr(farAddr))
		require.NoError(t, far.Namespace.Netlink().RouteAdd(&netlink.Route{Gw: routerAddr.Addr().AsSlice()}))
		require.NoError(t, router.Namespace.Do(func() error { return os.WriteFile("/proc/sys/net/"+forwarding, []byte("1"), 0) }))
	}
	route(routerAddr, farAddr, "ipv4/ip_forward")
	if r.ipv6 {
		route(routerAddr6, farAddr6, "ipv6/conf/all/forwarding")
	}
	return far.Namespace
}

func listenTCP(t *testing.T, ns *testnet.Namespace, ip netip.Addr) *net.TCPListener {
	t.Helper()
	ln := testrig.In(t, ns, func() (*net.TCPListener, error) { return net.ListenTCP("tcp", &net.TCPAddr{IP: ip.AsSlice()}) })
	t.Cleanup(func() { _ = ln.Close() })
	return ln
}

func duetIPFor(peer net.IP) netip.Addr {
	if peer.To4() == nil {
		return duetIP6
	}
	return duetIP
}

// acceptFromDuet has the peer dial ln. The peer then awaits a command there.
func (r *rig) acceptFromDuet(t *testing.T, ln *net.TCPListener) *net.TCPConn {
	t.Helper()
	tell(t, r.dialPeer(t), fmt.Sprint("dial tcp ", ln.Addr()))
	require.NoError(t, ln.SetDeadline(time.Now().Add(patience)))
	c, err := ln.AcceptTCP()
	require.NoError(t, err)
	t.Cleanup(func() { _ = c.Close() })
	require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
	require.Equal(t, duetIPFor(ln.Addr().(*net.TCPAddr).IP).String(), c.RemoteAddr().(*net.TCPAddr).IP.String())
	return c
}

// requireOutbound has the peer dial ip, which is in ns, over TCP and UDP.
func (r *rig) requireOutbound(t *testing.T, ns *testnet.Namespace, ip netip.Addr) {
	t.Helper()
	ln := listenTCP(t, ns, ip)
	upload(t, r.acceptFromDuet(t, ln), 8*mib)
	download(t, r.acceptFromDuet(t, ln), 8*mib)

	pc := testrig.In(t, ns, func() (*net.UDPConn, error) { return net.ListenUDP("udp", &net.UDPAddr{IP: ip.AsSlice()}) })
	defer pc.Close()
	require.NoError(t, pc.SetDeadline(time.Now().Add(patience)))
	receive := func(want string) netip.AddrPort {
		buffer := make([]byte, 100)
		n, from, err := pc.ReadFromUDPAddrPort(buffer)
		require.NoError(t, err)
		assert.Equal(t, want, string(buffer[:n]))
		assert.Equal(t, duetIPFor(ip.AsSlice()), from.Addr())
		return from
	}
	tell(t, r.dialPeer(t), fmt.Sprint("dial udp ", pc.LocalAddr()))
	_, err := pc.WriteToUDPAddrPort([]byte("and back"), receive("hello"))
	require.NoError(t, err)
	receive("and back")
}

func TestDuetDialsLinux(t *testing.T) {
	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		r.requireOutbound(t, r.client.Namespace, testnet.ClientAddr.Addr())
	})
}

func TestDuetDialsThroughAGateway(t *testing.T) {
	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.requireOutbound(t, r.startBehindGateway(t), farAddr.Addr())
	})
}

func TestDuetEchoesDatagrams(t *testing.T) {
	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		c := r.dial(t, "udp", peerAddr)
		for _, size := range []int64{1, 17, 18, 513, 1471, 1472} { // odd and even, around the least frame and the MTU
			requireEcho(t, c, size)
		}
	})
}
