package config

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

const maxDuration = 365 * 24 * time.Hour

// A table gives out its values by type, and notes the first mistake in its document.
// A method that takes a pointer leaves the default there if the key is absent.
type table struct {
	doc    *document
	name   string
	values map[string]any
	known  []string // the keys that were asked for
}

func (d *document) newTable(name string, values map[string]any) *table {
	t := &table{doc: d, name: name, values: values}
	d.tables = append(d.tables, t)
	return t
}

func (t *table) place(key string) string {
	return t.doc.path + ":" + strconv.Itoa(t.doc.line(t.name+"."+key))
}

func (t *table) fail(key, format string, args ...any) {
	if t.doc.fault == nil {
		t.doc.fault = fmt.Errorf("%s: %s", t.place(key), fmt.Sprintf(format, args...))
	}
}

func (t *table) failType(key, wanted string) {
	t.fail(key, "%s cannot be %q; write %s", key, fmt.Sprint(t.values[key]), wanted)
}

func (t *table) lookup(key string) (value any, present bool) {
	t.known = append(t.known, key)
	value, present = t.values[key]
	return value, present
}

func typed[T any](t *table, key, wanted string) (T, bool) {
	value, present := t.lookup(key)
	result, fits := value.(T)
	if present && !fits {
		t.failType(key, wanted)
	}
	return result, fits
}

func (t *table) text(key string) string {
	text, _ := typed[string](t, key, "text in quotes")
	return text
}

func (t *table) flag(key string, into *bool) {
	if flag, ok := typed[bool](t, key, "true or false, without quotes"); ok {
		*into = flag
	}
}

func (t *table) count(key string, into *int) {
	value, present := t.lookup(key)
	if !present {
		return
	}
	n, err := strconv.ParseInt(fmt.Sprint(value), 10, 32)
	if err != nil || n < 1 {
		t.failType(key, "a whole number from 1 up")
		return
	}
	*into = int(n)
}

func (t *table) size(key string, into *int64, least, most uint64) {
	value, present := t.lookup(key)
	if !present {
		return
	}
	// The library would read the decimal comma of "1,5 MiB" as nothing.
	text := fmt.Sprint(value)
	n, err := humanize.ParseBytes(text)
	if err != nil || strings.Contains(text, ",") || n < least || n > most {
		t.failType(key, fmt.Sprintf(`a size such as "64 KiB", from %s to %s`, humanize.IBytes(least), humanize.IBytes(most)))
		return
	}
	*into = int64(n)
}

func (t *table) duration(key string, into *time.Duration, least time.Duration) {
	value, present := t.lookup(key)
	if !present {
		return
	}
	d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(fmt.Sprint(value), " ", "")))
	if err != nil || d < least || d > maxDuration {
		t.failType(key, fmt.Sprintf(`a time such as "30s" or "5m", from %v to a year`, least))
		return
	}
	*into = d
}

// elements takes a lone value for a list of one. It returns nil if the key is absent.
func elements[T any](t *table, key, wanted string) []T {
	value, present := t.lookup(key)
	if !present {
		return nil
	}
	values, isList := value.([]any)
	if !isList {
		values = []any{value}
	}
	results := []T{}
	for _, value := range values {
		if result, fits := value.(T); fits {
			results = append(results, result)
		} else {
			t.failType(key, wanted)
		}
	}
	return results
}

func (t *table) list(key string) []string {
	wanted := `text in quotes, or a list such as ["a", "b"]`
	if strings.HasPrefix(key, "listen") {
		wanted = `an address in quotes, such as ":80"`
	}
	texts := elements[string](t, key, wanted)
	for i := range texts {
		texts[i] = strings.TrimSpace(texts[i])
	}
	return texts
}

func (t *table) table(key string) *table {
	values, _ := typed[map[string]any](t, key, "["+key+"] on a line of its own")
	return t.doc.newTable(t.name+"."+key, values)
}

func (t *table) tables(key string) (tables []*table) {
	_, lone := t.values[key].(map[string]any)
	for i, values := range elements[map[string]any](t, key, "it as a table, under a heading in double brackets") {
		name := t.name + "." + key
		if !lone {
			name = fmt.Sprint(name, ".", i)
		}
		tables = append(tables, t.doc.newTable(name, values))
	}
	return tables
}
