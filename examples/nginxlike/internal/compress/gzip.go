package static

import (
	"bytes"
	"errors"
	"io"
	"sync"

	"github.com/klauspost/compress/gzip"
)

const (
	gzipSuffix = ".gz"
	// minGzipBytes is the size below which gzip's own framing eats the gain.
	minGzipBytes = 256
	// maxCompressors bounds the streams being compressed, which take about 1 MiB each. Others go out plain.
	maxCompressors = 64
	gzipStepBytes  = 32 << 10
)

var gzipWriters = sync.Pool{New: func() any { return gzip.NewWriter(nil) }}

// acceptsGzip reads an Accept-Encoding field (RFC 9110 12.5.3). Like nginx, it wants gzip named.
func acceptsGzip(list []byte) bool {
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

// compress returns content in gzip's format.
func compress(content []byte) []byte {
	var out bytes.Buffer
	w := gzipWriters.Get().(*gzip.Writer)
	defer gzipWriters.Put(w)
	w.Reset(&out)
	_, _ = w.Write(content) // a Buffer takes anything
	_ = w.Close()
	return out.Bytes()
}

// A gzipStream compresses as it is read.
type gzipStream struct {
	plain       io.ReadCloser
	writer      *gzip.Writer
	ready       bytes.Buffer
	ended       bool
	compressors chan struct{}
}

// compressStream takes plain over, unless too many streams are being compressed.
func (c *Cache) compressStream(plain io.ReadCloser) (io.ReadCloser, bool) {
	select {
	case c.compressors <- struct{}{}:
	default:
		return nil, false
	}
	s := &gzipStream{plain: plain, writer: gzipWriters.Get().(*gzip.Writer), compressors: c.compressors}
	s.writer.Reset(&s.ready)
	return s, true
}

func (s *gzipStream) Read(p []byte) (int, error) {
	for s.ready.Len() == 0 && !s.ended {
		_, err := io.CopyN(s.writer, s.plain, gzipStepBytes)
		s.ended = errors.Is(err, io.EOF)
		if s.ended {
			err = s.writer.Close()
		}
		if err != nil {
			return 0, err
		}
	}
	return s.ready.Read(p)
}

func (s *gzipStream) Close() error {
	s.writer.Reset(nil)
	gzipWriters.Put(s.writer)
	<-s.compressors
	return s.plain.Close()
}
