package slab

import "golang.org/x/sys/unix"

const giveBack = unix.MADV_DONTNEED

// These fail on a kernel without transparent huge pages, which only makes reads slower.

func avoidHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_NOHUGEPAGE) }

// useHugePages also converts the first one at once, which needs Linux 6.1.
func useHugePages(memory []byte) {
	_ = unix.Madvise(memory, unix.MADV_HUGEPAGE)
	_ = unix.Madvise(memory[:min(len(memory), hugePage)], unix.MADV_COLLAPSE)
}
