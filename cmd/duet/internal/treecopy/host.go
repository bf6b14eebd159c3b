package treecopy

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// OpenHost returns a directory of the machine's own file system.
func OpenHost(dir string) (Tree, error) { return newHost(os.OpenRoot(dir)) }

type host struct {
	*os.Root
	// top is the same directory, for the call that a Root lacks.
	top *os.File
}

func newHost(root *os.Root, err error) (Tree, error) {
	if err != nil {
		return nil, err
	}
	top, err := root.OpenFile(".", openFlags, 0)
	if err != nil {
		_ = root.Close()
		return nil, err
	}
	return host{root, top}, nil
}

// openFlags spares package os four system calls for each file. It also keeps a file that has just become a pipe from blocking the copy.
const openFlags = syscall.O_NONBLOCK

func (h host) Close() error                  { return cmp.Or(h.top.Close(), h.Root.Close()) }
func (h host) sub(name string) (Tree, error) { return newHost(h.OpenRoot(name)) }

func (h host) open(name string, flag int) (file, error) {
	f, err := h.OpenFile(name, flag|openFlags, privateMode)
	if errors.Is(err, syscall.EWOULDBLOCK) { // another program has a lease on it
		return h.OpenFile(name, flag, privateMode)
	}
	return f, err
}

func (h host) lchtimes(name string, atime, mtime time.Time) (err error) {
	dir := h.top
	if parent := path.Dir(name); parent != "." {
		if dir, err = h.OpenFile(parent, openFlags, 0); err != nil {
			return err
		}
		defer dir.Close()
	}
	times := make([]unix.Timespec, 2)
	for i, t := range []time.Time{atime, mtime} {
		times[i], err = unix.TimeToTimespec(t)
		if err != nil {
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
