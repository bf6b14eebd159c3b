package finisher

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// The descriptors that a finisher starts with.
const (
	socketFd = 3 + iota
	socketNameFd
)

const (
	// userVariable names the user that a finisher becomes. It is unset if the finisher stays netd's.
	userVariable = "DUET_FINISHER_UID"
	noGroup      = 65534
)

// A Command describes a finisher process.
type Command struct {
	// Args is the command line, with the program's name, that makes this program call [Run].
	Args []string
	// UID is the user whose programs' streams it finishes.
	UID int
	// Socket listens for keepers, and SocketName is that socket's file.
	Socket, SocketName *os.File
}

// Start starts a finisher from this process's program file. The finisher has no
// capabilities but those that it needs to become its user, if the caller has them.
func (c Command) Start() (*os.Process, error) {
	process, err := c.startWith(0)
	if errors.Is(err, fs.ErrPermission) { // Root is running a program file that only its owner may execute.
		return c.startWith(1 << unix.CAP_DAC_OVERRIDE)
	}
	return process, err
}

// startWith gives the process a session of its own and no standard files, so
// that it outlives the keeper and holds up nobody who waits for the keeper's output.
func (c Command) startWith(capabilities uint32) (*os.Process, error) {
	cmd := &exec.Cmd{
		Path: "/proc/self/exe", Args: c.Args, Dir: "/",
		Env:        []string{"GOMAXPROCS=2", "LD_LIBRARY_PATH=" + os.Getenv("LD_LIBRARY_PATH")}, // A build with DPDK may need that to load.
		ExtraFiles: []*os.File{c.Socket, c.SocketName}, SysProcAttr: &unix.SysProcAttr{Setsid: true},
	}
	started := make(chan error)
	go func() {
		// Capabilities belong to a thread, and this one ends with the goroutine.
		runtime.LockOSThread()
		changesUser, err := dropCapabilities(capabilities, c.UID != 0)
		if changesUser {
			cmd.Env = append(cmd.Env, userVariable+"="+strconv.Itoa(c.UID))
		}
		if err == nil {
			err = cmd.Start()
		}
		started <- err
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	go func() { _ = cmd.Wait() }()
	return cmd.Process, nil
}

// dropCapabilities leaves the calling thread, and any program that it starts, with at most the capabilities in keep.
// If a change of user is wanted and the thread is root's, it also keeps CAP_SETUID and CAP_SETGID if it has them.
func dropCapabilities(keep uint32, wantsChange bool) (changesUser bool, err error) {
	const forChange = 1<<unix.CAP_SETUID | 1<<unix.CAP_SETGID
	var had, kept [2]unix.CapUserData
	header := unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}
	if err := unix.Capget(&header, &had[0]); err != nil {
		return false, os.NewSyscallError("capget", err)
	}
	changesUser = wantsChange && os.Geteuid() == 0 && had[0].Effective&forChange == forChange
	if changesUser {
		keep |= forChange
	}
	kept[0] = unix.CapUserData{Effective: keep & had[0].Effective, Permitted: keep & had[0].Effective}
	return changesUser, errors.Join(
		os.NewSyscallError("capset", unix.Capset(&header, &kept[0])),
		os.NewSyscallError("prctl", unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
}

// confine is the first thing that a finisher does. It changes to the dead program's user, makes the process the first
// that the kernel kills when memory runs out, and keeps it from using anything but the descriptors that it is sent.
func confine() error {
	_ = os.WriteFile("/proc/self/comm", []byte("duet-finisher"), 0)
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	if uid, err := strconv.Atoi(os.Getenv(userVariable)); err == nil {
		// A user namespace may forbid the first two, or have no such group.
		_, _ = syscall.Setgroups(nil), syscall.Setgid(noGroup)
		if err := syscall.Setuid(uid); err != nil {
			return os.NewSyscallError("setuid", err)
		}
	}
	if err := unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0); err != nil {
		return os.NewSyscallError("prctl", err)
	}
	return filterSystemCalls()
}
