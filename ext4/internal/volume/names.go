package volume

import (
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/directory"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// directoryFor loads a directory, and checks that it could hold a name.
func (v *Volume) directoryFor(n Node, name string) (inode.Inode, error) {
	dir, err := v.loadDirectory(n)
	if err != nil {
		return dir, err
	}
	return dir, directory.CheckName(name)
}

// directoryForNewName is directoryFor for a name that is to be added, and so must not exist.
func (v *Volume) directoryForNewName(n Node, name string) (inode.Inode, error) {
	dir, err := v.directoryFor(n, name)
	if err != nil {
		return dir, err
	}
	if directory.IsDots(name) {
		return dir, syscall.EEXIST
	}
	switch _, err := v.dirs.Find(dir, name); {
	case err == nil:
		return dir, syscall.EEXIST
	case !errors.Is(err, syscall.ENOENT) || v.disk.Fault() != nil:
		return dir, err
	case dir.Flags()&layout.Immutable != 0:
		return dir, syscall.EPERM
	}
	return dir, nil
}

// Link gives a file that is no directory another name.
func (v *Volume) Link(n, dirNode Node, name string) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	return v.updateUnlocking(func() error {
		in, err := v.load(n)
		if err != nil {
			return err
		}
		dir, err := v.directoryForNewName(dirNode, name)
		switch {
		case err != nil:
			return err
		case in.IsDirectory() || in.Protected():
			return syscall.EPERM
		case in.Links() == 0:
			return syscall.ENOENT
		case in.Links() >= layout.MaxLinks:
			return syscall.EMLINK
		}
		v.inodes.Touch(in, layout.Ctime)
		in.SetLinks(in.Links() + 1)
		return v.dirs.Add(dir, name, in)
	})
}

// Unlink removes a name of a file. For a directory it gives EISDIR.
func (v *Volume) Unlink(dir Node, name string) error { return v.remove(dir, name, false) }

// Rmdir removes an empty directory.
func (v *Volume) Rmdir(dir Node, name string) error { return v.remove(dir, name, true) }

func (v *Volume) remove(n Node, name string, rmdir bool) error {
	return v.updateNames(func() (uint32, error) {
		dir, err := v.directoryFor(n, name)
		switch {
		case err != nil:
			return 0, err
		case directory.IsDots(name) && !rmdir:
			return 0, syscall.EISDIR
		case name == ".":
			return 0, syscall.EINVAL
		case name == "..":
			return 0, syscall.ENOTEMPTY
		}
		p, in, err := v.dirs.Lookup(dir, name)
		if err != nil {
			return 0, err
		}
		if err := v.dirs.CheckRemovable(dir, in, rmdir); err != nil {
			return 0, err
		}
		v.dirs.Remove(dir, p)
		if rmdir {
			v.dirs.UncountSubdirectory(dir)
		}
		return v.dropLink(in)
	})
}

// updateNames is a whole call of one step. The step may return an inode that it has begun to delete.
func (v *Volume) updateNames(change func() (unfinished uint32, err error)) error {
	if err := v.lockForCall(); err != nil {
		return err
	}
	defer v.unlockAfterCall()
	var unfinished uint32
	err := v.updateUnlocking(func() (err error) {
		unfinished, err = change()
		return err
	})
	if err != nil || unfinished == 0 {
		return err
	}
	return v.freeExcessUnlocking(unfinished)
}
