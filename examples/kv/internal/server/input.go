package server

import "github.com/duet/duet/examples/kv/internal/protocol"

const (
	// smallInput is what any client may have waiting, whatever the others have.
	smallInput = 64 << 10
	// unauthenticatedInput is all that a client may have waiting before it gives the password.
	unauthenticatedInput = 256 << 10
)

// An input holds the requests that are incomplete or must wait. Mostly there are none.
type input struct {
	buffer   []byte
	start    int
	borrowed bool  // the result of join belongs to gnet or to the loop, so keep must copy it
	charged  int64 // against Limits.AllWaiting
}

// join returns the bytes that were kept, followed by the fresh ones.
func (b *input) join(fresh []byte, shared *[]byte) []byte {
	waiting := len(b.buffer) - b.start
	b.borrowed = waiting == 0 || waiting < len(fresh)
	switch {
	case waiting == 0:
		return fresh
	case b.borrowed: // as when a pipeline is cut in the middle of a request
		*shared = append(append((*shared)[:0], b.buffer[b.start:]...), fresh...)
		return *shared
	case len(b.buffer)+len(fresh) > cap(b.buffer):
		// Twice the size keeps the copying linear; a buffer that is mostly spent is used again.
		moved := b.buffer[:0]
		if size := 2 * (waiting + len(fresh)); size > cap(moved) {
			moved = make([]byte, 0, size)
		}
		b.buffer, b.start = append(moved, b.buffer[b.start:]...), 0
	}
	b.buffer = append(b.buffer, fresh...)
	return b.buffer[b.start:]
}

// keep holds on to what was not used of join's result.
func (b *input) keep(in []byte, used int) {
	rest := in[used:]
	switch {
	case len(rest) == 0:
		b.buffer, b.start = nil, 0
	case b.borrowed:
		b.buffer, b.start = append(reuse(b.buffer, smallInput), rest...), 0
	case used > 0 && 4*len(rest) < cap(b.buffer) && cap(b.buffer) > 4*smallInput:
		b.buffer, b.start = append([]byte(nil), rest...), 0
	default:
		b.start += used
	}
}

// withinLimits accounts for what is kept, here and in the session's transaction.
func (b *input) withinLimits(session protocol.Session, s *Server) bool {
	waiting := len(b.buffer) - b.start + session.Queued()
	charge := int64(max(0, waiting-smallInput))
	if charge > 0 && s.Service.Password.Required() && !session.Authenticated() {
		if waiting > unauthenticatedInput {
			return false
		}
		charge = 0 // a client without the password must not use up what the others share
	}
	grown := charge - b.charged
	b.charged = charge
	if grown < 0 {
		s.garbage.add(-grown)
	}
	if grown != 0 && s.waiting.Add(grown) > s.Limits.AllWaiting && grown > 0 {
		return false
	}
	return waiting <= s.Limits.Waiting
}

func (b *input) drop(s *Server) {
	if b.charged != 0 {
		s.waiting.Add(-b.charged)
		s.garbage.add(b.charged)
	}
	*b = input{}
}
