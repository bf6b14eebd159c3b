//go:build linux && (amd64 || arm64)

package files

import (
	"io/fs"
	"strings"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/internal/system/hooked"
)

// A pathArgument says which argument of a call is a path, and how it is to be resolved.
type pathArgument struct {
	index int
	at    bool // the argument before it is a directory
	last  mounts.Last
	empty bool // an empty path stands for that directory, which may then be any file
}

// withFlags applies AT_SYMLINK_NOFOLLOW and AT_EMPTY_PATH.
func (a pathArgument) withFlags(flags uintptr) pathArgument {
	if flags&unix.AT_SYMLINK_NOFOLLOW != 0 {
		a.last = mounts.NoFollow
	}
	a.empty = flags&unix.AT_EMPTY_PATH != 0
	return a
}

var (
	firstPath  = pathArgument{index: 0, last: mounts.Follow}
	secondPath = pathArgument{index: 1, at: true, last: mounts.Follow}
)

// borrowString returns a string of C without copying it. One that has no end within limit bytes is cut there.
//
//go:nocheckptr
func borrowString(p unsafe.Pointer, limit int) string {
	// A search may pass the string's end, but not the end of its page.
	const leastPageSize = 4096
	length := 0
	for p != nil && length < limit {
		next := unsafe.Add(p, length)
		part := unsafe.String((*byte)(next), min(limit-length, leastPageSize-int(uintptr(next)%leastPageSize)))
		if end := strings.IndexByte(part, 0); end >= 0 {
			return unsafe.String((*byte)(p), length+end)
		}
		length += len(part)
	}
	return unsafe.String((*byte)(p), length)
}

// read returns the path, which is borrowed, and where it starts. That directory is put in room unless it is the working directory.
func (a pathArgument) read(c *hooked.Call, room *mounts.Start) (from *mounts.Start, name string, err error) {
	name = borrowString(c.Pointers[a.index], unix.PathMax)
	switch {
	case len(name) == unix.PathMax:
		return nil, "", syscall.ENAMETOOLONG
	case !a.at || c.Int(a.index-1) == unix.AT_FDCWD || strings.HasPrefix(name, "/"):
		return table.WorkingDirectory(), name, nil
	}
	room.FD = c.Int(a.index - 1)
	if !hooked.IsFile(uintptr(room.FD)) {
		return room, name, nil
	}
	d := descriptors.Get(room.FD)
	switch {
	case d == nil:
		return nil, "", syscall.EBADF
	case name != "" && !d.isDir:
		return nil, "", syscall.ENOTDIR
	}
	room.File = d.File
	return room, name, nil
}

// needsLink reports whether the path could reach a volume only through a symbolic link.
func (a pathArgument) needsLink(c *hooked.Call) bool {
	var room mounts.Start
	from, name, err := a.read(c, &room)
	return err == nil && !table.MayName(from, name)
}

// locate finds where the path leads. If that is not a volume, the call is afterwards ready for the kernel.
func (a pathArgument) locate(c *hooked.Call, to *mounts.Target) error {
	var room mounts.Start
	from, name, err := a.read(c, &room)
	switch {
	case err != nil:
		return err
	case name == "" && !from.OnVolume():
		return nil
	case name == "" && !a.empty:
		return syscall.ENOENT
	case name == "":
		name = "."
	case table.MayName(from, name):
	case !a.last.Follows(false) && !strings.Contains(name, "/"):
		return nil
	case !mounts.MayFollowLink(from.FD, c.Pointers[a.index], a.last.Follows(false)):
		return nil
	}
	err = table.Walk(from, strings.Clone(name), a.last, to)
	if to.KernelPath != "" {
		c.Pointers[a.index] = mounts.CString(to.KernelPath)
	}
	return err
}

// isAboveMount reports whether a path that leads to the kernel names a folder above a mount point.
func (a pathArgument) isAboveMount(c *hooked.Call) bool {
	return table.IsAbove(c.Int(a.index-1), borrowString(c.Pointers[a.index], unix.PathMax))
}

// statInKernel tries a stat in the kernel first, which spares most of them a second system call. A path
// that goes on beneath a mount point fails there, as long as the kernel has nothing in that folder.
func statInKernel(c *hooked.Call) (done bool) {
	if table.HidesFiles || !secondPath.needsLink(c) {
		return false
	}
	_, errno := c.Kernel()
	stat := (*unix.Stat_t)(c.Pointers[2])
	return errno == 0 && !table.Covers(stat.Dev, stat.Ino)
}

// pathArgumentOf describes the path of a call that [servePath] serves.
func pathArgumentOf(c *hooked.Call) pathArgument {
	switch c.Trap {
	case unix.SYS_STATX:
		return secondPath.withFlags(c.Args[2])
	case unix.SYS_NEWFSTATAT, unix.SYS_FACCESSAT2, unix.SYS_FCHMODAT2:
		return secondPath.withFlags(c.Args[3])
	case unix.SYS_FCHOWNAT:
		return secondPath.withFlags(c.Args[4])
	case unix.SYS_UTIMENSAT:
		return secondPath.withFlags(c.Args[3] | flagIf(c.Pointers[1] == nil, unix.AT_EMPTY_PATH))
	case unix.SYS_READLINKAT:
		return secondPath.withFlags(unix.AT_SYMLINK_NOFOLLOW | unix.AT_EMPTY_PATH)
	case unix.SYS_FACCESSAT, unix.SYS_FCHMODAT, unix.SYS_OPENAT2:
		return secondPath
	case unix.SYS_INOTIFY_ADD_WATCH:
		return pathArgument{index: 1, last: mounts.Follow}.withFlags(flagIf(c.Args[2]&unix.IN_DONT_FOLLOW != 0, unix.AT_SYMLINK_NOFOLLOW))
	case unix.SYS_LGETXATTR, unix.SYS_LSETXATTR, unix.SYS_LLISTXATTR, unix.SYS_LREMOVEXATTR:
		return firstPath.withFlags(unix.AT_SYMLINK_NOFOLLOW)
	}
	return firstPath
}

// servePath serves the calls that act on the file at one path.
func servePath(c *hooked.Call) (int, error) {
	var to mounts.Target
	err := pathArgumentOf(c).locate(c, &to)
	switch {
	case err != nil:
		return 0, err
	case c.Trap == unix.SYS_OPENAT2 && (to.Dir.Mount != nil || to.KernelPath != ""):
		return 0, syscall.ENOSYS // as on an older kernel, so callers use openat
	case to.Dir.Mount == nil && c.Trap == unix.SYS_CHDIR:
		return 0, table.KernelChdir(c)
	case to.Dir.Mount == nil:
		return kernel(c)
	case to.Err != nil:
		return 0, to.Err
	}
	file, attr := to.File(), &to.Attr
	switch c.Trap {
	case unix.SYS_NEWFSTATAT:
		return 0, putStat(file.Mount, attr, (*unix.Stat_t)(c.Pointers[2]))
	case unix.SYS_STATX:
		return 0, putStatx(file.Mount, attr, (*unix.Statx_t)(c.Pointers[4]))
	case unix.SYS_STATFS:
		return 0, putStatfs(file.Mount, (*unix.Statfs_t)(c.Pointers[1]))
	case unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2:
		return 0, access(file.Mount, attr.Mode, c.Int(2))
	case unix.SYS_READLINKAT:
		return readlink(file, hooked.BytesAt(c.Pointers[2], uintptr(max(c.Int(3), 0))))
	case unix.SYS_FCHMODAT, unix.SYS_FCHMODAT2:
		if attr.Mode&fs.ModeSymlink != 0 {
			return 0, syscall.EOPNOTSUPP
		}
		return 0, chmod(file, c.Args[2])
	case unix.SYS_FCHOWNAT:
		return 0, chown(file, uint32(c.Args[2]), uint32(c.Args[3]))
	case unix.SYS_UTIMENSAT:
		return 0, setTimes(file, (*[2]unix.Timespec)(c.Pointers[2]))
	case unix.SYS_TRUNCATE:
		return 0, truncate(file, int64(c.Args[1]))
	case unix.SYS_CHDIR:
		if !attr.Mode.IsDir() {
			return 0, syscall.ENOTDIR
		}
		return 0, table.Chdir(file)
	case unix.SYS_CHROOT, unix.SYS_INOTIFY_ADD_WATCH:
		return 0, syscall.EOPNOTSUPP
	}
	return serveXattr(file, c)
}

func readlink(link mounts.File, buffer []byte) (int, error) {
	if len(buffer) == 0 {
		return 0, syscall.EINVAL
	}
	target, err := link.Volume.Readlink(link.Node)
	return copy(buffer, target), err
}

// bind keeps a Unix socket from being made in the kernel's folder. As on other file systems that can have none, the error is EPERM.
func bind(c *hooked.Call) (int, error) {
	const familyLen = 2
	address := hooked.BytesAt(c.Pointers[1], uintptr(min(uint32(c.Args[2]), unix.SizeofSockaddrUnix)))
	if len(address) <= familyLen || *(*uint16)(c.Pointers[1]) != unix.AF_UNIX {
		return kernel(c)
	}
	var to mounts.Target
	err := locateName(borrowString(unsafe.Pointer(&address[familyLen]), len(address)-familyLen), mounts.Entry, &to)
	switch {
	case err != nil:
		return 0, err
	case to.Dir.Mount != nil || to.KernelPath != "":
		return 0, syscall.EPERM
	}
	return kernel(c)
}

// locateName is [pathArgument.locate] for a path that is no argument of its own. An empty one is the kernel's.
func locateName(name string, last mounts.Last, to *mounts.Target) error {
	if name == "" {
		return nil
	}
	return pathArgument{last: last}.locate(&hooked.Call{Pointers: [6]unsafe.Pointer{mounts.CString(name)}}, to)
}

func getcwd(c *hooked.Call) (int, error) {
	dir := table.WorkingDirectory()
	if !dir.OnVolume() {
		return kernel(c)
	}
	name, err := dir.Path()
	buffer := hooked.BytesAt(c.Pointers[0], c.Args[1])
	switch {
	case err != nil:
		return 0, err
	case len(name) >= len(buffer):
		return 0, syscall.ERANGE
	}
	return copy(buffer, name+"\x00"), nil
}

func fchdir(c *hooked.Call) error {
	if !hooked.IsFile(c.Args[0]) {
		return table.KernelChdir(c)
	}
	switch d := descriptors.Get(c.Int(0)); {
	case d == nil:
		return syscall.EBADF
	case !d.isDir:
		return syscall.ENOTDIR
	default:
		return table.Chdir(d.File)
	}
}
