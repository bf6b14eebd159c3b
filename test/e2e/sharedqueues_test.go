//go:build linux

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

// requireEchoes checks one round trip on each connection to a mover.
func requireEchoes(t *testing.T, conns ...net.Conn) {
	t.Helper()
	for i, c := range conns {
		want := fmt.Appendf(nil, "%4000d", i)
		got := make([]byte, len(want))
		require.NoError(t, c.SetDeadline(time.Now().Add(patience)))
		_, err := c.Write(want)
		require.NoError(t, err)
		_, err = io.ReadFull(c, got)
		require.NoError(t, err)
		require.Equal(t, want, got)
	}
}

func TestNetdRunsALoopForEachQueue(t *testing.T) {
	t.Parallel()
	for _, l := range []link{xdpLink, tapLink} {
		t.Run(l.duetLink, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, l, testnet.VethOptions{Queues: 4})
			require.NoError(t, buildMover())
			n := r.startNetd(t, "--queues", "3", "--pool", switchPool)
			require.Equal(t, 3, n.status(t).Netd.Loops)
			var conns []net.Conn
			for _, queues := range []string{"1", "2", "5"} {
				p := n.launch(t, n.app([]string{"DUET_LINK=shared:dedicated", "DUET_QUEUES=" + queues}, "mover"))
				for range 16 {
					conns = append(conns, r.dial(t, "tcp", netip.AddrPortFrom(appStatus(n.status(t), p).Addr, moverEcho)))
				}
			}
			requireEchoes(t, conns...)
			n.awaitForwarderAfter(t, n.signalForwarder(t, syscall.SIGKILL))
			requireEchoes(t, conns...)
			n.runDuet(t, "upgrade")
			requireEchoes(t, conns...)
			n.keeper.stopWith(t, syscall.SIGTERM)
		})
	}
}
