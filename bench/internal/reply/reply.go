// Package reply checks the answers of the example hello, without allocating.
package reply

import (
	"bytes"

	"github.com/duet/duet/examples/hello/gnethello"
)

// A Verdict is on the bytes that have come for one request.
type Verdict int

// The verdicts.
const (
	Partial Verdict = iota
	Right
	Wrong
)

const (
	statusOK  = "HTTP/1.1 200 "
	endOfHead = "\r\n\r\n"
)

// Judge needs no Content-Length: without pipelining, all after the head is the body.
func Judge(response []byte) Verdict {
	head, body, whole := bytes.Cut(response, []byte(endOfHead))
	switch {
	case !whole:
		return Partial
	case !bytes.HasPrefix(head, []byte(statusOK)), !bytes.HasPrefix([]byte(gnethello.Body), body):
		return Wrong
	case len(body) < len(gnethello.Body):
		return Partial
	}
	return Right
}
