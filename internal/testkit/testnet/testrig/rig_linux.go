package testrig

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testenv"
	"github.com/duet/duet/internal/testkit/testnet"
)

// Namespace makes a namespace that lasts until the test ends.
func Namespace(t testing.TB) *testnet.Namespace {
	t.Helper()
	testenv.NeedRoot(t)
	ns, err := testnet.NewNamespace()
	require.NoError(t, err)
	t.Cleanup(func() { _ = ns.Close() })
	return ns
}

// Veth builds a rig that lasts until the test ends.
func Veth(t testing.TB, o testnet.VethOptions) *testnet.Veth {
	t.Helper()
	testenv.NeedRoot(t)
	v, err := testnet.NewVeth(o)
	require.NoError(t, err)
	t.Cleanup(func() { _ = v.Close() })
	return v
}

// Bridge joins devices of one namespace, which must have their carriers. The
// bridge is up and sends nothing of its own.
func Bridge(t testing.TB, first testnet.Device, others ...testnet.Device) testnet.Device {
	t.Helper()
	nl := first.Namespace.Netlink()
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs(), MulticastSnooping: new(false)}
	bridge.Name = "bridge0"
	require.NoError(t, nl.LinkAdd(bridge))
	for _, port := range append([]testnet.Device{first}, others...) {
		link, err := nl.LinkByName(port.Name)
		require.NoError(t, err)
		require.NoError(t, nl.LinkSetMaster(link, bridge))
	}
	device := first.Namespace.Device(bridge.Name)
	require.NoError(t, device.SetUp(true))
	require.NoError(t, device.AwaitCarrier())
	return device
}

// In returns what open makes inside ns: a socket, a listener, a link.
func In[T any](t testing.TB, ns *testnet.Namespace, open func() (T, error)) (opened T) {
	t.Helper()
	require.NoError(t, ns.Do(func() (err error) {
		opened, err = open()
		return err
	}))
	return opened
}

// Start starts cmd inside ns, and kills it when the test ends. A test that
// waits for the command itself must have done so by then.
func Start(t testing.TB, ns *testnet.Namespace, cmd *exec.Cmd) {
	t.Helper()
	require.NoError(t, ns.Start(cmd))
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}
