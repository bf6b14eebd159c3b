package volume

import (
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
)

// dropLink takes one link from an inode whose name has been removed. It returns
// the inode's number if freeExcessUnlocking must finish deleting it after the step.
func (v *Volume) dropLink(in inode.Inode) (unfinished uint32, err error) {
	v.inodes.Touch(in, layout.Ctime)
	if in.Links() > 1 && !in.IsDirectory() {
		in.SetLinks(in.Links() - 1)
		return 0, nil
	}
	in.SetLinks(0)
	v.adoptHolds(in.Node())
	if f := v.open.files[in.Ino]; f != nil {
		v.orphans.Add(in)
		f.unlinked = true
		v.cache.OnUndo(func() { f.unlinked = false })
		return 0, extent.CheckResizable(in)
	}
	if done, err := v.freeExcess(in); done || err != nil {
		return 0, err
	}
	return in.Ino, nil
}

// freeExcess frees the blocks beyond an inode's size, or the whole inode if it has
// no names and is not open. If that does not fit in the step, the inode becomes an orphan.
func (v *Volume) freeExcess(in inode.Inode) (done bool, err error) {
	deleting := in.Links() == 0 && v.open.files[in.Ino] == nil
	keep := v.geo.BlocksFor(in.Size())
	if deleting {
		keep = 0
	}
	if done, err = v.extents.Trim(in, keep); err != nil {
		return false, err
	}
	if !done || in.Links() == 0 && !deleting {
		v.orphans.Add(in)
		return done, nil
	}
	if err := v.orphans.Remove(in); err != nil || !deleting {
		return true, err
	}
	if err := v.xattrs.ReleaseBlock(in); err != nil {
		return true, err
	}
	v.forgetContents(in.Ino, in.Size())
	return true, v.inodes.Free(in)
}

// freeExcessUnlocking repeats freeExcess in as many steps as it takes.
func (v *Volume) freeExcessUnlocking(ino uint32) error {
	for done := false; !done; {
		err := v.updateUnlocking(func() error {
			in, err := v.inodes.Load(ino)
			if err == nil {
				done, err = v.freeExcess(in)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// clearOrphansUnlocking finishes truncating or deleting every orphan. None may be open.
func (v *Volume) clearOrphansUnlocking() error {
	for v.orphans.First() != 0 {
		if err := v.freeExcessUnlocking(v.orphans.First()); err != nil {
			return err
		}
	}
	return nil
}
