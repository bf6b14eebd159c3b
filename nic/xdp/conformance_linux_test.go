package xdp

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/nictest"
)

// conformanceRig leaves the tags to the veth's offload on the tc hook, which needs no change of settings.
func conformanceRig(t *testing.T, h hook, c nictest.Config) *testnet.Veth {
	rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU, Queues: c.Options.Queues})
	if c.Options.VLAN != 0 && h != tcHook {
		keepTagsInFrames(t, rig)
	}
	return rig
}

func TestConformanceOnVeth(t *testing.T) {
	onHooks(t, func(t *testing.T, h hook) {
		open := func(t *testing.T, c nictest.Config) nictest.Harness {
			rig := conformanceRig(t, h, c)
			require.NoError(t, rig.Server.DisableOffloads()) // so that the kernel cuts super-frames before the wire
			l := mustOpen(t, on(h, rig.Server), c.Options)
			require.True(t, l.Info().Segmentation)
			require.Len(t, l.Queues(), c.Options.Queues)
			return nictest.Harness{Link: l, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: rig.SetUp, Remove: rig.Server.Remove}
		}
		nictest.Run(t, open)
		t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, open) })
	})
}

// A bridge has no XDP of its own.
func TestConformanceOnBridge(t *testing.T) {
	for _, h := range []hook{tcHook, genericHook} {
		t.Run(h.String(), func(t *testing.T) {
			nictest.Run(t, func(t *testing.T, c nictest.Config) nictest.Harness {
				rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU})
				require.NoError(t, rig.Server.DisableOffloads())
				bridge := testrig.Bridge(t, rig.Server)
				l := mustOpen(t, on(h, bridge), c.Options)
				return nictest.Harness{Link: l, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: bridge.SetUp, Remove: bridge.Remove}
			})
		})
	}
}

func TestConformanceResumed(t *testing.T) {
	onHooks(t, func(t *testing.T, hook hook) {
		open := func(t *testing.T, c nictest.Config) nictest.Harness {
			rig := conformanceRig(t, hook, c)
			require.NoError(t, rig.Server.DisableOffloads())
			h := mustHold(t, on(hook, rig.Server), c.Options)
			require.NoError(t, mustResume(t, h).Close())
			return nictest.Harness{Link: mustResume(t, h), Filterer: h, CountsOverflow: true, Wire: nictest.PacketWire(t, rig.Client), SetUp: rig.SetUp, Remove: rig.Server.Remove}
		}
		nictest.Run(t, open)
		t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, open) })
	})
}
