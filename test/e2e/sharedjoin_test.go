//go:build linux

package e2e

import (
	"net"
	"net/netip"
	"strings"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/vif/netd/operator"
)

func TestDnsmasqAloneConfiguresNetd(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink, afPacketLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{IPv6: true})
		dnsmasq, far := r.startDnsmasq(t), r.addFarSubnet(t)
		n := r.startNetd(t, "--addr", "dhcp")
		n.launch(t, n.app(nil, "peer"))
		advertised := r.awaitAddr(t, "2001:2::/64")
		leased, learnt := r.dialEcho(t, duetIP), r.dialEcho(t, advertised)
		r.requireEchoAt(t, netip.AddrPortFrom(r.onClientLink(t, r.awaitAddr(t, "fe80::/64")), peerAddr.Port()))

		// The routers and the name server were learnt too.
		serveEcho(t, far, netip.AddrPortFrom(farAddr.Addr(), 4))
		serveEcho(t, far, netip.AddrPortFrom(farAddr6.Addr(), 6))
		assert.Regexp(t, `198.18.0.2:\d+ 198.19.0.2:4$`, consult(t, r.server.Namespace, "ask far4.test.:4"))
		assert.Contains(t, consult(t, r.server.Namespace, "ask far.test.:6"), advertised.String())

		n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
		requireEchoes(t, leased, learnt)
		n.runDuet(t, "upgrade")
		requireEchoes(t, leased, learnt)
		// A second renewal shows that the answer to the first got through.
		awaitLog(t, dnsmasq, "DHCPACK", strings.Count(dnsmasq.stderr.String(), "DHCPACK")+2)
		assert.Equal(t, 1, strings.Count(n.keeper.stderr.String(), "DHCP"), "the lease never lapsed")

		n.keeper.stopWith(t, syscall.SIGTERM)
		n.startKeeper(t)
		requireEchoes(t, leased, learnt)
		assert.NotContains(t, dnsmasq.stderr.String(), "DHCPRELEASE")
	})
}

func TestNetdDeclinesALeaseThatAnotherHostHas(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	// Linux answers a probe for it on any interface, and dnsmasq does not look there.
	require.NoError(t, r.client.Namespace.Device("lo").AddAddr(netip.PrefixFrom(duetIP, 32)))
	dnsmasq := r.startDnsmasq(t)
	spawn(t, r.server.Namespace, r.newNetd(t, "--addr", "dhcp").keeperCommand())
	awaitLog(t, dnsmasq, "DHCPDECLINE", 1)
}

func TestNetdWaitsForAnAdvertisedAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	dnsmasq := r.startDnsmasq(t)
	n := r.startNetd(t, "--addr", "slaac")
	first := n.status(t).Netd.Addr
	require.Equal(t, testnet.ClientAddr6.Masked(), first.Masked())
	n.launch(t, n.app(nil, "peer"))
	requireEchoes(t, r.dialEcho(t, first.Addr()))
	assert.NotContains(t, dnsmasq.stderr.String(), "DHCPDISCOVER")
}

func TestNetdNamesADuplicateAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	p := spawn(t, r.server.Namespace, r.newNetd(t, "--addr", testnet.ClientAddr6.String()).keeperCommand())
	assert.NotZero(t, p.awaitExit(t))
	assert.Contains(t, p.stderr.String(), "another host on xdp:server0 has 2001:2::1; give a free address")
}

func TestNetdLeasesNoDuplicateAddress(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	free, taken := netip.MustParseAddr("2001:2::10"), netip.MustParseAddr("2001:2::11")
	require.NoError(t, r.client.AddAddr(netip.PrefixFrom(taken, 64)))
	n := r.startNetd(t, "--addr", testnet.DuetAddr6.String(), "--pool", free.String()+"-"+taken.String())
	dedicated := []string{"DUET_LINK=shared:dedicated"}
	p := n.launch(t, n.app(dedicated, "peer"))
	status := n.status(t)
	require.Equal(t, free, appStatus(status, p).Addr)
	assert.Equal(t, []netip.Addr{taken}, status.Netd.Duplicates)
	requireEchoes(t, r.dialEcho(t, free))
	for _, env := range [][]string{dedicated, append(dedicated, "DUET_ADDR="+taken.String())} {
		assert.Contains(t, n.failure(t, n.app(env, "hello")), "another host on netd's link has "+taken.String())
	}
	assert.Equal(t, status.Netd.Addrs, n.status(t).Netd.Addrs)
	assert.NotContains(t, status.Netd.Addrs, netip.PrefixFrom(free, 128))
}

func TestNetdUsesNoIPv4AddressThatAnotherHostHas(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{})
	p := spawn(t, r.server.Namespace, r.newNetd(t, "--addr", testnet.ClientAddr.String()).keeperCommand())
	assert.NotZero(t, p.awaitExit(t))
	assert.Contains(t, p.stderr.String(), "another host on xdp:server0 has 198.18.0.1; give a free address")

	free, taken := netip.MustParseAddr("198.18.0.10"), netip.MustParseAddr("198.18.0.11")
	require.NoError(t, r.client.AddAddr(netip.PrefixFrom(taken, 24)))
	n := r.startNetd(t, "--pool", free.String()+"-"+taken.String())
	p = n.launch(t, n.app([]string{"DUET_LINK=shared:dedicated"}, "peer"))
	status := n.status(t)
	assert.Equal(t, free, appStatus(status, p).Addr)
	assert.Equal(t, []netip.Addr{taken}, status.Netd.Duplicates)
}

// The MSS that the peer's kernel settles on is what Duet has offered it.
func TestALeasesMTUAppliesWithAndWithoutNetd(t *testing.T) {
	t.Parallel()
	for _, mode := range []string{"direct", "shared"} {
		t.Run(mode, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
			r.startDnsmasq(t, "--dhcp-option=option:mtu,1300")
			if mode == "shared" {
				n := r.startNetd(t, "--addr", "dhcp")
				n.launch(t, n.app(nil, "peer"))
			} else {
				r.start(t, "peer")
			}
			assert.Equal(t, 1300-headersWithTimestamps, sendMSS(t, r.dialEcho(t, duetIP)))
		})
	}
}

const headersWithTimestamps = 20 + 20 + 12

func sendMSS(t *testing.T, c net.Conn) (mss int) {
	t.Helper()
	raw, err := c.(*net.TCPConn).SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { mss, err = syscall.GetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG) }))
	require.NoError(t, err)
	return mss
}

func TestARenewedLeasesMTUAndNameServerReachARunningProgram(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	// Nothing answers at the first name server.
	dnsmasq := r.startDnsmasq(t, "--dhcp-option=option:dns-server,198.18.0.53", "--dhcp-option=option6:dns-server")
	n := r.startNetd(t, "--addr", "dhcp")
	n.launch(t, n.app(nil, "peer"))
	open := r.dialEcho(t, duetIP)
	serveEcho(t, r.addFarSubnet(t), netip.AddrPortFrom(farAddr.Addr(), 4))

	dnsmasq.kill()
	r.startDnsmasq(t, "--dhcp-authoritative", "--dhcp-option=option:mtu,1300", "--dhcp-option=option6:dns-server")
	n.awaitStatus(t, "the new MTU", func(s operator.Status) bool { return s.Netd.MTU == 1300 })
	require.Eventually(t, func() bool { return sendMSS(t, r.dialEcho(t, duetIP)) == 1300-headersWithTimestamps }, patience, 10*pollStep)
	requireEcho(t, open, 10_000)
	assert.Regexp(t, `198.19.0.2:4$`, consult(t, r.server.Namespace, "ask far4.test.:4"))
}
