package ext4

import (
	"io/fs"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/setid"
	"github.com/duet/duet/ext4/internal/volume"
)

// settable are the bits of a mode that a caller chooses.
const settable = fs.ModePerm | fs.ModeSetuid | fs.ModeSetgid | fs.ModeSticky

// Chmod is [os.Chmod].
func (fsys *FS) Chmod(name string, mode fs.FileMode) error {
	return fsys.onFile("chmod", name, follow, func(attr volume.Attr) error { return fsys.chmod(attr, mode) })
}

// Chown is [os.Chown]: -1 leaves the user or the group as it is.
func (fsys *FS) Chown(name string, uid, gid int) error {
	return fsys.onFile("chown", name, follow, func(attr volume.Attr) error { return fsys.chown(attr, uid, gid) })
}

// Lchown is [os.Lchown].
func (fsys *FS) Lchown(name string, uid, gid int) error {
	return fsys.onFile("lchown", name, noFollow, func(attr volume.Attr) error { return fsys.chown(attr, uid, gid) })
}

// Chtimes is [os.Chtimes]: a zero time leaves that time as it is.
func (fsys *FS) Chtimes(name string, atime, mtime time.Time) error {
	return fsys.chtimes("chtimes", name, follow, atime, mtime)
}

// Lchtimes is [FS.Chtimes], but changes a symbolic link itself.
func (fsys *FS) Lchtimes(name string, atime, mtime time.Time) error {
	return fsys.chtimes("lchtimes", name, noFollow, atime, mtime)
}

func (fsys *FS) chtimes(op, name string, f following, atime, mtime time.Time) error {
	var c volume.Change
	if !atime.IsZero() {
		c.Atime = &atime
	}
	if !mtime.IsZero() {
		c.Mtime = &mtime
	}
	return fsys.onFile(op, name, f, func(attr volume.Attr) error { return fsys.change(attr, c) })
}

// Truncate is [os.Truncate].
func (fsys *FS) Truncate(name string, size int64) error {
	if size < 0 {
		return pathError("truncate", name, syscall.EINVAL)
	}
	return fsys.onFile("truncate", name, follow, func(attr volume.Attr) error { return fsys.truncate(attr, size) })
}

func (fsys *FS) chmod(attr volume.Attr, mode fs.FileMode) error {
	return fsys.change(attr, volume.Change{Mode: &mode})
}

func (fsys *FS) chown(attr volume.Attr, uid, gid int) error {
	const keep = 1<<32 - 1
	if min(uid, gid) < -1 || int64(max(uid, gid)) > keep {
		return syscall.EINVAL
	}
	var c volume.Change
	if uint32(uid) != keep {
		c.UID = new(uint32(uid))
	}
	if uint32(gid) != keep {
		c.GID = new(uint32(gid))
	}
	if mode := setid.Drop(attr.Mode); mode != attr.Mode {
		c.Mode = &mode
	}
	return fsys.change(attr, c)
}

func (fsys *FS) truncate(attr volume.Attr, size int64) error {
	switch {
	case attr.Mode.IsDir():
		return syscall.EISDIR
	case !attr.Mode.IsRegular():
		return syscall.EINVAL
	}
	return fsys.change(attr, volume.Change{Size: &size})
}

func (fsys *FS) change(attr volume.Attr, c volume.Change) error {
	_, err := fsys.volume.Change(attr.Node, c)
	return err
}
