package shm

import (
	"errors"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/finisher/connmem"
)

var errWrongSize = errors.New("the peer's memory has the wrong size")

// mapSealed refuses memory that its maker could take away, since a read of that would crash the process.
func mapSealed(fd, size int) ([]byte, error) {
	if err := connmem.Check(fd); err != nil {
		return nil, err
	}
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil || stat.Size != int64(size) {
		return nil, errWrongSize
	}
	mapping, err := syscall.Mmap(fd, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err == nil {
		_ = unix.Madvise(mapping, unix.MADV_NOHUGEPAGE) // only advice: most connections need three pages
	}
	return mapping, err
}

func freePages(pages []byte) { _ = unix.Madvise(pages, unix.MADV_REMOVE) }
