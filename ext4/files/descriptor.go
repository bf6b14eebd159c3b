//go:build linux && (amd64 || arm64)

package files

import (
	"sync"
	"sync/atomic"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/ext4/internal/mounts"
	"github.com/duet/duet/ext4/internal/volume"
	"github.com/duet/duet/internal/system/hooked"
)

// settableFlags are those that F_SETFL changes. Only O_APPEND has an effect.
const settableFlags = unix.O_APPEND | unix.O_NONBLOCK | unix.O_DIRECT | unix.O_NOATIME

// An openFile is what Linux calls an open file description. The descriptors that dup makes share it.
type openFile struct {
	mounts.File
	isDir       bool
	flags       atomic.Int32
	descriptors atomic.Int32

	mu     sync.Mutex
	offset int64 // for a directory, the cookie of the last entry that was read
}

type descriptor struct {
	*openFile
	closeOnExec atomic.Bool // it is only reported, since no other program could use the file
}

var descriptors = hooked.Table[descriptor]{First: hooked.FirstFile}

func (f *openFile) has(flag int32) bool { return f.flags.Load()&flag != 0 }
func (f *openFile) readable() bool      { return !f.has(unix.O_WRONLY) }

func (f *openFile) writable() bool {
	mode := f.flags.Load() & unix.O_ACCMODE
	return mode == unix.O_WRONLY || mode == unix.O_RDWR
}

func (f *openFile) addDescriptor(closeOnExec bool) (int, error) {
	d := &descriptor{openFile: f}
	d.closeOnExec.Store(closeOnExec)
	f.descriptors.Add(1)
	fd, errno := descriptors.Add(d)
	if errno != 0 {
		_ = f.dropDescriptor()
		return 0, errno
	}
	return fd, nil
}

func (f *openFile) dropDescriptor() error {
	last := f.descriptors.Add(-1) == 0
	f.unlockOnClose(last)
	if last {
		return f.Volume.Release(f.Node)
	}
	return nil
}

// serveDescriptor serves a call that names a file on a volume by its descriptor.
func serveDescriptor(c *hooked.Call) (int, error) {
	switch c.Trap {
	case unix.SYS_SENDFILE, unix.SYS_COPY_FILE_RANGE:
		return copyBetween(c)
	case unix.SYS_SPLICE:
		return 0, syscall.EINVAL // callers then copy through a buffer
	case unix.SYS_EPOLL_CTL:
		return 0, syscall.EPERM // as for any regular file
	}
	d := descriptors.Get(c.Int(0))
	if d == nil || d.has(unix.O_PATH) && !worksOnPathDescriptor(c) {
		return 0, syscall.EBADF
	}
	switch c.Trap {
	case unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_READV, unix.SYS_PREADV, unix.SYS_PREADV2:
		return d.transfer(c, false)
	case unix.SYS_WRITE, unix.SYS_PWRITE64, unix.SYS_WRITEV, unix.SYS_PWRITEV, unix.SYS_PWRITEV2:
		return d.transfer(c, true)
	case unix.SYS_CLOSE:
		if !descriptors.Remove(c.Int(0), d) {
			return 0, syscall.EBADF
		}
		return 0, d.dropDescriptor()
	case unix.SYS_FCNTL:
		return d.fcntl(c)
	case unix.SYS_DUP:
		return d.addDescriptor(false)
	}
	return d.manage(c)
}

func worksOnPathDescriptor(c *hooked.Call) bool {
	switch command := c.Int(1); c.Trap {
	case unix.SYS_CLOSE, unix.SYS_FSTAT, unix.SYS_FSTATFS, unix.SYS_DUP:
		return true
	case unix.SYS_FCNTL:
		return command <= unix.F_GETFL || command == unix.F_DUPFD_CLOEXEC
	}
	return false
}

// manage serves the calls that move none of a file's contents.
func (f *openFile) manage(c *hooked.Call) (int, error) {
	switch c.Trap {
	case unix.SYS_FSTAT:
		attr, err := f.Volume.Stat(f.Node)
		if err != nil {
			return 0, err
		}
		return 0, putStat(f.Mount, &attr, (*unix.Stat_t)(c.Pointers[1]))
	case unix.SYS_FSTATFS:
		return 0, putStatfs(f.Mount, (*unix.Statfs_t)(c.Pointers[1]))
	case unix.SYS_LSEEK:
		return f.seek(int64(c.Args[1]), c.Int(2))
	case unix.SYS_GETDENTS64:
		return f.readDirectory(hooked.BytesAt(c.Pointers[1], uintptr(uint32(c.Args[2]))))
	case unix.SYS_FSYNC:
		return 0, f.Volume.SyncNode(f.Node)
	case unix.SYS_FDATASYNC:
		return 0, f.Volume.SyncData(f.Node)
	case unix.SYS_SYNCFS:
		return 0, f.Sync()
	case unix.SYS_SYNC_FILE_RANGE:
		return 0, f.syncRange(int64(c.Args[1]), int64(c.Args[2]), c.Int(3))
	case unix.SYS_FADVISE64, unix.SYS_READAHEAD: // the cache finds out by itself how a file is read
		if c.Trap == unix.SYS_FADVISE64 && (int64(c.Args[2]) < 0 || uint32(c.Args[3]) > unix.FADV_NOREUSE) {
			return 0, syscall.EINVAL
		}
		return 0, nil
	case unix.SYS_FALLOCATE:
		if !f.writable() {
			return 0, syscall.EBADF
		}
		return 0, f.Volume.Allocate(f.Node, volume.AllocateMode(c.Args[1]), int64(c.Args[2]), int64(c.Args[3]))
	case unix.SYS_FTRUNCATE:
		if !f.writable() {
			return 0, syscall.EINVAL
		}
		return 0, truncate(f.File, int64(c.Args[1]))
	case unix.SYS_FCHMOD:
		return 0, chmod(f.File, c.Args[1])
	case unix.SYS_FCHOWN:
		return 0, chown(f.File, uint32(c.Args[1]), uint32(c.Args[2]))
	case unix.SYS_FGETXATTR, unix.SYS_FSETXATTR, unix.SYS_FLISTXATTR, unix.SYS_FREMOVEXATTR:
		return serveXattr(f.File, c)
	case unix.SYS_FLOCK:
		return 0, f.flock(c.Int(1))
	case unix.SYS_IOCTL:
		return 0, syscall.ENOTTY
	}
	return 0, syscall.EOPNOTSUPP // as for dup3, and for the calls of sockets
}

// syncRange is sync_file_range(2), which promises nothing unless the caller waits for what it has started.
func (f *openFile) syncRange(offset, length int64, flags int) error {
	const writeAndWait = unix.SYNC_FILE_RANGE_WRITE | unix.SYNC_FILE_RANGE_WAIT_AFTER
	switch {
	case offset < 0 || length < 0 || flags&^(writeAndWait|unix.SYNC_FILE_RANGE_WAIT_BEFORE) != 0:
		return syscall.EINVAL
	case flags&writeAndWait == writeAndWait:
		return f.Volume.SyncData(f.Node)
	}
	return nil
}

func (d *descriptor) fcntl(c *hooked.Call) (int, error) {
	switch command := c.Int(1); command {
	case unix.F_GETFL:
		return int(d.flags.Load()), nil
	case unix.F_SETFL:
		d.flags.Store(d.flags.Load()&^settableFlags | int32(c.Args[2])&settableFlags)
		return 0, nil
	case unix.F_GETFD:
		return int(flagIf(d.closeOnExec.Load(), unix.FD_CLOEXEC)), nil
	case unix.F_SETFD:
		d.closeOnExec.Store(c.Args[2]&unix.FD_CLOEXEC != 0)
		return 0, nil
	case unix.F_DUPFD, unix.F_DUPFD_CLOEXEC:
		return d.addDescriptor(command == unix.F_DUPFD_CLOEXEC)
	case unix.F_GETLK, unix.F_SETLK, unix.F_SETLKW:
		return 0, d.lockRecord(command, nil, (*unix.Flock_t)(c.Pointers[2]))
	case unix.F_OFD_GETLK, unix.F_OFD_SETLK, unix.F_OFD_SETLKW:
		return 0, d.lockRecord(command-unix.F_OFD_GETLK+unix.F_GETLK, d.openFile, (*unix.Flock_t)(c.Pointers[2]))
	}
	return 0, syscall.EINVAL
}
