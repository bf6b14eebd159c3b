package slab

import (
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

const hugePage = 2 << 20

func roundUp(n, unit int) int { return (n + unit - 1) / unit * unit }

// reserve maps zeroes, which take memory only once they are written to.
func reserve(size int) ([]byte, error) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d bytes of addresses for the cache: %w", size, err)
	}
	avoidHugePages(memory)
	return memory, nil
}

func unmap(memory []byte) { _ = unix.Munmap(memory) }

func alignToHugePage(memory []byte) []byte {
	return memory[-uintptr(unsafe.Pointer(&memory[0]))%hugePage:]
}

// An element holds no pointers.
type element interface {
	byte | uint16 | bucket | header | links
}

// carve takes n elements from the start of memory, and leaves the rest at the start of a huge page.
func carve[T element](memory *[]byte, n int) []T {
	first := (*T)(unsafe.Pointer(&(*memory)[0]))
	*memory = (*memory)[roundUp(n*int(unsafe.Sizeof(*first)), hugePage):]
	return unsafe.Slice(first, n)
}

func bytesOf[T element](s []T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(&s[0])), len(s)*int(unsafe.Sizeof(s[0])))
}

// release gives the pages from one offset to another back to the kernel. They stay readable.
func release(memory []byte, from, to int) {
	if from = roundUp(from, os.Getpagesize()); from < to {
		_ = unix.Madvise(memory[from:to], giveBack) // this fails for locked memory, which then stays
	}
}
