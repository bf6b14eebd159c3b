package directory

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// Initialize gives a new directory its first block, with "." and "..", and counts the link to its parent.
func (ds *Directories) Initialize(dir, parent inode.Inode) error {
	dir.SetLinks(2)
	b, _, err := ds.grow(dir, metacache.LeafUse)
	if err != nil {
		return err
	}
	leafOf(b).Pack(layout.Dots(dir.Ino, parent.Ino)...)
	return ds.countSubdirectory(parent)
}

// Parent loads the directory that ".." refers to.
func (ds *Directories) Parent(dir inode.Inode) (inode.Inode, error) {
	p, err := ds.DotDot(dir)
	if err != nil {
		return inode.Inode{}, err
	}
	parent, err := ds.inodes.LoadNamed(p.Ino)
	if err == nil && !parent.IsDirectory() {
		err = ds.disk.Damaged("the parent of directory %d is not one", dir.Ino)
	}
	return parent, err
}

// CheckParent makes it damage if in is a directory whose ".." is not dir. So no
// walk down the tree can meet a directory twice.
func (ds *Directories) CheckParent(dir, in inode.Inode) error {
	if !in.IsDirectory() {
		return nil
	}
	p, err := ds.DotDot(in)
	if err == nil && p.Ino != dir.Ino {
		err = ds.disk.Damaged("directory %d is in directory %d, which is not its parent", in.Ino, dir.Ino)
	}
	return err
}

// CheckRemovable gives Linux's error if a name of in cannot be removed from dir, by rmdir(2) or else by unlink(2).
func (ds *Directories) CheckRemovable(dir, in inode.Inode, directory bool) error {
	switch {
	case dir.Protected() || in.Protected():
		return syscall.EPERM
	case in.IsDirectory() && !directory:
		return syscall.EISDIR
	case !in.IsDirectory() && directory:
		return syscall.ENOTDIR
	case !directory:
		return nil
	}
	if err := ds.CheckParent(dir, in); err != nil {
		return err
	}
	empty, err := ds.empty(in)
	if err == nil && !empty {
		err = syscall.ENOTEMPTY
	}
	return err
}

// countSubdirectory counts the link of a new subdirectory's "..". With the
// feature dir_nlink, a count of one means that there are too many to count.
func (ds *Directories) countSubdirectory(dir inode.Inode) error {
	ds.inodes.Edit(dir)
	switch links := dir.Links(); {
	case links == 1:
	case links < layout.MaxLinks:
		dir.SetLinks(links + 1)
	case ds.geo.ROCompat&layout.DirNlink != 0 && ds.indexed(dir):
		dir.SetLinks(1)
	default:
		return syscall.EMLINK
	}
	return nil
}

// UncountSubdirectory drops the link of a former subdirectory's "..".
func (ds *Directories) UncountSubdirectory(dir inode.Inode) {
	if dir.Links() > 2 {
		ds.inodes.Edit(dir)
		dir.SetLinks(dir.Links() - 1)
	}
}

// RefuseAncestor returns refusal if in is dir or a directory above it.
func (ds *Directories) RefuseAncestor(in, dir inode.Inode, refusal syscall.Errno) (err error) {
	for seen := map[uint32]bool{}; in.IsDirectory() && dir.Ino != layout.RootInode; {
		if dir.Ino == in.Ino {
			return refusal
		}
		if seen[dir.Ino] {
			return ds.disk.Damaged("directory %d is its own ancestor", dir.Ino)
		}
		seen[dir.Ino] = true
		if dir, err = ds.Parent(dir); err != nil {
			return err
		}
	}
	return nil
}

// Reparent points the ".." of a directory that was moved at target. If the
// directory replaces another, it takes over the link that the other had to target.
func (ds *Directories) Reparent(in, source, target inode.Inode, replaces bool) error {
	if err := ds.CheckParent(source, in); err != nil {
		return err
	}
	dotDot, err := ds.DotDot(in)
	if err != nil {
		return err
	}
	ds.Repoint(dotDot, target)
	ds.UncountSubdirectory(source)
	if replaces {
		return nil
	}
	return ds.countSubdirectory(target)
}
