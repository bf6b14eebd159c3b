package sockets

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// addLegacyCalls adds the calls that newer architectures do without.
func addLegacyCalls(calls map[uintptr]hooked.CallFlags) {
	calls[unix.SYS_DUP2], calls[unix.SYS_POLL] = calls[unix.SYS_DUP3], hooked.PollSet|hooked.Pointer1
	calls[unix.SYS_SELECT] = calls[unix.SYS_PSELECT6] &^ hooked.Pointer6
}

func isPoll(trap uintptr) bool { return trap == unix.SYS_PPOLL || trap == unix.SYS_POLL }

func isSelect(trap uintptr) bool { return trap == unix.SYS_PSELECT6 || trap == unix.SYS_SELECT }

func isDupOnto(trap uintptr) bool { return trap == unix.SYS_DUP3 || trap == unix.SYS_DUP2 }
