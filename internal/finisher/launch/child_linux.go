package launch

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
)

// A Child is the program's view of one finisher process. It is sent messages of type Out, and answers with In.
type Child[Out, In any] struct {
	Conn *unixmsg.Conn[Out, In]
	// Exited is closed once the process has ended.
	Exited chan struct{}

	process *os.Process
	topmost *os.File // see [duplicateOnTop]
	leave   Out
}

// Start tries one executable after another, until instruct accepts its process. The subject is
// shown by ps. The message leave must make the process exit without finishing anything.
func Start[Out, In any](role Role, subject string, leave Out, instruct func(*Child[Out, In]) error) (*Child[Out, In], error) {
	failures := []error{errors.New("no executable can be a finisher")}
	for _, path := range executables() {
		c := &Child[Out, In]{Exited: make(chan struct{}), leave: leave}
		err := c.spawn(path, role, subject)
		if err == nil {
			if err = instruct(c); err == nil {
				return c, nil
			}
			c.Stop()
		}
		failures = append(failures, fmt.Errorf("%s: %w", path, err))
	}
	return nil, errors.Join(failures...)
}

// Receive waits for a message of a process that is starting.
func (c *Child[Out, In]) Receive() (In, error) {
	_ = c.Conn.SetReadDeadline(time.Now().Add(startLimit))
	message, _, err := c.Conn.Receive()
	return message, err
}

func (c *Child[Out, In]) spawn(path string, role Role, subject string) error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "finisher")
	defer theirs.Close()
	c.topmost = duplicateOnTop(ends[0])
	conn, err := ConnOf(ends[0])
	if err != nil {
		_ = c.topmost.Close()
		return err
	}
	c.Conn = unixmsg.DiscardingDescriptors[Out, In](conn)
	c.process, err = startProcess(path, role, subject, theirs)
	if err != nil {
		c.HangUp()
		return err
	}
	go func() {
		defer close(c.Exited)
		_, _ = c.process.Wait()
	}()
	return nil
}

// duplicateOnTop lets the finisher notice sooner that the program has died. The kernel releases a dead process's files
// from the highest descriptor down, and each packet socket of the link takes some 10 ms. It may return nil.
func duplicateOnTop(fd int) *os.File {
	top := 0
	for _, open := range openDescriptors() {
		top = max(top, open)
	}
	duplicate, _ := unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, top)
	return os.NewFile(uintptr(duplicate), "finisher")
}

// ConnOf takes the descriptor over.
func ConnOf(fd int) (*net.UnixConn, error) {
	file := os.NewFile(uintptr(fd), "finisher")
	defer file.Close()
	conn, err := net.FileConn(file)
	if err != nil {
		return nil, err
	}
	unixConn, isUnix := conn.(*net.UnixConn)
	if !isUnix {
		_ = conn.Close()
		return nil, unix.ENOTSOCK
	}
	return unixConn, nil
}

func startProcess(path string, role Role, subject string, socket *os.File) (process *os.Process, err error) {
	files := []*os.File{programSocketFD: socket, programStatusFD: nil}
	null, nullErr := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	status, statusErr := os.Open("/proc/self/status")
	namespace, namespaceErr := os.Open("/proc/thread-self/ns/net")
	defer func() { _, _, _ = null.Close(), status.Close(), namespace.Close() }()
	if err := errors.Join(nullErr, statusErr, namespaceErr); err != nil {
		return nil, err
	}
	files[0], files[1], files[2], files[programStatusFD] = null, null, null, status
	attr := &os.ProcAttr{Files: files, Env: append(os.Environ(), roleVariable+"="+string(role)), Sys: &syscall.SysProcAttr{Setsid: true}}
	onDisposableThread(func() {
		if err = joinNamespace(namespace); err == nil {
			err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // the finisher refuses to run without it
		}
		if err == nil {
			process, err = os.StartProcess(path, []string{ProcessName, subject}, attr)
		}
	})
	return process, err
}

// onDisposableThread calls f on a thread that ends afterwards. That is never the main thread, which Go would keep.
func onDisposableThread(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		runtime.LockOSThread()
		if unix.Gettid() != os.Getpid() {
			f()
			return
		}
		onDisposableThread(f)
		runtime.UnlockOSThread()
	}()
	<-done
}

// joinNamespace is for a program that has opened its link or device from a thread in another network namespace.
func joinNamespace(namespace *os.File) error {
	wanted, wantedErr := namespace.Stat()
	present, presentErr := os.Stat("/proc/thread-self/ns/net")
	if err := errors.Join(wantedErr, presentErr); err != nil || os.SameFile(wanted, present) {
		return err
	}
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// Stop returns once the process has ended, without finishing anything.
func (c *Child[Out, In]) Stop() {
	// A program that has changed its user may not send signals to its own child.
	if c.process.Kill() != nil {
		_ = c.Conn.Send(c.leave)
	}
	select {
	case <-c.Exited:
	case <-time.After(unixmsg.Timeout):
	}
	c.HangUp()
}

// HangUp makes the process act as if the program had ended.
// It shuts the socket down first, since a child that the program has forked may have it too.
func (c *Child[Out, In]) HangUp() { _, _, _ = c.Conn.CloseWrite(), c.Conn.Close(), c.topmost.Close() }
