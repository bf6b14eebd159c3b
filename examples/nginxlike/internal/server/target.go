package server

import (
	"bytes"
	"encoding/hex"

	"golang.org/x/net/http/httpguts"
)

// maxTargetBytes bounds a request's path and query, and on HTTP/1.1 its whole first line.
const maxTargetBytes = 8 << 10

// A target is what a request asks for. It reuses its memory from one request to the next.
type target struct {
	authority      []byte // as it was sent
	host           []byte // in lower case, without a port or a final dot
	rawPath, query []byte
	hasQuery       bool
	path           []byte // decoded, without empty, "." and ".." elements
}

// parse reports whether the request is well formed. A URL's own authority outranks the field's (RFC 9112 3.2.2).
func (t *target) parse(text, authority []byte) bool {
	if len(text) == 0 || bytes.ContainsFunc(text, func(r rune) bool { return r <= ' ' || r == 0x7f }) {
		return false
	}
	if text[0] != '/' {
		_, rest, absolute := bytes.Cut(text, []byte("://"))
		end := bytes.IndexAny(rest, "/?#")
		if end < 0 {
			end = len(rest)
		}
		if authority, text = rest[:end], rest[end:]; !absolute || end == 0 {
			return false
		}
	}
	text, _, _ = bytes.Cut(text, []byte{'#'})
	t.rawPath, t.query, t.hasQuery = bytes.Cut(text, []byte{'?'})
	return t.setHost(authority) && t.setPath()
}

func (t *target) setHost(authority []byte) bool {
	// Nearly always it is what the connection's last request said.
	if bytes.Equal(authority, t.authority) {
		return true
	}
	host := authority
	if colon := bytes.LastIndexByte(host, ':'); colon > bytes.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	host = bytes.TrimSuffix(host, []byte{'.'})
	if len(authority) > 0 && (len(host) == 0 || bytes.Contains(authority, []byte("..")) || !httpguts.ValidHostHeader(string(authority))) {
		return false
	}
	t.authority, t.host = append(t.authority[:0], authority...), append(t.host[:0], host...)
	for i, c := range t.host {
		if 'A' <= c && c <= 'Z' {
			t.host[i] += 'a' - 'A'
		}
	}
	return true
}

// setPath decodes first, so that no escape hides a slash or a dot. It refuses a path that climbs above the root.
func (t *target) setPath() bool {
	t.path = append(t.path[:0], '/')
	for i := 1; i < len(t.rawPath); i++ {
		c := [1]byte{t.rawPath[i]}
		if c[0] == '%' {
			if i += 2; i >= len(t.rawPath) {
				return false
			}
			if _, err := hex.Decode(c[:], t.rawPath[i-1:i+1]); err != nil || c[0] == 0 {
				return false
			}
		}
		if c[0] != '/' {
			t.path = append(t.path, c[0])
			continue
		}
		if !t.resolveDots() {
			return false
		}
		if t.path[len(t.path)-1] != '/' {
			t.path = append(t.path, '/')
		}
	}
	return t.resolveDots()
}

// resolveDots acts on the path's last element if it is "." or "..".
func (t *target) resolveDots() bool {
	start := bytes.LastIndexByte(t.path, '/') + 1
	switch string(t.path[start:]) {
	case ".":
		t.path = t.path[:start]
	case "..":
		if start == 1 {
			return false
		}
		t.path = t.path[:bytes.LastIndexByte(t.path[:start-1], '/')+1]
	}
	return true
}
