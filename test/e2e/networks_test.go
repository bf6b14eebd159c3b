//go:build linux

package e2e

import (
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
)

var (
	peerAddr6      = netip.AddrPortFrom(duetIP6, peerAddr.Port())
	peerOnLoopback = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), peerAddr.Port())
)

// consult gives the peer in ns a command through the kernel's loopback, and returns its report.
func consult(t *testing.T, ns *testnet.Namespace, command ...any) string {
	t.Helper()
	c := testrig.In(t, ns, func() (net.Conn, error) { return net.DialTimeout("tcp", peerOnLoopback.String(), patience) })
	defer c.Close()
	tell(t, c, fmt.Sprint(command...))
	report, err := io.ReadAll(moving{c})
	require.NoError(t, err)
	return string(report)
}

// awaitAddr waits until the peer has an address in a prefix.
func (r *rig) awaitAddr(t *testing.T, prefix string) netip.Addr {
	t.Helper()
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(10 * pollStep) {
		for field := range strings.FieldsSeq(consult(t, r.server.Namespace, "addrs")) {
			if addr := netip.MustParsePrefix(field).Addr(); netip.MustParsePrefix(prefix).Contains(addr) {
				return addr
			}
		}
	}
	require.FailNow(t, "Duet has no address in "+prefix)
	return netip.Addr{}
}

func (r *rig) requireEchoAt(t *testing.T, to netip.AddrPort) {
	t.Helper()
	c := r.dial(t, "tcp", to)
	tell(t, c, "echo")
	requireEcho(t, c, 5000)
	require.NoError(t, c.Close())
}

// onClientLink names the client's device in an address that needs it. A name
// would be looked up in a cache that package net shares among namespaces.
func (r *rig) onClientLink(t *testing.T, addr netip.Addr) netip.Addr {
	return addr.WithZone(fmt.Sprint(linkOf(t, r.client).Attrs().Index))
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{IPv6: true})
		r.env = append(r.env, fmt.Sprint("DUET_ROUTES=", farAddr.Masked(), "=", testnet.ClientAddr.Addr(), ",", farAddr6.Masked(), "=", testnet.ClientAddr6.Addr()))
		r.start(t, "peer")
		pingTo(t, r.client.Namespace, duetIP6.String(), 1452)
		upload(t, r.dial(t, "tcp", peerAddr6).(*net.TCPConn), 4*mib)
		download(t, r.dial(t, "tcp", peerAddr6).(*net.TCPConn), 4*mib)
		datagrams := r.dial(t, "udp", peerAddr6)
		for _, size := range []int64{1, 1452, 4000} {
			requireEcho(t, datagrams, size)
		}
		r.requireEchoAt(t, netip.AddrPortFrom(r.onClientLink(t, r.awaitAddr(t, "fe80::/64")), peerAddr.Port()))

		far := r.addFarSubnet(t)
		r.requireOutbound(t, far, farAddr6.Addr())
		download(t, r.acceptFromDuet(t, listenTCP(t, far, farAddr.Addr())), 1)
	})
}

func TestEachKindOfServerAnswersOverIPv6(t *testing.T) {
	t.Parallel()
	servers := map[link]string{tapLink: "http", xdpLink: "gnet", afPacketLink: "fasthttp", dpdkTAPLink: "gnet"}
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{IPv6: true})
		r.start(t, "hello", "--listen", ":80", "--server", servers[l])
		assert.Equal(t, greeting, curl(t, r.client.Namespace, fmt.Sprintf("http://[%s]/", duetIP6)))
		assert.Equal(t, greeting, curl(t, r.client.Namespace, duetURL))
		assert.Equal(t, greeting, curl(t, r.server.Namespace, "http://[::1]/"))
	})
}

func TestBroadcastAndMulticast(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{IPv6: true})
		r.start(t, "peer")
		for _, to := range []string{"198.18.0.255:7000", "255.255.255.255:7000", "239.255.0.1:7001", "[ff02::114]:7002"} {
			group, own := netip.MustParseAddrPort(to), testnet.ClientAddr.Addr()
			if group.Addr().IsMulticast() {
				require.Equal(t, "ok", consult(t, r.server.Namespace, "join ", group))
			}
			if group.Addr().Is6() {
				group, own = netip.AddrPortFrom(r.onClientLink(t, group.Addr()), group.Port()), testnet.ClientAddr6.Addr()
			}
			c := testrig.In(t, r.client.Namespace, func() (*net.UDPConn, error) { return net.ListenUDP("udp", &net.UDPAddr{IP: own.AsSlice()}) })
			defer c.Close()
			_, err := c.WriteToUDPAddrPort([]byte(to), group)
			require.NoError(t, err, to)
			requireDatagram(t, c, to)
		}
		for _, to := range []string{"198.18.0.255:7003", "239.255.0.2:7004", "[ff02::115]:7005"} {
			group := net.UDPAddrFromAddrPort(netip.MustParseAddrPort(to))
			c := testrig.In(t, r.client.Namespace, func() (*net.UDPConn, error) {
				if !group.IP.IsMulticast() {
					return net.ListenUDP("udp4", &net.UDPAddr{Port: group.Port})
				}
				return net.ListenMulticastUDP("udp", &net.Interface{Index: linkOf(t, r.client).Attrs().Index, Name: r.client.Name}, group)
			})
			defer c.Close()
			tell(t, r.dialPeer(t), "dial udp "+to)
			requireDatagram(t, c, "hello")
		}
	})
}

func requireDatagram(t *testing.T, c *net.UDPConn, want string) {
	t.Helper()
	buffer := make([]byte, 100)
	n, err := moving{c}.Read(buffer)
	require.NoError(t, err, want)
	require.Equal(t, want, string(buffer[:n]))
}

// Not every kernel has 802.1Q, so the other end is Duet too.
func TestVLANJoinsOnlyItsMembers(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{})
	for _, d := range []testnet.Device{r.client, r.server} {
		require.NoError(t, d.Namespace.Do(func() error { return ethtool.DisableTagOffloads(d.Name) }))
	}
	r.env = append(r.env, "DUET_VLAN=7")
	r.start(t, "peer")
	spawn(t, r.client.Namespace, command([]string{"DUET_LINK=xdp:" + r.client.Name, "DUET_ADDR=198.18.0.9/24", "DUET_VLAN=7"}, "peer")).awaitReady(t)
	assert.Regexp(t, `Conn 198.18.0.9:\d+ 198.18.0.2:7000`, consult(t, r.client.Namespace, "ask ", peerAddr))
	assert.Error(t, r.client.Namespace.Do(func() error {
		_, err := net.DialTimeout("tcp", peerAddr.String(), 200*time.Millisecond)
		return err
	}), "Linux, which sends no tag, got through")
}

// startDnsmasq serves leases of duetIP with a renewal every 3 s, advertisements, and the name far.test.
func (r *rig) startDnsmasq(t *testing.T, args ...string) *process {
	t.Helper()
	testenv.NeedPrograms(t, "dnsmasq")
	if r.onTAP {
		r.makeTAP(t, 1500)
	}
	// A TAP device has no link-local address until it is open.
	if err := r.client.AddAddr(netip.MustParsePrefix("fe80::1/64")); !errors.Is(err, syscall.EEXIST) {
		require.NoError(t, err)
	}
	p := spawn(t, r.client.Namespace, exec.Command("dnsmasq", append(args, "--no-daemon", "--conf-file=/dev/null", "--log-facility=-", "--leasefile-ro",
		"--no-resolv", "--no-hosts", "--no-ping", "--local=/test/", "--interface="+r.client.Name,
		fmt.Sprintf("--dhcp-range=%[1]s,%[1]s,2m", duetIP), "--dhcp-option=option:T1,3", "--dhcp-range=2001:2::,ra-only", "--enable-ra",
		fmt.Sprintf("--host-record=far.test,%s,%s", farAddr.Addr(), farAddr6.Addr()), fmt.Sprint("--host-record=far4.test,", farAddr.Addr()))...))
	awaitLog(t, p, "DHCP, IP range", 1)
	r.env = []string{"DUET_LINK=" + r.duetLink, "DUET_ADDR=dhcp"}
	return p
}

func awaitLog(t *testing.T, p *process, text string, times int) {
	t.Helper()
	require.Eventually(t, func() bool { return strings.Count(p.stderr.String(), text) >= times }, patience, pollStep, text)
}

func TestDnsmasqAloneConfiguresTheStack(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink, afPacketLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{IPv6: true})
		dnsmasq, far := r.startDnsmasq(t), r.addFarSubnet(t)
		if l == xdpLink {
			r.env = append(r.env, "DUET_QUEUES=3") // so that the client's port is not the first loop's
		}
		peer := r.start(t, "peer")
		session := r.openEcho(t)
		advertised := r.awaitAddr(t, "2001:2::/64")
		r.requireEchoAt(t, netip.AddrPortFrom(advertised, peerAddr.Port()))

		// The routers and the name server were learnt too.
		serveEcho(t, far, netip.AddrPortFrom(farAddr.Addr(), 4))
		serveEcho(t, far, netip.AddrPortFrom(farAddr6.Addr(), 6))
		assert.Regexp(t, `198.18.0.2:\d+ 198.19.0.2:4$`, consult(t, r.server.Namespace, "ask far4.test.:4"))
		assert.Regexp(t, `198.18.0.2:\d+ 198.19.0.2:4$`, consult(t, r.server.Namespace, "ask far.test.:4"))
		assert.Contains(t, consult(t, r.server.Namespace, "ask far.test.:6"), advertised.String())

		awaitLog(t, dnsmasq, "DHCPACK", 2)
		requireEcho(t, session, 100)
		assert.Equal(t, 1, strings.Count(peer.stderr.String(), "DHCP"), "the lease never lapsed")
	})
}

func TestLeaseOutlivesACrashAndEndsWithShutdown(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	dnsmasq := r.startDnsmasq(t)
	r.start(t, "hello", "--listen", ":80").kill()
	hello := r.start(t, "hello", "--listen", ":80", "--server", "gnet") // dnsmasq has just the one address
	assert.Equal(t, greeting, curl(t, r.server.Namespace, "http://127.0.0.1/"))
	assert.Equal(t, greeting, curl(t, r.client.Namespace, duetURL))
	hello.stopWith(t, syscall.SIGTERM)
	awaitLog(t, dnsmasq, "DHCPRELEASE", 1)
}

func TestDuplicateAddressIsNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true})
	p := spawn(t, r.server.Namespace, command([]string{"DUET_LINK=" + r.duetLink, "DUET_ADDR=" + testnet.ClientAddr6.String()}, "peer"))
	assert.NotZero(t, p.awaitExit(t))
	assert.Contains(t, p.stderr.String(), "another host on xdp:server0 has 2001:2::1; give a free address")
}

func TestAnIPv4AddressThatAnotherHostHasIsRefused(t *testing.T) {
	t.Parallel()
	atOnceOn(t, []link{tapLink, xdpLink, afPacketLink}, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		if r.onTAP {
			r.makeTAP(t, 1500)
		}
		p := spawn(t, r.server.Namespace, command([]string{"DUET_LINK=" + r.duetLink, "DUET_ADDR=" + testnet.ClientAddr.String()}, "peer"))
		assert.NotZero(t, p.awaitExit(t))
		assert.Contains(t, p.stderr.String(), "has 198.18.0.1; give a free address")
	})
}

var firewallNotice = regexp.MustCompile(`(?m)^.* INFO duet: this address is a separate machine on the network.*\n`)

var linkNotice = regexp.MustCompile(`(?m)^.* INFO duet: the link (is open|has no carrier yet|has a carrier).*\n`)

// messages is the standard error of a process, without the lines that any stack on a link of its own may log.
func (p *process) messages() string {
	return linkNotice.ReplaceAllString(firewallNotice.ReplaceAllString(p.stderr.String(), ""), "")
}

func TestAnAddressOfDuetsOwnIsSaidToBeOutsideTheFirewall(t *testing.T) {
	t.Parallel()
	p := newRig(t, xdpLink, testnet.VethOptions{}).start(t, "peer")
	assert.Len(t, firewallNotice.FindAllString(p.stderr.String(), -1), 1)
	assert.NotContains(t, p.messages(), "firewall")
}
