//go:build dpdk && linux && cgo

package dpdk

import (
	"errors"
	"fmt"
	"net"
	"os"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic/driver"
)

func (l *link) Share() (driver.Handover, error) {
	return driver.Handover{}, fmt.Errorf("%w: a DPDK port ends with its process", errors.ErrUnsupported)
}

// Claim returns no descriptors, except on net_tap. There it returns a queue that takes no frames but keeps the device and its addresses.
func (l *link) Claim() (driver.Handover, error) {
	l.asking.Lock()
	defer l.asking.Unlock()
	if l.closing.Load() {
		return driver.Handover{}, net.ErrClosed
	}
	if l.claim == nil && l.port.device.is("net_tap") {
		fd, err := detachedQueue(l.port.interruptFD(0))
		if err != nil {
			return driver.Handover{}, fmt.Errorf("keep the TAP device of dpdk:%s: %w", l.port.device.name, err)
		}
		l.claim = []int{fd}
	}
	return driver.Handover{Descriptors: l.claim}, nil
}

// KeepClaimed has nothing to do, as a TAP device lasts as long as any descriptor of it.
func (l *link) KeepClaimed() {}

func (l *link) dropClaim() {
	for _, fd := range l.claim {
		_ = unix.Close(fd)
	}
}

// detachedQueue adds a detached queue to the device that sibling is a queue of (Documentation/networking/tuntap.rst, section 3.3).
func detachedQueue(sibling int) (int, error) {
	var request unix.Ifreq
	if err := unix.IoctlIfreq(sibling, unix.TUNGETIFF, &request); err != nil {
		return -1, os.NewSyscallError("TUNGETIFF", err)
	}
	fd, err := unix.Open("/dev/net/tun", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	if err = unix.IoctlIfreq(fd, unix.TUNSETIFF, &request); err == nil {
		request.SetUint16(unix.IFF_DETACH_QUEUE)
		err = unix.IoctlIfreq(fd, unix.TUNSETQUEUE, &request)
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}
