package server

import (
	"bytes"
	"net/http"
	"slices"
	"strings"

	"github.com/duet/duet/examples/nginxlike/internal/config"
	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A pattern is the texts between its stars.
type pattern [][]byte

func (p pattern) matches(path []byte) bool {
	rest, ok := bytes.CutPrefix(path, p[0])
	if len(p) == 1 || !ok {
		return ok && len(rest) == 0
	}
	for _, text := range p[1 : len(p)-1] {
		if _, rest, ok = bytes.Cut(rest, text); !ok {
			return false
		}
	}
	return bytes.HasSuffix(rest, p[len(p)-1])
}

type headerRule struct {
	patterns []pattern
	fields   []static.Field
}

// headerRules are a virtual host's, in the order in which they apply.
type headerRules []headerRule

func newHeaderRules(wanted []config.HeaderRule) (rules headerRules) {
	for _, w := range wanted {
		rule := headerRule{fields: w.Fields}
		for _, text := range w.Patterns {
			rule.patterns = append(rule.patterns, bytes.Split([]byte(text), []byte{'*'}))
		}
		rules = append(rules, rule)
	}
	return rules
}

// takes also tries a directory's path with each index name, since that is the file which it stands for.
func (r *headerRule) takes(path []byte, index []string) bool {
	matches := func(path []byte) bool {
		return slices.ContainsFunc(r.patterns, func(p pattern) bool { return p.matches(path) })
	}
	return len(r.patterns) == 0 || matches(path) || bytes.HasSuffix(path, []byte{'/'}) && slices.ContainsFunc(index, func(name string) bool {
		var room [256]byte
		return matches(append(append(room[:0], path...), name...))
	})
}

// each calls set with the fields for a response.
func (rules headerRules) each(path []byte, index []string, status int, set func(static.Field)) {
	for i := range rules {
		if !rules[i].takes(path, index) {
			continue
		}
		for _, field := range rules[i].fields {
			if status < http.StatusMultipleChoices || status == http.StatusNotModified || !describesContent(field.Name) {
				set(field)
			}
		}
	}
}

// describesContent reports whether a field must be kept off errors and redirects. A client
// could otherwise cache a missing file's 404 for a year, or save an error page as a download.
func describesContent(name string) bool {
	switch name {
	case "Cache-Control", "Cdn-Cache-Control", "Surrogate-Control", "Expires", "Content-Type", "Content-Disposition":
		return true
	}
	return false
}

// separatesRanges reports whether a field names the boundary between the parts of a response (RFC 9110 14.6), so that no rule may change it.
func separatesRanges(field static.Field) bool {
	return field.Name == "Content-Type" && strings.HasPrefix(field.Value, "multipart/byteranges")
}

// A ruledWriter applies a virtual host's rules to what a proxy sends.
type ruledWriter struct {
	http.ResponseWriter
	rules headerRules
	path  []byte
}

func (w *ruledWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *ruledWriter) WriteHeader(status int) {
	if header := w.Header(); status >= http.StatusOK {
		w.rules.each(w.path, nil, status, func(field static.Field) {
			if separatesRanges(static.Field{Name: field.Name, Value: header.Get(field.Name)}) {
				return
			}
			if header.Del(field.Name); field.Value != "" {
				header.Set(field.Name, field.Value)
			}
		})
	}
	w.ResponseWriter.WriteHeader(status)
}
