package server

import (
	"fmt"
	"net/url"
	"strings"
)

// upstreamURL returns the URL that a route's upstream gets for a request.
func (h *virtualHost) upstreamURL(r *route, t *target) *url.URL {
	u := &url.URL{RawQuery: string(t.query), ForceQuery: t.hasQuery && len(t.query) == 0}
	path := h.upstreamPath(r, t)
	if !strings.HasPrefix(path, "//") {
		u.Opaque = path // package url sends this unchanged
		return u
	}
	// Package url would take such an Opaque for a host name. It keeps a RawPath only if every byte is legal.
	u.RawPath = escapeIllegal(path)
	u.Path, _ = url.PathUnescape(u.RawPath) // target.parse has checked the escapes
	return u
}

// upstreamPath keeps as much of the client's spelling as it can. An upstream may
// read that spelling in another way than we did, so it is kept only if every
// reading leads to the same route. Otherwise a request could slip past a route.
func (h *virtualHost) upstreamPath(r *route, t *target) string {
	raw, prefix := string(t.rawPath), strings.TrimSuffix(r.path, "/")
	if !r.stripPath && raw != "" && h.isUnambiguous(r, raw) {
		return raw
	}
	escapedPrefix, rest := escapePath(prefix), afterElements(raw, strings.Count(prefix, "/"))
	if !h.isUnambiguous(r, escapedPrefix+rest) {
		rest = escapePath(string(t.path[len(prefix):]))
	}
	if !r.stripPath {
		rest = escapedPrefix + rest
	}
	if rest == "" {
		return "/"
	}
	return rest
}

func escapePath(path string) string { return (&url.URL{Path: path}).EscapedPath() }

// escapeIllegal escapes the bytes that RFC 3986 3.3 does not allow in a path, and leaves existing escapes alone.
func escapeIllegal(path string) string {
	var escaped []byte
	for _, c := range []byte(path) {
		if c > '~' || strings.IndexByte("\"<>\\^`{|}", c) >= 0 {
			escaped = fmt.Appendf(escaped, "%%%02X", c)
		} else {
			escaped = append(escaped, c)
		}
	}
	return string(escaped)
}

var (
	slashDecoder = strings.NewReplacer("%2F", "/", "%2f", "/")
	dotDecoder   = strings.NewReplacer("%2E", ".", "%2e", ".")
)

// afterElements returns what follows the first count elements of a path, in the
// client's spelling. It counts elements as target.setPath resolves them. The result is empty or starts with a slash.
func afterElements(raw string, count int) string {
	rest, depth := raw, 0
	for ahead := raw; ahead != ""; {
		ahead = ahead[separatorLength(ahead):]
		end := 0
		for end < len(ahead) && separatorLength(ahead[end:]) == 0 {
			end++
		}
		switch dotDecoder.Replace(ahead[:end]) {
		case "", ".":
		case "..":
			depth--
		default:
			if depth++; depth == count {
				rest = ahead[end:]
			}
		}
		ahead = ahead[end:]
	}
	if rest == "" {
		return ""
	}
	return "/" + rest[separatorLength(rest):]
}

// separatorLength returns the length of the slash, plain or escaped, that text starts with, or 0.
func separatorLength(text string) int {
	switch {
	case strings.HasPrefix(text, "/"):
		return 1
	case strings.HasPrefix(text, "%2F"), strings.HasPrefix(text, "%2f"):
		return 3
	}
	return 0
}

// A reading is a set of the steps that a server may take on a path before it routes it.
type reading uint8

const (
	decodesSlashes reading = 1 << iota
	mergesSlashes
	decodesDots
	resolvesDots
	readingCount
)

// isUnambiguous reports whether every reading of an escaped path leads to route r.
func (h *virtualHost) isUnambiguous(r *route, raw string) bool {
	if !strings.Contains(raw, "%") && !strings.Contains(raw, "//") && !strings.Contains(raw, "/.") {
		return true // there is only one reading, and it has been routed
	}
	for how := range readingCount {
		if path, ok := how.apply(raw); !ok || h.routeFor([]byte(path)) != r {
			return false
		}
	}
	return true
}

// apply returns the path that such a server routes, or false if it climbs above the root.
func (how reading) apply(raw string) (path string, ok bool) {
	if how&decodesSlashes != 0 {
		raw = slashDecoder.Replace(raw)
	}
	if how&decodesDots != 0 {
		raw = dotDecoder.Replace(raw)
	}
	var kept []string
	elements := strings.Split(raw, "/")[1:]
	for i, element := range elements {
		isDots := how&resolvesDots != 0 && (element == "." || element == "..")
		if isDots && element == ".." {
			if len(kept) == 0 {
				return "", false
			}
			kept = kept[:len(kept)-1]
		}
		switch {
		case !isDots && (element != "" || how&mergesSlashes == 0):
			decoded, _ := url.PathUnescape(element) // target.parse has checked the escapes
			kept = append(kept, strings.ReplaceAll(decoded, "/", "%2F"))
		case i == len(elements)-1:
			kept = append(kept, "") // the path still ends in a slash
		}
	}
	return "/" + strings.Join(kept, "/"), true
}
