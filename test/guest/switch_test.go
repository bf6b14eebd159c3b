//go:build guest && linux

package guest

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/guest"
)

const (
	roundTrips = 4
	// bytesPerMode must come back after each switch. It is several times what
	// can be in flight, so most of it has crossed the new link.
	bytesPerMode = 16 * chunkBytes
	chunkBytes   = 32 << 10
)

// switches moves a program to the NIC in slot and back, with one connection
// idle and another busy.
func (r *rig) switches(t *testing.T, as user, slot guest.Slot, host string) {
	useDir(t)
	netd := r.start(t, root, nil, "duet", "netd", "--link", "xdp:"+r.netd.Name, "--addr", testnet.DuetAddr.String(),
		"--pool", host+"-"+host, "--vf", "dpdk:"+slot.Address(), "--vf-user", "nobody")
	netd.await(t, func() error {
		_, err := r.run(t, root, nil, "duet", "status")
		return err
	})
	peer := r.start(t, as, []string{"DUET_LINK=shared:dedicated"}, "peer")
	idle, busy := dialEcho(t, peer, host), dialEcho(t, peer, host)
	transfer := startTransfer(t, busy)

	move := func(mode string) {
		start := time.Now()
		output, err := r.run(t, root, nil, "duet", "switch", "peer", mode)
		require.NoError(t, err, output)
		require.Contains(t, output, "is now "+mode)
		t.Logf("after %.1f s: %s", time.Since(start).Seconds(), strings.TrimSpace(output))
		r.requireNeighbour(t, host, slot, mode == "direct")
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
	netd.await(t, func() error {
		if status, _ := r.run(t, root, nil, "duet", "status"); !strings.Contains(status, slot.Address()+", free") {
			return fmt.Errorf("the device is not free:\n%s", status)
		}
		return nil
	})
	peer = r.start(t, as, []string{"DUET_LINK=shared:dedicated"}, "peer")
	conn := dialEcho(t, peer, host)
	move("direct")
	require.NoError(t, conn.SetDeadline(time.Now().Add(patience)))
	require.NoError(t, echo(conn, []byte("the next holder")))
}

func dialEcho(t *testing.T, peer *server, host string) net.Conn {
	conn := peer.dial(t, host+":7000")
	_, err := io.WriteString(conn, "echo\n")
	require.NoError(t, err)
	return conn
}

// echo sends data, and checks the checksum of what comes back.
func echo(conn net.Conn, data []byte) error {
	if _, err := conn.Write(data); err != nil {
		return err
	}
	back := make([]byte, len(data))
	if _, err := io.ReadFull(conn, back); err != nil {
		return err
	}
	if sent, got := sha256.Sum256(data), sha256.Sum256(back); sent != got {
		return fmt.Errorf("sent SHA-256 %x, got back %x", sent, got)
	}
	return nil
}

// A transfer echoes random chunks without a break.
type transfer struct {
	bytes atomic.Int64
	stop  context.CancelFunc
	ended chan error
}

func startTransfer(t *testing.T, conn net.Conn) *transfer {
	ctx, stop := context.WithCancel(t.Context())
	tr := &transfer{stop: stop, ended: make(chan error, 1)}
	go func() {
		random, chunk := rand.NewChaCha8([32]byte{}), make([]byte, chunkBytes)
		var err error
		for err == nil && ctx.Err() == nil {
			_, _ = random.Read(chunk)
			_ = conn.SetDeadline(time.Now().Add(patience))
			if err = echo(conn, chunk); err == nil {
				tr.bytes.Add(chunkBytes)
			}
		}
		tr.ended <- err
	}()
	return tr
}

func (tr *transfer) awaitProgress(t *testing.T) {
	for goal := tr.bytes.Load() + bytesPerMode; tr.bytes.Load() < goal; {
		select {
		case err := <-tr.ended:
			require.FailNow(t, "the transfer ended", "after %d bytes: %v", tr.bytes.Load(), err)
		case <-time.After(retry):
		}
	}
}

func (tr *transfer) finish(t *testing.T) {
	tr.stop()
	require.NoError(t, <-tr.ended)
	t.Logf("%d KiB came back intact", tr.bytes.Load()>>10)
}
