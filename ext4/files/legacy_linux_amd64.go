package files

import (
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/hooked"
)

// addLegacyCalls adds the calls that newer architectures do without.
func addLegacyCalls(calls map[uintptr]hooked.CallFlags) {
	for _, trap := range []uintptr{
		unix.SYS_OPEN, unix.SYS_CREAT, unix.SYS_ACCESS, unix.SYS_CHMOD, unix.SYS_CHOWN, unix.SYS_LCHOWN,
		unix.SYS_MKDIR, unix.SYS_MKNOD, unix.SYS_UNLINK, unix.SYS_RMDIR,
	} {
		calls[trap] = onPath
	}
	for _, trap := range []uintptr{
		unix.SYS_STAT, unix.SYS_LSTAT, unix.SYS_READLINK, unix.SYS_LINK, unix.SYS_RENAME, unix.SYS_SYMLINK, unix.SYS_UTIME, unix.SYS_UTIMES,
	} {
		calls[trap] = onPath | p2
	}
	calls[unix.SYS_FUTIMESAT] = atPath | p3
}

// modernize turns a legacy call into the one that has replaced it, which the kernel takes just as well.
func modernize(c *hooked.Call) {
	switch c.Trap {
	case unix.SYS_OPEN:
		insertDirectory(c, unix.SYS_OPENAT, 0)
	case unix.SYS_CREAT:
		insertDirectory(c, unix.SYS_OPENAT, 0)
		c.Args[2], c.Args[3] = unix.O_CREAT|unix.O_WRONLY|unix.O_TRUNC, c.Args[2]
	case unix.SYS_STAT, unix.SYS_LSTAT:
		c.Args[2] = flagIf(c.Trap == unix.SYS_LSTAT, unix.AT_SYMLINK_NOFOLLOW)
		insertDirectory(c, unix.SYS_NEWFSTATAT, 0)
	case unix.SYS_CHOWN, unix.SYS_LCHOWN:
		c.Args[3] = flagIf(c.Trap == unix.SYS_LCHOWN, unix.AT_SYMLINK_NOFOLLOW)
		insertDirectory(c, unix.SYS_FCHOWNAT, 0)
	case unix.SYS_UNLINK, unix.SYS_RMDIR:
		c.Args[1] = flagIf(c.Trap == unix.SYS_RMDIR, unix.AT_REMOVEDIR)
		insertDirectory(c, unix.SYS_UNLINKAT, 0)
	case unix.SYS_ACCESS:
		insertDirectory(c, unix.SYS_FACCESSAT, 0)
	case unix.SYS_CHMOD:
		insertDirectory(c, unix.SYS_FCHMODAT, 0)
	case unix.SYS_MKDIR:
		insertDirectory(c, unix.SYS_MKDIRAT, 0)
	case unix.SYS_MKNOD:
		insertDirectory(c, unix.SYS_MKNODAT, 0)
	case unix.SYS_READLINK:
		insertDirectory(c, unix.SYS_READLINKAT, 0)
	case unix.SYS_SYMLINK:
		insertDirectory(c, unix.SYS_SYMLINKAT, 1)
	case unix.SYS_LINK:
		c.Args[2] = 0
		insertDirectory(c, unix.SYS_LINKAT, 1, 0)
	case unix.SYS_RENAME:
		insertDirectory(c, unix.SYS_RENAMEAT, 1, 0)
	case unix.SYS_UTIME:
		if t := (*unix.Utimbuf)(c.Pointers[1]); t != nil {
			c.Pointers[1] = unsafe.Pointer(&[2]unix.Timespec{{Sec: t.Actime}, {Sec: t.Modtime}})
		}
		c.Args[2] = 0
		insertDirectory(c, unix.SYS_UTIMENSAT, 0)
	case unix.SYS_UTIMES:
		insertDirectory(c, unix.SYS_FUTIMESAT, 0)
		fallthrough
	case unix.SYS_FUTIMESAT:
		if t := (*[2]unix.Timeval)(c.Pointers[2]); t != nil {
			c.Pointers[2] = unsafe.Pointer(&[2]unix.Timespec{{Sec: t[0].Sec, Nsec: t[0].Usec * 1000}, {Sec: t[1].Sec, Nsec: t[1].Usec * 1000}})
		}
		c.Trap, c.Args[3] = unix.SYS_UTIMENSAT, 0
	}
}

// insertDirectory changes the call to trap, and puts AT_FDCWD before each of the arguments in turn.
func insertDirectory(c *hooked.Call, trap uintptr, before ...int) {
	c.Trap = trap
	for _, i := range before {
		copy(c.Args[i+1:], c.Args[i:])
		copy(c.Pointers[i+1:], c.Pointers[i:])
		c.Args[i], c.Pointers[i] = ^uintptr(^unix.AT_FDCWD), nil
	}
}
