// Package static decides how a request for a file is answered. It knows no HTTP
// server: a [Site] turns a [Request] into a [Response], from any [io/fs.FS].
// [Root] is the one for a directory on disk.
//
// GET and HEAD are allowed. A path that ends in a slash names that directory's
// index.html, and a directory's path without the slash is redirected. There are
// no listings: a directory without an index is 403, as is anything that is not
// a regular file. Names that start with a dot are served like any other.
//
// Small files are kept in memory within [Limits], and answering from there
// takes no allocation and no system call. Larger files are streamed.
//
// Any goroutine may call a Site.
package static
