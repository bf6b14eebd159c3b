package engine

// This file lets a caller wait for a socket as package net waits for the kernel's: it
// calls Prepare, tries a call that does not block, and calls Wait before each further try.

// A Direction says which side of a socket a caller waits for.
type Direction bool

// The directions.
const (
	Reading Direction = false
	Writing Direction = true
)

func (s *socket) queueFor(d Direction) *waitQueue {
	if d == Writing {
		return &s.writers
	}
	return &s.readers
}

func (q *waitQueue) takeSignal() bool {
	signalled := q.signalled
	q.signalled = false
	return signalled
}

// Prepare forgets the events so far. It returns [net.ErrClosed] or [os.ErrDeadlineExceeded] if one applies.
func (s *socket) Prepare(d Direction) error {
	s.loop.mu.Lock()
	defer s.loop.mu.Unlock()
	q := s.queueFor(d)
	q.signalled = false
	return s.usable(q)
}

// Wait blocks until there has been an event since the last Prepare or Wait, or until one of Prepare's errors applies.
func (s *socket) Wait(d Direction) error {
	s.loop.mu.Lock()
	defer s.loop.mu.Unlock()
	for q := s.queueFor(d); ; s.await(q) {
		if err := s.usable(q); err != nil || q.takeSignal() {
			return err
		}
	}
}
