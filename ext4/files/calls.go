//go:build linux && (amd64 || arm64)

package files

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

const (
	p1, p2, p3, p4, p5 = hooked.Pointer1, hooked.Pointer2, hooked.Pointer3, hooked.Pointer4, hooked.Pointer5

	onFile = hooked.Descriptor1
	onPath = hooked.Always | p1
	// atPath is for a call that starts with a directory and a path.
	atPath = hooked.Always | p2
)

// Calls lists the system calls that [Syscall] serves. The kernel answers any other on a volume's file with EBADF.
func Calls() map[uintptr]hooked.CallFlags {
	calls := map[uintptr]hooked.CallFlags{
		unix.SYS_OPENAT:     atPath,
		unix.SYS_OPENAT2:    atPath | p3,
		unix.SYS_NEWFSTATAT: atPath | p3,
		unix.SYS_STATX:      atPath | p5,
		unix.SYS_FACCESSAT:  atPath,
		unix.SYS_FACCESSAT2: atPath,
		unix.SYS_READLINKAT: atPath | p3,
		unix.SYS_FCHMODAT:   atPath,
		unix.SYS_FCHMODAT2:  atPath,
		unix.SYS_FCHOWNAT:   atPath,
		unix.SYS_UTIMENSAT:  atPath | p3,
		unix.SYS_MKDIRAT:    atPath,
		unix.SYS_MKNODAT:    atPath,
		unix.SYS_UNLINKAT:   atPath,
		unix.SYS_LINKAT:     atPath | p4,
		unix.SYS_RENAMEAT:   atPath | p4,
		unix.SYS_RENAMEAT2:  atPath | p4,
		unix.SYS_SYMLINKAT:  onPath | p3,

		unix.SYS_CHDIR:        onPath,
		unix.SYS_TRUNCATE:     onPath,
		unix.SYS_STATFS:       onPath | p2,
		unix.SYS_GETXATTR:     onPath | p2 | p3,
		unix.SYS_LGETXATTR:    onPath | p2 | p3,
		unix.SYS_SETXATTR:     onPath | p2 | p3,
		unix.SYS_LSETXATTR:    onPath | p2 | p3,
		unix.SYS_LISTXATTR:    onPath | p2,
		unix.SYS_LLISTXATTR:   onPath | p2,
		unix.SYS_REMOVEXATTR:  onPath | p2,
		unix.SYS_LREMOVEXATTR: onPath | p2,

		// These are refused on a volume.
		unix.SYS_CHROOT:            onPath,
		unix.SYS_BIND:              hooked.Always | p2,
		unix.SYS_INOTIFY_ADD_WATCH: hooked.Always | p2,
		unix.SYS_MMAP:              hooked.Always,

		unix.SYS_GETCWD: hooked.Always | p1,
		unix.SYS_FCHDIR: hooked.Always,
		unix.SYS_SYNC:   hooked.Always,

		unix.SYS_CLOSE:           onFile,
		unix.SYS_READ:            onFile | p2,
		unix.SYS_PREAD64:         onFile | p2,
		unix.SYS_READV:           onFile | p2,
		unix.SYS_PREADV:          onFile | p2,
		unix.SYS_PREADV2:         onFile | p2,
		unix.SYS_WRITE:           onFile | p2,
		unix.SYS_PWRITE64:        onFile | p2,
		unix.SYS_WRITEV:          onFile | p2,
		unix.SYS_PWRITEV:         onFile | p2,
		unix.SYS_PWRITEV2:        onFile | p2,
		unix.SYS_LSEEK:           onFile,
		unix.SYS_GETDENTS64:      onFile | p2,
		unix.SYS_FSYNC:           onFile,
		unix.SYS_FDATASYNC:       onFile,
		unix.SYS_SYNCFS:          onFile,
		unix.SYS_SYNC_FILE_RANGE: onFile,
		unix.SYS_FALLOCATE:       onFile,
		unix.SYS_FADVISE64:       onFile,
		unix.SYS_READAHEAD:       onFile,
		unix.SYS_FTRUNCATE:       onFile,
		unix.SYS_FSTAT:           onFile | p2,
		unix.SYS_FSTATFS:         onFile | p2,
		unix.SYS_FCHMOD:          onFile,
		unix.SYS_FCHOWN:          onFile,
		unix.SYS_FGETXATTR:       onFile | p2 | p3,
		unix.SYS_FSETXATTR:       onFile | p2 | p3,
		unix.SYS_FLISTXATTR:      onFile | p2,
		unix.SYS_FREMOVEXATTR:    onFile | p2,
		unix.SYS_FLOCK:           onFile,
		unix.SYS_FCNTL:           onFile | p3,
		unix.SYS_IOCTL:           onFile | p3,
		unix.SYS_DUP:             onFile,
		unix.SYS_DUP3:            onFile,
		unix.SYS_SENDFILE:        onFile | hooked.Descriptor2 | p3,
		unix.SYS_COPY_FILE_RANGE: onFile | hooked.Descriptor3 | p2 | p4,
		unix.SYS_EPOLL_CTL:       hooked.Descriptor3,
	}
	addLegacyCalls(calls)
	return calls
}

// Claims reports whether a call that has reached the hook's handler is for [Syscall], and not for the sockets.
func Claims(trap uintptr, flags hooked.CallFlags, args *[6]uintptr) bool {
	if flags&hooked.Always != 0 {
		return trap != unix.SYS_BIND || !hooked.IsSocket(args[0])
	}
	return flags&hooked.Descriptor1 != 0 && hooked.IsFile(args[0]) ||
		flags&hooked.Descriptor2 != 0 && hooked.IsFile(args[1]) ||
		flags&hooked.Descriptor3 != 0 && hooked.IsFile(args[2])
}
