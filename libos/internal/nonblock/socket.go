package nonblock

import (
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// A KernelConn is a stream socket of package net.
type KernelConn interface {
	net.Conn
	syscall.Conn
}

// A Socket is the [Stream] of a kernel socket. Its deadlines and errors are
// those of package net, except that a broken stream never ends in [io.EOF].
type Socket struct {
	conn    KernelConn
	raw     syscall.RawConn
	network string
	in, out transfer
	// These are the system calls, or what stands in for them.
	readBytes, writeBytes func(fd int, p []byte) (int, error)

	// The kernel reports a reset once, to whichever call comes first, and reads
	// then find an end of file. So mu covers each write together with noting its error.
	mu     sync.Mutex
	broken syscall.Errno
}

// A transfer holds the arguments and results of a system call, so that making it allocates nothing.
type transfer struct {
	call  func(fd uintptr) (done bool)
	bytes []byte
	n     int
	err   error
}

// NewSocket wraps c. Its errors name the network.
func NewSocket(c KernelConn, network string) *Socket {
	s := new(Socket)
	s.init(c, network)
	return s
}

func (s *Socket) init(c KernelConn, network string) {
	s.conn, s.network, s.readBytes, s.writeBytes = c, network, syscall.Read, syscall.Write
	s.raw, _ = c.SyscallConn() // fails only for a nil connection
	s.in.call, s.out.call = s.read, s.write
}

func (s *Socket) read(fd uintptr) bool {
	s.in.n, s.in.err = uninterrupted(s.readBytes, fd, s.in.bytes)
	return true
}

func (s *Socket) write(fd uintptr) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.out.n, s.out.err = uninterrupted(s.writeBytes, fd, s.out.bytes)
	if s.out.err != nil {
		s.noteError(s.out.err)
	}
	return true
}

func uninterrupted(call func(int, []byte) (int, error), fd uintptr, p []byte) (int, error) {
	for {
		if n, err := call(int(fd), p); err != syscall.EINTR { //nolint:errorlint // never wrapped
			return max(n, 0), err
		}
	}
}

func wouldBlock(err error) bool { return err == syscall.EAGAIN } //nolint:errorlint // never wrapped

// noteError keeps an error which says that incoming bytes may have been lost. EPIPE
// does not: it follows the peer's FIN, our own, or an error that was reported before.
func (s *Socket) noteError(err error) {
	switch errno, _ := errors.AsType[syscall.Errno](err); errno {
	case 0, syscall.EAGAIN, syscall.EPIPE, syscall.ENOBUFS, syscall.ENOMEM:
	default:
		s.broken = errno
	}
}

// Read is the connection's own, and so waits. It counts as a call of the stream's reader.
func (s *Socket) Read(p []byte) (int, error) {
	n, err := s.conn.Read(p)
	if err != nil {
		err = s.readError(err)
	}
	return n, err
}

func (s *Socket) readError(err error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if errors.Is(err, io.EOF) && s.broken != 0 {
		return s.opError("read", s.broken)
	}
	s.noteError(err)
	return err
}

// TryRead implements [Stream].
func (s *Socket) TryRead(p []byte) (int, error) {
	n, err := s.in.run(s.raw.Read, p, s.in.call)
	switch {
	case wouldBlock(err):
		return 0, nil
	case err != nil:
		return 0, s.readError(s.opError("read", err))
	case n == 0 && len(p) > 0:
		return 0, s.readError(io.EOF)
	}
	return n, nil
}

// TryWrite implements [Stream].
func (s *Socket) TryWrite(p []byte) (written int, err error) {
	for {
		n, err := s.out.run(s.raw.Write, p[written:], s.out.call)
		written += n
		switch {
		case wouldBlock(err):
			return written, nil
		case err != nil:
			return written, s.opError("write", err)
		case written == len(p):
			return written, nil
		}
	}
}

func (t *transfer) run(withDescriptor func(func(uintptr) bool) error, p []byte, call func(uintptr) bool) (int, error) {
	t.bytes = p
	err := withDescriptor(call)
	t.bytes = nil
	if err != nil {
		return 0, errors.Unwrap(err)
	}
	return t.n, t.err
}

// AwaitRead implements [Stream].
func (s *Socket) AwaitRead() { _ = s.raw.Read(func(fd uintptr) bool { return ready(fd, unix.POLLIN) }) }

// AwaitWrite implements [Stream].
func (s *Socket) AwaitWrite() {
	_ = s.raw.Write(func(fd uintptr) bool { return ready(fd, unix.POLLOUT) })
}

// ready asks with poll, because a read that only peeks would still use up the socket's error.
func ready(fd uintptr, events int16) bool {
	n, _ := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
	return n != 0
}

func (s *Socket) opError(op string, err error) error {
	if errno, ok := errors.AsType[syscall.Errno](err); ok {
		err = os.NewSyscallError(op, errno)
	}
	return &net.OpError{Op: op, Net: s.network, Source: s.conn.LocalAddr(), Addr: s.conn.RemoteAddr(), Err: err}
}
