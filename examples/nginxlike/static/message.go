package static

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
)

// A Request is the part of an HTTP request that a [Site] looks at. It keeps none of the bytes.
type Request struct {
	Method []byte
	// Path is decoded, starts with a slash, and has no empty, "." or ".." elements. Any other is not found.
	Path []byte
	// Query is as it was sent, without the question mark.
	Query []byte

	IfNoneMatch, IfModifiedSince []byte
}

// A Field is a line of a response's header.
type Field struct{ Name, Value string }

// A Response is what to send. For HEAD, the server leaves the body out.
// Fields and Body are shared, and must not be changed.
type Response struct {
	Status int
	Fields []Field
	Length int64
	// The content is Stream, which the server must close, or else Body.
	Body   []byte
	Stream io.ReadCloser
	// Err is the cause of a 500, for the log.
	Err error
}

// StatusPage is a response that says only its status.
func StatusPage(status int, fields ...Field) Response {
	body := fmt.Appendf(nil, "%d %s\n", status, http.StatusText(status))
	return Response{
		Status: status, Body: body, Length: int64(len(body)),
		Fields: append([]Field{{"Content-Type", "text/plain; charset=utf-8"}}, fields...),
	}
}

// redirectToDirectory adds the slash that relative links in the index depend on.
func redirectToDirectory(r Request) Response {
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
