package standby

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/links"
)

// startLimit bounds each wait for a process that is starting. The initialisers of other packages may run in it.
const startLimit = 10 * time.Second

// A child is the program's view of one finisher process.
type child struct {
	process *os.Process
	conn    *unixmsg.Conn[order, report]
	topmost *os.File // see [duplicateOnTop]
	exited  chan struct{}
}

// startChild returns a process that stands by.
func (f *Finisher) startChild() (*child, error) {
	failures := []error{errors.New("no executable can be a finisher")}
	for _, path := range executables() {
		c, err := spawn(path, f.name)
		if err == nil {
			if err = f.instruct(c); err == nil {
				return c, nil
			}
			c.stop()
		}
		failures = append(failures, fmt.Errorf("%s: %w", path, err))
	}
	return nil, errors.Join(failures...)
}

func (f *Finisher) instruct(c *child) error {
	switch r, err := c.receive(); {
	case err != nil:
		return err
	case r.Protocol != protocol || r.Format != links.StreamFormat:
		return errors.New("it is of another release")
	case f.name.Kind == "dpdk" && !r.DPDK:
		return errors.New("it was built without DPDK")
	}
	var share, claim driver.Handover
	if sharer, ok := f.link.(driver.Sharer); ok {
		var err error
		if claim, err = sharer.Claim(); err != nil {
			return err
		}
		share, _ = sharer.Share() // without it, the finisher opens the link afresh
	}
	err := errors.Join(
		c.conn.Send(order{Link: &linkOrder{Name: f.name, Options: f.options, Claim: claim.State}}, claim.Descriptors...),
		c.conn.Send(order{Share: share.State}, share.Descriptors...),
		c.conn.Send(order{Network: &f.addressing, Commit: len(f.predecessor) > 0}, slices.Concat(f.memory, f.predecessor)...))
	if err == nil {
		_, err = c.receive()
	}
	return err
}

func (c *child) receive() (report, error) {
	_ = c.conn.SetReadDeadline(time.Now().Add(startLimit))
	r, _, err := c.conn.Receive()
	if err == nil && r.Error != "" {
		err = errors.New(r.Error)
	}
	return r, err
}

func spawn(path string, link links.Name) (*child, error) {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("socketpair", err)
	}
	theirs := os.NewFile(uintptr(ends[1]), "finisher")
	defer theirs.Close()
	topmost := duplicateOnTop(ends[0])
	conn, err := connOf(ends[0])
	if err != nil {
		_ = topmost.Close()
		return nil, err
	}
	c := &child{conn: unixmsg.DiscardingDescriptors[order, report](conn), topmost: topmost, exited: make(chan struct{})}
	c.process, err = startProcess(path, link, theirs)
	if err != nil {
		c.hangUp()
		return nil, err
	}
	go func() {
		defer close(c.exited)
		_, _ = c.process.Wait()
	}()
	return c, nil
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

// connOf takes the descriptor over.
func connOf(fd int) (*net.UnixConn, error) {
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

func startProcess(path string, link links.Name, socket *os.File) (process *os.Process, err error) {
	files := []*os.File{programSocketFD: socket, programStatusFD: nil}
	null, nullErr := os.OpenFile(os.DevNull, os.O_RDWR, 0)
	status, statusErr := os.Open("/proc/self/status")
	namespace, namespaceErr := os.Open("/proc/thread-self/ns/net")
	defer func() { _, _, _ = null.Close(), status.Close(), namespace.Close() }()
	if err := errors.Join(nullErr, statusErr, namespaceErr); err != nil {
		return nil, err
	}
	files[0], files[1], files[2], files[programStatusFD] = null, null, null, status
	attr := &os.ProcAttr{Files: files, Env: append(os.Environ(), markVariable+"=1"), Sys: &syscall.SysProcAttr{Setsid: true}}
	onDisposableThread(func() {
		if err = joinNamespace(namespace); err == nil {
			err = unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) // the finisher refuses to run without it
		}
		if err == nil {
			process, err = os.StartProcess(path, []string{ProcessName, link.String()}, attr)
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

// joinNamespace is for a program that has opened its link from a thread in another network namespace.
func joinNamespace(namespace *os.File) error {
	wanted, wantedErr := namespace.Stat()
	present, presentErr := os.Stat("/proc/thread-self/ns/net")
	if err := errors.Join(wantedErr, presentErr); err != nil || os.SameFile(wanted, present) {
		return err
	}
	return os.NewSyscallError("setns", unix.Setns(int(namespace.Fd()), unix.CLONE_NEWNET))
}

// stop returns once the process has closed the link.
func (c *child) stop() {
	// A program that has changed its user may not send signals to its own child.
	if c.process.Kill() != nil {
		_ = c.conn.Send(order{Leave: true})
	}
	select {
	case <-c.exited:
	case <-time.After(unixmsg.Timeout):
	}
	c.hangUp()
}

// hangUp shuts the socket down first, since a child that the program has forked may have it too.
func (c *child) hangUp() { _, _, _ = c.conn.CloseWrite(), c.conn.Close(), c.topmost.Close() }
