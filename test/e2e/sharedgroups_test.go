//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/libos"
)

// requireHeard repeats a datagram until the program peer echoes it, since netd learns of a socket in the background.
func (r *rig) requireHeard(t *testing.T, to netip.AddrPort, size int) {
	t.Helper()
	own := testnet.ClientAddr.Addr()
	if to.Addr().Is6() {
		to, own = netip.AddrPortFrom(r.onClientLink(t, to.Addr()), to.Port()), testnet.ClientAddr6.Addr()
	}
	c := testrig.In(t, r.client.Namespace, func() (*net.UDPConn, error) { return net.ListenUDP("udp", &net.UDPAddr{IP: own.AsSlice()}) })
	defer c.Close()
	want, got := fmt.Appendf(nil, "%*s", size, to), make([]byte, size+1)
	require.Eventually(t, func() bool {
		_ = c.SetDeadline(time.Now().Add(250 * time.Millisecond))
		_, _ = c.WriteToUDPAddrPort(want, to)
		n, _ := c.Read(got)
		return string(want) == string(got[:n])
	}, patience, pollStep, to.String())
}

func TestSharedBroadcastAndMulticast(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"shared", "shared:dedicated"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, xdpLink, testnet.VethOptions{IPv6: true, Queues: 2})
			n := r.startNetd(t, "--addr", dualAddrs, "--pool", dualPool, "--queues", "2")
			n.launch(t, n.app([]string{"DUET_LINK=" + kind}, "peer"))
			groups := []string{"239.255.0.1:7001", "[ff02::114]:7002"}
			for _, group := range groups {
				require.Equal(t, "ok", consult(t, r.server.Namespace, "join ", group))
			}
			requireAllHeard := func() {
				for _, to := range append(groups, "198.18.0.255:7000", "255.255.255.255:7000") {
					r.requireHeard(t, netip.MustParseAddrPort(to), 100)
					r.requireHeard(t, netip.MustParseAddrPort(to), 2000)
				}
			}
			requireAllHeard()
			n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
			requireAllHeard()
			n.keeper.stopWith(t, syscall.SIGTERM)
			n.startKeeper(t)
			requireAllHeard()
		})
	}
}

// Linux too refuses a join past its bound with ENOBUFS.
func TestSharedJoinPastNetdsBoundIsRefused(t *testing.T) {
	const each, inAll = 64, 512
	n := startXDPNetd(t)
	groupOf := func(i int) netip.AddrPort {
		return netip.AddrPortFrom(netip.AddrFrom4([4]byte{239, 255, byte(1 + i>>8), byte(i)}), uint16(21000+i))
	}
	join := func(st *libos.Stack, i int) (c libos.UDPConn, err error) {
		err = n.server.Namespace.Do(func() (err error) { // whose loopback device gets the port
			c, err = st.ListenMulticastUDP("udp4", nil, net.UDPAddrFromAddrPort(groupOf(i)))
			return err
		})
		return c, err
	}
	var st *libos.Stack
	var member libos.UDPConn
	for i := range inAll {
		if i%each == 0 {
			st = n.attachStack(t)
		}
		var err error
		member, err = join(st, i)
		require.NoError(t, err)
	}
	late := n.attachStack(t)
	for range 2 {
		_, err := join(late, inAll)
		require.ErrorIs(t, err, syscall.ENOBUFS)
		require.ErrorContains(t, err, "512 multicast groups")
	}
	_, err := late.ListenMulticastUDP("udp4", nil, &net.UDPAddr{IP: groupOf(0).Addr().AsSlice()})
	require.NoError(t, err, "a group that netd is in already")

	require.NoError(t, member.Close())
	require.Eventually(t, func() bool {
		member, err = join(late, inAll)
		return err == nil
	}, patience, pollStep)
	go echoDatagrams(member)
	n.requireHeard(t, groupOf(inAll), 100)
}

func echoDatagrams(c net.PacketConn) {
	for buffer := make([]byte, 1500); ; {
		size, from, err := c.ReadFrom(buffer)
		if err != nil {
			return
		}
		_, _ = c.WriteTo(buffer[:size], from)
	}
}

func TestSharedBroadcastsReachAnyNumberOfPorts(t *testing.T) {
	const first, count = 23000, 2100
	n := startXDPNetd(t, "--pool", dedicatedIP.String())
	st, err := libos.New(libos.Config{Link: "shared:dedicated", Dir: n.dir, Name: "test"})
	require.NoError(t, err)
	defer func() { _ = st.Shutdown(t.Context()) }()
	var last net.PacketConn
	for port := first; port < first+count; port++ {
		last = testrig.In(t, n.server.Namespace, func() (net.PacketConn, error) { return st.ListenPacket("udp4", fmt.Sprint(":", port)) })
	}
	go echoDatagrams(last)
	n.requireHeard(t, netip.AddrPortFrom(netip.MustParseAddr("198.18.0.255"), first+count-1), 100)
}
