package tap

import (
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic/driver"
)

func mustHold(t *testing.T, d testnet.Device, o driver.Options) driver.Holder {
	t.Helper()
	h := testrig.In(t, d.Namespace, func() (driver.Holder, error) { return Hold(d.Name, o) })
	t.Cleanup(func() { assert.NoError(t, h.Close()) })
	return h
}

func offloadsChecksums(t *testing.T, d testnet.Device) bool {
	socket := testrig.In(t, d.Namespace, func() (int, error) { return unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0) })
	defer unix.Close(socket)
	value := struct{ command, on uint32 }{command: unix.ETHTOOL_GTXCSUM}
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: unsafe.Pointer(&value)}
	copy(request.name[:], d.Name)
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request)))
	require.Zero(t, errno)
	return value.on != 0
}

func TestOnlyTheHolderTurnsOffloadsOff(t *testing.T) {
	device := addDevice(t, testrig.Namespace(t), false, 0)
	h := mustHold(t, device, options(1))
	l, err := Resume(h.Handover())
	require.NoError(t, err)
	require.NoError(t, l.Close())
	assert.True(t, offloadsChecksums(t, device))
	require.NoError(t, h.Close())
	assert.False(t, offloadsChecksums(t, device))
}

func TestHolderRemovesItsDeviceFromUnderARunner(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	h := mustHold(t, device, options(2))
	l, err := Resume(h.Handover())
	require.NoError(t, err)
	defer l.Close()
	require.NoError(t, h.Close())
	_, err = device.Attrs()
	assert.ErrorAs(t, err, &netlink.LinkNotFoundError{})
}

func TestHandoverFitsOneMessage(t *testing.T) {
	h := mustHold(t, testrig.Namespace(t).Device(deviceName), options(maxQueues))
	assert.Len(t, h.Handover().Descriptors, driver.MaxDescriptors)
}
