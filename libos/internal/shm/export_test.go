package shm

// OpenRing opens the ring whatever the policy says, so that a test uses it on a loaded machine too. Only the reader may call it.
func (s *Stream) OpenRing() {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	if m := s.shared.Load(); m != nil && !s.in.onRing && m.reader.Open() {
		s.in.onRing, s.in.next = true, tryAgain
		theSweeper.add(s)
	}
}

// Carried returns the bytes that have been read from the carrier.
func (s *Stream) Carried() int {
	s.in.mu.Lock()
	defer s.in.mu.Unlock()
	return int(s.in.carried)
}

// UseMemory calls f with the mapping, if there is one.
func (s *Stream) UseMemory(f func([]byte)) {
	s.out.mu.Lock()
	defer s.out.mu.Unlock()
	if m := s.shared.Load(); m != nil {
		f(m.mapping)
	}
}

// SealRing does what the sweeper does to an incoming ring that is not being read.
func (s *Stream) SealRing() { s.sealIncoming() }

// WriterInterrupted reports whether the writer's next wait would end at once.
func (s *Stream) WriterInterrupted() bool {
	thePoller.mu.Lock()
	defer thePoller.mu.Unlock()
	return s.shared.Load().writeWatch.interrupted
}
