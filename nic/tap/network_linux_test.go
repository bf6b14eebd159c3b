package tap

import (
	"bytes"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func openFor(t *testing.T, device testnet.Device, o driver.Options) nic.Link {
	l, err := opener(device, o)()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func eventually(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

func TestMACWithoutAnAddress(t *testing.T) {
	macOf := func(device testnet.Device) nic.MAC {
		l := openFor(t, device, driver.Options{})
		require.NoError(t, l.Close())
		return l.Info().MAC
	}
	here, there := testrig.Namespace(t), testrig.Namespace(t)
	device := addDevice(t, here, false, 0)
	mac := macOf(device)
	assert.Equal(t, mac, macOf(device))
	assert.NotEqual(t, mac, macOf(here.Device("duet1")))
	assert.NotEqual(t, mac, macOf(there.Device(deviceName)))
}

func TestKernelMayLeaveBothFamiliesUncut(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	openFor(t, device, driver.Options{})
	features := testrig.In(t, device.Namespace, func() (map[string]ethtool.Feature, error) { return ethtool.Features(deviceName) })
	assert.True(t, features["tx-tcp-segmentation"].On)
	assert.True(t, features["tx-tcp6-segmentation"].On)
	assert.False(t, features["tx-udp-segmentation"].On)
}

func TestDropsAreCounted(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	l := openFor(t, device, driver.Options{VLAN: 7})
	q, counter := l.Queues()[0], l.(driver.DropCounter)
	require.NoError(t, nictest.PacketWire(t, device).Inject(nictest.StreamFrame(testnet.DuetAddr.Addr(), 0, 60)))
	eventually(t, "the untagged frame", func() bool {
		n, err := q.Receive(make([]nic.Frame, 1))
		require.NoError(t, err)
		require.Zero(t, n)
		return counter.Drops()[driver.DropOtherVLAN] == 1
	})

	require.NoError(t, device.SetUp(false))
	clear(q.Stage(60, nic.Offload{}))
	_, err := q.Flush()
	require.NoError(t, err)
	assert.EqualValues(t, 1, counter.Drops()[driver.DropTransmitError])
}

// The kernel forgets a flow after 3 s, so each try writes it again.
func TestAnswersComeToTheQueueThatSent(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	queues := openFor(t, device, driver.Options{Queues: 4}).Queues()
	wire := nictest.PacketWire(t, device)
	segment := func(from, to netip.AddrPort) []byte {
		return slices.Concat([]byte{2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 2, 8, 0, 0x45, 0, 0, 40, 0, 0, 0, 0, 64, 6, 0, 0},
			from.Addr().AsSlice(), to.Addr().AsSlice(), []byte{0, byte(from.Port()), 0, byte(to.Port()), 12: 5 << 4, 19: 0})
	}
	local, remote := netip.AddrPortFrom(testnet.DuetAddr.Addr(), 1), netip.AddrPortFrom(testnet.ClientAddr.Addr(), 2)
	out, in := segment(local, remote), segment(remote, local)
	for _, q := range queues {
		eventually(t, "the answer", func() bool {
			copy(q.Stage(len(out), nic.Offload{}), out)
			_, err := q.Flush()
			require.NoError(t, err)
			require.NoError(t, wire.Inject(in))
			var batch [1]nic.Frame
			n, err := q.Receive(batch[:])
			require.NoError(t, err)
			return n == 1 && bytes.Equal(in, batch[0].Data)
		})
	}
}
