//go:build linux && (amd64 || arm64)

package mounts

import (
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// A fileID tells the kernel's files apart.
type fileID struct{ device, inode uint64 }

type kernelFile struct {
	fileID
	mode uint32
}

func (f kernelFile) isDir() bool  { return f.mode&unix.S_IFMT == unix.S_IFDIR }
func (f kernelFile) isLink() bool { return f.mode&unix.S_IFMT == unix.S_IFLNK }

// CString returns a name as the kernel takes it. The name must hold no NUL.
func CString(name string) unsafe.Pointer {
	return unsafe.Pointer(unsafe.SliceData(append([]byte(name), 0)))
}

// callAt makes a call whose arguments start with a directory and a path.
func callAt(trap uintptr, dir int, name, buffer unsafe.Pointer, third, fourth uintptr) (int, syscall.Errno) {
	c := hooked.Call{Trap: trap, Args: [6]uintptr{uintptr(dir), 0, third, fourth}, Pointers: [6]unsafe.Pointer{1: name, 2: buffer}}
	return c.Kernel()
}

func lstat(dir int, name string) (kernelFile, syscall.Errno) {
	var stat unix.Stat_t
	_, errno := callAt(unix.SYS_NEWFSTATAT, dir, CString(name), unsafe.Pointer(&stat), 0, unix.AT_SYMLINK_NOFOLLOW)
	return kernelFile{fileID{stat.Dev, stat.Ino}, stat.Mode}, errno
}

func isSameFile(dir int, name, absolute string) bool {
	one, errno := lstat(dir, name)
	other, otherErrno := lstat(unix.AT_FDCWD, absolute)
	return errno == 0 && otherErrno == 0 && one == other
}

func readlink(dir int, name string) (string, syscall.Errno) {
	var target [unix.PathMax]byte
	n, errno := callAt(unix.SYS_READLINKAT, dir, CString(name), unsafe.Pointer(&target), 0, unix.PathMax)
	return string(target[:max(n, 0)]), errno
}

// makeDirectories makes the folders of an absolute path, as far as it may.
func makeDirectories(name string) {
	for end := 1; end <= len(name); end++ {
		if end == len(name) || name[end] == '/' {
			_, _ = callAt(unix.SYS_MKDIRAT, unix.AT_FDCWD, CString(name[:end]), nil, 0o755, 0)
		}
	}
}

func kernelChdir(name string) syscall.Errno {
	_, errno := (&hooked.Call{Trap: unix.SYS_CHDIR, Pointers: [6]unsafe.Pointer{CString(name)}}).Kernel()
	return errno
}

// kernelDirectory returns the kernel's working directory, or nothing if it has no path.
func kernelDirectory() string {
	var name [unix.PathMax]byte
	n, errno := (&hooked.Call{Trap: unix.SYS_GETCWD, Args: [6]uintptr{1: unix.PathMax}, Pointers: [6]unsafe.Pointer{unsafe.Pointer(&name)}}).Kernel()
	if errno != 0 || name[0] != '/' {
		return ""
	}
	return string(name[:n-1])
}

func openat2(dir int, name unsafe.Pointer, flags, mode uint64) (int, syscall.Errno) {
	how := unix.OpenHow{Flags: flags, Mode: mode, Resolve: unix.RESOLVE_NO_SYMLINKS}
	return callAt(unix.SYS_OPENAT2, dir, name, unsafe.Pointer(&how), 0, unix.SizeofOpenHow)
}

// hasOpenat2 is false before Linux 5.6, and under some seccomp filters.
var hasOpenat2 = sync.OnceValue(func() bool {
	_, errno := openat2(unix.AT_FDCWD, CString(""), 0, 0)
	return errno == syscall.ENOENT
})

// OpenWithoutLinks is the kernel's openat, unless the path has a symbolic link. If done is false, nothing has happened.
func OpenWithoutLinks(dir int, name unsafe.Pointer, flags int, mode uint32) (fd int, errno syscall.Errno, done bool) {
	if !hasOpenat2() {
		return -1, 0, false
	}
	// Unlike openat, openat2 gives EINVAL for a mode or a flag that has no effect.
	if flags&unix.O_CREAT == 0 && flags&unix.O_TMPFILE != unix.O_TMPFILE {
		mode = 0
	}
	fd, errno = openat2(dir, name, uint64(uint32(flags)), uint64(mode&0o7777))
	return fd, errno, errno != syscall.ELOOP && errno != syscall.EINVAL
}

// MayFollowLink reports whether the kernel could follow a symbolic link in a path. It does not keep name.
func MayFollowLink(dir int, name unsafe.Pointer, followLast bool) bool {
	flags := unix.O_PATH | unix.O_CLOEXEC | unix.O_DIRECTORY // so that most files need no close
	if !followLast {
		flags |= unix.O_NOFOLLOW
	}
	fd, errno, done := OpenWithoutLinks(dir, name, flags, 0)
	if done && errno == 0 {
		_ = syscall.Close(fd)
	}
	return !done || errno != 0 && errno != syscall.ENOENT && errno != syscall.ENOTDIR
}
