//go:build linux

package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
)

const lossPercent = 2

// Linux's TCP is told when its own firewall drops a packet, and just sends it
// again. So outgoing packets are lost by readdressing them to a host that is not there.
const lossRules = `table ip loss {
	counter in_all {}; counter in_lost {}; counter out_all {}; counter out_lost {};
	chain inward {
		type filter hook prerouting priority 0;
		ip saddr %[1]s counter name in_all numgen random mod 100 < %[3]d counter name in_lost drop;
	};
	chain outward {
		type filter hook postrouting priority 0;
		ip daddr %[1]s counter name out_all numgen random mod 100 < %[3]d counter name out_lost ip daddr set %[2]s;
	};
}`

var (
	absentIP       = netip.MustParseAddr("198.18.0.99")
	absentMAC      = net.HardwareAddr{2, 0, 0, 0, 0, 0x99}
	counterPackets = regexp.MustCompile(`packets (\d+)`)
)

func (r *rig) losePackets(t *testing.T) {
	t.Helper()
	r.prepareForLoss(t)
	runTool(t, r.client.Namespace, "nft", fmt.Sprintf(lossRules, duetIP, absentIP, lossPercent))
}

// prepareForLoss is the part of losePackets that goes with the client's device.
func (r *rig) prepareForLoss(t *testing.T) {
	t.Helper()
	r.pinNeighbour(t, absentIP, absentMAC)
	// Or the firewall would see, and lose, only whole super-frames.
	require.NoError(t, r.client.Namespace.Netlink().LinkSetGSOMaxSegs(linkOf(t, r.client), 1))
}

func (r *rig) counter(t *testing.T, name string) int {
	t.Helper()
	match := counterPackets.FindStringSubmatch(runTool(t, r.client.Namespace, "nft", "list counter ip loss "+name))
	require.NotNil(t, match)
	packets, err := strconv.Atoi(match[1])
	require.NoError(t, err)
	return packets
}

func TestTransferSurvivesLoss(t *testing.T) {
	t.Parallel()
	size := sized[int64](64*mib, 4*mib)
	onAllLinksAtOnce(t, func(t *testing.T, l link) {
		r := newRig(t, l, testnet.VethOptions{})
		r.start(t, "peer")
		r.losePackets(t)

		up := r.dialPeer(t)
		t.Log("to Duet:  ", upload(t, up, size))
		resent := int(tcpInfo(t, up).Total_retrans)
		assert.Greater(t, resent, r.counter(t, "out_lost")/2, "Linux had to resend what was lost")

		down := r.dialPeer(t)
		t.Log("from Duet:", download(t, down, size))
		early := tcpInfo(t, down).Rcv_ooopack
		if l != tapLink || !testing.Short() { // a few dozen super-frames may all get through
			assert.Positive(t, early, "Linux saw gaps in what Duet sent")
		}

		for _, way := range []string{"in", "out"} {
			lost, all := r.counter(t, way+"_lost"), r.counter(t, way+"_all")
			t.Logf("%sward: lost %d of %d packets", way, lost, all)
			assert.InDelta(t, lossPercent, 100*float64(lost)/float64(all), 1.5, "per cent lost")
		}
		t.Logf("Linux resent %d segments, and got %d out of order", resent, early)
	})
}
