package static

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var prose = strings.Repeat("the same words again ", 5000)

func getGzip(path string) *Request { return with(get(path), "Accept-Encoding", "gzip") }

func TestTextIsCompressedForThoseWhoAsk(t *testing.T) {
	files := fstest.MapFS{"a.txt": file(prose), "a.png": file(prose), "short.txt": file("short")}
	cachedAndStreamed(t, files, func(t *testing.T, site *Site) {
		r, plain := site.Respond(time.Now(), getGzip("/a.txt")), site.Respond(time.Now(), get("/a.txt"))
		unzipped, err := gzip.NewReader(strings.NewReader(r.text(t)))
		require.NoError(t, err)
		text, err := io.ReadAll(unzipped)
		require.NoError(t, err)
		assert.Equal(t, prose, string(text))
		assert.Equal(t, prose, plain.text(t))
		assert.Equal(t, "gzip", r.field("Content-Encoding"))
		assert.Equal(t, "W/"+plain.field("ETag"), r.field("ETag"))
		assert.Equal(t, []string{"Accept-Encoding", "Accept-Encoding"}, []string{r.field("Vary"), plain.field("Vary")})
		assert.Equal(t, http.StatusNotModified, site.Respond(time.Now(), with(getGzip("/a.txt"), "If-None-Match", r.field("ETag"))).Status)

		assert.Equal(t, prose, site.Respond(time.Now(), getGzip("/a.png")).text(t))
		assert.Equal(t, "short", site.Respond(time.Now(), getGzip("/short.txt")).text(t))
		assert.Equal(t, "the", site.Respond(time.Now(), with(getGzip("/a.txt"), "Range", "bytes=0-2")).text(t))
		assert.Empty(t, site.cache.compressors)
	})
}

func TestPrecompressedFileComesAndGoes(t *testing.T) {
	files := fstest.MapFS{"a.png": file("plain")}
	cachedAndStreamed(t, files, func(t *testing.T, site *Site) {
		assert.Equal(t, "plain", site.Respond(time.Now(), getGzip("/a.png")).text(t))
		files["a.png.gz"] = file("packed")
		r := site.Respond(time.Now(), getGzip("/a.png"))
		assert.Equal(t, []string{"packed", "gzip", "image/png"}, []string{r.text(t), r.field("Content-Encoding"), r.field("Content-Type")})
		assert.Equal(t, "Accept-Encoding", site.Respond(time.Now(), get("/a.png")).field("Vary"))
		delete(files, "a.png.gz")
		assert.Equal(t, "plain", site.Respond(time.Now(), getGzip("/a.png")).text(t))
	})
}

func TestCrowdBeyondTheCompressorsGetsPlainText(t *testing.T) {
	site := newSite(fstest.MapFS{"a.txt": file(prose)}, Limits{})
	for range maxCompressors {
		require.Equal(t, "gzip", site.Respond(time.Now(), getGzip("/a.txt")).field("Content-Encoding"))
	}
	r := site.Respond(time.Now(), getGzip("/a.txt"))
	assert.Empty(t, r.field("Content-Encoding"))
	assert.Equal(t, prose, r.text(t))
}
