package resp

import (
	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

type session struct {
	w *protocol.Worker
	parser
	id                            int64
	name, library, libraryVersion string
	db                            store.Database
	resp3                         bool
	authenticated                 bool
	transaction                   *transaction // between MULTI and EXEC

	command    *command // the one that is running, or else the last
	replyStart int
	overflowed bool
}

// NewSession returns the state of a new connection.
func NewSession(id int64) protocol.Session { return &session{id: id} }

func (s *session) Authenticated() bool { return s.authenticated }

func (s *session) trusted() bool { return s.authenticated || !s.w.Password.Required() }

func (s *session) Execute(w *protocol.Worker, in []byte) int {
	s.w = w
	w.Tx.Select(s.db)
	args, used, err := s.nextRequest(in)
	if err != nil {
		s.fail("ERR Protocol error: " + err.Error())
		w.Hangup = true
		return len(in)
	}
	if used == 0 || len(args) == 0 {
		return used
	}
	s.replyStart = len(w.Out)
	s.dispatch(args, in[:used])
	w.Tx.Done()
	if s.overflowed {
		w.Truncate(s.replyStart)
		w.Out, s.overflowed = appendError(w.Out, replyTooLarge), false
	}
	return used
}

func (s *session) dispatch(args [][]byte, request []byte) {
	c := lookup(args[0])
	switch {
	case c == nil && (is(args[0], "post") || is(args[0], "host:")):
		s.w.Hangup = true // this is a browser sent by a web page, and the body may hold commands
	case c == nil:
		s.reject(unknownCommand(args))
	case len(args) != c.arity && (c.arity > 0 || len(args) < -c.arity):
		s.reject(wrongArity(c.name))
	case c.traits&beforeAuth == 0 && !s.trusted():
		s.reject("NOAUTH Authentication required.")
	case s.transaction != nil && c.traits&neverQueued == 0:
		s.enqueue(c, request)
	default:
		if c.write != 0 {
			if err := s.w.Admit(c.write); err != nil {
				s.fail(diskFailure + err.Error())
				return
			}
		}
		s.command = c
		c.run(s, args)
	}
}

// reject refuses a command, and with it any transaction that it is part of.
func (s *session) reject(text string) {
	if s.fail(text); s.transaction != nil {
		s.transaction.aborted = true
	}
}

func unknownCommand(args [][]byte) string {
	var listed string
	for _, arg := range args[1:] {
		if len(listed) >= maxQuoted {
			break
		}
		listed += quoted(arg[:min(len(arg), maxQuoted-len(listed))]) + " "
	}
	return "ERR unknown command " + quoted(args[0]) + ", with args beginning with: " + listed
}

func (*session) TooManyClients() string { return "-ERR max number of clients reached\r\n" }

func (*session) RequestTag() protocol.RequestTag { return 0 }

func (*session) AppendFailure(out []byte, _ protocol.RequestTag, cause error) []byte {
	return appendError(out, diskFailure+cause.Error())
}
