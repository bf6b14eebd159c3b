package shm

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/libos/internal/shm/ring"
)

// A Carrier is a TCP connection whose calls never block. Where they would, they fail with EAGAIN.
type Carrier interface {
	// Read returns zero and no error at the end of the stream. With peek, the bytes stay to be read again.
	Read(p []byte, peek bool) (int, error)
	Write(p []byte) (int, error)
	// ResetOnClose makes the connection end in a reset when it is closed.
	ResetOnClose()
	// StartPairing does all that needs the connection to be open. The rest is left to the function that it returns.
	StartPairing() (Pairing, error)
}

// A Pairing is one attempt to find the process at the far end of a connection.
type Pairing struct {
	Local, Remote netip.AddrPort
	// Finish returns a descriptor of zeroed memory, of ring.MemorySize bytes, that only that process has too.
	Finish func(context.Context) (memory int, err error)
}

// ErrUnread is the error of [Stream.Release].
var ErrUnread = errors.New("the connection has unread bytes in shared memory")

// A Stream is a carrier with, at times, shared memory beside it. It must see every read and write of the carrier from the first.
// Its errors are the carrier's, and ECONNRESET and [net.ErrClosed].
type Stream struct {
	carrier Carrier
	group   *Group
	in      receiver
	out     sender

	// shared is set from pairing until Close. It changes under both the receiver's lock and the sender's.
	shared atomic.Pointer[sharedMemory]
	// detached says that the stream will never pair, or open its ring, again. It changes under both locks too.
	detached bool
	seeker   seeker
	swept    atomic.Bool // the sweeper has it on its list
	timed    atomic.Bool // the carrier has had a deadline
}

// Init must come before any other call.
func (s *Stream) Init(carrier Carrier, group *Group) { s.carrier, s.group = carrier, group }

// Paired reports whether the stream has shared memory.
func (s *Stream) Paired() bool { return s.shared.Load() != nil }

func (s *Stream) mayBypassCarrier() bool { return s.Paired() && !s.timed.Load() }

// A sharedMemory is what a stream has only once it is paired.
type sharedMemory struct {
	mapping       []byte
	reader        *ring.Reader
	writer        *ring.Writer
	local, remote netip.AddrPort

	readWatch, writeWatch watch
	sweep                 sweepState

	recordedIn, recordedOut uint32 // the bytes captured, under the group's recording lock
}

func (s *Stream) lock() {
	s.in.mu.Lock()
	s.out.mu.Lock()
}

func (s *Stream) unlock() {
	s.out.mu.Unlock()
	s.in.mu.Unlock()
}

// attach takes the mapping over.
func (s *Stream) attach(mapping []byte, local, remote netip.AddrPort) {
	side := ring.Left
	if local.Compare(remote) > 0 {
		side = ring.Right
	}
	m := &sharedMemory{mapping: mapping, local: local, remote: remote}
	m.reader, m.writer = ring.Ends(mapping, side)
	m.readWatch.init(s.sealIncoming)
	m.writeWatch.init(s.sealOutgoing)

	s.lock()
	defer s.unlock()
	if s.detached || s.out.shut {
		m.writer.End()
	}
	if s.detached {
		unmap(mapping)
		return
	}
	s.shared.Store(m)
	s.group.add(s)
}

// DeadlineSet must follow each change of the carrier's deadline for the reader, the writer or both.
// Only one that has passed needs to end a wait, since none lasts longer than two sweeps.
func (s *Stream) DeadlineSet(t time.Time, reader, writer bool) {
	if t.IsZero() {
		return
	}
	if !s.timed.Load() {
		s.timed.Store(true)
	}
	if s.Paired() && time.Until(t) <= 0 {
		s.interrupt(reader, writer)
	}
}

// interrupt ends the current wait, or else the next.
func (s *Stream) interrupt(reader, writer bool) {
	if m := s.shared.Load(); m != nil {
		if reader {
			thePoller.interrupt(&m.readWatch)
		}
		if writer {
			thePoller.interrupt(&m.writeWatch)
		}
	}
}

// Shutdown must come before shutdown(2) on the carrier.
func (s *Stream) Shutdown(how int) {
	if how == syscall.SHUT_RD || how == syscall.SHUT_RDWR {
		s.closeRead()
	}
	if how == syscall.SHUT_WR || how == syscall.SHUT_RDWR {
		s.closeWrite()
	}
}

// Close must come before the carrier is closed. The peer can still read what was
// written. If bytes are unread, the connection is reset, as it is by Linux (RFC 2525 section 2.17).
func (s *Stream) Close() { _ = s.detach(true) }

// Release leaves the connection to the carrier for good, so that others may use
// that directly. If bytes are unread in the memory, it fails with [ErrUnread].
// No more bytes then enter the memory, so a call after they have been read succeeds.
// A reader or writer that the ring has just refused must still call its Await method, which has it try the carrier.
func (s *Stream) Release() error { return s.detach(false) }

func (s *Stream) detach(discard bool) error {
	s.lock()
	m := s.shared.Load()
	s.detached = true
	if m != nil {
		m.writer.End()
	}
	if m != nil && s.in.onRing && (!m.reader.Seal() || m.reader.Unread() > 0) {
		if !discard {
			s.unlock()
			s.interrupt(false, true)
			return ErrUnread
		}
		s.in.failed = net.ErrClosed // the carrier's next bytes would leave a hole
		s.carrier.ResetOnClose()
	}
	s.in.onRing = false
	if s.in.next == awaitRing {
		s.in.next = tryAgain
	}
	s.shared.Store(nil)
	s.unlock()
	s.seeker.stop()
	if m != nil {
		thePoller.interrupt(&m.readWatch)
		thePoller.interrupt(&m.writeWatch)
		s.group.remove(s)
		unmap(m.mapping)
	}
	return nil
}
