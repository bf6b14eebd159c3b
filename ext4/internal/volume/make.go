package volume

import (
	"io/fs"
	"strings"
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// A Template describes a new file.
type Template struct {
	// Mode is the type and permissions.
	Mode                   fs.FileMode
	UID, GID, Major, Minor uint32
	// Umask is taken from the permissions, unless the directory has a default access control list.
	Umask fs.FileMode
	// Target is that of a symbolic link, and shorter than a block.
	Target string
}

// Make adds a file, directory, symbolic link, fifo, socket or device. As in
// Linux, a directory with the set-group-id bit passes on its group, and to
// directories the bit. It also passes on its default access control list.
func (v *Volume) Make(n Node, name string, t Template) (Attr, error) {
	if err := v.lockForCall(); err != nil {
		return Attr{}, err
	}
	defer v.unlockAfterCall()
	var made Attr
	err := v.updateUnlocking(func() error {
		if err := t.check(v.geo); err != nil {
			return err
		}
		dir, err := v.directoryForNewName(n, name)
		if err != nil {
			return err
		}
		in, err := v.inodes.Allocate(dir, layout.KindOf(t.Mode))
		if err != nil {
			return err
		}
		if v.open.files[in.Ino] != nil {
			return v.disk.Damaged("inode %d is open, but free in the bitmap", in.Ino)
		}
		if err := v.initialize(in, dir, t); err != nil {
			return err
		}
		if made, err = v.attr(in); err != nil {
			return err
		}
		return v.dirs.Add(dir, name, in)
	})
	if err != nil {
		return Attr{}, err
	}
	return made, nil
}

func (t Template) check(geo *layout.Geometry) error {
	switch kind := layout.KindOf(t.Mode); {
	case kind == layout.UnknownKind,
		kind.Mode()&fs.ModeDevice != 0 && (t.Major > layout.MaxMajor || t.Minor > layout.MaxMinor):
		return syscall.EINVAL
	case kind != layout.Symlink:
	case t.Target == "":
		return syscall.ENOENT
	case len(t.Target) >= geo.BlockSize:
		return syscall.ENAMETOOLONG
	case strings.Contains(t.Target, "\x00"):
		return syscall.EINVAL
	}
	return nil
}

// initialize fills a new inode that is about to get a name in dir.
func (v *Volume) initialize(in, dir inode.Inode, t Template) error {
	if dir.Mode()&fs.ModeSetgid != 0 {
		t.GID = dir.GID()
		if in.IsDirectory() {
			t.Mode |= fs.ModeSetgid
		}
	}
	if err := v.xattrs.Inherit(in, dir, t.Mode, t.Umask); err != nil {
		return err
	}
	in.SetUID(t.UID)
	in.SetGID(t.GID)
	in.SetLinks(1)
	switch in.Kind() {
	case layout.Regular:
		return v.extents.Ensure(in)
	case layout.Symlink:
		return v.storeTarget(in, t.Target)
	case layout.Directory:
		return v.dirs.Initialize(in, dir)
	}
	if in.Mode()&fs.ModeDevice != 0 {
		in.SetDevice(t.Major, t.Minor)
	}
	return nil
}
