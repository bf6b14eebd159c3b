package ext4

import (
	"io/fs"
	"os"
	"path"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/volume"
)

// Mkdir is [os.Mkdir].
func (fsys *FS) Mkdir(name string, perm fs.FileMode) error {
	return pathError("mkdir", name, fsys.onPlace(name, func(p place) error {
		_, err := fsys.make(p, fs.ModeDir|perm&(fs.ModePerm|fs.ModeSticky), 0, "")
		return err
	}))
}

// MkdirAll is [os.MkdirAll].
func (fsys *FS) MkdirAll(name string, perm fs.FileMode) error {
	info, err := fsys.Stat(name)
	switch {
	case err == nil && info.IsDir():
		return nil
	case err == nil:
		return pathError("mkdir", name, syscall.ENOTDIR)
	case !validName(name):
		return pathError("mkdir", name, fs.ErrInvalid)
	}
	if parent := path.Dir(name); parent != "." {
		if err := fsys.MkdirAll(parent, perm); err != nil {
			return err
		}
	}
	if err = fsys.Mkdir(name, perm); err != nil {
		if info, _ := fsys.Lstat(name); info != nil && info.IsDir() { // another goroutine made it
			return nil
		}
	}
	return err
}

// Symlink is [os.Symlink]. An absolute target starts at the volume's root.
func (fsys *FS) Symlink(target, name string) error {
	switch {
	case target == "":
		return linkError("symlink", target, name, syscall.ENOENT)
	case strings.IndexByte(target, 0) >= 0:
		return linkError("symlink", target, name, syscall.EINVAL)
	}
	return linkError("symlink", target, name, fsys.onPlace(name, func(p place) error {
		_, err := fsys.make(p, fs.ModeSymlink|fs.ModePerm, 0, target)
		return err
	}))
}

// ReadLink returns the target of a symbolic link.
func (fsys *FS) ReadLink(name string) (target string, err error) {
	err = fsys.onFile("readlink", name, noFollow, func(attr volume.Attr) (err error) {
		target, err = fsys.volume.Readlink(attr.Node)
		return err
	})
	return target, err
}

// Link is [os.Link]. As in Linux, it does not follow a symbolic link at oldname.
func (fsys *FS) Link(oldname, newname string) error {
	return linkError("link", oldname, newname, retryIfStale(func() error {
		_, attr, err := fsys.find(oldname, noFollow)
		if err != nil {
			return err
		}
		to, err := fsys.locate(newname)
		if err != nil {
			return err
		}
		return fsys.volume.Link(attr.Node, to.dir, to.name)
	}))
}

// Rename is [os.Rename]: it replaces a file in one step, and never a directory.
func (fsys *FS) Rename(oldname, newname string) error {
	return linkError("rename", oldname, newname, retryIfStale(func() error {
		from, err := fsys.locate(oldname)
		if err != nil {
			return err
		}
		to, err := fsys.locate(newname)
		if err != nil {
			return err
		}
		moved, err := fsys.volume.Lookup(from.dir, from.name)
		if err != nil {
			return err
		}
		switch there, err := fsys.volume.Lookup(to.dir, to.name); {
		case err == nil && there.Mode.IsDir() && (moved.Node != there.Node || oldname == newname):
			return syscall.EEXIST
		case from.name == "." || to.name == ".":
			return syscall.EBUSY
		}
		return fsys.volume.Rename(from.dir, from.name, to.dir, to.name)
	}))
}

func (fsys *FS) make(p place, mode, umask fs.FileMode, target string) (volume.Attr, error) {
	return fsys.volume.Make(p.dir, p.name, volume.Template{Mode: mode, Umask: umask | fsys.umask, UID: fsys.uid, GID: fsys.gid, Target: target})
}

func linkError(op, oldname, newname string, err error) error {
	if err == nil {
		return nil
	}
	return &os.LinkError{Op: op, Old: oldname, New: newname, Err: err}
}
