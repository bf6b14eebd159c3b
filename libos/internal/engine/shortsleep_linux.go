package engine

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// shortSleepTime comes to about 60 µs with the kernel's timer slack.
var shortSleepTime = unix.NsecToTimespec(int64(10 * time.Microsecond))

// shortSleep stops the thread, but keeps its processor (P) as polling would. Go's own timers are no finer than
// a millisecond in an idle program.
func shortSleep() {
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&shortSleepTime)), 0, 0)
}
