package volume

import (
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// A RenameMode is a flag of renameat2(2), with Linux's value.
type RenameMode uint32

const (
	// RenameNoReplace gives EEXIST if the new name exists.
	RenameNoReplace RenameMode = 1 << iota
	// RenameExchange swaps two names, which must both exist.
	RenameExchange
)

// Rename is rename(2), but gives EINVAL for "." and "..".
func (v *Volume) Rename(fromDir Node, from string, toDir Node, to string) error {
	return v.RenameAs(fromDir, from, toDir, to, 0)
}

// RenameAs is Rename with one of the flags of renameat2(2), or none.
func (v *Volume) RenameAs(fromDir Node, from string, toDir Node, to string, mode RenameMode) error {
	if mode > RenameExchange {
		return syscall.EINVAL
	}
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
		return v.rename(source, from, target, to, mode)
	})
}

func (v *Volume) rename(source inode.Inode, from string, target inode.Inode, to string, mode RenameMode) (unfinished uint32, err error) {
	_, in, err := v.dirs.Lookup(source, from)
	if err != nil {
		return 0, err
	}
	taken, victim, err := v.dirs.Lookup(target, to)
	replaces := err == nil
	switch {
	case !replaces && (mode == RenameExchange || !errors.Is(err, syscall.ENOENT) || v.disk.Fault() != nil):
		return 0, err
	case replaces && mode == RenameNoReplace:
		return 0, syscall.EEXIST
	}
	if source.Ino != target.Ino {
		if err := v.dirs.RefuseAncestor(in, target, syscall.EINVAL); err != nil {
			return 0, err
		}
	}
	if source.Ino != target.Ino && replaces {
		refusal := syscall.ENOTEMPTY
		if mode == RenameExchange {
			refusal = syscall.EINVAL
		}
		if err := v.dirs.RefuseAncestor(victim, source, refusal); err != nil {
			return 0, err
		}
	}
	switch {
	case replaces && victim.Ino == in.Ino:
		return 0, nil
	case source.Protected() || in.Protected() || target.Flags()&layout.Immutable != 0:
		return 0, syscall.EPERM
	case mode == RenameExchange && (target.Protected() || victim.Protected()):
		return 0, syscall.EPERM
	case mode == RenameExchange:
		if err := v.moveOnto(in, source, target, to); err != nil {
			return 0, err
		}
		return 0, v.moveOnto(victim, target, source, from)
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

// moveOnto is one half of an exchange: it makes a name in target refer to an inode that was in source.
func (v *Volume) moveOnto(in, source, target inode.Inode, name string) error {
	p, err := v.dirs.Find(target, name)
	if err != nil {
		return err
	}
	v.dirs.Touch(target)
	v.dirs.Repoint(p, in)
	v.inodes.Touch(in, layout.Ctime)
	if !in.IsDirectory() || source.Ino == target.Ino {
		return nil
	}
	return v.dirs.Reparent(in, source, target, false)
}
