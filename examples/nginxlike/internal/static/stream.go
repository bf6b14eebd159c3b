package static

import (
	"io"
	"net/http"
)

// maxCompressors bounds the files that are being compressed as they are sent. Others go out plain.
const maxCompressors = 64

// A content is a file's bytes, wherever they are.
type content interface {
	io.ReaderAt
	io.Closer
}

type readCloser struct {
	io.Reader
	io.Closer
}

func memoryFile(b io.ReaderAt) content {
	return struct {
		io.ReaderAt
		io.Closer
	}{b, io.NopCloser(nil)}
}

// stream answers from a file that stays open until the response has been sent.
func (s *Site) stream(r *Request, src source) Response {
	size := src.info.Size()
	// A file that grows must not overrun the length that was announced.
	var whole io.ReadCloser = readCloser{io.NewSectionReader(src, 0, size), src}
	length := size
	if src.coding == gzipOnTheFly {
		if compressed, ok := s.cache.compressors.Stream(whole); ok {
			whole, length = compressed, UnknownLength
		} else {
			src.coding = identity
		}
	}
	v := newVersion(src.representation)
	response, spans := v.decide(r, length)
	switch {
	case response.Status == http.StatusOK:
		response.Stream = whole
	case len(spans) == 1:
		response.Stream = readCloser{spans[0].of(src), whole}
	case len(spans) > 1:
		v.sendParts(&response, src, size, spans)
	default:
		_ = whole.Close()
	}
	return response
}
