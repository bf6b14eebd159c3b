package sockets

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

func addLegacyCalls(map[uintptr]hooked.CallFlags) {}

func isPoll(trap uintptr) bool { return trap == unix.SYS_PPOLL }

func isSelect(trap uintptr) bool { return trap == unix.SYS_PSELECT6 }

func isDupOnto(trap uintptr) bool { return trap == unix.SYS_DUP3 }
