package resp

import "github.com/duet/duet/examples/kv/internal/protocol"

// A transaction is the commands since MULTI, as they came.
type transaction struct {
	requests []byte
	count    int
	write    protocol.Write // Storing if any command stores, or else Deleting if any deletes
	aborted  bool
}

func (s *session) Queued() int {
	if s.transaction == nil {
		return 0
	}
	return len(s.transaction.requests)
}

func (s *session) multi([][]byte) {
	if s.transaction != nil {
		s.fail("ERR MULTI calls can not be nested")
		return
	}
	s.transaction = new(transaction)
	s.ok()
}

func (s *session) enqueue(c *command, request []byte) {
	t := s.transaction
	if len(t.requests)+len(request) > protocol.MaxRequest {
		s.reject("ERR transaction exceeds maximum allowed size (256 MiB)")
		return
	}
	t.requests = append(t.requests, request...)
	t.count++
	if c.write != 0 && t.write != protocol.Storing {
		t.write = c.write
	}
	s.raw("+QUEUED\r\n")
}

func (s *session) discard([][]byte) {
	if s.transaction == nil {
		s.fail("ERR DISCARD without MULTI")
		return
	}
	s.transaction = nil
	s.ok()
}

func (s *session) exec([][]byte) {
	t := s.transaction
	s.transaction = nil
	switch {
	case t == nil:
		s.fail("ERR EXEC without MULTI")
		return
	case t.aborted:
		s.fail("EXECABORT Transaction discarded because of previous errors.")
		return
	case t.write != 0:
		if err := s.w.Admit(t.write); err != nil {
			s.fail("EXECABORT Transaction discarded because of: " + diskFailure + err.Error())
			return
		}
	}
	s.w.Tx.LockAll()
	s.array(t.count)
	var args [][]byte // the worker's may hold the requests after EXEC
	for requests, used := t.requests, 0; len(requests) > 0; {
		args, used, _ = s.parse(args[:0], requests, true) // it has passed once
		s.command, requests = lookup(args[0]), requests[used:]
		s.command.run(s, args)
		if s.overflowed || !s.hasRoom(0) { // short replies do not check for themselves
			s.w.Truncate(s.replyStart)
		}
	}
}
