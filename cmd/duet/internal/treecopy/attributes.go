package treecopy

import (
	"errors"
	"io/fs"
	"syscall"
)

// An owned is an open file, or the name of one.
type owned interface {
	Chown(uid, gid int) error
	Chmod(fs.FileMode) error
}

type named struct {
	tree Tree
	name string
}

func (n named) Chown(uid, gid int) error     { return n.tree.Lchown(n.name, uid, gid) }
func (n named) Chmod(mode fs.FileMode) error { return n.tree.Chmod(n.name, mode) }

// setAttributes gives a directory or a symbolic link the owner, mode and times of its source.
func setAttributes(to Tree, name string, s source) error {
	if err := to.lchtimes(name, s.atime, s.info.ModTime()); err != nil {
		return err
	}
	return setOwnerAndMode(named{to, name}, s)
}

// setOwnerAndMode does as cp -p: a user who may not give a file to its owner keeps it, and it then loses its set-ID bits.
func setOwnerAndMode(f owned, s source) error {
	mode := s.info.Mode()
	if err := f.Chown(s.uid, s.gid); errors.Is(err, syscall.EPERM) || errors.Is(err, syscall.EINVAL) {
		mode &^= fs.ModeSetuid | fs.ModeSetgid
	} else if err != nil {
		return err
	}
	if mode.Type() == fs.ModeSymlink {
		return nil
	}
	return f.Chmod(mode)
}
