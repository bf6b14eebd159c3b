package static

import (
	"cmp"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	testLimits = Limits{FileBytes: 100, TotalBytes: 1 << 20, Recheck: time.Second}
	written    = time.Date(2020, 2, 3, 4, 5, 6, 500, time.UTC)
	large      = strings.Repeat("x", 101)
)

func file(content string) *fstest.MapFile {
	return &fstest.MapFile{Data: []byte(content), ModTime: written}
}

func tree() fstest.MapFS {
	return fstest.MapFS{
		"index.html": file("home"), "a.css": file("style"), "B.PNG": file("image"), "empty": file(""), "large": file(large),
		"docs/index.html": file("docs"), "bare/file": file("x"), "odd/index.html/file": file("x"),
		"a b\r\n?%/file": file("x"), `\host/file`: file("x"), "pipe": {Mode: fs.ModeNamedPipe},
	}
}

func newSite(fsys fs.FS, limits Limits) *Site {
	return NewSite(fsys, Options{Index: []string{"index.html"}, Gzip: true, Precompressed: true}, NewCache(limits))
}

func get(path string) *Request { return &Request{Method: []byte("GET"), Path: []byte(path)} }

// with adds fields, each a name and a value.
func with(r *Request, fields ...string) *Request {
	for pair := range slices.Chunk(fields, 2) {
		r.SetField([]byte(pair[0]), []byte(pair[1]))
	}
	return r
}

func (r Response) field(name string) string {
	for _, f := range r.Fields {
		if f.Name == name {
			return f.Value
		}
	}
	return ""
}

func (r Response) text(t *testing.T) string {
	t.Helper()
	content := cmp.Or(r.Stream, io.NopCloser(io.NewSectionReader(r.Body, 0, int64(r.Body.Len()))))
	defer content.Close()
	body, err := io.ReadAll(content)
	require.NoError(t, err)
	if r.Length != UnknownLength {
		require.Len(t, body, int(r.Length))
	}
	return string(body)
}

func TestFiles(t *testing.T) {
	site := newSite(tree(), testLimits)
	for path, want := range map[string]struct{ body, contentType string }{
		"/": {"home", "text/html; charset=utf-8"}, "/docs/": {"docs", "text/html; charset=utf-8"},
		"/a.css": {"style", "text/css; charset=utf-8"}, "/B.PNG": {"image", "image/png"},
		"/empty": {"", "application/octet-stream"}, "/large": {large, "application/octet-stream"},
	} {
		for range 2 { // the second from the cache
			r := site.Respond(time.Now(), get(path))
			assert.Equal(t, http.StatusOK, r.Status, path)
			assert.Equal(t, path == "/large", r.Stream != nil, path)
			assert.Equal(t, want.body, r.text(t), path)
			assert.Equal(t, want.contentType, r.field("Content-Type"), path)
			assert.Equal(t, "Mon, 03 Feb 2020 04:05:06 GMT", r.field("Last-Modified"), path)
		}
	}
}

func TestRefusals(t *testing.T) {
	site := newSite(tree(), testLimits)
	for status, paths := range map[int][]string{
		http.StatusForbidden: {"/bare/", "/odd/", "/pipe"},
		http.StatusNotFound:  {"/absent", "/absent/", "/a.css/", "", "a.css", "/.", "//docs", "/../a.css", "/docs/../a.css", "/a.css\x00", "/\xff"},
	} {
		for _, path := range paths {
			assert.Equal(t, status, site.Respond(time.Now(), get(path)).Status, "%q", path)
		}
	}
	r := site.Respond(time.Now(), &Request{Method: []byte("PUT"), Path: []byte("/a.css")})
	assert.Equal(t, "405 Method Not Allowed\n", r.text(t))
	assert.Equal(t, "GET, HEAD", r.field("Allow"))
}

func TestDirectoriesAreRedirected(t *testing.T) {
	site := newSite(tree(), testLimits)
	for _, c := range []struct{ path, query, location string }{
		{"/docs", "", "/docs/"},
		{"/docs", "a=%20&b", "/docs/?a=%20&b"},
		{"/a b\r\n?%", "\r\nx", "/a%20b%0D%0A%3F%25/?%0D%0Ax"},
		{`/\host`, "", "/%5Chost/"}, // browsers read /\ as //
	} {
		request := get(c.path)
		request.Query = []byte(c.query)
		r := site.Respond(time.Now(), request)
		assert.Equal(t, http.StatusMovedPermanently, r.Status)
		assert.Equal(t, c.location, r.field("Location"))
	}
}

func TestConditionalRequests(t *testing.T) {
	site := newSite(tree(), testLimits)
	for _, path := range []string{"/a.css", "/large"} {
		etag := site.Respond(time.Now(), get(path)).field("ETag")
		for _, c := range []struct {
			tags, since string
			status      int
		}{
			{tags: etag, status: 304},
			{tags: `"a,b" , W/` + etag, status: 304},
			{tags: "*", status: 304},
			{tags: `"other"`, status: 200},
			{tags: `"other"`, since: "Mon, 03 Feb 2020 04:05:06 GMT", status: 200},
			{since: "Mon, 03 Feb 2020 04:05:06 GMT", status: 304},
			{since: "Monday, 03-Feb-20 04:05:06 GMT", status: 304},
			{since: "Mon, 03 Feb 2020 04:05:07 GMT", status: 304},
			{since: "Mon, 03 Feb 2020 04:05:05 GMT", status: 200},
			{since: "tomorrow", status: 200},
		} {
			request := get(path)
			request.IfNoneMatch, request.IfModifiedSince = []byte(c.tags), []byte(c.since)
			r := site.Respond(time.Now(), request)
			assert.Equal(t, c.status, r.Status, "%s %+v", path, c)
			assert.Equal(t, c.status == 304, r.text(t) == "", "%s %+v", path, c)
			assert.Equal(t, etag, r.field("ETag"))
		}
	}
}

// A watchedFS counts what is done to it, and can fail.
type watchedFS struct {
	files              fs.FS
	opens, open, reads int
	err                error
}

type watchedFile struct {
	fs.File
	fsys *watchedFS
}

func (w *watchedFS) Open(name string) (fs.File, error) {
	w.opens++
	f, err := w.files.Open(name)
	if err = cmp.Or(w.err, err); err != nil {
		return nil, err
	}
	w.open++
	return watchedFile{f, w}, nil
}

func (f watchedFile) ReadAt(p []byte, off int64) (int, error) {
	f.fsys.reads++
	return f.File.(io.ReaderAt).ReadAt(p, off)
}

func (f watchedFile) Close() error {
	f.fsys.open--
	return f.File.Close()
}

func TestNoFileIsLeftOpen(t *testing.T) {
	fsys := &watchedFS{files: tree()}
	site := newSite(fsys, Limits{FileBytes: 100, TotalBytes: 1 << 20})
	for _, path := range []string{"/", "/", "/large", "/docs", "/bare/", "/pipe"} {
		site.Respond(time.Now(), get(path)).text(t)
		site.Respond(time.Now(), &Request{Method: []byte("POST"), Path: []byte(path)})
		for _, ranges := range []string{"bytes=1-2", "bytes=0-0,2-2", "bytes=999-"} {
			site.Respond(time.Now(), with(get(path), "Range", ranges)).text(t)
		}
		site.Respond(time.Now(), &Request{Method: []byte("GET"), Path: []byte(path), IfNoneMatch: []byte("*")})
		assert.Zero(t, fsys.open, path)
	}
}

func TestFaultIs500AndStaysOffThePage(t *testing.T) {
	r := newSite(&watchedFS{files: tree(), err: syscall.EMFILE}, testLimits).Respond(time.Now(), get("/a.css"))
	assert.Equal(t, "500 Internal Server Error\n", r.text(t))
	assert.ErrorIs(t, r.Err, syscall.EMFILE)
}

func FuzzRespond(f *testing.F) {
	f.Add("/docs", "a=b", `W/"a", "b"`, "Mon, 03 Feb 2020 04:05:06 GMT")
	f.Add("/a b\r\n?%", "\r\n#", "*", "")
	f.Add("/a.css", "", `,,W/`, "")
	site := newSite(tree(), testLimits)
	f.Fuzz(func(t *testing.T, path, query, tags, since string) {
		r := site.Respond(time.Now(), &Request{
			Method: []byte("GET"), Path: []byte(path), Query: []byte(query), IfNoneMatch: []byte(tags), IfModifiedSince: []byte(since),
		})
		require.Contains(t, []int{200, 301, 304, 403, 404}, r.Status)
		r.text(t)
		if r.Status == http.StatusMovedPermanently {
			require.Regexp(t, `^/[!-~]+$`, r.field("Location"))
			to, err := url.Parse(r.field("Location"))
			require.NoError(t, err)
			require.Empty(t, to.Host)
			require.Equal(t, path+"/", to.Path)
		}
	})
}
