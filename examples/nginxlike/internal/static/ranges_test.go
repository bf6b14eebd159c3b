package static

import (
	"io"
	"mime"
	"mime/multipart"
	"net/http"
	"strings"
	"testing"
	"testing/fstest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const digits = "0123456789"

// cachedAndStreamed runs test on a site of each kind.
func cachedAndStreamed(t *testing.T, files fstest.MapFS, test func(*testing.T, *Site)) {
	t.Run("cached", func(t *testing.T) { test(t, newSite(files, Limits{FileBytes: 1 << 20, TotalBytes: 8 << 20})) })
	t.Run("streamed", func(t *testing.T) { test(t, newSite(files, Limits{})) })
}

func TestOneRange(t *testing.T) {
	const refusal = "416 Requested Range Not Satisfiable\n"
	cachedAndStreamed(t, fstest.MapFS{"f": file(digits)}, func(t *testing.T, site *Site) {
		for field, want := range map[string][2]string{
			"bytes=0-0": {"0", "bytes 0-0/10"}, "BYTES=7-": {"789", "bytes 7-9/10"}, "bytes=-2": {"89", "bytes 8-9/10"},
			"bytes=-99": {digits, "bytes 0-9/10"}, "bytes=8-9223372036854775807": {"89", "bytes 8-9/10"}, "bytes=50-, 1-2": {"12", "bytes 1-2/10"},
			"bytes=10-": {refusal, "bytes */10"}, "bytes=5-4": {refusal, "bytes */10"}, "bytes=-0": {refusal, "bytes */10"},
			"bytes=x": {refusal, "bytes */10"}, "bytes=+1-2": {refusal, "bytes */10"}, "bytes=0-99999999999999999999": {refusal, "bytes */10"},
			"lines=1-2": {digits, ""}, "bytes=0-,0-": {digits, ""},
		} {
			r := site.Respond(time.Now(), with(get("/f"), "Range", field))
			assert.Equal(t, want, [2]string{r.text(t), r.field("Content-Range")}, field)
		}
	})
}

func TestSeveralRanges(t *testing.T) {
	cachedAndStreamed(t, fstest.MapFS{"f.png": file(digits)}, func(t *testing.T, site *Site) {
		r := site.Respond(time.Now(), with(get("/f.png"), "Range", "bytes=-2,0-1"))
		_, parameters, err := mime.ParseMediaType(r.field("Content-Type"))
		require.NoError(t, err)
		parts := multipart.NewReader(strings.NewReader(r.text(t)), parameters["boundary"])
		for _, want := range [][2]string{{"89", "bytes 8-9/10"}, {"01", "bytes 0-1/10"}} {
			part, err := parts.NextPart()
			require.NoError(t, err)
			text, err := io.ReadAll(part)
			require.NoError(t, err)
			assert.Equal(t, want, [2]string{string(text), part.Header.Get("Content-Range")})
			assert.Equal(t, "image/png", part.Header.Get("Content-Type"))
		}
		_, err = parts.NextPart()
		assert.Equal(t, io.EOF, err)
	})
}

func TestPreconditions(t *testing.T) {
	const then, earlier = "Mon, 03 Feb 2020 04:05:06 GMT", "Mon, 03 Feb 2020 04:05:05 GMT"
	cachedAndStreamed(t, fstest.MapFS{"f": file(digits)}, func(t *testing.T, site *Site) {
		etag := site.Respond(time.Now(), get("/f")).field("ETag")
		for status, cases := range map[int][][]string{
			http.StatusPartialContent: {
				{"If-Range", etag}, {"If-Range", then}, {"If-Match", etag, "If-Match", `"a"`}, {"If-Match", "*", "If-Unmodified-Since", earlier},
				{"If-Unmodified-Since", then}, {"If-Unmodified-Since", "never"},
			},
			http.StatusOK:                 {{"If-Range", "W/" + etag}, {"If-Range", earlier}, {"If-Range", `"a"`}},
			http.StatusNotModified:        {{"If-None-Match", etag}},
			http.StatusPreconditionFailed: {{"If-Match", "W/" + etag}, {"If-Unmodified-Since", earlier, "If-None-Match", etag}},
		} {
			for _, fields := range cases {
				assert.Equal(t, status, site.Respond(time.Now(), with(with(get("/f"), "Range", "bytes=1-"), fields...)).Status, fields)
			}
		}
	})
}

func FuzzRanges(f *testing.F) {
	f.Add("bytes=0-1, -3,7-", uint16(10))
	f.Add("bytes=0-9223372036854775807", uint16(0))
	f.Fuzz(func(t *testing.T, field string, size uint16) {
		spans, _ := parseRanges(field, int64(size))
		var total int64
		for _, s := range spans {
			require.True(t, 0 <= s.start && s.start < s.end && s.end <= int64(size), s)
			total += s.length()
		}
		require.LessOrEqual(t, total, int64(size))
	})
}
