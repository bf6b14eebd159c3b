package main

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/launch"
	"github.com/duet/duet/internal/finisher/standby"
)

// runProgram returns only if the program cannot be started.
func runProgram(args []string) error {
	// Orphans come to this process even if it is not the first (prctl(2)).
	if err := unix.Prctl(unix.PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	const maxPending = 64
	signals, children := make(chan os.Signal, maxPending), make(chan os.Signal, 1)
	signal.Notify(children, unix.SIGCHLD)
	signal.Notify(signals, passedSignals()...)
	terminal := ownTerminal()
	pid, err := startProgram(args, terminal)
	if err != nil {
		return fmt.Errorf("run: %w", err)
	}
	signal.Ignore(unix.SIGTTOU) // which taking the terminal back would draw; only now, or the program would ignore it too
	var status unix.WaitStatus
	for running, waiting := true, true; waiting; {
		select {
		case s := <-signals:
			if running {
				_ = unix.Kill(pid, s.(syscall.Signal)) // it is not reaped yet, so the pid is still its own
			}
			waiting = running || s != unix.SIGINT
		case <-children:
			switch changed := reap(pid, &status); {
			case changed && status.Stopped():
				terminal.stopWith(pid)
			case changed:
				running = false
				terminal.giveTo(unix.Getpgrp())
			}
			waiting = running || hasFinisher()
		}
	}
	if status.Signaled() {
		os.Exit(128 + int(status.Signal()))
	}
	os.Exit(status.ExitStatus())
	return nil
}

// passedSignals leaves out those that are about this process itself. Go's runtime sends SIGURG.
func passedSignals() (passed []os.Signal) {
	const last = 64
	own := []syscall.Signal{unix.SIGCHLD, unix.SIGURG, unix.SIGPROF, unix.SIGPIPE, unix.SIGTTIN, unix.SIGTTOU}
	for s := syscall.Signal(1); s <= last; s++ {
		if !slices.Contains(own, s) {
			passed = append(passed, s)
		}
	}
	return passed
}

func startProgram(args []string, terminal terminal) (pid int, err error) {
	cmd := exec.Command(args[0], args[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.Env = append(os.Environ(), standby.AwaitedVariable+"=1")
	if os.Getpid() == 1 || !launch.IsService() { // systemd would still kill the finisher
		cmd.Env = append(cmd.Env, launch.SetUpVariable+"=1")
	}
	// In a group of its own, the program gets a terminal's signals once and not twice.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Foreground: terminal.owned}
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// reap collects every child that has ended, and reports whether the program has ended or stopped.
func reap(program int, status *unix.WaitStatus) (found bool) {
	for {
		var its unix.WaitStatus
		switch pid, _ := unix.Wait4(-1, &its, unix.WNOHANG|unix.WUNTRACED, nil); {
		case pid <= 0:
			return found
		case pid == program:
			*status, found = its, true
		}
	}
}

// hasFinisher looks among this process's children. Other orphans are not waited for.
func hasFinisher() bool {
	proc := os.DirFS("/proc")
	self, _ := fs.ReadLink(proc, "self") // /proc may number processes as another namespace does
	entries, _ := fs.ReadDir(proc, ".")
	return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool {
		name, parent := launch.NameAndParent(proc, entry.Name())
		return name == launch.ProcessName && parent == self
	})
}
