package memcache

import (
	"bytes"

	"github.com/duet/duet/examples/kv/internal/protocol"
)

const (
	// version is the release whose replies these follow. Clients choose commands by it.
	version = "1.6.18"
	maxKey  = 250
)

type dialect uint8

const (
	undecided dialect = iota // until the first byte
	textDialect
	binaryDialect
)

type session struct {
	w             *protocol.Worker
	dialect       dialect
	authenticated bool

	searched int // bytes of an incomplete line that hold no newline
	awaited  int // the length of an incomplete request, once it is known
	skipped  int // what is still to come of a value that was refused

	replyStart int
	noreply    bool // of the text protocol
	request    binaryHeader
}

// NewSession returns the state of a new connection.
func NewSession(int64) protocol.Session { return new(session) }

func (*session) TooManyClients() string { return "ERROR Too many open connections\r\n" }

func (*session) State() protocol.ClientState { return protocol.ClientState{Command: "memcached"} }

func (*session) Queued() int { return 0 }

func (s *session) Authenticated() bool { return s.authenticated }

func (s *session) trusted() bool { return s.authenticated || !s.w.Password.Required() }

func (s *session) Execute(w *protocol.Worker, in []byte) (used int) {
	s.w, s.replyStart = w, len(w.Out)
	if s.dialect == undecided {
		s.dialect = textDialect
		if in[0] == requestMagic {
			s.dialect = binaryDialect
		}
	}
	switch {
	case s.skipped > 0:
		used = min(s.skipped, len(in))
		s.skipped -= used
		return used
	case len(in) < s.awaited:
		return 0
	case s.dialect == binaryDialect:
		s.awaited = 0
		used = s.executeBinary(in)
	default:
		s.awaited = 0
		used = s.executeText(in)
	}
	w.Tx.Done()
	return used
}

// login takes any user name, since there is only the one password.
func (s *session) login(credentials []byte, separator string) bool {
	_, password, found := bytes.Cut(credentials, []byte(separator))
	s.authenticated = found && s.w.Password.Matches(password)
	return s.authenticated
}

func (s *session) RequestTag() protocol.RequestTag {
	if s.dialect == binaryDialect {
		return protocol.RequestTag(s.request.opcode)<<32 | protocol.RequestTag(s.request.opaque)
	}
	if s.noreply {
		return 1
	}
	return 0
}

func (s *session) AppendFailure(out []byte, r protocol.RequestTag, cause error) []byte {
	switch {
	case s.dialect == binaryDialect:
		return appendBinaryError(out, binaryHeader{opcode: opcode(r >> 32), opaque: uint32(r)}, statusInternal, cause.Error())
	case r == 1: // a line would be taken for the next command's reply
		return out
	}
	return append(out, serverError(cause)+"\r\n"...)
}
