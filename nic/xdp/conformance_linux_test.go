package xdp

import (
	"testing"

	"github.com/duet/duet/internal/testnet"
	"github.com/duet/duet/internal/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

func TestConformance(t *testing.T) {
	nictest.Run(t, func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU, Queues: c.Options.Queues})
		return nictest.Harness{
			Link:   testrig.In(t, rig.Server.Namespace, func() (nic.Link, error) { return Open(rig.Server.Name, c.Options) }),
			Wire:   nictest.PacketWire(t, rig.Client),
			SetUp:  rig.SetUp,
			Remove: rig.Server.Remove,
		}
	})
}
