package static

import (
	"cmp"
	"mime"
	"path"
	"strings"
)

// webTypes are the media types that a site needs even on a machine with no mime.types file.
var webTypes = map[string]string{
	".gz": "application/gzip", ".ico": "image/x-icon", ".map": "application/json", ".md": "text/markdown; charset=utf-8",
	".mp3": "audio/mpeg", ".mp4": "video/mp4", ".otf": "font/otf", ".ttf": "font/ttf", ".txt": "text/plain; charset=utf-8",
	".webm": "video/webm", ".webmanifest": "application/manifest+json", ".woff": "font/woff", ".woff2": "font/woff2",
}

func typeOf(name string) string {
	extension := strings.ToLower(path.Ext(name))
	return cmp.Or(webTypes[extension], mime.TypeByExtension(extension), "application/octet-stream")
}
