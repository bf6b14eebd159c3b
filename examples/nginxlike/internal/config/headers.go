package config

import (
	"maps"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"github.com/duet/duet/examples/nginxlike/internal/static"
)

// A HeaderRule sets fields of the responses for some paths.
type HeaderRule struct {
	// Patterns match a whole path, with * for any text. The host's own rule has none, and takes every path.
	Patterns []string
	// Fields replace any of their names. One with an empty value only removes them.
	Fields []static.Field
}

// serversFields are those that describe the message or the server, so that no setting may change them.
var serversFields = []string{
	"Connection", "Content-Encoding", "Content-Length", "Content-Range", "Date", "Keep-Alive", "Server", "Trailer", "Transfer-Encoding", "Upgrade",
}

// readHeaderRules returns a host's own rule, if it has one, and then those of its [[host.path]] tables.
func readHeaderRules(host *table) (rules []HeaderRule) {
	if fields := readHeaders(host); len(fields) > 0 {
		rules = append(rules, HeaderRule{Fields: fields})
	}
	for _, t := range host.tables("path") {
		rule := HeaderRule{Patterns: t.list("match"), Fields: readHeaders(t)}
		for _, pattern := range rule.Patterns {
			if !strings.HasPrefix(pattern, "/") && !strings.HasPrefix(pattern, "*") || strings.ContainsAny(pattern, "?[]{}^$\\%") {
				t.fail("match", `%q is not a pattern; write one such as "/assets/*" or "*.css", in which only * is special`, pattern)
			}
		}
		if len(rule.Patterns) == 0 || len(rule.Fields) == 0 {
			t.fail("", `the table does nothing; give it both match = "/assets/*" and headers = { Cache-Control = "max-age=3600" }`)
		}
		rules = append(rules, rule)
	}
	return rules
}

func readHeaders(t *table) (fields []static.Field) {
	values, _ := typed[map[string]any](t, "headers", `a table such as { Cache-Control = "no-cache" }`)
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value, isText := values[key].(string)
		switch name := http.CanonicalHeaderKey(key); {
		case !httpguts.ValidHeaderFieldName(name):
			t.fail("headers."+key, "%q is not the name of a field; write one such as Cache-Control, without a colon", key)
		case slices.Contains(serversFields, name):
			t.fail("headers."+key, "the server sets %s itself; take it out", name)
		case !isText || !httpguts.ValidHeaderFieldValue(value):
			t.fail("headers."+key, "the value of %s is not one line of text; write it in quotes, without line breaks", name)
		default:
			fields = append(fields, static.Field{Name: name, Value: strings.TrimSpace(value)})
		}
	}
	return fields
}
