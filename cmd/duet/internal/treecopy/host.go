package treecopy

import (
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// OpenHost returns a directory of the machine's own file system.
func OpenHost(dir string) (Tree, error) {
	root, err := os.OpenRoot(dir)
	return host{root}, err
}

type host struct{ *os.Root }

func (h host) open(name string, flag int) (file, error) { return h.OpenFile(name, flag, privateMode) }

func (h host) sub(name string) (Tree, error) {
	root, err := h.OpenRoot(name)
	return host{root}, err
}

func (h host) lchtimes(name string, atime, mtime time.Time) error {
	dir, err := h.Open(path.Dir(name))
	if err != nil {
		return err
	}
	defer dir.Close()
	times := make([]unix.Timespec, 2)
	for i, t := range []time.Time{atime, mtime} {
		if times[i], err = unix.TimeToTimespec(t); err != nil {
			return &fs.PathError{Op: "utimensat", Path: name, Err: err}
		}
	}
	if err := unix.UtimesNanoAt(int(dir.Fd()), path.Base(name), times, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return &fs.PathError{Op: "utimensat", Path: name, Err: err}
	}
	return nil
}

func (host) inodeOf(info fs.FileInfo) inode {
	s := info.Sys().(*syscall.Stat_t)
	return inode{
		id: inodeID{uint64(s.Dev), s.Ino}, links: uint64(s.Nlink), //nolint:unconvert // their types differ between systems
		uid: int(s.Uid), gid: int(s.Gid), allocated: s.Blocks * 512, atime: accessTime(s),
	}
}

func (host) whence() (data, hole int) { return unix.SEEK_DATA, unix.SEEK_HOLE }
