package tap

import (
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

const deviceName = "duet0"

// addDevice makes a lasting device, as `ip tuntap add` does, and brings it up.
func addDevice(t *testing.T, ns *testnet.Namespace, multiQueue bool, owner uint32) testnet.Device {
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP, Owner: owner, Group: owner}
	tap.Name = deviceName
	if multiQueue {
		tap.Flags = netlink.TUNTAP_MULTI_QUEUE_DEFAULTS
	}
	require.NoError(t, ns.Do(func() error { return netlink.LinkAdd(tap) }))
	for _, f := range tap.Fds {
		require.NoError(t, f.Close())
	}
	device := ns.Device(deviceName)
	require.NoError(t, device.SetUp(true))
	return device
}

func TestConformance(t *testing.T) {
	conform(t, func(t *testing.T, device testnet.Device, o driver.Options) (nic.Link, error) {
		return opener(device, o)()
	}, true)
}

func TestConformanceResumed(t *testing.T) {
	conform(t, func(t *testing.T, device testnet.Device, o driver.Options) (nic.Link, error) {
		h := mustHold(t, device, o)
		first, err := Resume(h.Handover())
		require.NoError(t, err)
		require.NoError(t, first.Close())
		return Resume(h.Handover())
	}, false) // the runner is outside the device's namespace
}

// The wire is beyond a bridge and a veth without offloads, so that the kernel
// has to act on each header as it would for a real card.
func conform(t *testing.T, openLink func(*testing.T, testnet.Device, driver.Options) (nic.Link, error), countsOverflow bool) {
	open := func(t *testing.T, c nictest.Config) nictest.Harness {
		rig := testrig.Veth(t, testnet.VethOptions{MTU: c.MTU})
		require.NoError(t, rig.Server.DisableOffloads())
		ns := rig.Server.Namespace
		device := addDevice(t, ns, c.Options.Queues > 1, 0)
		require.NoError(t, device.SetMTU(c.MTU))
		link, err := openLink(t, device, c.Options)
		require.NoError(t, err)
		require.Len(t, link.Queues(), c.Options.Queues)
		require.NoError(t, device.AwaitCarrier())
		testrig.Bridge(t, device, rig.Server)
		return nictest.Harness{Link: link, CountsOverflow: countsOverflow, Wire: nictest.PacketWire(t, rig.Client), SetUp: device.SetUp, Remove: device.Remove}
	}
	nictest.Run(t, open)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, open) })
}
