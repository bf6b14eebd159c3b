package tap

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
)

func options(queues int) driver.Options {
	return driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr()}, Queues: queues}
}

func opener(d testnet.Device, o driver.Options) func() (nic.Link, error) {
	return func() (l nic.Link, err error) {
		err = d.Namespace.Do(func() error {
			l, err = Open(d.Name, o)
			return err
		})
		return l, err
	}
}

func mustOpen(t *testing.T, d testnet.Device, queues int) nic.Link {
	t.Helper()
	l, err := opener(d, options(queues))()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l
}

func TestOpenCreatesADeviceThatGoesWithTheLink(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	for asked, want := range map[int]int{-1: 1, 0: 1, 1: 1, 3: 3} {
		l := mustOpen(t, device, asked)
		assert.Len(t, l.Queues(), want)
		assert.Equal(t, nic.Info{MAC: options(0).StableMAC(), MTU: 1500, Checksum: true, Segmentation: true}, l.Info())
		attrs, err := device.Attrs()
		require.NoError(t, err)
		assert.NotZero(t, attrs.Flags&net.FlagUp)
		require.NoError(t, l.Close())
		_, err = device.Attrs()
		assert.ErrorAs(t, err, &netlink.LinkNotFoundError{})
	}
}

func TestOpenAttachesToADeviceThatStays(t *testing.T) {
	for multiQueue, most := range map[bool]int{false: 1, true: 3} {
		device := addDevice(t, testrig.Namespace(t), multiQueue, 0)
		require.NoError(t, device.SetMTU(12000))
		for _, asked := range []int{3, 1} {
			l := mustOpen(t, device, asked)
			assert.Len(t, l.Queues(), min(asked, most))
			assert.Equal(t, nic.MaxMTU, l.Info().MTU)
			nictest.RequireRefusal(t, unix.EBUSY, "stop it or pick another name", opener(device, options(1)))
			require.NoError(t, l.Close())
		}
		_, err := device.Attrs()
		assert.NoError(t, err)
	}
}

func TestOpenRefusals(t *testing.T) {
	ns := testrig.Namespace(t)
	for _, name := range []string{"", "..", "a/b", "a:b", "tap%d", "two\nlines", "sixteen-bytes-xx"} {
		nictest.RequireRefusal(t, unix.EINVAL, "1 to 15 bytes", opener(ns.Device(name), options(1)))
	}
	nictest.RequireRefusal(t, unix.EINVAL, "use an xdp: link", opener(ns.Device(deviceName), driver.Options{PortsOnly: true}))
	nictest.RequireRefusal(t, unix.EINVAL, "DUET_VLAN", opener(ns.Device(deviceName), driver.Options{VLAN: 4095}))
	nictest.RequireRefusal(t, unix.EEXIST, "pick another name", opener(ns.Device("lo"), options(1)))

	device := addDevice(t, ns, false, 0)
	require.NoError(t, device.SetUp(false))
	nictest.RequireRefusal(t, unix.ENETDOWN, "ip link set duet0 up", opener(device, options(1)))
}

func TestOpenWithoutPrivilege(t *testing.T) {
	for _, multiQueue := range []bool{false, true} {
		for _, owner := range []uint32{0, testrig.Nobody} {
			t.Run(fmt.Sprintf("multi=%t,owner=%d", multiQueue, owner), func(t *testing.T) {
				if !testrig.IsChild(t) {
					ns := testrig.Namespace(t)
					addDevice(t, ns, multiQueue, owner)
					testrig.RunUnprivileged(t, ns)
					return
				}
				open := func(name string) func() (nic.Link, error) {
					return func() (nic.Link, error) { return Open(name, options(2)) }
				}
				if err := unix.Access(cloneDevice, unix.W_OK); err != nil {
					nictest.RequireRefusal(t, err, "let this user or container open it", open(deviceName))
					return
				}
				nictest.RequireRefusal(t, unix.EPERM, "ip tuntap add absent0 mode tap user 65534", open("absent0"))
				if owner != testrig.Nobody {
					nictest.RequireRefusal(t, unix.EPERM, "run as its owner", open(deviceName))
					return
				}
				l, err := open(deviceName)()
				require.NoError(t, err)
				assert.Equal(t, multiQueue, len(l.Queues()) == 2)
				assert.NoError(t, l.Close())
			})
		}
	}
}
