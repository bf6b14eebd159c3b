package sockets

import "golang.org/x/sys/unix"

// addLegacyCalls adds the calls that newer architectures do without.
func addLegacyCalls(calls map[uintptr]CallFlags) {
	calls[unix.SYS_DUP2], calls[unix.SYS_POLL] = calls[unix.SYS_DUP3], calls[unix.SYS_PPOLL]
}
