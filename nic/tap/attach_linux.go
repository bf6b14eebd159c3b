package tap

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver/virtio"
)

const cloneDevice = "/dev/net/tun"

var errBusy = fmt.Errorf("%w: another program has the device open; stop it or pick another name", unix.EBUSY)

// A request says which device a descriptor is to be a queue of.
type request struct {
	name       string
	multiQueue bool // must match a device that exists
	create     bool
}

// attach returns a non-blocking descriptor for one more queue of the device
// (Documentation/networking/tuntap.rst, section 3).
func attach(r request) (int, error) {
	fd, err := unix.Open(cloneDevice, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("%s: %w; run `modprobe tun`, and let this user or container open it", cloneDevice, err)
	}
	if err = r.join(fd); err == nil {
		err = enableOffloads(fd)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func (r request) join(fd int) error {
	flags := uint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	if r.multiQueue {
		flags |= unix.IFF_MULTI_QUEUE
	}
	if r.create {
		flags |= unix.IFF_TUN_EXCL
	}
	ifreq, err := unix.NewIfreq(r.name)
	if err != nil {
		return err
	}
	ifreq.SetUint16(flags)
	switch err := unix.IoctlIfreq(fd, unix.TUNSETIFF, ifreq); {
	case errors.Is(err, unix.EBUSY):
		return errBusy
	case errors.Is(err, unix.EPERM) && r.create:
		return fmt.Errorf("create the device: %w; grant CAP_NET_ADMIN, or have root run `ip tuntap add %s mode tap user %d` and bring it up", err, r.name, os.Geteuid())
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("%w: the device is another user's; run as its owner or grant CAP_NET_ADMIN", err)
	default:
		return os.NewSyscallError("TUNSETIFF", err)
	}
}

func enableOffloads(fd int) error {
	// A device keeps the header size that its last user chose.
	if err := unix.IoctlSetPointerInt(fd, unix.TUNSETVNETHDRSZ, virtio.HeaderLen); err != nil {
		return os.NewSyscallError("TUNSETVNETHDRSZ", err)
	}
	return os.NewSyscallError("TUNSETOFFLOAD", unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6))
}

// disableOffloads is for a device that outlives the link, which would keep
// them for a next user who may not understand them.
func disableOffloads(fd int) {
	_ = unix.IoctlSetInt(fd, unix.TUNSETOFFLOAD, 0) // fails if the device is gone
}

// checkAttached fails unless fd is a queue of a device that still exists.
func checkAttached(fd int) error {
	var request unix.Ifreq
	err := unix.IoctlIfreq(fd, unix.TUNGETIFF, &request)
	if errors.Is(err, unix.EBADFD) {
		return errRemoved
	}
	return os.NewSyscallError("TUNGETIFF", err)
}
