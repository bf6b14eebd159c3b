package static

import (
	"bytes"
	"cmp"
	"fmt"
	"io/fs"
	"mime"
	"net/http"
	"os"
	"path"
)

// A version is a file's state at one time, and the header that describes it.
type version struct {
	info               fs.FileInfo
	etag, lastModified string
	fields             []Field
	validators         []Field // those of fields that a 304 repeats
}

func newVersion(name string, info fs.FileInfo) version {
	v := version{
		info:         info,
		etag:         fmt.Sprintf(`"%x-%x"`, info.ModTime().UnixNano(), info.Size()),
		lastModified: info.ModTime().UTC().Format(http.TimeFormat),
	}
	v.fields = []Field{
		{"Content-Type", cmp.Or(mime.TypeByExtension(path.Ext(name)), "application/octet-stream")},
		{"Last-Modified", v.lastModified},
		{"ETag", v.etag},
	}
	v.validators = v.fields[1:]
	return v
}

// describes reports whether the file still is as it was.
func (v *version) describes(info fs.FileInfo) bool {
	// SameFile knows only the host's files, and denies that any other is even itself.
	replaced := os.SameFile(info, info) && !os.SameFile(info, v.info)
	return !replaced && info.Size() == v.info.Size() && info.ModTime().Equal(v.info.ModTime())
}

// respond answers with body, which is nil if the content is to be streamed.
func (v *version) respond(r Request, body []byte, length int64) Response {
	if v.isHeldBy(r) {
		return Response{Status: http.StatusNotModified, Fields: v.validators}
	}
	return Response{Status: http.StatusOK, Fields: v.fields, Length: length, Body: body}
}

// isHeldBy reports whether the client has this version already (RFC 9110 13.2.2, steps 3 and 4).
func (v *version) isHeldBy(r Request) bool {
	switch {
	case len(r.IfNoneMatch) > 0:
		return listsTag(r.IfNoneMatch, v.etag)
	case len(r.IfModifiedSince) == 0:
		return false
	case string(r.IfModifiedSince) == v.lastModified:
		return true
	}
	since, err := http.ParseTime(string(r.IfModifiedSince))
	return err == nil && v.info.ModTime().Unix() <= since.Unix()
}

// listsTag compares weakly. Our tags have no commas, so it may split at every one.
func listsTag(list []byte, etag string) bool {
	if string(list) == "*" {
		return true
	}
	for len(list) > 0 {
		var tag []byte
		tag, list, _ = bytes.Cut(list, []byte{','})
		if string(bytes.TrimPrefix(bytes.Trim(tag, " \t"), []byte("W/"))) == etag {
			return true
		}
	}
	return false
}
