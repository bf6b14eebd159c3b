package server

import (
	"fmt"
	"net/url"
	"slices"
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
	// A stripped path must not climb above the upstream's root either.
	if _, inside := readings(rest); !inside || !h.isUnambiguous(r, escapedPrefix+rest) {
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
	slashDecoder   = strings.NewReplacer("%2F", "/", "%2f", "/")
	slashProtector = strings.NewReplacer("%2F", "%252F", "%2f", "%252F")
	dotDecoder     = strings.NewReplacer("%2E", ".", "%2e", ".")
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

// maxReadings bounds the work on one path. A path with more counts as ambiguous.
const maxReadings = 32

// isUnambiguous reports whether every reading of an escaped path leads to route r.
func (h *virtualHost) isUnambiguous(r *route, raw string) bool {
	if !strings.Contains(raw, "%") && !strings.Contains(raw, "//") && !strings.Contains(raw, "/.") {
		return true // there is only one reading, and it has been routed
	}
	paths, ok := readings(raw)
	return ok && !slices.ContainsFunc(paths, func(path string) bool {
		// An escaped slash stays escaped, because another reading has it decoded.
		decoded, _ := url.PathUnescape(slashProtector.Replace(path)) // target.parse has checked the escapes
		return h.routeFor([]byte(decoded)) != r
	})
}

// readings returns the paths that a server may make of an escaped path before it routes it. Servers
// decode slashes, decode dots, merge slashes and resolve dots in any order, and may leave any step out.
// It returns false if a reading climbs above the root, or if there are too many.
func readings(raw string) (paths []string, ok bool) {
	paths = []string{raw}
	for i := 0; i < len(paths); i++ {
		path := paths[i]
		resolved, inside := resolveDotElements(path)
		if !inside || len(paths) > maxReadings {
			return nil, false
		}
		for _, next := range []string{slashDecoder.Replace(path), dotDecoder.Replace(path), mergeSlashes(path), resolved} {
			if !slices.Contains(paths, next) {
				paths = append(paths, next)
			}
		}
	}
	return paths, true
}

func mergeSlashes(path string) string {
	for strings.Contains(path, "//") {
		path = strings.ReplaceAll(path, "//", "/")
	}
	return path
}

// resolveDotElements follows RFC 3986 5.2.4, but returns false if the path climbs above the root.
func resolveDotElements(path string) (_ string, inside bool) {
	if !strings.Contains(path, "/.") {
		return path, true
	}
	var kept []string
	elements := strings.Split(path, "/")[1:]
	for i, element := range elements {
		if element == ".." {
			if len(kept) == 0 {
				return "", false
			}
			kept = kept[:len(kept)-1]
		}
		switch {
		case element != "." && element != "..":
			kept = append(kept, element)
		case i == len(elements)-1:
			kept = append(kept, "") // the path still ends in a slash
		}
	}
	return "/" + strings.Join(kept, "/"), true
}
