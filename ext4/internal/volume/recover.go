package volume

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/commit"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/jbd2"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// openJournal makes reads of the disk see what the journal has committed. It
// trusts no metadata that a replay might mend.
func (o *opener) openJournal(super layout.Super) (err error) {
	needed := super.Incompat()&layout.NeedsRecovery != 0
	o.unclean = needed || super.TornOverRecoveryFlag()
	if super.Compat()&layout.HasJournal == 0 || super.JournalInode() == 0 {
		if needed {
			return fmt.Errorf("replay of a journal on another device: %w; replay it with e2fsck", errors.ErrUnsupported)
		}
		return nil
	}
	o.journalExtents, err = o.locateJournal(super.JournalInode())
	if err == nil {
		o.journal, err = jbd2.Open(o.disk, o.journalExtents)
	}
	o.cache.Clear()
	if err == nil && !needed && o.journal.Live() {
		err = layout.Damaged("the journal is in use, but the superblock says not")
	}
	if !needed && (errors.Is(err, ErrDamaged) || errors.Is(err, errors.ErrUnsupported)) {
		o.readOnly, o.journalExtents = cmp.Or(o.readOnly, err), nil
		return nil
	}
	if err == nil && o.journal.Live() {
		o.recovery, err = commit.Recover(o.disk, o.journal)
	}
	return err
}

// locateJournal reads the journal's inode directly, because the descriptors and bitmaps may need the replay first.
func (o *opener) locateJournal(ino uint32) ([]layout.Extent, error) {
	if ino >= o.geo.FirstInode || ino > o.geo.InodesPerGroup {
		return nil, o.disk.Damaged("the journal has the impossible inode %d", ino)
	}
	block := make([]byte, o.geo.BlockSize)
	if err := o.disk.Read(block, o.geo.DescriptorBlock(0)); err != nil {
		return nil, err
	}
	offset := int(ino-1) * o.geo.InodeSize
	table := layout.Run{Start: layout.Group(block[:o.geo.DescriptorSize]).InodeTable(), Count: o.geo.InodeTableBlocks()}
	if !o.alloc.Inside(table) {
		return nil, o.disk.Damaged("the first inode table is outside the volume")
	}
	if err := o.disk.Read(block, table.Start+uint64(offset/o.geo.BlockSize)); err != nil {
		return nil, err
	}
	in := inode.Inode{Inode: block[offset%o.geo.BlockSize:][:o.geo.InodeSize], Ino: ino}
	if err := o.inodes.Check(&in); err != nil {
		return nil, err
	}
	return o.extents.MapWhole(in)
}

// recoverUnlocking finishes what the last writer left undone. Damage among the orphans leaves the volume read-only.
func (o *opener) recoverUnlocking() error {
	o.maxDirty = min(o.journal.Capacity(), o.cache.Limit()) / 4
	o.committer = commit.New(&o.mu, o.geo, o.disk, o.journal, o.cache, o.data, o.alloc)
	if o.options.finishes != nil {
		return o.redoUnlocking()
	}
	err := o.replay()
	if err == nil {
		err = o.startLog()
	}
	if err != nil {
		return err
	}
	err = o.orphans.Load()
	if err == nil {
		err = o.clearOrphansUnlocking()
	}
	if err == nil {
		err = o.clearOrphanFileUnlocking()
	}
	if errors.Is(err, ErrDamaged) {
		o.readOnly, err = err, nil
	}
	return err
}

func (o *opener) replay() error {
	if !o.unclean {
		return nil
	}
	return o.committer.Replay(o.recovery, alloc.ZonesOf(nil, o.journalExtents))
}

// clearOrphanFileUnlocking empties the file in which newer versions of Linux record orphans, by way of the list.
func (o *opener) clearOrphanFileUnlocking() error {
	if o.cache.Super().ROCompat()&layout.OrphanPresent == 0 {
		return nil
	}
	file, err := o.inodes.Load(o.cache.Super().OrphanFileInode())
	if err != nil {
		return err
	}
	extents, err := o.extents.MapWhole(file)
	if err != nil {
		return err
	}
	for _, e := range extents {
		for block := e.Start; block < e.End(); block++ {
			for found := true; found; {
				err := o.updateUnlocking(func() (err error) {
					found, err = o.orphans.MoveFromFile(block, file.Role(metacache.OrphansUse))
					return err
				})
				if err == nil {
					err = o.clearOrphansUnlocking()
				}
				if err != nil {
					return err
				}
			}
		}
	}
	return o.updateUnlocking(func() error {
		o.cache.EditSuper().SetROCompat(o.cache.Super().ROCompat() &^ layout.OrphanPresent)
		return nil
	})
}
