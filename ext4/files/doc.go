// Package files answers Linux's system calls on the files of ext4 volumes. It runs in programs that
// `duet go` has built, whose standard library calls it. docs/unmodified-files.md lists the calls.
//
// This package is part of Duet's implementation. Its API may change in any release.
//
// [Mount] reads DUET_MOUNT. [Syscall] then serves every call that takes a path, and passes it on to the kernel unless
// package mounts finds that it leads to a volume. A file that is opened there gets a descriptor that the kernel does not know.
//
// Any goroutine may call any function. A caller's buffers may lie on its goroutine's stack; see package hooked.
// So a volume, which may hand a buffer to another goroutine, is given a copy of such a buffer and of every path.
package files
