package proxy

import (
	"net/http"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/duet/duet/examples/nginxlike/internal/compress"
)

// maxCompressors bounds the responses that are being compressed. Others go out as they came.
const maxCompressors = 256

// compressResponse is a ReverseProxy's ModifyResponse.
func (p *Pool) compressResponse(r *http.Response) error {
	if !isWorthCompressing(r) {
		return nil
	}
	header, asked := r.Header, r.Request.Header
	if !httpguts.HeaderValuesContainsToken(header["Vary"], "Accept-Encoding") {
		header.Add("Vary", "Accept-Encoding")
	}
	if r.Body == http.NoBody || r.Request.Method == http.MethodHead || forbidsTransforming(asked) ||
		!compress.Accepted([]byte(strings.Join(asked["Accept-Encoding"], ","))) {
		return nil
	}
	compressed, ok := p.compressors.Stream(r.Body)
	if !ok {
		return nil
	}
	r.Body, r.ContentLength = compressed, -1
	header.Set("Content-Encoding", "gzip")
	// These describe the upstream's bytes (RFC 9110 8.8.1, RFC 9530).
	for _, name := range []string{"Content-Length", "Accept-Ranges", "Content-Digest", "Repr-Digest", "Content-Md5"} {
		header.Del(name)
	}
	if tag := header.Get("Etag"); strings.HasPrefix(tag, `"`) {
		header.Set("Etag", "W/"+tag)
	}
	return nil
}

// isWorthCompressing leaves event streams alone, since each would keep a compressor for hours.
func isWorthCompressing(r *http.Response) bool {
	contentType := strings.ToLower(r.Header.Get("Content-Type"))
	return r.StatusCode >= http.StatusOK && r.StatusCode != http.StatusPartialContent &&
		(r.ContentLength < 0 || r.ContentLength >= compress.MinBytes) && r.Header.Get("Content-Encoding") == "" &&
		compress.Suits(contentType) && !strings.HasPrefix(contentType, "text/event-stream") && !forbidsTransforming(r.Header)
}

// forbidsTransforming follows RFC 9111 5.2.1.6 and 5.2.2.6.
func forbidsTransforming(header http.Header) bool {
	return httpguts.HeaderValuesContainsToken(header["Cache-Control"], "no-transform")
}
