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
