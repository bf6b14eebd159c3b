//go:build linux

package e2e

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
)

func TestBulkTransferArrivesIntact(t *testing.T) {
	size := sized[int64](1024*mib, 32*mib)
	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		t.Log("to Duet:  ", upload(t, r.dialPeer(t), size))
		t.Log("from Duet:", download(t, r.dialPeer(t), size))
	})
}

func TestJumboFrames(t *testing.T) {
	const mtu, ipAndUDP, ipAndTCP = 9000, 28, 52 // ICMP's header is as long as UDP's, and TCP's has timestamps
	size := sized[int64](128*mib, 8*mib)
	onEachLink(t, func(t *testing.T, l link) {
		if l == dpdkTAPLink {
			t.Skip("the driver net_tap has no jumbo frames")
		}
		r := newRig(t, l, testnet.VethOptions{MTU: mtu})
		r.start(t, "peer")
		ping(t, r.client.Namespace, mtu-ipAndUDP)
		requireEcho(t, r.dial(t, "udp", peerAddr), mtu-ipAndUDP)

		up, down := r.dialPeer(t), r.dialPeer(t)
		t.Log("to Duet:  ", upload(t, up, size))
		t.Log("from Duet:", download(t, down, size))
		assert.EqualValues(t, mtu-ipAndTCP, tcpInfo(t, up).Snd_mss, "Linux's segments")
		assert.Greater(t, tcpInfo(t, down).Rcv_mss, uint32(1500), "Duet's segments")
	})
}

func TestSeveralQueuesAndLoops(t *testing.T) {
	// With this many flows, a queue that nobody served would all but surely get one.
	const queues, flows = 4, 48
	onEachLink(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{Queues: queues})
		peer := r.start(t, "peer")
		ln := listenTCP(t, r.client.Namespace, testnet.ClientAddr.Addr())
		for range flows {
			r.openEcho(t)
			requireEcho(t, r.dial(t, "udp", peerAddr), 100)
			dialled := r.acceptFromDuet(t, ln)
			tell(t, dialled, "echo")
			requireEcho(t, dialled, 100)
		}
		upload(t, r.dialPeer(t), 8*mib)
		download(t, r.dialPeer(t), 8*mib)
		peer.kill()

		hello := r.start(t, "hello", "--listen", ":80", "--server", "gnet")
		t.Logf("wrk %d requests/s", wrk(t, r.client.Namespace))
		hello.stopWith(t, syscall.SIGTERM)
	})
}

func tcpInfo(t *testing.T, c syscall.Conn) (info *unix.TCPInfo) {
	t.Helper()
	raw, err := c.SyscallConn()
	require.NoError(t, err)
	require.NoError(t, raw.Control(func(fd uintptr) { info, err = unix.GetsockoptTCPInfo(int(fd), unix.IPPROTO_TCP, unix.TCP_INFO) }))
	require.NoError(t, err)
	return info
}
