package volume

import (
	"errors"
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
)

// Lookup finds a name in a directory, "." and ".." too.
func (v *Volume) Lookup(n Node, name string) (a Attr, err error) {
	switch exists, known := v.warm.lookup(n, name, &a); {
	case !known:
		return v.lookupCold(n, name)
	case !exists:
		return Attr{}, syscall.ENOENT
	}
	return a, nil
}

func (v *Volume) lookupCold(n Node, name string) (Attr, error) {
	if err := v.lockForCall(); err != nil {
		return Attr{}, err
	}
	defer v.unlockAfterCall()
	in, err := v.lookupUnlocking(n, name, true)
	if err != nil {
		return Attr{}, err
	}
	return v.attrAndRemember(in)
}

// lookupUnlocking has the cache remember the name. With preload, it reads the inode without the lock, and then starts again.
func (v *Volume) lookupUnlocking(n Node, name string, preload bool) (inode.Inode, error) {
	dir, err := v.directoryFor(n, name)
	switch {
	case err != nil || name == ".":
		return dir, err
	case name == "..":
		return v.dirs.Parent(dir)
	}
	p, err := v.dirs.Find(dir, name)
	if errors.Is(err, syscall.ENOENT) && v.disk.Fault() == nil {
		v.warm.StoreName(n, name, Node{})
		_, _ = v.attrAndRemember(dir) // without them the cache only misses
	}
	if err != nil {
		return inode.Inode{}, err
	}
	if preload {
		if unlocked, err := v.preloadUnlocking(p.Ino); err != nil {
			return inode.Inode{}, err
		} else if unlocked {
			return v.lookupUnlocking(n, name, false)
		}
	}
	in, err := v.dirs.Follow(dir, p)
	if err == nil {
		err = v.dirs.CheckParent(dir, in)
	}
	if err == nil {
		v.warm.StoreName(n, name, in.Node())
	}
	return in, err
}

// preloadUnlocking brings an inode into memory without the lock, so that cold reads of
// many files overlap. It reports whether it had to release the lock.
func (v *Volume) preloadUnlocking(ino uint32) (unlocked bool, err error) {
	blocks, missing := v.inodes.Missing(ino)
	if !missing {
		return false, nil
	}
	return true, v.cache.PrefetchBy(blocks, func(read func() error) error { return v.runUnlocking(read) })
}
