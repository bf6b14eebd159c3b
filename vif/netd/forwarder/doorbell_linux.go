package forwarder

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// Ringing a doorbell takes a few microseconds. But it runs the callback of every epoll set that watches the other
	// end, and a program can make very many of those. A ring that takes longer than this counts as costly.
	costlyRing = 200 * time.Microsecond
	// On a slow machine, such as an emulated one, it must also take as long as this many simple system calls.
	costlyCalls = 2000
	// A doorbell is disabled once several costly rings in a row have taken this much processor time. One alone proves
	// nothing, because it may have been interrupted.
	maxCost      = 2 * time.Millisecond
	minSlowRings = 3
)

// A doorbell wakes a program.
type doorbell struct {
	fd       int
	onCostly func() // It is called once, when the doorbell is disabled.

	timing     bool // The last ring was slow by the wall clock, so the next is measured in processor time.
	slowInARow int
	cost       time.Duration
	disabled   bool
}

var (
	doorbellByte  byte
	doorbellEpoch = time.Now()
)

func (b *doorbell) ring() {
	switch {
	case b.disabled:
	case b.timing:
		began := threadTime()
		call := threadTime() - began
		b.charge(b.send(threadTime), max(costlyRing, costlyCalls*call))
	default:
		b.timing = b.send(func() time.Duration { return time.Since(doorbellEpoch) }) > costlyRing
	}
}

// send returns how long it took. If the socket is full the program has been woken already.
func (b *doorbell) send(clock func() time.Duration) time.Duration {
	began := clock()
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(b.fd), uintptr(unsafe.Pointer(&doorbellByte)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return clock() - began
}

func (b *doorbell) charge(took, fair time.Duration) {
	if took <= fair {
		b.timing, b.slowInARow, b.cost = false, 0, 0
		return
	}
	b.slowInARow, b.cost = b.slowInARow+1, b.cost+took
	b.disabled = b.slowInARow >= minSlowRings && b.cost >= maxCost
	if b.disabled {
		b.onCostly()
	}
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}
