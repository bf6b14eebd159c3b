package volume

import (
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// Rename is rename(2), but gives EINVAL for "." and "..".
func (v *Volume) Rename(fromDir Node, from string, toDir Node, to string) error {
	return v.updateNames(func() (uint32, error) {
		source, err := v.directoryFor(fromDir, from)
		if err != nil {
			return 0, err
		}
		target, err := v.directoryFor(toDir, to)
		if err != nil {
			return 0, err
		}
		if directory.IsDots(from) || directory.IsDots(to) {
			return 0, syscall.EINVAL
		}
		return v.rename(source, from, target, to)
	})
}

func (v *Volume) rename(source inode.Inode, from string, target inode.Inode, to string) (unfinished uint32, err error) {
	_, in, err := v.dirs.Lookup(source, from)
	if err != nil {
		return 0, err
	}
	taken, victim, err := v.dirs.Lookup(target, to)
	replaces := err == nil
	if !replaces && (!errors.Is(err, syscall.ENOENT) || v.disk.Fault() != nil) {
		return 0, err
	}
	if source.Ino != target.Ino {
		if err := v.dirs.RefuseAncestor(in, target, syscall.EINVAL); err != nil {
			return 0, err
		}
	}
	if source.Ino != target.Ino && replaces {
		if err := v.dirs.RefuseAncestor(victim, source, syscall.ENOTEMPTY); err != nil {
			return 0, err
		}
	}
	switch {
	case replaces && victim.Ino == in.Ino:
		return 0, nil
	case source.Protected() || in.Protected() || target.Flags()&layout.Immutable != 0:
		return 0, syscall.EPERM
	case !replaces:
		err = v.dirs.Add(target, to, in)
	default:
		if err = v.dirs.CheckRemovable(target, victim, in.IsDirectory()); err == nil {
			v.dirs.Touch(target)
			v.dirs.Repoint(taken, in)
		}
	}
	if err != nil {
		return 0, err
	}
	old, err := v.dirs.Find(source, from)
	if err != nil {
		return 0, err
	}
	v.dirs.Remove(source, old)
	v.inodes.Touch(in, layout.Ctime)
	if in.IsDirectory() {
		if err := v.dirs.Reparent(in, source, target, replaces); err != nil {
			return 0, err
		}
	}
	if !replaces {
		return 0, nil
	}
	return v.dropLink(victim)
}
