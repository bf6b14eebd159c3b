package shm

import (
	"sync"
	"syscall"

	"github.com/duet/duet/libos/internal/shm/ring"
)

// A nextStep is what a reader or a writer should do when it has got no further.
type nextStep uint8

const (
	awaitCarrier nextStep = iota
	awaitRing
	tryAgain
)

// A receiver is the state of a stream's incoming direction.
type receiver struct {
	mu      sync.Mutex
	carried uint32 // the bytes read from the carrier; it wraps
	pace    pace
	opener  opener
	// onRing is true from when the ring is opened until it has been found sealed and empty.
	onRing bool
	next   nextStep
	shut   bool
	failed error
}

// Read is the carrier's.
func (s *Stream) Read(p []byte, peek bool) (int, error) {
	s.in.mu.Lock()
	m := s.shared.Load()
	n, err := s.read(m, p, peek)
	if m != nil && n > 0 && !peek {
		s.group.record(m, p[:n], false)
	}
	s.in.mu.Unlock()
	return n, err
}

func (s *Stream) read(m *sharedMemory, p []byte, peek bool) (int, error) {
	in := &s.in
	switch {
	case in.failed != nil:
		return 0, in.failed
	case len(p) == 0:
		return 0, nil
	case !in.onRing:
		return s.readCarrier(m, p, peek)
	}
	pending, ok := m.reader.Look(in.carried)
	switch {
	case !ok:
		return 0, s.failRead(m)
	case !pending.Open && pending.Buffered == 0: // all the rest is the carrier's, whether it is owed or not
		in.onRing = false
		in.opener.sealed()
		return s.readCarrier(m, p, peek)
	case pending.Owed > 0:
		return s.readOwed(m, p[:min(len(p), pending.Owed)], peek)
	}
	if n := in.readRing(m, pending, p, peek); n > 0 {
		return n, nil
	}
	return 0, syscall.EAGAIN
}

// ReadRing is Read for a caller that has neither checked the carrier's deadline nor kept it from closing.
// It returns zero if the ring is open but empty. If it reports false it has done nothing, and Read must take over.
func (s *Stream) ReadRing(p []byte) (n int, served bool) {
	if !s.mayBypassCarrier() || len(p) == 0 {
		return 0, false
	}
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if !s.in.onRing || s.in.failed != nil {
		return 0, false
	}
	m := s.shared.Load()
	pending, ok := m.reader.Look(s.in.carried)
	if !ok || pending.Owed > 0 || !pending.Open {
		return 0, false
	}
	n = s.in.readRing(m, pending, p, false)
	s.group.record(m, p[:n], false)
	return n, true
}

func (in *receiver) readRing(m *sharedMemory, pending ring.Pending, p []byte, peek bool) int {
	if pending.Buffered == 0 {
		in.next = awaitRing
		return 0
	}
	n := min(len(p), pending.Buffered)
	m.reader.Peek(p[:n])
	orderAfterWrites()
	in.next = tryAgain
	if !peek {
		m.reader.Discard(n)
		in.opener.reads++
		if n == pending.Buffered && pending.Open {
			in.next = awaitRing
		}
	}
	return n
}

// readOwed reads bytes that the writer gave to the carrier before it saw the ring open.
func (s *Stream) readOwed(m *sharedMemory, p []byte, peek bool) (int, error) {
	n, err := s.carrier.Read(p, peek)
	switch {
	case err != nil:
		s.in.next = awaitCarrier
		return 0, err
	case n == 0 && !s.in.shut:
		return 0, s.failRead(m)
	case !peek:
		s.in.carried += uint32(n)
		s.in.opener.reads++
		m.reader.ReportCarrier(s.in.carried)
	}
	s.in.next = tryAgain
	return n, nil
}

func (s *Stream) readCarrier(m *sharedMemory, p []byte, peek bool) (int, error) {
	in := &s.in
	in.next = awaitCarrier
	n, err := s.carrier.Read(p, peek)
	if n == 0 && err == nil && m != nil && !in.shut && s.peerDiedWithUnread(m) {
		return 0, s.failRead(m)
	}
	if n == 0 || peek {
		return n, err
	}
	in.carried += uint32(n)
	if in.pace.count() && m == nil {
		s.seek()
	}
	if m != nil && !in.shut && !s.detached && in.opener.shouldOpen(in.pace.isBusy()) && m.reader.Open() {
		in.onRing, in.next = true, tryAgain
		theSweeper.add(s)
	}
	return n, nil
}

// peerDiedWithUnread reports whether an end of file stands for a reset, which the kernel would have sent had it known of the bytes in the ring.
func (s *Stream) peerDiedWithUnread(m *sharedMemory) bool {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	return !m.reader.WriterEnded() && m.writer.Unread() > 0
}

func (s *Stream) failRead(m *sharedMemory) error {
	m.reader.Seal()
	s.carrier.ResetOnClose()
	s.in.failed, s.in.next = syscall.ECONNRESET, tryAgain
	return s.in.failed
}

// AwaitRead follows a Read that came up short. If it reports false, wait for the carrier. Otherwise it has
// polled, for some milliseconds at most, and the caller should check its deadline and read again.
func (s *Stream) AwaitRead() bool {
	s.in.mu.Lock()
	step, m := s.in.next, s.shared.Load()
	if step != awaitRing {
		if m == nil { // after Release, the next read may go round the stream
			s.in.next = awaitCarrier
		}
		s.in.mu.Unlock()
		return step == tryAgain
	}
	m.readWatch.await(m.reader.Mark(), &s.in.mu)
	return true
}

// NotifyRead is AwaitRead, but calls ready in place of returning true. It may do so on any goroutine, or at once.
func (s *Stream) NotifyRead(ready func()) bool {
	s.in.mu.Lock()
	step, m := s.in.next, s.shared.Load()
	watching := step == awaitRing && thePoller.add(&m.readWatch, m.reader.Mark(), ready)
	s.in.mu.Unlock()
	if step != awaitCarrier && !watching {
		ready()
	}
	return step != awaitCarrier
}

func (s *Stream) sealIncoming() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if s.in.onRing {
		s.shared.Load().reader.Seal()
	}
}

func (s *Stream) closeRead() {
	s.in.mu.Lock()
	s.in.shut = true
	s.in.mu.Unlock()
	s.sealIncoming()
}

// Buffered returns the bytes in shared memory that this end has yet to read, and those that the peer has.
func (s *Stream) Buffered() (incoming, outgoing int) {
	s.lock()
	defer s.unlock()
	if m := s.shared.Load(); m != nil {
		return m.reader.Unread(), m.writer.Unread()
	}
	return 0, 0
}
