package forwarder

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// A ring takes a few microseconds. But it runs the callback of every epoll
	// set that watches the other end, and an application can make very many.
	costlyRing = 200 * time.Microsecond
	// On a slow machine, such as an emulated one, it must also cost this many simple system calls.
	costlyCalls = 2000
	// A bell is given up once costly rings in a row have taken this much
	// processor time. One alone proves nothing: it may have met an interrupt.
	maxCost    = 2 * time.Millisecond
	minStrikes = 3
)

// A bell wakes an application.
type bell struct {
	fd       int
	onCostly func() // called once, when the bell falls silent for good

	suspect bool // the last ring was slow, if only because the application ran in between
	strikes int
	cost    time.Duration
	silent  bool
}

var (
	bellByte  byte
	bellEpoch = time.Now()
)

func (b *bell) ring() {
	switch {
	case b.silent:
	case b.suspect:
		began := threadTime()
		call := threadTime() - began
		b.charge(b.send(threadTime), max(costlyRing, costlyCalls*call))
	default:
		b.suspect = b.send(func() time.Duration { return time.Since(bellEpoch) }) > costlyRing
	}
}

// send returns how long it took. If the socket is full the application has been woken already.
func (b *bell) send(clock func() time.Duration) time.Duration {
	began := clock()
	_, _, _ = unix.RawSyscall6(unix.SYS_SENDTO, uintptr(b.fd), uintptr(unsafe.Pointer(&bellByte)), 1, unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0, 0)
	return clock() - began
}

func (b *bell) charge(took, fair time.Duration) {
	if took <= fair {
		b.suspect, b.strikes, b.cost = false, 0, 0
		return
	}
	b.strikes, b.cost = b.strikes+1, b.cost+took
	b.silent = b.strikes >= minStrikes && b.cost >= maxCost
	if b.silent {
		b.onCostly()
	}
}

func threadTime() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now)
	return time.Duration(now.Nano())
}
