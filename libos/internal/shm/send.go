package shm

import (
	"sync"
	"syscall"
)

// A sender is the state of a stream's outgoing direction.
type sender struct {
	mu      sync.Mutex
	carried uint32 // the bytes written to the carrier; it wraps
	pace    pace
	full    bool // the last write found no room in the ring
	shut    bool
}

// Write is the carrier's. It may take only a part of p although there is room for more.
func (s *Stream) Write(p []byte) (int, error) {
	s.out.mu.Lock()
	m := s.shared.Load()
	n, err := s.write(m, p)
	if m != nil && n > 0 {
		s.group.record(m, p[:n], true)
	}
	s.out.mu.Unlock()
	return n, err
}

func (s *Stream) write(m *sharedMemory, p []byte) (int, error) {
	if n := s.writeRing(m, p); n > 0 {
		return n, nil
	}
	if s.out.full {
		return 0, syscall.EAGAIN
	}
	n, err := s.carrier.Write(p)
	s.carried(m, int64(n))
	return n, err
}

// WriteRing is to Write as ReadRing is to Read. Write must follow unless it has taken all of p.
func (s *Stream) WriteRing(p []byte) int {
	if !s.mayBypassCarrier() {
		return 0
	}
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	m := s.shared.Load()
	n := s.writeRing(m, p)
	if n > 0 {
		s.group.record(m, p[:n], true)
	}
	return n
}

func (s *Stream) writeRing(m *sharedMemory, p []byte) int {
	s.out.full = false
	if m == nil || len(p) == 0 {
		return 0
	}
	orderAfterWrites()
	n, open := m.writer.Write(p, s.out.carried)
	if n > 0 || open {
		theSweeper.add(s)
		s.out.full = n < len(p)
	}
	return n
}

func (s *Stream) carried(m *sharedMemory, n int64) {
	if n <= 0 {
		return
	}
	s.out.carried += uint32(n)
	if m != nil {
		m.writer.ReportCarrier(s.out.carried)
	}
	if s.out.pace.count() && m == nil {
		s.seek()
	}
}

// WriteCarrier has write give bytes straight to the carrier, as sendfile does, and return their number.
// It counts as a call of the stream's writer, and may block unless the stream is paired. A capture does not see those bytes.
func (s *Stream) WriteCarrier(write func() int64) {
	s.sealOutgoing()
	n := write()
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	s.out.full = false
	s.carried(s.shared.Load(), n)
}

// AwaitWrite is AwaitRead for a Write that came up short.
func (s *Stream) AwaitWrite() bool {
	s.out.mu.Lock()
	m := s.shared.Load()
	if full := s.out.full; !full || m == nil || !m.writer.IsOpen() {
		s.out.full = full && m != nil // after Release, the next write may go round the stream
		s.out.mu.Unlock()
		return full
	}
	m.writeWatch.await(m.writer.Mark(), &s.out.mu)
	return true
}

func (s *Stream) sealOutgoing() {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	if m := s.shared.Load(); m != nil {
		m.writer.Seal()
	}
}

func (s *Stream) closeWrite() {
	s.out.mu.Lock()
	s.out.shut = true
	if m := s.shared.Load(); m != nil {
		m.writer.End()
	}
	s.out.mu.Unlock()
	s.interrupt(false, true)
}
