package nonblock

import (
	"io"
	"net"

	"github.com/duet/duet/libos/internal/shm"
)

// A SharedSocket is a [Socket] whose bytes go through shared memory while it is busy, if the peer is a Duet program.
type SharedSocket struct {
	Socket
	// Shared must be told of deadlines, of shutdowns and of Close.
	Shared shm.Stream

	readOrWait func(fd uintptr) bool
}

// BeforeSharing is replaced in a program that `duet go` has built, where a socket may have a stream already.
var BeforeSharing = func(fd int) {}

// Init wraps c, on which nothing has been read or written. Its errors name the network.
func (s *SharedSocket) Init(c *net.TCPConn, network string, group *shm.Group) {
	s.init(c, network)
	s.readBytes = func(_ int, p []byte) (int, error) { return s.Shared.Read(p, false) }
	s.writeBytes = func(_ int, p []byte) (int, error) { return s.Shared.Write(p) }
	s.readOrWait = func(fd uintptr) bool {
		s.read(fd)
		return !wouldBlock(s.in.err) || s.Shared.AwaitRead()
	}
	socket := -1
	_ = s.raw.Control(func(fd uintptr) { socket = int(fd) }) // if it is closed, so is every later call
	BeforeSharing(socket)
	s.Shared.Init(shm.KernelSocket(socket), group)
}

// Read waits, as the connection's own does. It counts as a call of the stream's reader.
func (s *SharedSocket) Read(p []byte) (int, error) {
	if len(p) == 0 {
		return s.conn.Read(p)
	}
	for {
		if n, served := s.Shared.ReadRing(p); n > 0 {
			return n, nil
		} else if served {
			s.Shared.AwaitRead()
			continue
		}
		n, err := s.in.run(s.raw.Read, p, s.readOrWait)
		switch {
		case n > 0:
			return n, nil
		case err == nil:
			return 0, s.readError(io.EOF)
		case !wouldBlock(err):
			return 0, s.readError(s.opError("read", err))
		}
	}
}

// TryRead implements [Stream].
func (s *SharedSocket) TryRead(p []byte) (int, error) {
	if n, served := s.Shared.ReadRing(p); served {
		return n, nil
	}
	return s.Socket.TryRead(p)
}

// TryWrite implements [Stream].
func (s *SharedSocket) TryWrite(p []byte) (int, error) {
	inRing := s.Shared.WriteRing(p)
	if inRing > 0 && inRing == len(p) {
		return inRing, nil
	}
	n, err := s.Socket.TryWrite(p[inRing:])
	return inRing + n, err
}

// AwaitRead implements [Stream].
func (s *SharedSocket) AwaitRead() {
	if !s.Shared.AwaitRead() {
		s.Socket.AwaitRead()
	}
}

// AwaitWrite implements [Stream].
func (s *SharedSocket) AwaitWrite() {
	if !s.Shared.AwaitWrite() {
		s.Socket.AwaitWrite()
	}
}

// NotifyRead implements [Notifier].
func (s *SharedSocket) NotifyRead(ready func()) bool { return s.Shared.NotifyRead(ready) }
