package static

import (
	"errors"
	"io"
	"io/fs"
	"net/http"
	"time"
)

// coarsestTimestamp is the step of modification times on FAT, the worst in use.
const coarsestTimestamp = 2 * time.Second

// A Site serves a tree of files.
type Site struct {
	fsys   fs.FS
	limits Limits
	epoch  time.Time
	cache  cache
}

// NewSite serves whatever fsys can reach.
func NewSite(fsys fs.FS, limits Limits) *Site {
	return &Site{
		fsys: fsys, limits: limits, epoch: time.Now(),
		cache: cache{capacity: limits.TotalBytes, entries: map[string]*entry{}},
	}
}

// Respond answers a request that arrived at now, which servers know already.
func (s *Site) Respond(now time.Time, r Request) Response {
	if string(r.Method) != http.MethodGet && string(r.Method) != http.MethodHead {
		return StatusPage(http.StatusMethodNotAllowed, Field{"Allow", "GET, HEAD"})
	}
	kept := s.cache.get(r.Path)
	if kept != nil && s.clock(now) < kept.freshUntil.Load() {
		return kept.respond(r)
	}
	return s.respondFromFile(now, r, kept)
}

// clock is monotonic, and fits an atomic.
func (s *Site) clock(t time.Time) int64 { return int64(t.Sub(s.epoch)) }

// respondFromFile also renews or drops kept, the path's entry, if there is one.
func (s *Site) respondFromFile(now time.Time, r Request, kept *entry) Response {
	freshUntil := s.clock(now.Add(s.limits.Recheck))
	file, err := open(s.fsys, string(r.Path))
	if kept != nil {
		if err == nil && kept.settled && kept.describes(file.info) {
			_ = file.Close()
			kept.freshUntil.Store(freshUntil)
			return kept.respond(r)
		}
		s.cache.remove(kept)
	}
	if err != nil {
		return refuse(r, err)
	}
	if file.info.Size() > s.limits.FileBytes {
		return stream(r, file)
	}
	defer file.Close()
	e, err := read(file)
	if err != nil {
		return refuse(r, err)
	}
	e.path, e.settled = string(r.Path), now.Sub(file.info.ModTime()).Abs() > coarsestTimestamp
	e.freshUntil.Store(freshUntil)
	s.cache.put(e)
	return e.respond(r)
}

func read(file openFile) (*entry, error) {
	content := make([]byte, file.info.Size())
	n, err := io.ReadFull(file, content)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = nil // it is being rewritten: serve what is there, until the next check
	}
	if err != nil {
		return nil, err
	}
	return &entry{version: newVersion(file.name, file.info), content: content[:n]}, nil
}

func stream(r Request, file openFile) Response {
	v := newVersion(file.name, file.info)
	response := v.respond(r, nil, file.info.Size())
	if response.Status != http.StatusOK || string(r.Method) == http.MethodHead {
		_ = file.Close()
		return response
	}
	// A file that grows must not overrun the length that was announced.
	response.Stream = struct {
		io.Reader
		io.Closer
	}{io.LimitReader(file, response.Length), file}
	return response
}
