package resp

import (
	"errors"
	"fmt"
	"strconv"

	"github.com/duet/duet/examples/kv/internal/protocol"
	"github.com/duet/duet/examples/kv/internal/store"
)

// Errors that several commands give, in Redis's words.
const (
	syntaxError   = "ERR syntax error"
	notAnInteger  = "ERR value is not an integer or out of range"
	noSuchDB      = "ERR DB index is out of range"
	sameObject    = "ERR source and destination objects are the same"
	outOfMemory   = "OOM command not allowed when used memory > 'maxmemory'."
	replyTooLarge = "ERR reply exceeds maximum allowed size (256 MiB); ask for less at once"
	diskFailure   = "MISCONF Errors writing to the AOF file: "
)

func (s *session) raw(text string) { s.w.Out = append(s.w.Out, text...) }

func (s *session) ok() { s.raw("+OK\r\n") }

func appendCount(out []byte, marker byte, n int64) []byte {
	return append(strconv.AppendInt(append(out, marker), n, 10), '\r', '\n')
}

func (s *session) integer(n int64) { s.w.Out = appendCount(s.w.Out, ':', n) }
func (s *session) array(n int)     { s.w.Out = appendCount(s.w.Out, '*', int64(n)) }

func (s *session) boolean(b bool) {
	if b {
		s.raw(":1\r\n")
	} else {
		s.raw(":0\r\n")
	}
}

func (s *session) pairs(n int) {
	if s.resp3 {
		s.w.Out = appendCount(s.w.Out, '%', int64(n))
	} else {
		s.array(2 * n)
	}
}

func (s *session) null() {
	if s.resp3 {
		s.raw("_\r\n")
	} else {
		s.raw("$-1\r\n")
	}
}

func (s *session) bulk(b []byte) {
	if s.hasRoom(len(b)) {
		s.w.Out = append(append(appendCount(s.w.Out, '$', int64(len(b))), b...), '\r', '\n')
	}
}

// hasRoom reports whether the reply may grow by size bytes. If not, an error will replace it.
func (s *session) hasRoom(size int) bool {
	if s.w.Size()+size-s.replyStart > protocol.MaxReply {
		s.overflowed = true
		return false
	}
	return true
}

func (s *session) texts(texts ...string) {
	for _, text := range texts {
		s.bulk([]byte(text))
	}
}

// verbatim appends text for people to read, which RESP3 marks as a verbatim string.
func (s *session) verbatim(text []byte) {
	if s.resp3 {
		s.w.Out = fmt.Appendf(s.w.Out, "=%d\r\ntxt:%s\r\n", len(text)+4, text)
	} else {
		s.bulk(text)
	}
}

func (s *session) value(e *store.Entry) {
	switch w, value := s.w, e.Value(); {
	case !e.Exists():
		s.null()
	case len(value) < protocol.MinShared:
		s.bulk(value)
	case s.hasRoom(len(value)):
		w.Out = appendCount(w.Out, '$', int64(len(value)))
		w.AppendValue(e)
		s.raw("\r\n")
	}
}

// appendError replaces line ends, so that text from a client cannot end the reply early.
func appendError(out []byte, text string) []byte {
	out = append(out, '-')
	for _, b := range []byte(text) {
		if b == '\r' || b == '\n' {
			b = ' '
		}
		out = append(out, b)
	}
	return append(out, '\r', '\n')
}

func (s *session) fail(text string) { s.w.Out = appendError(s.w.Out, text) }

// succeeded reports whether err is nil. If it is not, the reply is that error.
func (s *session) succeeded(err error) bool {
	if err == nil {
		return true
	}
	if errors.Is(err, store.ErrNoMemory) {
		s.fail(outOfMemory)
	} else {
		s.fail("ERR " + err.Error())
	}
	return false
}

// number parses an integer. If arg is none, the reply is an error.
func (s *session) number(arg []byte) (int64, bool) {
	n, ok := parseInt(arg)
	if !ok {
		s.fail(notAnInteger)
	}
	return n, ok
}

// maxQuoted is how much of a request an error repeats.
const maxQuoted = 128

func quoted(arg []byte) string { return "'" + string(arg[:min(len(arg), maxQuoted)]) + "'" }

func wrongArity(name string) string {
	return "ERR wrong number of arguments for '" + name + "' command"
}
