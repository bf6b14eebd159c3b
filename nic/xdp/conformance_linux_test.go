package xdp

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/nictest"
)

func TestConformanceNative(t *testing.T) {
	open := func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU, Queues: c.Options.Queues})
		require.NoError(t, rig.Server.DisableOffloads()) // so that the kernel cuts super-frames before the wire
		if c.Options.VLAN != 0 {
			keepTagsInFrames(t, rig)
		}
		l := mustOpen(t, rig.Server, c.Options)
		require.True(t, l.Info().Segmentation)
		require.Len(t, l.Queues(), c.Options.Queues)
		return nictest.Harness{Link: l, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: rig.SetUp, Remove: rig.Server.Remove}
	}
	nictest.Run(t, open)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, open) })
}

// A bridge has no XDP of its own.
func TestConformanceGeneric(t *testing.T) {
	nictest.Run(t, func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU})
		bridge := testrig.Bridge(t, rig.Server)
		l := mustOpen(t, bridge, c.Options)
		require.True(t, l.program.generic)
		return nictest.Harness{Link: l, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: bridge.SetUp, Remove: bridge.Remove}
	})
}

func TestConformanceResumed(t *testing.T) {
	open := func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU, Queues: c.Options.Queues})
		if c.Options.VLAN != 0 {
			keepTagsInFrames(t, rig)
		}
		h := mustHold(t, rig.Server, c.Options)
		require.NoError(t, mustResume(t, h).Close())
		return nictest.Harness{Link: mustResume(t, h), Filterer: h, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: rig.SetUp, Remove: rig.Server.Remove}
	}
	nictest.Run(t, open)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, open) })
}
