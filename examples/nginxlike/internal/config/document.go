package config

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"
)

// A document is a decoded file that still knows where each key was.
type document struct {
	path   string
	lines  map[string]int // by a key's full name, such as ".host.0.root"
	tables []*table
	fault  error // the first bad value
}

// decode returns the top table. Keys may be in any letter case.
func decode(path string, text []byte) (*table, error) {
	d := &document{path: path, lines: map[string]int{}}
	var values map[string]any
	if err := toml.Unmarshal(d.scanKeys(text), &values); err != nil {
		place, badLine := path, ""
		if located, ok := errors.AsType[*toml.DecodeError](err); ok {
			line, _ := located.Position()
			place += ":" + strconv.Itoa(line)
			if lines := strings.SplitAfterN(string(text), "\n", line+1); 0 < line && line <= len(lines) {
				badLine = lines[line-1]
			}
		}
		return nil, fmt.Errorf("%s: %s; %s", place, strings.TrimPrefix(err.Error(), "toml: "), syntaxCure(badLine))
	}
	return d.newTable("", values), nil
}

// syntaxCure names the mistakes that an editor does not show.
func syntaxCure(line string) string {
	switch {
	case !utf8.ValidString(line) || strings.Contains(line, "\x00"):
		return "save the file as UTF-8"
	case strings.Contains(strings.TrimSuffix(line, "\r\n"), "\r"):
		return "save the file with LF or CRLF line ends"
	case strings.ContainsAny(line, "\u00a0“”‘’"):
		return "retype the line's no-break spaces and curly quotes as plain ones"
	}
	return `write TOML, as in key = "text" (nginx's own language is not read)`
}

// A keyScanner records the line of each key, and rewrites the key in lower case.
type keyScanner struct {
	lines      map[string]int
	folded     []byte
	elements   map[string]int // how many an array of tables has so far
	seen, line int            // an offset, and its line
}

// scanKeys returns text with its keys in lower case. It leaves mistakes for the decoder to report.
func (d *document) scanKeys(text []byte) []byte {
	s := keyScanner{lines: d.lines, folded: bytes.Clone(text), elements: map[string]int{}, line: 1}
	var parser unstable.Parser
	section := ""
	for parser.Reset(text); parser.NextExpression(); {
		switch node := parser.Expression(); node.Kind {
		case unstable.KeyValue:
			s.value(s.key(section, node), node.Value())
		case unstable.Table:
			section = s.key("", node)
		case unstable.ArrayTable:
			array := s.key("", node)
			section = fmt.Sprint(array, ".", s.elements[array])
			s.elements[array]++
			s.lines[section] = s.line
		}
	}
	return s.folded
}

func (s *keyScanner) key(name string, node *unstable.Node) string {
	for parts := node.Key(); parts.Next(); {
		if count := s.elements[name]; count > 0 {
			name = fmt.Sprint(name, ".", count-1)
		}
		raw := parts.Node().Raw
		start, end := int(raw.Offset), int(raw.Offset+raw.Length)
		if start > s.seen {
			s.line, s.seen = s.line+bytes.Count(s.folded[s.seen:start], []byte{'\n'}), start
		}
		if lower := bytes.ToLower(s.folded[start:end]); len(lower) == end-start {
			copy(s.folded[start:], lower)
		}
		if name += "." + strings.ToLower(string(parts.Node().Data)); s.lines[name] == 0 {
			s.lines[name] = s.line
		}
	}
	return name
}

func (s *keyScanner) value(name string, node *unstable.Node) {
	if node.Kind != unstable.InlineTable && node.Kind != unstable.Array {
		return
	}
	for i, children := 0, node.Children(); children.Next(); i++ {
		if child := children.Node(); child.Kind == unstable.KeyValue {
			s.value(s.key(name, child), child.Value())
		} else {
			s.value(fmt.Sprint(name, ".", i), child)
		}
	}
}

// line is that of a key or, if it is absent, of the nearest table around it.
func (d *document) line(name string) int {
	for name != "" && d.lines[name] == 0 {
		name = name[:strings.LastIndexByte(name, '.')]
	}
	return max(d.lines[name], 1)
}

func (d *document) resolve(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(d.path), path)
}

// firstFault returns the error to report. It prefers an unknown key, since a misspelt key also
// shows up as a missing one.
func (d *document) firstFault() error {
	fault, earliest := d.fault, 0
	for _, t := range d.tables {
		for _, key := range slices.Sorted(maps.Keys(t.values)) {
			if line := d.line(t.name + "." + key); !slices.Contains(t.known, key) && (earliest == 0 || line < earliest) {
				fault, earliest = fmt.Errorf("%s: unknown key %q; the keys here are %s", t.place(key), key, strings.Join(t.known, ", ")), line
			}
		}
	}
	return fault
}
