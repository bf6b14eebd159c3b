package static

import (
	"bytes"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"slices"
	"strings"
)

// A coding is how a response's bytes come from its file's.
type coding uint8

const (
	identity coding = iota
	fromGzipFile
	gzipOnTheFly
)

// A representation is a file's state at one time, and the coding in which it is sent (RFC 9110 3.2).
type representation struct {
	info        fs.FileInfo
	contentType string
	coding      coding
	varies      bool // with Accept-Encoding
}

func (f representation) equals(g representation) bool {
	return IsUnchanged(f.info, g.info) && generationOf(f.info) == generationOf(g.info) &&
		f.contentType == g.contentType && f.coding == g.coding && f.varies == g.varies
}

// A VolumeInfo describes a file on a volume. Another version of the volume may
// have other contents under the same name, size and time, so each has a Generation of its own.
type VolumeInfo struct {
	fs.FileInfo
	Generation uint64
}

func generationOf(info fs.FileInfo) uint64 {
	onVolume, _ := info.(VolumeInfo)
	return onVolume.Generation
}

// IsUnchanged reports whether two descriptions show the same file, with no write between them.
func IsUnchanged(before, now fs.FileInfo) bool {
	// SameFile knows only the kernel's files, and denies that any other is even itself.
	// A file that is deleted and made again can get the same inode, size and modification time.
	replaced := os.SameFile(now, now) && (!os.SameFile(before, now) || changeTime(before) != changeTime(now))
	return !replaced && before.Size() == now.Size() && before.ModTime().Equal(now.ModTime())
}

// A version is a representation and the header that describes it.
type version struct {
	representation
	etag, lastModified string
	fields             []Field
	validators         []Field // those of fields that a 304 repeats
}

func newVersion(f representation) version {
	v := version{
		representation: f,
		etag:           fmt.Sprintf(`"%x-%x"`, uint64(f.info.ModTime().UnixNano()), f.info.Size()),
		lastModified:   f.info.ModTime().UTC().Format(http.TimeFormat),
	}
	if f.coding == gzipOnTheFly {
		v.etag = "W/" + v.etag // another release may compress to other bytes
	}
	v.fields = []Field{{"Content-Type", f.contentType}, {"Accept-Ranges", "bytes"}, {"Last-Modified", v.lastModified}, {"ETag", v.etag}}
	if f.coding != identity {
		v.fields[1] = Field{"Content-Encoding", "gzip"}
	}
	if f.varies {
		v.fields = append(v.fields, Field{"Vary", "Accept-Encoding"})
	}
	v.fields = slices.Clip(v.fields)
	v.validators = v.fields[2:]
	return v
}

// decide follows RFC 9110 13.2.2. It leaves the content of a 200, and the spans of a 206, to the caller.
func (v *version) decide(r *Request, size int64) (Response, []span) {
	switch {
	case !v.meetsPreconditions(r):
		return StatusPage(http.StatusPreconditionFailed), nil
	case v.isNotModifiedFor(r):
		return Response{Status: http.StatusNotModified, Fields: v.validators}, nil
	case len(r.Range) > 0 && v.matchesIfRange(r):
		if spans, applies := parseRanges(string(r.Range), size); applies {
			return v.partial(spans, size), spans
		}
	}
	return Response{Status: http.StatusOK, Fields: v.fields, Length: size}, nil
}

func (v *version) meetsPreconditions(r *Request) bool {
	switch {
	case len(r.IfMatch) > 0:
		return string(r.IfMatch) == "*" || v.coding != gzipOnTheFly && listsTag(r.IfMatch, v.etag, "")
	case len(r.IfUnmodifiedSince) == 0:
		return true
	}
	since, err := http.ParseTime(string(r.IfUnmodifiedSince))
	return err != nil || v.info.ModTime().Unix() <= since.Unix()
}

// isNotModifiedFor reports whether the client has this version already.
func (v *version) isNotModifiedFor(r *Request) bool {
	switch {
	case len(r.IfNoneMatch) > 0:
		return string(r.IfNoneMatch) == "*" || listsTag(r.IfNoneMatch, v.etag, "W/")
	case len(r.IfModifiedSince) == 0:
		return false
	case string(r.IfModifiedSince) == v.lastModified:
		return true
	}
	since, err := http.ParseTime(string(r.IfModifiedSince))
	return err == nil && v.info.ModTime().Unix() <= since.Unix()
}

// matchesIfRange reports whether the part that the client has is of this version.
func (v *version) matchesIfRange(r *Request) bool {
	if len(r.IfRange) == 0 || string(r.IfRange) == v.etag {
		return true
	}
	date, err := http.ParseTime(string(r.IfRange))
	return err == nil && date.Unix() == v.info.ModTime().Unix()
}

// listsTag compares tags without the ignored prefix. Ours have no commas, so it may split at every one.
func listsTag(list []byte, etag, ignored string) bool {
	for len(list) > 0 {
		var tag []byte
		tag, list, _ = bytes.Cut(list, []byte{','})
		if string(bytes.TrimPrefix(bytes.Trim(tag, " \t"), []byte(ignored))) == strings.TrimPrefix(etag, ignored) {
			return true
		}
	}
	return false
}
