package engine

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// napTime comes to about 60 µs with the kernel's timer slack.
var napTime = unix.NsecToTimespec(int64(10 * time.Microsecond))

// nap keeps its P, as the spin that it stands for would. Go's own timers are no finer than a millisecond when idle.
func nap() { _, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&napTime)), 0, 0) }
