// Package preload is linked into every program that `duet go` builds, and is initialised first.
// It connects the hooks in the standard library, which package hooks lists, to packages sockets and files.
// It links only into such a program.
//
// This package is part of Duet's implementation. Its API may change in any release.
package preload
