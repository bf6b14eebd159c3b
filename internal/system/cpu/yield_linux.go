package cpu

import "golang.org/x/sys/unix"

// Yield lets another process run on this core, if one is waiting. The goroutine keeps its processor (P).
func Yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }
