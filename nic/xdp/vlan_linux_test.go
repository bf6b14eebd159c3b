package xdp

import (
	"bytes"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func TestVLANRefusals(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	nictest.RequireRefusal(t, unix.EINVAL, "DUET_VLAN", opener(rig.Server, driver.Options{VLAN: 4095}))
	nictest.RequireRefusal(t, unix.EINVAL, "`ethtool -K server0 rxvlan off`, and `ethtool -K PEER txvlan off`", opener(on(nativeHook, rig.Server), driver.Options{VLAN: 1}))
}

func TestVLANInTheGenericHook(t *testing.T) {
	b := newBench(t, genericHook, driver.Options{Addrs: []netip.Addr{own6}, VLAN: 9})
	b.expect(toStack, tcp(own6, 1))
	b.expect(toBoth, numberedCopy(1))
	b.expect(toHost, tagged(10, tcp(own6, 1)))
}

// The kernel takes a tag out of the frame before the tc hook, just as a NIC that strips tags does.
func TestStrippedTagIsNotTakenForNone(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	l := mustOpen(t, rig.Server, options)
	wire := nictest.PacketWire(t, rig.Client)
	for _, frame := range [][]byte{tagged(10, tcp(own4, 1)), tagged(0xe000, tcp(own4, 2)), tcp(own4, 3)} {
		require.NoError(t, wire.Inject(frame))
	}
	var got [][]byte
	until(t, "the last frame", func() bool {
		for _, frame := range received(t, l) {
			got = append(got, frame.Data)
		}
		return len(got) > 0 && bytes.Equal(got[len(got)-1], tcp(own4, 3))
	})
	assert.Equal(t, [][]byte{tcp(own4, 2), tcp(own4, 3)}, got, "a tag that has only a priority names no VLAN")
}
