//go:build guest && linux

package guest

import (
	"fmt"
	"io"
	"net"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const roundTrips = 4

// switches moves a program to the NIC in slot and back, with one connection
// idle and another busy.
func (r *rig) switches(t *testing.T, as user, slot guest.Slot, host string) {
	useDir(t)
	netd := r.start(t, root, nil, "duet", "netd", "--link", "xdp:"+netdNIC, "--addr", testnet.DuetAddr.String(),
		"--pool", host+"-"+host, "--vf", "dpdk:"+slot.Address(), "--vf-user", "nobody")
	r.awaitStatus(t, netd, slot.Address()+", free")
	peer := r.start(t, as, []string{"DUET_LINK=shared:dedicated"}, "peer")
	idle, busy := dialEcho(t, peer, host), dialEcho(t, peer, host)
	transfer := startTransfer(t, busy, 0)

	move := func(mode string) {
		r.move(t, "peer", mode)
		r.requireNeighbour(t, host, mode == "direct", slot.MAC())
	}
	transfer.awaitProgress(t)
	for range roundTrips {
		for _, mode := range []string{"direct", "shared"} {
			move(mode)
			transfer.awaitProgress(t)
		}
	}
	transfer.finish(t)
	require.NoError(t, idle.SetDeadline(time.Now().Add(patience)))
	require.NoError(t, echo(idle, []byte("still open")))

	// A holder that dies leaves the device running, and the next must get it all the same.
	move("direct")
	peer.stop(t, syscall.SIGKILL)
	r.awaitStatus(t, netd, slot.Address()+", free")
	peer = r.start(t, as, []string{"DUET_LINK=shared:dedicated"}, "peer")
	conn := dialEcho(t, peer, host)
	move("direct")
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	require.NoError(t, echo(conn, []byte("the next holder")))
}

// awaitStatus waits until duet status prints text.
func (r *rig) awaitStatus(t *testing.T, netd *server, text string) {
	netd.await(t, func() error {
		if status, _ := r.run(t, root, nil, "duet", "status"); !strings.Contains(status, text) {
			return fmt.Errorf("the status lacks %q:\n%s", text, status)
		}
		return nil
	})
}

// move switches a program, which its address or its name identifies.
func (r *rig) move(t *testing.T, program, mode string) {
	t.Helper()
	start := time.Now()
	output, err := r.run(t, root, nil, "duet", "switch", program, mode)
	require.NoError(t, err, output)
	require.Contains(t, output, "is now "+mode)
	t.Logf("after %.1f s: %s", time.Since(start).Seconds(), strings.TrimSpace(output))
}

func dialEcho(t *testing.T, peer *server, host string) net.Conn {
	conn := peer.dial(t, net.JoinHostPort(host, "7000"))
	_, err := io.WriteString(conn, "echo\n")
	require.NoError(t, err)
	return conn
}
