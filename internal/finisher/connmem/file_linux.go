package connmem

import (
	"errors"
	"fmt"
	"io"
	"math/bits"
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

// fixedSize keeps another holder from shrinking the file under the mapping, which would be a SIGBUS.
const fixedSize = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW | unix.F_SEAL_SEAL

// defaultFileSize leaves most of a small or limited address space to the program.
func defaultFileSize() int {
	size := uint64(256 << 20)
	var info unix.Sysinfo_t
	if bits.UintSize == 64 && unix.Sysinfo(&info) == nil {
		total := uint64(info.Totalram) * uint64(info.Unit) //nolint:unconvert // it is narrower on some systems
		size = min(max(size, 2<<bits.Len64(total)), uint64(maxFileSize))
	}
	var limit unix.Rlimit
	if unix.Getrlimit(unix.RLIMIT_AS, &limit) == nil {
		size = min(size, limit.Cur/16)
	}
	if unix.Getrlimit(unix.RLIMIT_FSIZE, &limit) == nil {
		size = min(size, limit.Cur)
	}
	return 1 << bits.Len64(size) >> 1
}

// newFile settles for less than size if the address space has no room for it.
func newFile(name string, size int) (*file, error) {
	if size < minFileSize {
		return nil, errors.New("the limit on file size or address space leaves less than 1 MiB; raise it (ulimit -f, ulimit -v)")
	}
	fd, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	f := &file{fd: fd, close: onceCloser(fd)}
	if err := f.mapAndSeal(size); err != nil {
		_ = f.close()
		return nil, err
	}
	return f, nil
}

func (f *file) mapAndSeal(size int) (err error) {
	// What cannot be touched is not filled by mlockall.
	for ; ; size /= 2 {
		f.bytes, err = unix.Mmap(f.fd, 0, size, unix.PROT_NONE, unix.MAP_SHARED|unix.MAP_NORESERVE)
		if err == nil {
			break
		}
		if size == minFileSize {
			return os.NewSyscallError("mmap", err)
		}
	}
	runtime.AddCleanup(f, func(mapping []byte) { _ = unix.Munmap(mapping) }, f.bytes)
	// A core dump would fill every hole, and a huge page is more than most users need. Both are only advice.
	_ = unix.Madvise(f.bytes, unix.MADV_DONTDUMP)
	_ = unix.Madvise(f.bytes, unix.MADV_NOHUGEPAGE)
	if err := unix.Ftruncate(f.fd, int64(size)); err != nil {
		return os.NewSyscallError("ftruncate", err)
	}
	if _, err := unix.FcntlInt(uintptr(f.fd), unix.F_ADD_SEALS, fixedSize); err != nil {
		return os.NewSyscallError("seal memory", err)
	}
	return f.allow(0, pageSize)
}

// allow lets the pages of a range be touched.
func (f *file) allow(from, to int) error {
	from &^= os.Getpagesize() - 1
	return os.NewSyscallError("mprotect", unix.Mprotect(f.bytes[from:to], unix.PROT_READ|unix.PROT_WRITE))
}

// release gives whole pages back to the kernel. They read as zero afterwards, unless they are locked.
func (f *file) release(offset, size int) {
	_ = unix.Madvise(f.bytes[offset:offset+size], unix.MADV_REMOVE) // locked pages stay, and are used again
}

func closeDescriptor(fd int) error { return os.NewSyscallError("close", unix.Close(fd)) }

// measure returns a file's size, and how much of that is not holes.
func measure(fd int) (size, resident int64, err error) {
	var stat unix.Stat_t
	if err := unix.Fstat(fd, &stat); err != nil {
		return 0, 0, os.NewSyscallError("fstat", err)
	}
	return stat.Size, stat.Blocks * 512, nil
}

// Check returns an error unless a descriptor is ordinary memory of a fixed size. Neither it nor a read of that can block.
func Check(fd int) error {
	var system unix.Statfs_t
	// The seals come first: only memory has them, and asking any other file system could block.
	seals, err := unix.FcntlInt(uintptr(fd), unix.F_GET_SEALS, 0)
	if err != nil || seals&fixedSize != fixedSize || unix.Fstatfs(fd, &system) != nil || system.Type != unix.TMPFS_MAGIC {
		return fmt.Errorf("descriptor %d is not sealed memory", fd)
	}
	return nil
}

// openSource duplicates a descriptor.
func openSource(fd int) (_ *source, err error) {
	if err := Check(fd); err != nil {
		return nil, err
	}
	s := new(source)
	s.size, s.resident, err = measure(fd)
	if err != nil {
		return nil, err
	}
	s.fd, err = unix.FcntlInt(uintptr(fd), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		return nil, os.NewSyscallError("dup", err)
	}
	return s, nil
}

// read fills dst from an offset.
func (s *source) read(dst []byte, offset int64) error {
	for len(dst) > 0 {
		n, err := unix.Pread(s.fd, dst, offset)
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil:
			return os.NewSyscallError("pread", err)
		case n == 0:
			return io.ErrUnexpectedEOF
		default:
			dst, offset = dst[n:], offset+int64(n)
		}
	}
	return nil
}

// skipHole returns the first offset from one on that is not in a hole, or the size if there is none.
func (s *source) skipHole(offset int64) int64 {
	next, err := unix.Seek(s.fd, offset, unix.SEEK_DATA)
	switch {
	case errors.Is(err, unix.ENXIO):
		return s.size
	case err != nil:
		return offset
	}
	return max(next, offset)
}
