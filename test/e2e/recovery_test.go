//go:build linux

package e2e

import (
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
)

// outage is long enough for a retransmission to be lost too.
const outage = 500 * time.Millisecond

// requireSurvival breaks the link under an idle connection and a download, and mends it.
func (r *rig) requireSurvival(t *testing.T, breakLink, mendLink func()) {
	t.Helper()
	idle, busy := r.openEcho(t), r.dialPeer(t)
	require.NoError(t, busy.SetReadBuffer(256<<10)) // so that most of the download is yet to come
	finishDownload := beginDownload(t, busy, 16*mib)
	breakLink()
	time.Sleep(outage)
	mendLink()
	mended := time.Now()
	requireEcho(t, idle, 100)
	t.Logf("answered %v after the link was back", time.Since(mended).Round(time.Millisecond))
	finishDownload()
	r.openEcho(t)
}

func TestConnectionsSurviveTheLinkGoingDown(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		r.requireSurvival(t,
			func() { require.NoError(t, r.server.SetUp(false)) },
			func() {
				require.NoError(t, r.server.SetUp(true))
				require.NoError(t, r.client.AwaitCarrier())
			})
	})
}

func TestConnectionsSurviveTheDeviceBeingReplaced(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		r.requireSurvival(t,
			func() { require.NoError(t, r.server.Remove()) },
			func() {
				if r.onTAP {
					r.adoptTAP(t)
					return
				}
				joinByVeth(t, r.client, r.server)
				require.NoError(t, r.client.AddAddr(testnet.ClientAddr))
			})
	})
}

func TestTrafficFollowsTheGatewaysHardwareAddress(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		c := r.acceptFromDuet(t, listenTCP(t, r.startBehindGateway(t), farAddr.Addr()))
		tell(t, c, "echo")
		requireEcho(t, c, 100)

		gateway, device := r.client.Namespace.Netlink(), linkOf(t, r.client)
		neighbours, err := gateway.NeighList(device.Attrs().Index, netlink.FAMILY_V4)
		require.NoError(t, err)
		duet := slices.IndexFunc(neighbours, func(n netlink.Neigh) bool { return n.IP.Equal(duetIP.AsSlice()) })
		require.NotEqual(t, -1, duet)
		require.NoError(t, gateway.LinkSetHardwareAddr(device, net.HardwareAddr{2, 0, 0, 0, 0, 0x42}))
		// An ARP request from the gateway would give the change away. Duet must find out for itself.
		r.pinNeighbour(t, duetIP, neighbours[duet].HardwareAddr)

		changed := time.Now()
		requireEcho(t, c, 100)
		t.Logf("followed in %v", time.Since(changed).Round(time.Millisecond))
	})
}

func TestRestartEndsOldConnections(t *testing.T) {
	t.Parallel()
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		first := r.start(t, "peer")
		old := r.openEcho(t)
		first.kill()
		killed := time.Now()
		r.start(t, "peer")

		requireRest(t, old, []byte{})
		r.openEcho(t)
		t.Logf("serving again %v after SIGKILL", time.Since(killed).Round(time.Millisecond))
	})
}
