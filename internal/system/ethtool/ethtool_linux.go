package ethtool

import (
	"errors"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// value is struct ethtool_value.
type value struct{ cmd, data uint32 }

// channels is struct ethtool_channels.
type channels struct {
	cmd                     uint32
	_                       [4]uint32 // the maximums
	rx, tx, other, combined uint32
}

// Queues returns how many receive and transmit queues a device has in use.
// The error matches [errors.ErrUnsupported] if its driver does not say.
func Queues(device string) (rx, tx int, err error) {
	c := channels{cmd: unix.ETHTOOL_GCHANNELS}
	err = ioctl(device, unsafe.Pointer(&c))
	return int(c.rx + c.combined), int(c.tx + c.combined), err
}

// SetQueues makes a device whose queues are not combined, such as a veth, use that many each way.
func SetQueues(device string, count int) error {
	return ioctl(device, unsafe.Pointer(&channels{cmd: unix.ETHTOOL_SCHANNELS, rx: uint32(count), tx: uint32(count)}))
}

// Driver returns the name of a device's driver.
func Driver(device string) (string, error) {
	info := unix.EthtoolDrvinfo{Cmd: unix.ETHTOOL_GDRVINFO}
	err := ioctl(device, unsafe.Pointer(&info))
	return unix.ByteSliceToString(info.Driver[:]), err
}

// DisableOffloads turns off transmit checksums, segmentation and the joining
// of received segments, as far as the device has them.
func DisableOffloads(device string) error {
	for _, cmd := range []uint32{unix.ETHTOOL_STSO, unix.ETHTOOL_SGSO, unix.ETHTOOL_SGRO, unix.ETHTOOL_STXCSUM} {
		err := ioctl(device, unsafe.Pointer(&value{cmd: cmd}))
		if err != nil && !errors.Is(err, errors.ErrUnsupported) {
			return err
		}
	}
	return nil
}

func ioctl(device string, command unsafe.Pointer) error {
	// unix.Ifreq offers no way to carry a pointer.
	request := struct {
		name [unix.IFNAMSIZ]byte
		data unsafe.Pointer
		_    [16]byte
	}{data: command}
	if copy(request.name[:], device) == unix.IFNAMSIZ {
		return os.NewSyscallError("ethtool", unix.ENODEV)
	}
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socket", err)
	}
	defer unix.Close(fd)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), unix.SIOCETHTOOL, uintptr(unsafe.Pointer(&request))); errno != 0 {
		return os.NewSyscallError("ethtool", errno)
	}
	return nil
}
