package volume

import (
	"io/fs"
	"strings"
	"syscall"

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
	if err := v.enter(); err != nil {
		return Attr{}, err
	}
	defer v.leave()
	var made Attr
	err := v.update(func() error {
		if err := v.checkTemplate(t); err != nil {
			return err
		}
		dir, err := v.vacancy(n, name)
		if err != nil {
			return err
		}
		in, err := v.newInode(dir, layout.KindOf(t.Mode))
		if err != nil {
			return err
		}
		if err := v.furnish(in, dir, t); err != nil {
			return err
		}
		if made, err = v.attr(in); err != nil {
			return err
		}
		return v.addName(dir, name, in)
	})
	if err != nil {
		return Attr{}, err
	}
	return made, nil
}

func (v *Volume) checkTemplate(t Template) error {
	switch kind := layout.KindOf(t.Mode); {
	case kind == layout.UnknownKind,
		kind.Mode()&fs.ModeDevice != 0 && (t.Major > layout.MaxMajor || t.Minor > layout.MaxMinor):
		return syscall.EINVAL
	case kind != layout.Symlink:
	case t.Target == "":
		return syscall.ENOENT
	case len(t.Target) >= v.geo.BlockSize:
		return syscall.ENAMETOOLONG
	case strings.Contains(t.Target, "\x00"):
		return syscall.EINVAL
	}
	return nil
}

func (v *Volume) furnish(in, dir inode, t Template) error {
	if dir.Mode()&fs.ModeSetgid != 0 {
		t.GID = dir.GID()
		if in.isDirectory() {
			t.Mode |= fs.ModeSetgid
		}
	}
	if err := v.inheritAccess(in, dir, t.Mode, t.Umask); err != nil {
		return err
	}
	in.SetUID(t.UID)
	in.SetGID(t.GID)
	in.SetLinks(1)
	switch in.Kind() {
	case layout.Regular:
		return v.plantTree(in)
	case layout.Symlink:
		return v.storeTarget(in, t.Target)
	case layout.Directory:
		in.SetLinks(2)
		b, _, err := v.growDirectory(in, leafUse)
		if err != nil {
			return err
		}
		leafOf(b).Pack(layout.Dots(in.ino, dir.ino)...)
		return v.gainSubdirectory(dir)
	}
	if in.Mode()&fs.ModeDevice != 0 {
		in.SetDevice(t.Major, t.Minor)
	}
	return nil
}
