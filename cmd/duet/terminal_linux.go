package main

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// A terminal is the one on standard input. Its methods do nothing unless this process had its foreground.
type terminal struct{ owned bool }

func ownTerminal() terminal {
	foreground, err := unix.IoctlGetUint32(0, unix.TIOCGPGRP)
	return terminal{owned: err == nil && int(foreground) == unix.Getpgrp()}
}

func (t terminal) giveTo(group int) {
	if t.owned {
		_ = unix.IoctlSetPointerInt(0, unix.TIOCSPGRP, group) // a terminal that has hung up needs no owner
	}
}

// stopWith follows a program that has stopped, so that the shell gets the terminal back. A first
// process has no shell above it and cannot stop, so there the program just goes on.
func (t terminal) stopWith(program int) {
	if !t.owned {
		return
	}
	t.giveTo(unix.Getpgrp())
	runtime.LockOSThread()
	_ = unix.Tgkill(os.Getpid(), unix.Gettid(), unix.SIGSTOP) // which stops this thread before the call returns
	runtime.UnlockOSThread()
	if ownTerminal().owned { // and not continued in the background
		t.giveTo(program)
	}
	_ = unix.Kill(-program, unix.SIGCONT)
}
