//go:build unix

package capture

import "golang.org/x/sys/unix"

// reserve takes memory from outside Go's heap if it can, so that only the pages
// that frames reach are resident, and only until free. In the heap all would be
// cleared, would count twice towards the collector's goal, and would stay long after.
func reserve(size int) (memory []byte, free func()) {
	memory, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return make([]byte, size), func() {}
	}
	return memory, func() { _ = unix.Munmap(memory) }
}
