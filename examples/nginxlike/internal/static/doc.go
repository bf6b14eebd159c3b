// Package static decides how a request for a file is answered. It knows no HTTP
// server: a [Site] turns a [Request] into a [Response], from any [io/fs.FS].
// [Root] is such a file system for a directory of the kernel's, and [Confine] makes
// one of a directory on a volume. No name or link leads out of either.
//
// GET and HEAD are allowed. A path that ends in a slash names that directory's
// index or listing, and a directory's path without the slash is redirected.
// Anything that is not a regular file is 403. Names that start with a dot are
// never listed, and are 404 unless [Options] allows them.
//
// Sites share a [Cache], and answering from there takes no allocation and no
// system call. Files that it does not keep are streamed.
//
// Any goroutine may call a Site.
package static
