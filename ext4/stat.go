package ext4

import (
	"io/fs"
	"path"
	"time"

	"github.com/duet/duet/ext4/internal/volume"
)

// Stat is what an inode holds besides [fs.FileInfo], whose Sys method returns a *Stat.
type Stat struct {
	// Inode and Generation together identify a file for the life of the volume.
	Inode, Generation uint32
	Links             uint32
	UID, GID          uint32
	// Allocated is the space that the file takes, in bytes.
	Allocated    int64
	Atime, Ctime time.Time
}

// Stat describes the named file, following symbolic links.
func (fsys *FS) Stat(name string) (fs.FileInfo, error) { return fsys.stat("stat", name, follow) }

// Lstat describes the named file, or the symbolic link of that name.
func (fsys *FS) Lstat(name string) (fs.FileInfo, error) { return fsys.stat("lstat", name, noFollow) }

func (fsys *FS) stat(op, name string, f following) (info fs.FileInfo, err error) {
	err = fsys.onFile(op, name, f, func(attr volume.Attr) error {
		info = &fileInfo{path.Base(name), attr}
		return nil
	})
	return info, err
}

type fileInfo struct {
	name string
	attr volume.Attr
}

func (i *fileInfo) Name() string       { return i.name }
func (i *fileInfo) Size() int64        { return i.attr.Size }
func (i *fileInfo) Mode() fs.FileMode  { return i.attr.Mode }
func (i *fileInfo) ModTime() time.Time { return i.attr.Mtime }
func (i *fileInfo) IsDir() bool        { return i.attr.Mode.IsDir() }
func (i *fileInfo) String() string     { return fs.FormatFileInfo(i) }

func (i *fileInfo) Sys() any {
	a := &i.attr
	return &Stat{
		Inode: a.Node.Ino, Generation: a.Node.Generation, Links: a.Links, UID: a.UID, GID: a.GID,
		Allocated: a.Allocated, Atime: a.Atime, Ctime: a.Ctime,
	}
}
