package server

import (
	"errors"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/duet/duet/examples/nginxlike/internal/static"
	"github.com/duet/duet/libos"
)

const (
	// joinedBytes is the largest body that is copied behind its header, to save a system call or a TLS
	// record. A larger one is written straight from the cache.
	joinedBytes = 16 << 10
	// joinedOnDuet is the same for Duet's stack, which joins writes by itself.
	joinedOnDuet = 2 << 10
	pieceBytes   = 64 << 10
)

// Buffers are held only during a write, so that idle connections have none.
var (
	messageBuffers = sync.Pool{New: func() any { return new([joinedBytes + 1<<10]byte) }}
	pieceBuffers   = sync.Pool{New: func() any { return new([pieceBytes]byte) }}
)

// A dateField is formatted once a second.
type dateField struct {
	second int64
	line   []byte
}

func (d *dateField) at(now time.Time) []byte {
	if second := now.Unix(); second != d.second || d.line == nil {
		d.second = second
		d.line = append(now.UTC().AppendFormat(append(d.line[:0], "Date: "...), http.TimeFormat), "\r\n"...)
	}
	return d.line
}

func appendStatusLine(b []byte, status int) []byte {
	if status == http.StatusOK {
		return append(b, "HTTP/1.1 200 OK\r\n"...)
	}
	b = strconv.AppendInt(append(b, "HTTP/1.1 "...), int64(status), 10)
	return append(append(append(b, ' '), http.StatusText(status)...), "\r\n"...)
}

// finishHead settles how the body ends, and whether the connection goes on.
func (s *session) finishHead(b []byte, length int64) (head []byte, chunked bool) {
	switch {
	case !mayHaveBody(s.status):
	case length != static.UnknownLength:
		b = append(strconv.AppendInt(append(b, "Content-Length: "...), length, 10), "\r\n"...)
	case s.isHead:
	case s.legacy:
		s.keepAlive = false
	default:
		b, chunked = append(b, "Transfer-Encoding: chunked\r\n"...), true
	}
	if !s.keepAlive {
		b = append(b, "Connection: close\r\n"...)
	} else if s.legacy {
		b = append(b, "Connection: keep-alive\r\n"...)
	}
	return append(b, "\r\n"...), chunked
}

func (s *session) send(r *static.Response) {
	if r.Stream != nil {
		defer r.Stream.Close()
	}
	buffer := messageBuffers.Get().(*[joinedBytes + 1<<10]byte)
	s.status = r.Status
	b := append(appendStatusLine(buffer[:0], r.Status), "Server: "+name+"\r\n"...)
	b = append(b, s.date.at(s.now)...)
	for _, field := range r.Fields {
		b = append(append(append(append(b, field.Name...), ": "...), field.Value...), "\r\n"...)
	}
	b, chunked := s.finishHead(b, r.Length)
	body := r.Body
	if s.isHead {
		body = libos.Blob{}
	}
	if size := body.Len(); size <= s.joins {
		b = slices.Grow(b, size)[:len(b)+size]
		_, _ = body.ReadAt(b[len(b)-size:], 0)
		s.bodyBytes, body = int64(size), libos.Blob{}
	}
	_, err := s.write(b)
	messageBuffers.Put(buffer)
	switch {
	case err != nil:
		s.bodyBytes = 0
	case body.Len() > 0:
		s.bodyBytes, err = body.WriteTo(s.stream)
		s.broken = s.broken || err != nil
	case r.Stream != nil && !s.isHead:
		if !copyStream(r, func(piece []byte) error { return s.writeBody(piece, chunked) }) {
			s.abandon()
		} else if chunked {
			_, _ = s.write([]byte("0\r\n\r\n"))
		}
	}
}

func (s *session) write(p []byte) (int, error) {
	n, err := s.stream.Write(p)
	s.broken = s.broken || err != nil
	return n, err
}

func (s *session) writeBody(p []byte, chunked bool) error {
	if !chunked {
		n, err := s.write(p)
		s.bodyBytes += int64(n)
		return err
	}
	buffer := messageBuffers.Get().(*[joinedBytes + 1<<10]byte)
	defer messageBuffers.Put(buffer)
	for len(p) > 0 {
		n := min(len(p), joinedBytes)
		b := append(strconv.AppendInt(buffer[:0], int64(n), 16), "\r\n"...)
		if _, err := s.write(append(append(b, p[:n]...), "\r\n"...)); err != nil {
			return err
		}
		p, s.bodyBytes = p[n:], s.bodyBytes+int64(n)
	}
	return nil
}

// abandon ends a response that cannot be finished. An HTTP/1.0 client gets a reset, since it could
// take a normal close for the end of the body.
func (s *session) abandon() {
	s.broken = true
	if s.legacy {
		s.conn.raw.discardUnsent()
	}
}

// copyStream reports whether all of a response's stream was written.
func copyStream(r *static.Response, write func(piece []byte) error) bool {
	buffer := pieceBuffers.Get().(*[pieceBytes]byte)
	defer pieceBuffers.Put(buffer)
	for copied := int64(0); ; {
		n, err := r.Stream.Read(buffer[:])
		if copied += int64(n); n > 0 && write(buffer[:n]) != nil {
			return false
		}
		if errors.Is(err, io.EOF) {
			return copied >= r.Length // or the file has shrunk
		}
		if err != nil {
			slog.Error("cannot read a file", "error", err)
			return false
		}
	}
}
