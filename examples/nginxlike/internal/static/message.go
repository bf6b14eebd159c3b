package static

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	"github.com/duet/duet/libos"
)

// A Request is the part of an HTTP request that a [Site] looks at. It keeps none of the bytes.
type Request struct {
	Method []byte
	// Path is decoded, starts with a slash, and has no empty, "." or ".." elements. Any other is not found.
	Path []byte
	// Query is as it was sent, without the question mark.
	Query []byte

	IfMatch, IfNoneMatch, IfModifiedSince, IfUnmodifiedSince []byte
	Range, IfRange, AcceptEncoding                           []byte
}

// SetField keeps a field of the header if a Site looks at it. The name is in canonical form.
func (r *Request) SetField(name, value []byte) {
	switch string(name) {
	case "If-Match":
		r.IfMatch = joinList(r.IfMatch, value)
	case "If-None-Match":
		r.IfNoneMatch = joinList(r.IfNoneMatch, value)
	case "Accept-Encoding":
		r.AcceptEncoding = joinList(r.AcceptEncoding, value)
	case "If-Modified-Since":
		r.IfModifiedSince = value
	case "If-Unmodified-Since":
		r.IfUnmodifiedSince = value
	case "Range":
		r.Range = value
	case "If-Range":
		r.IfRange = value
	}
}

// joinList combines the lines of a field that may come in several (RFC 9110 5.3).
func joinList(list, more []byte) []byte {
	if len(list) == 0 {
		return more
	}
	return slices.Concat(list, []byte{','}, more)
}

func (r *Request) isHead() bool { return string(r.Method) == http.MethodHead }

// A Field is a line of a response's header.
type Field struct{ Name, Value string }

// A Response is what to send. For HEAD, the server leaves the body out.
// Fields are shared, and must not be changed.
type Response struct {
	Status int
	Fields []Field
	// Length is UnknownLength for a file that is compressed as it goes out.
	Length int64
	// The content is Stream, which the server must close, or else Body.
	Body   libos.Blob
	Stream io.ReadCloser
	// Err is the cause of a 500, for the log.
	Err error
}

// UnknownLength is the length of content that ends when its stream does.
const UnknownLength = -1

// StatusPage is a response that says only its status.
func StatusPage(status int, fields ...Field) Response {
	body := fmt.Appendf(nil, "%d %s\n", status, http.StatusText(status))
	return Response{
		Status: status, Body: libos.NewBlob(body), Length: int64(len(body)),
		Fields: append([]Field{{"Content-Type", "text/plain; charset=utf-8"}}, fields...),
	}
}

// RedirectToDirectory adds the slash that relative links depend on.
func RedirectToDirectory(r *Request) Response {
	location := []byte((&url.URL{Path: string(r.Path) + "/"}).EscapedPath())
	if len(r.Query) > 0 {
		location = append(location, '?')
	}
	for _, b := range r.Query {
		if b <= ' ' || b > '~' || b == '#' {
			location = fmt.Appendf(location, "%%%02X", b)
		} else {
			location = append(location, b)
		}
	}
	return StatusPage(http.StatusMovedPermanently, Field{"Location", string(location)})
}
