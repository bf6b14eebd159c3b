package proxy

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"
)

// Many HTTP/1.1 servers refuse a chunked body, so one that is short and comes quickly is given a length.
const (
	maxMeasuredBytes = 1 << 20
	maxMeasuringTime = 100 * time.Millisecond
	// maxMeasured bounds the requests that hold such a body, each in up to 2 MiB. The bodies of any others stream.
	maxMeasured = 512
)

// withLength returns the request with a length if its body ends soon enough, and otherwise as it was.
func (p *Pool) withLength(r *http.Request) (*http.Request, error) {
	select {
	case p.measured <- struct{}{}:
		context.AfterFunc(r.Context(), func() { <-p.measured })
	default:
		return r, nil
	}
	ahead := &lookahead{source: r.Body, piece: make([]byte, copyBufferBytes), results: make(chan readResult, 1)}
	ahead.gather()
	out := *r
	out.Body = ahead
	switch {
	case ahead.err == nil || errors.Is(ahead.err, io.EOF) && ahead.held.Len() > maxMeasuredBytes:
	case !errors.Is(ahead.err, io.EOF):
		return nil, &bodyError{ahead.err}
	case ahead.held.Len() == 0:
		out.Body, out.ContentLength = nil, 0
	default:
		out.ContentLength = int64(ahead.held.Len())
	}
	return &out, nil
}

// A lookahead is a body whose start has been read already. A read from a client
// cannot be given up and repeated, so the last one may still be under way.
type lookahead struct {
	source  io.ReadCloser
	held    bytes.Buffer
	err     error // that followed what is held
	piece   []byte
	results chan readResult
	reading bool
}

type readResult struct {
	n   int
	err error
}

func (l *lookahead) gather() {
	timer := time.NewTimer(maxMeasuringTime)
	defer timer.Stop()
	for l.err == nil && l.held.Len() <= maxMeasuredBytes {
		l.reading = true
		go func() {
			n, err := l.source.Read(l.piece)
			l.results <- readResult{n, err}
		}()
		select {
		case result := <-l.results:
			l.hold(result)
		case <-timer.C:
			return
		}
	}
}

func (l *lookahead) hold(result readResult) {
	l.held.Write(l.piece[:result.n])
	l.err, l.reading = result.err, false
}

func (l *lookahead) Read(p []byte) (int, error) {
	if l.held.Len() == 0 && l.reading {
		l.hold(<-l.results)
	}
	if l.held.Len() > 0 {
		return l.held.Read(p)
	}
	l.held = bytes.Buffer{} // an upload may go on for long
	if l.err != nil {
		return 0, l.err
	}
	return l.source.Read(p)
}

func (l *lookahead) Close() error { return l.source.Close() }
