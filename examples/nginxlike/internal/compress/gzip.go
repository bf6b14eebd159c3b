package compress

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"

	"github.com/klauspost/compress/gzip"
)

const (
	// MinBytes is the size below which gzip's own framing eats the gain.
	MinBytes  = 256
	stepBytes = 32 << 10
)

var writers = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// Accepted reads an Accept-Encoding field (RFC 9110 12.5.3). Like nginx, it wants gzip named.
func Accepted(list []byte) bool {
	for len(list) > 0 {
		var item []byte
		item, list, _ = bytes.Cut(list, []byte{','})
		name, weight, weighted := bytes.Cut(item, []byte{';'})
		if bytes.EqualFold(bytes.TrimSpace(name), []byte("gzip")) {
			return !weighted || bytes.ContainsAny(weight, "123456789")
		}
	}
	return false
}

// Suits reports whether content of a type, given in lower case, is not compressed already.
func Suits(contentType string) bool {
	media, _, _ := strings.Cut(contentType, ";")
	switch media = strings.TrimSpace(media); media {
	case "application/javascript", "application/json", "application/xml", "application/wasm", "font/otf", "font/ttf":
		return true
	}
	return strings.HasPrefix(media, "text/") || strings.HasSuffix(media, "+xml") || strings.HasSuffix(media, "+json")
}

// Whole returns content in gzip's format.
func Whole(content []byte) []byte {
	var out bytes.Buffer
	w := writers.Get().(*gzip.Writer)
	defer writers.Put(w)
	w.Reset(&out)
	_, _ = w.Write(content) // a Buffer takes anything
	_ = w.Close()
	return out.Bytes()
}

// Slots bounds, by its capacity, the streams that are being compressed. Each takes about 1 MiB.
type Slots chan struct{}

// Stream takes plain over and compresses it as it is read, unless no slot is free.
// All that one read of plain has returned can be decompressed before the next.
func (slots Slots) Stream(plain io.ReadCloser) (io.ReadCloser, bool) {
	select {
	case slots <- struct{}{}:
	default:
		return nil, false
	}
	s := &stream{plain: plain, piece: make([]byte, stepBytes), writer: writers.Get().(*gzip.Writer), slots: slots}
	s.writer.Reset(&s.ready)
	return s, true
}

type stream struct {
	plain  io.ReadCloser
	piece  []byte
	writer *gzip.Writer // nil once closed
	ready  bytes.Buffer
	ended  bool
	slots  Slots
}

func (s *stream) Read(p []byte) (int, error) {
	for s.ready.Len() == 0 && !s.ended {
		n, err := s.plain.Read(s.piece)
		_, _ = s.writer.Write(s.piece[:n]) // a Buffer takes anything
		s.ended = errors.Is(err, io.EOF)
		if s.ended {
			err = s.writer.Close()
		} else if err == nil {
			err = s.writer.Flush()
		}
		if err != nil {
			return 0, err
		}
	}
	return s.ready.Read(p)
}

func (s *stream) Close() error {
	if s.writer != nil {
		s.writer.Reset(nil)
		writers.Put(s.writer)
		s.writer, s.ended = nil, true
		<-s.slots
	}
	return s.plain.Close()
}
