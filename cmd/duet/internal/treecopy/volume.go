package treecopy

import (
	"io/fs"
	"path"
	"time"

	"github.com/duet/duet/ext4"
)

// InVolume returns a directory of a volume.
func InVolume(fsys *ext4.FS, dir string) Tree { return volume{fsys, dir} }

type volume struct {
	fsys *ext4.FS
	dir  string
}

func (v volume) at(name string) string { return path.Join(v.dir, name) }

func (v volume) Close() error                              { return nil }
func (v volume) Lstat(name string) (fs.FileInfo, error)    { return v.fsys.Lstat(v.at(name)) }
func (v volume) Readlink(name string) (string, error)      { return v.fsys.ReadLink(v.at(name)) }
func (v volume) Mkdir(name string, perm fs.FileMode) error { return v.fsys.Mkdir(v.at(name), perm) }
func (v volume) Symlink(target, name string) error         { return v.fsys.Symlink(target, v.at(name)) }
func (v volume) Link(oldname, newname string) error        { return v.fsys.Link(v.at(oldname), v.at(newname)) }
func (v volume) Rename(oldname, newname string) error {
	return v.fsys.Rename(v.at(oldname), v.at(newname))
}
func (v volume) Remove(name string) error                  { return v.fsys.Remove(v.at(name)) }
func (v volume) Chmod(name string, mode fs.FileMode) error { return v.fsys.Chmod(v.at(name), mode) }
func (v volume) Lchown(name string, uid, gid int) error    { return v.fsys.Lchown(v.at(name), uid, gid) }
func (v volume) sub(name string) (Tree, error)             { return volume{v.fsys, v.at(name)}, nil }
func (v volume) whence() (data, hole int)                  { return ext4.SeekData, ext4.SeekHole }

func (v volume) open(name string, flag int) (file, error) {
	return v.fsys.OpenFile(v.at(name), flag, privateMode)
}

func (v volume) lchtimes(name string, atime, mtime time.Time) error {
	return v.fsys.Lchtimes(v.at(name), atime, mtime)
}

func (volume) inodeOf(info fs.FileInfo) inode {
	s := info.Sys().(*ext4.Stat)
	return inode{
		id: inodeID{number: uint64(s.Inode)}, links: uint64(s.Links),
		uid: int(s.UID), gid: int(s.GID), allocated: s.Allocated, atime: s.Atime,
	}
}
