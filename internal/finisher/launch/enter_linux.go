package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Enter returns at once, unless this process was started as a finisher with the given
// role. It then runs main, which gets the socket to the program, and exits. Call it from an init.
func Enter(role Role, main func(*net.UnixConn, *Program) error) {
	wanted := Role(os.Getenv(roleVariable))
	if wanted == "" && len(os.Args) > 0 && os.Args[0] == ProcessName {
		wanted = Link
	}
	if wanted != role {
		return
	}
	status := 0
	if err := enter(main); err != nil {
		fmt.Fprintln(os.Stderr, ProcessName+":", err)
		status = 1
	}
	syscall.Exit(status) // os.Exit would run the program's exit hooks
}

func enter(main func(*net.UnixConn, *Program) error) error {
	// With no_new_privs, exec has ignored setuid bits and granted no capability that the
	// caller lacked (prctl(2)). So nobody gains by starting a privileged program as a finisher.
	if set, err := unix.PrctlRetInt(unix.PR_GET_NO_NEW_PRIVS, 0, 0, 0, 0); err != nil || set != 1 {
		return errors.New("only a Duet program starts this process; run the program under its own name")
	}
	signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGUSR1, unix.SIGUSR2, unix.SIGPIPE, unix.SIGTSTP)
	name := []byte(ProcessName + "\x00")
	_, _, _ = unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0) // initialisers run on the main thread
	closeInherited()
	if err := os.Chdir("/"); err != nil {
		return err
	}
	duplicate, err := unix.FcntlInt(programSocketFD, unix.F_DUPFD_CLOEXEC, 0) // the original stays open for Program.Ending
	if err != nil {
		return os.NewSyscallError("fcntl", err)
	}
	socket, err := ConnOf(duplicate)
	if err != nil {
		return err
	}
	return main(socket, watchProgram())
}

// closeInherited closes what the program's own parent gave it. Go opens all else with close-on-exec.
func closeInherited() {
	for _, fd := range openDescriptors() {
		if flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err == nil && fd > programStatusFD && flags&unix.FD_CLOEXEC == 0 {
			_ = unix.Close(fd)
		}
	}
}

func openDescriptors() (descriptors []int) {
	entries, _ := os.ReadDir("/proc/self/fd") // no finisher is started without /proc
	for _, entry := range entries {
		if fd, err := strconv.Atoi(entry.Name()); err == nil {
			descriptors = append(descriptors, fd)
		}
	}
	return descriptors
}
