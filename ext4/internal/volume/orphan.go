package volume

import (
	"errors"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// An orphan is an inode with work left that a crash must not forget: blocks
// beyond its size, or all of it if it has no links.

func (v *Volume) addOrphan(in inode) {
	if slices.Contains(v.orphans, in.ino) {
		return
	}
	v.editInode(in)
	in.SetNextOrphan(v.superblock().FirstOrphan())
	v.editSuper().SetFirstOrphan(in.ino)
	v.orphans = append(v.orphans, in.ino)
	v.step.undo = append(v.step.undo, func() { v.orphans = v.orphans[:len(v.orphans)-1] })
}

func (v *Volume) removeOrphan(in inode) error {
	i := len(v.orphans) - 1
	for i >= 0 && v.orphans[i] != in.ino {
		i--
	}
	switch {
	case i < 0:
		return nil
	case i == len(v.orphans)-1:
		v.editSuper().SetFirstOrphan(in.NextOrphan())
	default:
		before, err := v.inode(v.orphans[i+1])
		if err != nil {
			return err
		}
		v.editInode(before)
		before.SetNextOrphan(in.NextOrphan())
	}
	v.editInode(in)
	in.SetNextOrphan(0)
	v.orphans = slices.Delete(v.orphans, i, i+1)
	v.step.undo = append(v.step.undo, func() { v.orphans = slices.Insert(v.orphans, i, in.ino) })
	return nil
}

// shed frees what an inode should not have, as far as fits in the step, and
// leaves it an orphan if there is more.
func (v *Volume) shed(in inode) (done bool, err error) {
	doomed := in.Links() == 0 && v.open[in.ino] == nil
	keep := v.geo.BlocksFor(in.Size())
	if doomed {
		keep = 0
	}
	if done, err = v.trim(in, keep); err != nil {
		return false, err
	}
	if !done || in.Links() == 0 && !doomed {
		v.addOrphan(in)
		return done, nil
	}
	if err := v.removeOrphan(in); err != nil || !doomed {
		return true, err
	}
	return true, v.freeInode(in)
}

// shedAll sheds in as many steps as it takes. It waits.
func (v *Volume) shedAll(ino uint32) error {
	for done := false; !done; {
		err := v.update(func() error {
			in, err := v.inode(ino)
			if err == nil {
				done, err = v.shed(in)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// clearOrphans finishes what the last writer left. It waits.
func (v *Volume) clearOrphans() error {
	seen := map[uint32]bool{}
	for ino := v.superblock().FirstOrphan(); ino != 0; {
		in, err := v.orphan(ino)
		if err != nil {
			return err
		}
		if seen[ino] {
			return v.damaged("the list of orphans is a loop")
		}
		seen[ino] = true
		v.orphans, ino = append(v.orphans, ino), in.NextOrphan()
		v.trimCache()
	}
	slices.Reverse(v.orphans)
	if err := v.clearOrphanList(); err != nil {
		return err
	}
	return v.clearOrphanFile()
}

func (v *Volume) orphan(ino uint32) (inode, error) {
	in, err := v.inode(ino)
	switch {
	case err != nil:
	case ino == layout.RootInode || v.isOrphanFile(ino):
		err = v.damaged("inode %d cannot be an orphan", ino)
	case errors.Is(reshapable(in), syscall.EPERM):
		err = v.damaged("inode %d is an orphan without extents", ino)
	}
	return in, err
}

func (v *Volume) clearOrphanList() error {
	for len(v.orphans) > 0 {
		if err := v.shedAll(v.orphans[len(v.orphans)-1]); err != nil {
			return err
		}
	}
	return nil
}

func (v *Volume) isOrphanFile(ino uint32) bool {
	return v.geo.Compat&layout.OrphanFile != 0 && ino == v.superblock().OrphanFileInode()
}

// clearOrphanFile empties the table that Linux prefers to the list, by way of the list.
func (v *Volume) clearOrphanFile() error {
	if v.superblock().ROCompat()&layout.OrphanPresent == 0 {
		return nil
	}
	file, err := v.inode(v.superblock().OrphanFileInode())
	if err != nil {
		return err
	}
	extents, err := v.allExtents(file)
	if err != nil {
		return err
	}
	for _, e := range extents {
		for block := e.Start; block < e.End(); block++ {
			for found := true; found; {
				err := v.update(func() (err error) {
					found, err = v.adoptOrphan(block, file.role(orphansUse))
					return err
				})
				if err == nil {
					err = v.clearOrphanList()
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return v.update(func() error {
		v.editSuper().SetROCompat(v.superblock().ROCompat() &^ layout.OrphanPresent)
		return nil
	})
}

// adoptOrphan moves one orphan from a block of the orphan file to the list.
func (v *Volume) adoptOrphan(block uint64, as role) (found bool, err error) {
	b, err := v.buffer(block, as, func(data []byte) error { return layout.OrphanBlock(data).Check(block, as.sum) })
	if err != nil {
		return false, err
	}
	table := layout.OrphanBlock(b.data)
	for i := range table.Len() {
		if table.Ino(i) == 0 {
			continue
		}
		in, err := v.orphan(table.Ino(i))
		if err != nil {
			return false, err
		}
		v.edit(b)
		table.Clear(i)
		v.addOrphan(in)
		return true, nil
	}
	return false, nil
}
