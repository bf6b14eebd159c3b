//go:build linux

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A follower is one way to run the program peer on an interface whose settings then change.
type follower struct {
	name string
	link link
	// hostAddrs gives the server's kernel the addresses.
	hostAddrs bool
	// env is for the program. If netdFlags is not nil, it runs behind netd.
	env, netdFlags []string
	dedicated      bool
}

var (
	dedicatedIP6   = netip.MustParseAddr("2001:2::10")
	nativeHookLink = link{name: "xdp", duetLink: xdpLink.duetLink + ",hook=native"}

	followers = []follower{
		{name: "kernel", link: xdpLink, hostAddrs: true, env: []string{"DUET_LINK=kernel", "DUET_ADDR="}},
		{name: "tap", link: tapLink},
		{name: "xdp", link: xdpLink},
		{name: "xdp on the host's addresses", link: xdpLink, hostAddrs: true, env: []string{"DUET_ADDR=host"}},
		{name: "native XDP", link: nativeHookLink},
		{name: "native XDP on the host's addresses", link: nativeHookLink, hostAddrs: true, env: []string{"DUET_ADDR=host"}},
		{name: "netd on native XDP", link: nativeHookLink, netdFlags: []string{"--addr", dualAddrs}},
		{name: "netd on the host's addresses", link: xdpLink, hostAddrs: true, netdFlags: []string{"--addr", "host"}},
		{name: "netd on tap", link: tapLink, netdFlags: []string{"--addr", dualAddrs}},
		{name: "a dedicated address", link: xdpLink, dedicated: true, env: []string{"DUET_LINK=shared:dedicated"}, netdFlags: poolFlags},
	}
	poolFlags = []string{"--addr", dualAddrs, "--pool", dedicatedIP.String() + "," + dedicatedIP6.String()}
)

// A changingRig has a program with an open connection in each family.
type changingRig struct {
	*rig
	follower
	peer  *process
	addrs []netip.Addr
	conns []net.Conn
	macs  byte // how many hardware addresses the server has been given
}

func (f follower) start(t *testing.T) *changingRig {
	r := &changingRig{rig: newRig(t, f.link, testnet.VethOptions{IPv6: true}), follower: f, addrs: []netip.Addr{duetIP, duetIP6}}
	if f.hostAddrs {
		require.NoError(t, r.server.AddAddr(testnet.DuetAddr))
		require.NoError(t, r.server.AddAddr(testnet.DuetAddr6))
	}
	if f.name == "kernel" { // Linux announces a new hardware address only on request.
		setSysctl(t, r.server, "ipv4", "arp_notify", 1)
		setSysctl(t, r.server, "ipv6", "ndisc_notify", 1)
	}
	if f.dedicated {
		r.addrs = []netip.Addr{dedicatedIP, dedicatedIP6}
	}
	if f.netdFlags == nil {
		r.rig.env = append(r.rig.env, f.env...)
		r.peer = r.rig.start(t, "peer")
	} else {
		n := r.startNetd(t, f.netdFlags...)
		r.peer = n.launch(t, n.app(f.env, "peer"))
	}
	for _, addr := range r.addrs {
		r.conns = append(r.conns, r.dialEcho(t, addr))
	}
	r.requireTraffic(t)
	return r
}

func setSysctl(t *testing.T, d testnet.Device, family, name string, value int) {
	t.Helper()
	path := fmt.Sprintf("/proc/sys/net/%s/conf/%s/%s", family, d.Name, name)
	require.NoError(t, d.Namespace.Do(func() error { return os.WriteFile(path, fmt.Append(nil, value), 0) }))
}

func TestConnectionsOutliveChangesOfTheInterface(t *testing.T) {
	t.Parallel()
	var tests sync.WaitGroup // They mostly wait, so they all run at once.
	defer tests.Wait()
	for _, f := range followers {
		tests.Go(func() {
			t.Run(f.name, func(t *testing.T) {
				r := f.start(t)
				r.flapCarrier(t)
				for _, mtu := range []int{1300, 1500} {
					r.setMTU(t, mtu)
					r.requireMTU(t, mtu, mtu)
				}
				r.changeMAC(t)
				r.requireTraffic(t)
				r.rename(t)
				r.setMTU(t, 3000)
				r.requireMTU(t, 3000, 1500) // The client has named its MSS for the open connections.

				// The finisher, or Linux, has what is left of a stream.
				slow := r.slowReader(t, r.addrs[0])
				r.peer.kill()
				r.setMTU(t, 1280)
				r.changeMACUnheard(t)
				requireOwed(t, slow)
			})
		})
	}
}

func (r *changingRig) requireTraffic(t *testing.T) {
	t.Helper()
	for i, addr := range r.addrs {
		requireEcho(t, renewed(r.conns[i]), 30_000)
		requireEcho(t, r.dialEcho(t, addr), 100)
	}
}

// renewed gives a connection a new deadline.
func renewed(c net.Conn) net.Conn {
	_ = c.SetDeadline(time.Now().Add(patience))
	return c
}

func (r *changingRig) flapCarrier(t *testing.T) {
	t.Helper()
	require.NoError(t, r.client.SetUp(false))
	heard := r.listenForAnnouncements(t)
	require.NoError(t, r.client.SetUp(true))
	require.NoError(t, r.client.AwaitCarrier())
	r.addClientAddrs(t)
	if !r.hostAddrs { // Those are for the kernel to announce, and it does not.
		heard.await(t, r.addrs, func(nic.MAC) bool { return true })
	}
	r.requireTraffic(t)
}

func (r *changingRig) setMTU(t *testing.T, mtu int) {
	t.Helper()
	require.NoError(t, r.server.SetMTU(mtu))
	require.NoError(t, r.client.SetMTU(mtu))
}

// requireMTU waits until datagrams and new connections use one MTU, and the open connections another.
func (r *changingRig) requireMTU(t *testing.T, mtu, ofOpen int) {
	t.Helper()
	for i, addr := range r.addrs {
		headers, fragment := headersWithTimestamps, wire.IPv4Len+(mtu-wire.IPv4Len)&^7
		if addr.Is6() {
			headers, fragment = headers+wire.IPv6Len-wire.IPv4Len, wire.IPv6Len+(mtu-wire.IPv6Len)&^7
		}
		datagrams := r.dial(t, "udp", netip.AddrPortFrom(addr, peerAddr.Port())).(*net.UDPConn)
		awaitValue(t, fragment, "the largest fragment", func() int { return largestFragment(t, datagrams) })
		awaitValue(t, ofOpen-headers, "the segments of an open connection", func() int {
			requireEcho(t, renewed(r.conns[i]), 30_000)
			return int(tcpInfo(t, r.conns[i].(*net.TCPConn)).Rcv_mss)
		})
		fresh := r.dialEcho(t, addr).(*net.TCPConn)
		requireEcho(t, fresh, 30_000)
		assert.EqualValues(t, mtu-headers, tcpInfo(t, fresh).Snd_mss, "the MSS that a new connection is offered")
	}
}

// awaitValue calls measure on the test's own goroutine, so that it may fail the test.
func awaitValue(t *testing.T, want int, what string, measure func() int) {
	t.Helper()
	got := measure()
	for deadline := time.Now().Add(patience); got != want && time.Now().Before(deadline); got = measure() {
		time.Sleep(pollStep)
	}
	require.Equal(t, want, got, what)
}

// largestFragment has a long datagram echoed. It returns zero if that is lost, or comes back in one piece.
func largestFragment(t *testing.T, c *net.UDPConn) int {
	t.Helper()
	raw, err := c.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) {
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IP, unix.IP_RECVFRAGSIZE, 1)
		_ = unix.SetsockoptInt(int(fd), unix.SOL_IPV6, unix.IPV6_RECVFRAGSIZE, 1)
	}))
	want, got, control := fmt.Appendf(nil, "%9000s", "end"), make([]byte, 10_000), make([]byte, 64)
	_ = c.SetDeadline(time.Now().Add(time.Second))
	_, _ = c.Write(want)
	n, controlLen, _, _, err := c.ReadMsgUDP(got, control)
	if err != nil || controlLen == 0 {
		return 0
	}
	require.Equal(t, want, got[:n])
	return int(binary.NativeEndian.Uint32(control[unix.CmsgLen(0):]))
}

// changeMAC also waits for the announcements. The address of a TAP device is the client's, so there are none there.
func (r *changingRig) changeMAC(t *testing.T) {
	t.Helper()
	heard := r.listenForAnnouncements(t)
	if mac := r.changeMACUnheard(t); !r.onTAP {
		heard.await(t, r.addrs, func(announced nic.MAC) bool { return announced == mac })
	}
}

func (r *changingRig) changeMACUnheard(t *testing.T) nic.MAC {
	t.Helper()
	r.macs++
	mac := nic.MAC{2, 0xd, 5: r.macs}
	require.NoError(t, r.server.Namespace.Netlink().LinkSetHardwareAddr(linkOf(t, r.server), mac[:]))
	return mac
}

func (r *changingRig) rename(t *testing.T) {
	t.Helper()
	const name = "renamed0"
	err := r.server.Namespace.Netlink().LinkSetName(linkOf(t, r.server), name)
	if errors.Is(err, unix.EBUSY) { // Before Linux 6.2 an interface that is up keeps its name.
		return
	}
	require.NoError(t, err)
	r.server.Name = name
	if r.onTAP {
		r.client.Name = name
	}
}

// announcements are the frames that reach any device of the client.
type announcements struct{ socket *os.File }

func (r *rig) listenForAnnouncements(t *testing.T) announcements {
	t.Helper()
	const everyProtocol = unix.ETH_P_ALL << 8 // in network order
	fd := testrig.In(t, r.client.Namespace, func() (int, error) {
		return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, everyProtocol)
	})
	socket := os.NewFile(uintptr(fd), "announcements")
	t.Cleanup(func() { _ = socket.Close() })
	return announcements{socket}
}

// await returns once each address has been announced at a hardware address that is right.
func (a announcements) await(t *testing.T, addrs []netip.Addr, right func(nic.MAC) bool) {
	t.Helper()
	defer a.socket.Close()
	require.NoError(t, a.socket.SetReadDeadline(time.Now().Add(patience)))
	for missing, room := slices.Clone(addrs), make([]byte, 2048); len(missing) > 0; {
		n, err := a.socket.Read(room)
		require.NoError(t, err, "no announcement of %v", missing)
		if addr, mac := announcementIn(room[:n]); right(mac) {
			missing = slices.DeleteFunc(missing, func(other netip.Addr) bool { return other == addr })
		}
	}
}

func announcementIn(frame wire.Ethernet) (addr netip.Addr, mac nic.MAC) {
	packet := frame.Payload()
	if m, ok := wire.ParseARP(packet); ok && frame.Type() == wire.TypeARP && m.Sender == m.Target {
		return m.Sender, m.SenderMAC
	}
	if frame.Type() == wire.TypeIPv6 && len(packet) > wire.IPv6Len {
		if m, ok := wire.ParseND(packet[wire.IPv6Len:]); ok && m.Type == wire.NeighbourAdvertisement && !m.Solicited && m.Override {
			return m.Target, m.MAC
		}
	}
	return addr, mac
}

func TestHostRunKeepsToTheKernelsMTUForIPv6(t *testing.T) {
	r := newHostRig(t)
	setSysctl(t, r.server, "ipv6", "mtu", 1300)
	serveEcho(t, r.server.Namespace, netip.AddrPortFrom(duetIP6, 22))
	r.start(t, "peer")
	linux := sendMSS(t, r.dial(t, "tcp", netip.AddrPortFrom(duetIP6, 22)))
	assert.Less(t, linux, 1300)
	assert.Equal(t, linux, sendMSS(t, r.dialEcho(t, duetIP6)))
	assert.Equal(t, 1500-headersWithTimestamps, sendMSS(t, r.dialEcho(t, duetIP)))
}
