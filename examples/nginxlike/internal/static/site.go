package static

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/duet/duet/examples/nginxlike/internal/compress"
)

// coarsestTimestamp is the step of modification times on FAT, the worst in use.
const coarsestTimestamp = 2 * time.Second

// Options says what a [Site] does besides serving files as they are.
type Options struct {
	// Index has the names to look for in a directory, in order.
	Index []string
	// Listings shows the entries of a directory that has no index.
	Listings bool
	// Gzip compresses text for clients that accept it.
	Gzip bool
	// Precompressed sends those clients NAME.gz for NAME, where it exists.
	Precompressed bool
	// Dotfiles serves names that start with a dot. Otherwise only /.well-known is served.
	Dotfiles bool
	// Fallback, if set, is the path that is served in place of one that names no file.
	Fallback string
	// Private files are not found, whatever Dotfiles says.
	Private *PrivateFiles
}

// A Site serves a tree of files.
type Site struct {
	fsys    fs.FS
	options Options
	cache   *Cache
	loads   singleflight.Group
}

// NewSite serves whatever fsys can reach. Its files must be [io.ReaderAt]s.
func NewSite(fsys fs.FS, options Options, cache *Cache) *Site {
	return &Site{fsys: fsys, options: options, cache: cache}
}

// Respond answers a request that arrived at now. The caller has read the clock already, so a cache hit need not.
func (s *Site) Respond(now time.Time, r *Request) Response {
	if string(r.Method) != http.MethodGet && !r.isHead() {
		return s.refuseMethod(r)
	}
	// Ranges are always of the plain file, so that a download can be resumed.
	gzip := (s.options.Gzip || s.options.Precompressed) && len(r.Range) == 0 && compress.Accepted(r.AcceptEncoding)
	return s.respond(now, r, gzip)
}

// refuseMethod answers 405. As in nginx, a POST to a missing file gets 404 instead.
func (s *Site) refuseMethod(r *Request) Response {
	if string(r.Method) == http.MethodPost {
		src, err := s.open(string(r.Path), false)
		if err != nil {
			return refuse(r, err)
		}
		_ = src.Close()
	}
	return StatusPage(http.StatusMethodNotAllowed, Field{"Allow", "GET, HEAD"})
}

func (s *Site) respond(now time.Time, r *Request, gzip bool) Response {
	kept := s.cache.get(s, r.Path, gzip)
	switch {
	case kept == nil || s.cache.clock(now) >= kept.freshUntil.Load():
		return s.respondFromFile(now, r, key{s, string(r.Path), gzip}, kept)
	case kept.plainOnly:
		return s.respond(now, r, false)
	}
	return kept.respond(r)
}

// respondFromFile also renews or drops kept, the key's entry, if there is one.
func (s *Site) respondFromFile(now time.Time, r *Request, k key, kept *entry) Response {
	src, err := s.open(k.path, k.gzip)
	if kept != nil {
		if err == nil && kept.settled && kept.equals(src.representation) {
			_ = src.Close()
			s.cache.renew(kept, now)
			return kept.respond(r)
		}
		s.cache.remove(kept)
	}
	switch {
	case errors.Is(err, errNoGzipForm):
		s.cache.put(&entry{key: k, plainOnly: true}, now)
		return s.respond(now, r, false)
	case errors.Is(err, errNoIndex) && s.options.Listings:
		return s.list(r)
	case err != nil:
		return s.fallBack(now, r, refuse(r, err), err)
	case !s.cache.admits(src.info.Size()):
		return s.stream(r, src)
	}
	defer src.Close()
	// Concurrent requests for one file read it once.
	loaded, err, _ := s.loads.Do(fmt.Sprint(k.gzip, k.path), func() (any, error) { return s.load(now, k, src) })
	if err != nil {
		return refuse(r, err)
	}
	return loaded.(*entry).respond(r)
}

// fallBack serves the fallback in place of a refusal for want of a file, and leaves its path in r.
// No application has a page with a dotted name, and those who ask for one must learn that it is missing.
func (s *Site) fallBack(now time.Time, r *Request, refusal Response, cause error) Response {
	missing := refusal.Status == http.StatusNotFound || errors.Is(cause, errNoIndex)
	if !missing || s.options.Fallback == "" || string(r.Path) == s.options.Fallback || bytes.Contains(r.Path, []byte("/.")) {
		return refusal
	}
	r.Path = []byte(s.options.Fallback)
	return s.Respond(now, r)
}

func (s *Site) load(now time.Time, k key, src source) (*entry, error) {
	// Files count while they are read, or on a slow disk many requests could load theirs all at once.
	s.cache.held.Add(src.info.Size())
	defer s.cache.held.Add(-src.info.Size())
	content := make([]byte, src.info.Size())
	n, err := src.ReadAt(content, 0)
	if err != nil && !errors.Is(err, io.EOF) { // at EOF it is being rewritten: serve what is there, until the next check
		return nil, err
	}
	if content = content[:n]; src.coding == gzipOnTheFly {
		content = compress.Whole(content)
	}
	e := &entry{
		version: newVersion(src.representation), key: k, content: s.cache.keep(content),
		settled: now.Sub(src.info.ModTime()).Abs() > coarsestTimestamp,
	}
	s.cache.put(e, now)
	return e, nil
}

func (e *entry) respond(r *Request) Response {
	response, spans := e.decide(r, int64(e.content.Len()))
	switch {
	case response.Status == http.StatusOK:
		response.Body = e.content
	case len(spans) == 1:
		response.Body = e.content.Slice(int(spans[0].start), int(spans[0].end))
	case len(spans) > 1:
		e.sendParts(&response, memoryFile(e.content), int64(e.content.Len()), spans)
	}
	return response
}
