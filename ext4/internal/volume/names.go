package volume

import (
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

func checkName(name string) error {
	switch {
	case name == "":
		return syscall.ENOENT
	case len(name) > layout.MaxName:
		return syscall.ENAMETOOLONG
	case !layout.ValidName(name):
		return syscall.EINVAL
	}
	return nil
}

// directoryFor loads a directory, and checks a name for it.
func (v *Volume) directoryFor(n Node, name string) (inode, error) {
	dir, err := v.directory(n)
	if err != nil {
		return dir, err
	}
	return dir, checkName(name)
}

// entry finds a name other than "." and "..", and its inode.
func (v *Volume) entry(dir inode, name string) (place, inode, error) {
	p, err := v.find(dir, name)
	if err != nil {
		return p, inode{}, err
	}
	if p.Ino == dir.ino || p.Ino == layout.RootInode {
		return p, inode{}, v.damaged("directory %d contains itself", p.Ino)
	}
	in, err := v.named(p.Ino)
	return p, in, err
}

func (v *Volume) parent(dir inode) (inode, error) {
	p, err := v.dotDot(dir)
	if err != nil {
		return inode{}, err
	}
	parent, err := v.named(p.Ino)
	if err == nil && !parent.isDirectory() {
		err = v.damaged("the parent of directory %d is not one", dir.ino)
	}
	return parent, err
}

// subdirectoryOf checks that a directory knows the one that names it as its
// parent. So no walk down the tree can meet a directory twice.
func (v *Volume) subdirectoryOf(dir, in inode) error {
	if !in.isDirectory() {
		return nil
	}
	p, err := v.dotDot(in)
	if err == nil && p.Ino != dir.ino {
		err = v.damaged("directory %d is in directory %d, which is not its parent", in.ino, dir.ino)
	}
	return err
}

// Lookup finds a name in a directory, "." and ".." too.
func (v *Volume) Lookup(n Node, name string) (Attr, error) {
	if err := v.enter(); err != nil {
		return Attr{}, err
	}
	defer v.leave()
	dir, err := v.directoryFor(n, name)
	in := dir
	switch {
	case err != nil || name == ".":
	case name == "..":
		in, err = v.parent(dir)
	default:
		if _, in, err = v.entry(dir, name); err == nil {
			err = v.subdirectoryOf(dir, in)
		}
	}
	if err != nil {
		return Attr{}, err
	}
	return v.attr(in)
}

// vacancy loads a directory that a name can be added to.
func (v *Volume) vacancy(n Node, name string) (inode, error) {
	dir, err := v.directoryFor(n, name)
	if err != nil {
		return dir, err
	}
	if isDots(name) {
		return dir, syscall.EEXIST
	}
	switch _, err := v.find(dir, name); {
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
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	return v.update(func() error {
		in, err := v.node(n)
		if err != nil {
			return err
		}
		dir, err := v.vacancy(dirNode, name)
		switch {
		case err != nil:
			return err
		case in.isDirectory() || in.frozen():
			return syscall.EPERM
		case in.Links() == 0:
			return syscall.ENOENT
		case in.Links() >= layout.MaxLinks:
			return syscall.EMLINK
		}
		v.touch(in, layout.Ctime)
		in.SetLinks(in.Links() + 1)
		return v.addName(dir, name, in)
	})
}

// Unlink removes a name of a file. For a directory it gives EISDIR.
func (v *Volume) Unlink(dir Node, name string) error { return v.remove(dir, name, false) }

// Rmdir removes an empty directory.
func (v *Volume) Rmdir(dir Node, name string) error { return v.remove(dir, name, true) }

func (v *Volume) remove(n Node, name string, directory bool) error {
	return v.updateNames(func() (uint32, error) {
		dir, err := v.directoryFor(n, name)
		switch {
		case err != nil:
			return 0, err
		case isDots(name) && !directory:
			return 0, syscall.EISDIR
		case name == ".":
			return 0, syscall.EINVAL
		case name == "..":
			return 0, syscall.ENOTEMPTY
		}
		p, in, err := v.entry(dir, name)
		if err != nil {
			return 0, err
		}
		if err := v.removable(dir, in, directory); err != nil {
			return 0, err
		}
		v.removeName(dir, p)
		if directory {
			v.loseSubdirectory(dir)
		}
		return v.dropLink(in)
	})
}

// updateNames is a whole call of one step, which may leave an inode for shedAll.
func (v *Volume) updateNames(change func() (unfinished uint32, err error)) error {
	if err := v.enter(); err != nil {
		return err
	}
	defer v.leave()
	var unfinished uint32
	err := v.update(func() (err error) {
		unfinished, err = change()
		return err
	})
	if err != nil || unfinished == 0 {
		return err
	}
	return v.shedAll(unfinished)
}

// removable says why a name cannot be removed, as a directory's or as a file's.
func (v *Volume) removable(dir, in inode, directory bool) error {
	switch {
	case dir.frozen() || in.frozen():
		return syscall.EPERM
	case in.isDirectory() && !directory:
		return syscall.EISDIR
	case !in.isDirectory() && directory:
		return syscall.ENOTDIR
	case !directory:
		return nil
	}
	if err := v.subdirectoryOf(dir, in); err != nil {
		return err
	}
	empty, err := v.empty(in)
	if err == nil && !empty {
		err = syscall.ENOTEMPTY
	}
	return err
}

// gainSubdirectory counts a "..". With dir_nlink, a count of one stands for too many.
func (v *Volume) gainSubdirectory(dir inode) error {
	v.editInode(dir)
	switch links := dir.Links(); {
	case links == 1:
	case links < layout.MaxLinks:
		dir.SetLinks(links + 1)
	case v.geo.ROCompat&layout.DirNlink != 0 && v.indexed(dir):
		dir.SetLinks(1)
	default:
		return syscall.EMLINK
	}
	return nil
}

func (v *Volume) loseSubdirectory(dir inode) {
	if dir.Links() > 2 {
		v.editInode(dir)
		dir.SetLinks(dir.Links() - 1)
	}
}
