package static

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// maxRanges bounds the parts of a response. A request for more gets the whole file.
const maxRanges = 256

// A span is the bytes from start up to, but without, end.
type span struct{ start, end int64 }

func (s span) length() int64 { return s.end - s.start }

func (s span) of(file io.ReaderAt) io.Reader { return io.NewSectionReader(file, s.start, s.length()) }

func (s span) contentRange(size int64) string {
	return fmt.Sprintf("bytes %d-%d/%d", s.start, s.end-1, size)
}

// parseRanges reads a Range field (RFC 9110 14.2). If it applies but has no spans, it cannot be satisfied.
func parseRanges(field string, size int64) (spans []span, applies bool) {
	unit, set, _ := strings.Cut(field, "=")
	if !strings.EqualFold(unit, "bytes") || set == "" {
		return nil, false
	}
	left := size
	for text := range strings.SplitSeq(set, ",") {
		s, ok := parseSpan(text, size)
		switch {
		case !ok:
			return nil, true
		case s.length() > 0:
			// Overlaps must not make a small file into a large response.
			if left -= s.length(); left < 0 || len(spans) == maxRanges {
				return nil, false
			}
			spans = append(spans, s)
		case s.start == 0: // all of an empty file
			return nil, false
		}
	}
	return spans, true
}

func parseSpan(text string, size int64) (s span, ok bool) {
	first, last, dashed := strings.Cut(text, "-")
	first, last = strings.Trim(first, " \t"), strings.Trim(last, " \t")
	start, startErr := strconv.ParseUint(first, 10, 63)
	end, endErr := strconv.ParseUint(last, 10, 63)
	switch {
	case first == "":
		return span{max(size-int64(end), 0), size}, endErr == nil
	case last == "":
		return span{int64(start), size}, dashed && startErr == nil
	}
	return span{int64(start), min(int64(end), size-1) + 1}, startErr == nil && endErr == nil
}

// partial is the header for spans. That for several is finished by sendParts.
func (v *version) partial(spans []span, size int64) Response {
	if len(spans) == 0 {
		return StatusPage(http.StatusRequestedRangeNotSatisfiable, Field{"Content-Range", fmt.Sprint("bytes */", size)})
	}
	response := Response{Status: http.StatusPartialContent}
	if len(spans) == 1 {
		response.Fields = append(slices.Clip(v.fields), Field{"Content-Range", spans[0].contentRange(size)})
		response.Length = spans[0].length()
	}
	return response
}

// sendParts makes the response a multipart/byteranges (RFC 9110 14.6), which closes the file.
func (v *version) sendParts(response *Response, file content, size int64, spans []span) {
	boundary := rand.Text()
	var pieces []io.Reader
	addText := func(text string) {
		pieces = append(pieces, strings.NewReader(text))
		response.Length += int64(len(text))
	}
	for _, s := range spans {
		addText(fmt.Sprintf("\r\n--%s\r\nContent-Type: %s\r\nContent-Range: %s\r\n\r\n", boundary, v.contentType, s.contentRange(size)))
		pieces = append(pieces, s.of(file))
		response.Length += s.length()
	}
	addText("\r\n--" + boundary + "--\r\n")
	response.Fields = append([]Field{{"Content-Type", "multipart/byteranges; boundary=" + boundary}}, v.validators...)
	response.Stream = readCloser{io.MultiReader(pieces...), file}
}
