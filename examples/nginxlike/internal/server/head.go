package server

import (
	"bufio"
	"bytes"
	"errors"
	"net/http"
	"os"
	"time"
)

// firstBufferBytes holds most headers, and is all that a silent client takes.
const firstBufferBytes = 2 << 10

// hungUp stands in for a status when there is nobody to answer.
const hungUp = -1

// awaitHead returns a request's line and fields, still in the buffer, or the status that refuses them.
func (s *session) awaitHead(first bool) (head []byte, status int) {
	limits := &s.port.limits
	if first {
		s.allowRead(s.now, limits.HeaderTimeout)
	} else {
		s.allowRead(s.now, limits.IdleTimeout)
	}
	if _, err := s.in.Peek(1); err != nil {
		return nil, hungUp
	}
	for searched, timed := 0, first; ; {
		head, _ = s.in.Peek(s.in.Buffered())
		if searched == 0 {
			// Some clients send a line end after a body (RFC 9112 2.2).
			blank := len(head) - len(bytes.TrimLeft(head, "\r\n"))
			_, _ = s.in.Discard(blank)
			head = head[blank:]
		}
		end := endOfHead(head, searched)
		if end >= 0 {
			head = head[:end]
		}
		if status := checkStart(head, limits.HeaderBytes, end >= 0); status != 0 || end >= 0 {
			return head, status
		}
		if searched = len(head); searched == s.in.Size() {
			s.in = bufio.NewReaderSize(s.in, limits.HeaderBytes) // the new reader continues from the old one
		}
		if !timed && searched > 0 {
			timed = true
			s.allowRead(time.Now(), limits.HeaderTimeout)
		}
		if _, err := s.in.Peek(searched + 1); searched > 0 && errors.Is(err, os.ErrDeadlineExceeded) {
			head, _ = s.in.Peek(searched)
			return head, http.StatusRequestTimeout
		} else if err != nil {
			return nil, hungUp
		}
	}
}

// endOfHead returns the offset past the first empty line, or -1. There is none in b[:searched].
func endOfHead(b []byte, searched int) int {
	for at := max(searched-2, 0); ; {
		i := bytes.IndexByte(b[at:], '\n')
		if i < 0 {
			return -1
		}
		at += i + 1
		if bytes.HasPrefix(b[at:], []byte("\r\n")) {
			return at + 2
		}
		if bytes.HasPrefix(b[at:], []byte("\n")) {
			return at + 1
		}
	}
}

func firstLine(head []byte) (line []byte, whole bool) {
	line, _, whole = bytes.Cut(head, []byte{'\n'})
	return bytes.TrimSuffix(line, []byte{'\r'}), whole
}

// checkStart returns the status for a request that is invalid whatever follows, or 0. The header
// may be incomplete.
func checkStart(head []byte, limit int, complete bool) int {
	if len(head) == 0 {
		return 0
	}
	line, whole := firstLine(head)
	version := line[bytes.LastIndexByte(line, ' ')+1:]
	switch {
	case head[0] < 'A' || head[0] > 'Z':
		return http.StatusBadRequest
	case len(line) > maxTargetBytes || !whole && len(head) >= limit:
		return http.StatusRequestURITooLong
	case len(head) > limit || len(head) == limit && !complete:
		return http.StatusRequestHeaderFieldsTooLarge
	case !whole || bytes.HasPrefix(version, []byte("HTTP/1.")):
		return 0
	case len(version) == len("HTTP/2.0") && string(version) >= "HTTP/2.0" && string(version) <= "HTTP/9.9":
		return http.StatusHTTPVersionNotSupported
	}
	return http.StatusBadRequest
}

// checkFields returns the status for fields that fasthttp would accept but that servers read in
// different ways, or 0. Such fields allow request smuggling (RFC 9112 5.1, 5.2 and 6.3).
func checkFields(head []byte) int {
	var hasLength, hasCoding, unknownCoding bool
	_, fields, _ := bytes.Cut(head, []byte{'\n'})
	for line := range bytes.Lines(fields) {
		name, value, _ := bytes.Cut(line, []byte{':'})
		switch {
		case line[0] == '\t' || bytes.IndexByte(name, ' ') >= 0:
			return http.StatusBadRequest
		case equalFold(name, "Content-Length"):
			hasLength = true
		case equalFold(name, "Transfer-Encoding"):
			hasCoding, unknownCoding = true, unknownCoding || !equalFold(bytes.TrimSpace(value), "chunked")
		}
	}
	switch {
	case hasLength && hasCoding:
		return http.StatusBadRequest
	case unknownCoding:
		return http.StatusNotImplemented
	}
	return 0
}

func equalFold(b []byte, s string) bool { return len(b) == len(s) && bytes.EqualFold(b, []byte(s)) }

// parseHead takes head out of the buffer. It stays readable until the next read.
func (s *session) parseHead(head []byte) error {
	if bytes.HasSuffix(head, []byte("\r\n\r\n")) {
		return s.header.Read(s.in)
	}
	// People who type a request end its lines with LF alone, and fasthttp would wait for more.
	mended := append(bytes.Clone(bytes.TrimRight(head, "\r\n")), "\r\n\r\n"...)
	_, _ = s.in.Discard(len(head))
	return s.header.Read(bufio.NewReaderSize(bytes.NewReader(mended), len(mended)))
}
