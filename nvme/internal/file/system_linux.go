package file

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
)

const canErase = true

func bypassCache(fd int) error {
	_, err := unix.FcntlInt(uintptr(fd), unix.F_SETFL, unix.O_DIRECT)
	return err
}

// leastBlockSize is the alignment that I/O on fd needs.
func leastBlockSize(fd int) int {
	var stat unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_DIOALIGN, &stat)
	if stat.Mode&unix.S_IFMT == unix.S_IFBLK {
		if size, err := unix.IoctlGetUint32(fd, unix.BLKSSZGET); err == nil {
			return int(size)
		}
	}
	if flags, _ := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0); flags&unix.O_DIRECT == 0 {
		return 512
	}
	if stat.Mask&unix.STATX_DIOALIGN != 0 {
		return max(512, int(stat.Dio_offset_align))
	}
	// Before Linux 6.1 only a try tells.
	page, err := unix.Mmap(-1, 0, 4096, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return 4096
	}
	defer func() { _ = unix.Munmap(page) }()
	if _, err := unix.Pread(fd, page[:512], 0); err != nil {
		return 4096
	}
	return 512
}

// lockBytes takes the kind of lock that QEMU takes and looks for, which flock does not see.
func lockBytes(f *os.File, exclusive bool) error {
	lock := unix.Flock_t{Type: unix.F_RDLCK}
	if exclusive {
		lock.Type = unix.F_WRLCK
	}
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &lock)
}

func unlockBytes(f *os.File) {
	_ = unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_UNLCK})
}

// refuseLoopBacking refuses an image behind a loop device. Whether that is
// mounted in some namespace takes privilege to tell, and its cache would go stale anyway.
func refuseLoopBacking(image fs.FileInfo) error {
	attributes, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, attribute := range attributes {
		path, _ := os.ReadFile(attribute)
		if backing, err := os.Stat(strings.TrimSuffix(string(path), "\n")); err == nil && os.SameFile(backing, image) {
			loop := "/dev/" + filepath.Base(filepath.Dir(filepath.Dir(attribute)))
			return fmt.Errorf("the kernel uses it as %s: %w; unmount that, and detach it with losetup -d", loop, unix.EBUSY)
		}
	}
	return nil
}

func eraseMode(op block.Op) uint32 {
	if op == block.Discard {
		return unix.FALLOC_FL_PUNCH_HOLE | unix.FALLOC_FL_KEEP_SIZE
	}
	return unix.FALLOC_FL_ZERO_RANGE | unix.FALLOC_FL_KEEP_SIZE
}

func erase(fd int, c *block.Command) error {
	return unix.Fallocate(fd, eraseMode(c.Op), c.Offset, c.Length)
}

func flush(f *os.File) error { return unix.Fdatasync(int(f.Fd())) }

// preferHugePages makes the buffer of a long command a few pieces of physical memory, which the kernel and the disk handle faster than many.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) } // only advice
