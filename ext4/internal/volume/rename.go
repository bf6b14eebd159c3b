package volume

import (
	"errors"
	"syscall"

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
		if isDots(from) || isDots(to) {
			return 0, syscall.EINVAL
		}
		return v.rename(source, from, target, to)
	})
}

func (v *Volume) rename(source inode, from string, target inode, to string) (unfinished uint32, err error) {
	_, in, err := v.entry(source, from)
	if err != nil {
		return 0, err
	}
	taken, victim, err := v.entry(target, to)
	replaces := err == nil
	if !replaces && (!errors.Is(err, syscall.ENOENT) || v.disk.Fault() != nil) {
		return 0, err
	}
	if source.ino != target.ino {
		if err := v.refuseAncestor(in, target, syscall.EINVAL); err != nil {
			return 0, err
		}
	}
	if source.ino != target.ino && replaces {
		if err := v.refuseAncestor(victim, source, syscall.ENOTEMPTY); err != nil {
			return 0, err
		}
	}
	switch {
	case replaces && victim.ino == in.ino:
		return 0, nil
	case source.frozen() || in.frozen() || target.Flags()&layout.Immutable != 0:
		return 0, syscall.EPERM
	case !replaces:
		err = v.addName(target, to, in)
	default:
		if err = v.removable(target, victim, in.isDirectory()); err == nil {
			v.editNames(target)
			v.repoint(taken, in)
		}
	}
	if err != nil {
		return 0, err
	}
	old, err := v.find(source, from)
	if err != nil {
		return 0, err
	}
	v.removeName(source, old)
	v.touch(in, layout.Ctime)
	if in.isDirectory() {
		if err := v.reparent(in, source, target, replaces); err != nil {
			return 0, err
		}
	}
	if !replaces {
		return 0, nil
	}
	return v.dropLink(victim)
}

// refuseAncestor returns refusal if in is dir or above it.
func (v *Volume) refuseAncestor(in, dir inode, refusal syscall.Errno) (err error) {
	for seen := map[uint32]bool{}; in.isDirectory() && dir.ino != layout.RootInode; {
		if dir.ino == in.ino {
			return refusal
		}
		if seen[dir.ino] {
			return v.damaged("directory %d is its own ancestor", dir.ino)
		}
		seen[dir.ino] = true
		if dir, err = v.parent(dir); err != nil {
			return err
		}
	}
	return nil
}

// reparent moves a directory's "..", with the link that it counts as.
func (v *Volume) reparent(in, source, target inode, replaces bool) error {
	if err := v.subdirectoryOf(source, in); err != nil {
		return err
	}
	dotDot, err := v.dotDot(in)
	if err != nil {
		return err
	}
	v.repoint(dotDot, target)
	v.loseSubdirectory(source)
	if replaces {
		return nil
	}
	return v.gainSubdirectory(target)
}
