package server

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"net/http/httputil"
	"sync"
	"sync/atomic"
	"time"
)

// chunkedLength is what fasthttp says for the length of a chunked body.
const chunkedLength = -1

var (
	errInterrupted = errors.New("the response is over")
	errBadTrailer  = errors.New("the trailer is malformed or too large")
)

// A body reads a request's content, within the limits. It may be read by
// another goroutine than the session's, which then must not touch the input.
type body struct {
	s       *session
	content io.Reader
	left    int64 // of the stated length or, if chunked, of the limit
	chunked bool
	ended   atomic.Bool

	mu          sync.Mutex // orders changes of the deadline
	interrupted bool
}

func (s *session) hasBody() bool {
	length := s.header.ContentLength()
	return length > 0 || length == chunkedLength
}

func (s *session) newBody() *body {
	s.readBy = time.Time{} // the body moves the deadline itself
	if s.header.ContentLength() == chunkedLength {
		return &body{s: s, content: httputil.NewChunkedReader(s.in), left: s.limits.BodyBytes, chunked: true}
	}
	length := max(int64(s.header.ContentLength()), 0)
	b := &body{s: s, content: io.LimitReader(s.in, length), left: length}
	b.ended.Store(length == 0)
	return b
}

func (b *body) Read(p []byte) (int, error) {
	if b.ended.Load() {
		return 0, io.EOF
	}
	if err := b.setDeadline(time.Now().Add(b.s.limits.BodyTimeout)); err != nil {
		return 0, err
	}
	n, err := b.content.Read(p)
	b.left -= int64(n)
	switch {
	case b.left < 0:
		return 0, &http.MaxBytesError{Limit: b.s.limits.BodyBytes}
	case b.chunked && errors.Is(err, io.EOF):
		err = b.skipTrailer()
	case !b.chunked && b.left == 0:
		err = io.EOF
	case errors.Is(err, io.EOF):
		err = io.ErrUnexpectedEOF
	}
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

// skipTrailer returns io.EOF at the end of the request.
func (b *body) skipTrailer() error {
	for left := b.s.port.limits.HeaderBytes; left > 0; {
		line, err := b.s.in.ReadSlice('\n')
		switch left -= len(line); {
		case errors.Is(err, io.EOF):
			return io.ErrUnexpectedEOF
		case err != nil:
			return err
		case string(line) == "\r\n":
			return io.EOF
		case !bytes.HasSuffix(line, []byte("\r\n")) || bytes.IndexByte(line, ':') < 1:
			return errBadTrailer
		}
	}
	return errBadTrailer
}

// awaitHangUp follows the body's end. It returns false if the next request comes instead, or when interrupted.
func (b *body) awaitHangUp() bool {
	if b.setDeadline(time.Time{}) != nil {
		return false
	}
	_, err := b.s.in.Peek(1)
	b.mu.Lock()
	defer b.mu.Unlock()
	return err != nil && !b.interrupted
}

func (b *body) setDeadline(at time.Time) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.interrupted {
		return errInterrupted
	}
	_ = b.s.stream.SetReadDeadline(at) // the read fails too
	return nil
}

// interrupt ends a read that waits, and fails those that follow.
func (b *body) interrupt() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.interrupted = true
	_ = b.s.stream.SetReadDeadline(time.Unix(1, 0))
}
