//go:build dpdk && linux && cgo

package dpdk

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

func awaitState(t *testing.T, l nic.Link, wanted func(driver.State) bool) driver.State {
	t.Helper()
	for {
		state, outdated := driver.StateOf(l)
		if wanted(state) {
			return state
		}
		select {
		case <-outdated:
		case <-time.After(patience):
			require.FailNow(t, "the state stays", "%+v", state)
		}
	}
}

func TestVirtualDevicesFollowTheirInterface(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	ns := rig.Server.Namespace
	packet, tap := keepOpen(t, ns, packetDevice+",framecnt=16", options), keepOpen(t, ns, tapDevice, options)
	for l, iface := range map[nic.Link]testnet.Device{packet: rig.Server, tap: ns.Device("tap0")} {
		before := awaitState(t, l, func(s driver.State) bool { return !s.Down })
		assert.Equal(t, l.Info(), before.Info)
		require.NoError(t, iface.SetUp(false))
		awaitState(t, l, func(s driver.State) bool { return s.Down })
		require.NoError(t, iface.SetUp(true))
		awaitState(t, l, func(s driver.State) bool { return !s.Down && s.Reconnects > before.Reconnects })
		require.NoError(t, iface.SetMTU(1280))
		awaitState(t, l, func(s driver.State) bool { return s.MTU == 1280 })
	}

	require.NoError(t, rig.Server.SetMTU(4000))
	require.EventuallyWithT(t, func(c *assert.CollectT) {
		_, err := packet.Queues()[0].Receive(make([]nic.Frame, 1))
		assert.ErrorIs(c, err, driver.ErrReconfigured)
	}, patience, time.Millisecond)
}
