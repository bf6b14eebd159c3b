//go:build linux

package main

import (
	"bytes"

	"github.com/duet/duet/examples/hello/gnethello"
)

// A verdict is on the bytes that have come for one request.
type verdict int

const (
	partial verdict = iota
	right
	wrong
)

const (
	statusOK  = "HTTP/1.1 200 "
	endOfHead = "\r\n\r\n"
)

// judge needs no Content-Length: without pipelining, all after the head is the body.
func judge(response []byte) verdict {
	head, body, whole := bytes.Cut(response, []byte(endOfHead))
	switch {
	case !whole:
		return partial
	case !bytes.HasPrefix(head, []byte(statusOK)), !bytes.HasPrefix([]byte(gnethello.Body), body):
		return wrong
	case len(body) < len(gnethello.Body):
		return partial
	}
	return right
}
