package tap

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/netdev"
)

// startCounting finds the kernel's counters, unless the device is in another network namespace.
func (l *link) startCounting(index int) {
	// struct ifreq with a struct sockaddr, which unix.Ifreq cannot read.
	var request struct {
		_   [unix.IFNAMSIZ + 2]byte
		mac nic.MAC
		_   [16]byte
	}
	_, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(l.queues[0].fd), unix.SIOCGIFHWADDR, uintptr(unsafe.Pointer(&request)))
	if _, here := netdev.Find(index, request.mac); here && errno == 0 {
		l.counters = netdev.CountersOf(index)
	}
}

func (l *link) Drops() map[driver.DropReason]uint64 {
	l.counting.Lock()
	defer l.counting.Unlock()
	if l.closed {
		return nil
	}
	// What the kernel transmits, the link receives.
	drops := map[driver.DropReason]uint64{driver.DropRingFull: l.counters.Read().TxDropped, driver.DropOtherVLAN: l.network.Foreign.Load()}
	for _, q := range l.queues {
		drops[driver.DropOversize] += q.oversize.Load()
		drops[driver.DropTransmitError] += q.unsent.Load()
	}
	return drops
}

func (l *link) stopCounting() {
	l.counting.Lock()
	defer l.counting.Unlock()
	l.closed = true
	l.counters.Close()
}
