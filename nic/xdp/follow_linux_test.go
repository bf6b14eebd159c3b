package xdp

import (
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/wire"
)

func TestLinkFollowsTheMTUAsFarAsItsBuffersGo(t *testing.T) {
	t.Parallel()
	onHooks(t, func(t *testing.T, h hook) {
		b := newBench(t, h, options)
		for _, mtu := range []int{1280, 1500} {
			require.NoError(t, b.rig.Server.SetMTU(mtu))
			until(t, "the new MTU", func() bool {
				state, _ := b.State()
				return state.MTU == mtu
			})
			b.expect(toStack, tcp(own4, 1))
		}
		require.NoError(t, b.rig.Server.SetMTU(1501))
		until(t, "the link to ask for new buffers", func() bool { return b.queues[0].sleeper.Err() != nil })
		_, err := b.queues[0].Receive(nil)
		assert.ErrorIs(t, err, driver.ErrReconfigured)
	})
}

// The host would reset a connection of which it saw one segment.
func TestHostSeesNoSegmentWhileTheLinkIsReplaced(t *testing.T) {
	t.Parallel()
	for _, hooks := range [][2]hook{{tcHook, tcHook}, {nativeHook, nativeHook}, {nativeHook, tcHook}, {tcHook, nativeHook}} {
		t.Run(hooks[0].String()+" to "+hooks[1].String(), func(t *testing.T) {
			t.Parallel()
			o := driver.Options{Addrs: []netip.Addr{host4}, PortsOnly: true}
			b := newBench(t, hooks[0], o)
			require.NoError(t, b.TakePorts(driver.PortRange{First: 80, Count: 2}))
			for _, port := range []uint16{80, 81} {
				b.firewall.flows.put(b.hashOf(wire.ProtoTCP, host4, port), admitted)
			}
			claim, err := b.Claim()
			require.NoError(t, err)
			claim.Descriptors, err = handover.DuplicateAll(claim.Descriptors)
			require.NoError(t, err)
			defer unixmsg.CloseAll(claim.Descriptors)
			b.KeepClaimed()
			require.NoError(t, b.Close())
			b.requireHostMisses(segment(host4, 80, wire.ACK))

			o.Claim, o.Addrs = claim, nil // as in a program, which learns its addresses later
			b.link = mustOpen(t, on(hooks[1], b.rig.Server), o)
			if b.expiry.Stop() { // A slow machine may have let the ports expire.
				b.expect(toStack, segment(host4, 80, wire.ACK), segment(host4, 81, wire.ACK))
			}
			require.NoError(t, b.TakePorts(driver.PortRange{First: 80, Count: 1}))
			b.expiry.Reset(0)
			until(t, "the port that was not taken again to be the host's", func() bool { return b.fateOf(segment(host4, 81, wire.ACK)) == toHost })
			b.expect(toStack, segment(host4, 80, wire.ACK))
			require.NoError(t, b.Close())
			assert.False(t, hasProgram(t, b.rig.Server))
		})
	}
}

func (b bench) requireHostMisses(frame []byte) {
	marker := ethernet(markerType, []byte("marker"))
	require.NoError(b, b.wire.Inject(frame))
	require.NoError(b, b.wire.Inject(marker))
	var first []byte
	until(b.T, "the marker", func() bool {
		first, _ = b.host.Capture()
		return first != nil
	})
	require.Equal(b, marker, first)
}

func TestRunnerStartsWithThePresentHardwareAddress(t *testing.T) {
	t.Parallel()
	rig := testrig.Veth(t, testnet.VethOptions{})
	h, mac := mustHold(t, rig.Server, options), nic.MAC{2, 1, 2, 3, 4, 5}
	server, err := rig.Server.Namespace.Netlink().LinkByName(testnet.ServerDevice)
	require.NoError(t, err)
	require.NoError(t, rig.Server.Namespace.Netlink().LinkSetHardwareAddr(server, mac[:]))
	assert.Equal(t, mac, mustResume(t, h).Info().MAC)
}
