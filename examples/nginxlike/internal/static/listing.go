package static

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"html"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode"

	"github.com/duet/duet/libos"
)

const (
	// maxListed bounds the entries that a listing reads.
	maxListed = 10_000
	// maxLargeListings bounds the pages above trackedBytes that are being sent. Each slow client holds
	// a copy of its own.
	maxLargeListings = 64
)

// list shows a directory: its directories first, and nothing that starts with a dot.
func (s *Site) list(r *Request) Response {
	entries, err := readEntries(s.fsys, directoryOf(string(r.Path)), maxListed+1)
	if err != nil {
		return refuse(r, err)
	}
	cut := len(entries) > maxListed
	entries = slices.DeleteFunc(entries[:min(len(entries), maxListed)], func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), ".") })
	slices.SortFunc(entries, func(a, b fs.DirEntry) int {
		return cmp.Or(strings.Compare(slashOf(b), slashOf(a)), strings.Compare(a.Name(), b.Name()))
	})
	page := fmt.Appendf(nil, "<!doctype html>\n<title>Index of %[1]s</title>\n<h1>Index of %[1]s</h1>\n<ul>\n", asText(string(r.Path)))
	page = append(page, "<li><a href=\"../\">../</a>\n"...)
	for _, e := range entries {
		// QueryEscape leaves no colon that could make a name a scheme.
		link := strings.ReplaceAll(url.QueryEscape(e.Name()), "+", "%20")
		page = fmt.Appendf(page, "<li><a href=\"%s%s\">%s%[2]s</a>\n", link, slashOf(e), asText(e.Name()))
	}
	if page = append(page, "</ul>\n"...); cut {
		page = fmt.Appendf(page, "<p>The directory has more than %d entries. The rest are not shown.\n", maxListed)
	}
	return s.cache.sendListing(page)
}

func (c *Cache) sendListing(page []byte) Response {
	response := Response{Status: http.StatusOK, Fields: []Field{{"Content-Type", "text/html; charset=utf-8"}}, Length: int64(len(page))}
	if len(page) <= trackedBytes {
		response.Body = libos.NewBlob(page)
		return response
	}
	select {
	case c.listings <- struct{}{}:
		response.Stream = readCloser{bytes.NewReader(page), permit(c.listings)}
		return response
	default:
		return StatusPage(http.StatusServiceUnavailable, Field{"Retry-After", "1"})
	}
}

// A permit is a unit of a semaphore, which Close gives back.
type permit chan struct{}

func (p permit) Close() error {
	<-p
	return nil
}

func readEntries(fsys fs.FS, name string, limit int) (entries []fs.DirEntry, err error) {
	file, err := fsys.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	dir, ok := file.(fs.ReadDirFile)
	if !ok {
		return nil, fs.ErrPermission
	}
	for err == nil && len(entries) < limit {
		var more []fs.DirEntry
		more, err = dir.ReadDir(limit - len(entries))
		entries = append(entries, more...)
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return entries, err
}

func slashOf(e fs.DirEntry) string {
	if e.IsDir() {
		return "/"
	}
	return ""
}

// asText keeps a name from being markup, and from reordering the text around it.
func asText(name string) string {
	return html.EscapeString(strings.Map(func(r rune) rune {
		if unicode.In(r, unicode.Cc, unicode.Bidi_Control) {
			return unicode.ReplacementChar
		}
		return r
	}, name))
}
