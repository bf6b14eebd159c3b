package treecopy

import (
	"io"
	"io/fs"
	"time"
)

// A Tree is a directory and what lies below it. Its methods are those of [os.Root].
type Tree interface {
	io.Closer
	Lstat(name string) (fs.FileInfo, error)
	Readlink(name string) (string, error)
	Mkdir(name string, perm fs.FileMode) error
	Symlink(target, name string) error
	Link(oldname, newname string) error
	Rename(oldname, newname string) error
	Remove(name string) error
	Chmod(name string, mode fs.FileMode) error
	Lchown(name string, uid, gid int) error

	open(name string, flag int) (file, error)
	sub(name string) (Tree, error)
	// lchtimes does not follow a symbolic link.
	lchtimes(name string, atime, mtime time.Time) error
	inodeOf(fs.FileInfo) inode
	// whence returns the values with which Seek finds data and holes.
	whence() (data, hole int)
}

// A file is an *os.File or an *ext4.File.
type file interface {
	io.ReaderAt
	io.WriterAt
	io.Seeker
	io.Closer
	owned
	Truncate(size int64) error
	ReadDir(n int) ([]fs.DirEntry, error)
}

// privateMode is what a new file has until it is complete.
const privateMode = 0o600

type inodeID struct{ device, number uint64 }

// An inode is what a copy needs to know besides [fs.FileInfo].
type inode struct {
	id        inodeID
	links     uint64
	uid, gid  int
	allocated int64
	atime     time.Time
}
