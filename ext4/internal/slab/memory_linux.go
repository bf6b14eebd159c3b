package slab

import "golang.org/x/sys/unix"

const giveBack = unix.MADV_DONTNEED

// These fail on a kernel without transparent huge pages, where they are needless.
func avoidHugePages(memory []byte)  { _ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) }
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
