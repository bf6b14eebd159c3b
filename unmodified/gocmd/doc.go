// Package gocmd is `duet go`: it runs the go command so that the programs it builds use Duet.
//
// [Run] starts the go command with the flag -toolexec, which makes it call [RunTool] in place of
// each compiler, assembler and linker. The go command sees only the program's own packages and
// modules, so their versions, vendoring and workspaces are as they would be without Duet. RunTool
// changes three things:
//
//   - It edits a few packages of the standard library on their way to the compiler, and gives
//     each main package an import of package preload.
//   - Before the linker runs, it builds preload from Duet's own source with a second go command,
//     and adds those archives to the link. Modules that Duet uses get private import paths, so
//     the program may use other versions of them.
//   - It adds digests of the edits and of Duet's source to the tools' versions, which are part of
//     every key in Go's build cache.
//
// On Unix, both functions replace the calling process when they succeed.
//
// This package is part of Duet's implementation. Its API may change in any release.
package gocmd
