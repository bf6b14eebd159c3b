package store

import (
	"os"

	"golang.org/x/sys/unix"
)

var pageSize = os.Getpagesize()

func roundToPage(n int) int { return (n + pageSize - 1) &^ (pageSize - 1) }

// mapMemory returns memory that costs nothing until it is touched.
func mapMemory(size int) ([]byte, error) {
	b, err := unix.Mmap(-1, 0, roundToPage(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil, ErrNoMemory
	}
	keepPagesSmall(b)
	return b, nil
}

func unmap(segments [][]byte) {
	for _, b := range segments {
		if unix.Munmap(b) != nil { // unmapping can split a mapping in two, which the kernel may refuse
			releasePages(b)
		}
	}
}

func releasePages(b []byte) {
	if len(b) > 0 {
		_ = unix.Madvise(b, unix.MADV_DONTNEED) // only advice
	}
}
