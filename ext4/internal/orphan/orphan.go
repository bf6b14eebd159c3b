package orphan

import (
	"errors"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// A List mirrors the linked list that starts in the superblock.
type List struct {
	disk   *disk.Disk
	cache  *metacache.Cache
	inodes *inode.Table
	// numbers has the head of the list on the disk as its last element.
	numbers []uint32
}

// New returns an empty list.
func New(d *disk.Disk, cache *metacache.Cache, inodes *inode.Table) *List {
	return &List{disk: d, cache: cache, inodes: inodes}
}

// Load reads the list that the last writer left.
func (l *List) Load() error {
	seen := map[uint32]bool{}
	for ino := l.cache.Super().FirstOrphan(); ino != 0; {
		in, err := l.load(ino)
		if err != nil {
			return err
		}
		if seen[ino] {
			return l.disk.Damaged("the list of orphans is a loop")
		}
		seen[ino] = true
		l.numbers, ino = append(l.numbers, ino), in.NextOrphan()
		l.cache.Trim()
	}
	slices.Reverse(l.numbers)
	return nil
}

func (l *List) load(ino uint32) (inode.Inode, error) {
	in, err := l.inodes.Load(ino)
	switch {
	case err != nil:
	case ino == layout.RootInode || l.inodes.IsOrphanFile(ino):
		err = l.disk.Damaged("inode %d cannot be an orphan", ino)
	case errors.Is(extent.CheckResizable(in), syscall.EPERM):
		err = l.disk.Damaged("inode %d is an orphan without extents", ino)
	}
	return in, err
}

// First is the inode at the head of the list, or zero if the list is empty.
func (l *List) First() uint32 {
	if len(l.numbers) == 0 {
		return 0
	}
	return l.numbers[len(l.numbers)-1]
}

// Add puts an inode on the list, unless it is there.
func (l *List) Add(in inode.Inode) {
	if slices.Contains(l.numbers, in.Ino) {
		return
	}
	l.inodes.Edit(in)
	in.SetNextOrphan(l.cache.Super().FirstOrphan())
	l.cache.EditSuper().SetFirstOrphan(in.Ino)
	l.numbers = append(l.numbers, in.Ino)
	l.cache.OnUndo(func() { l.numbers = l.numbers[:len(l.numbers)-1] })
}

// Remove takes an inode off the list, if it is there.
func (l *List) Remove(in inode.Inode) error {
	i := len(l.numbers) - 1
	for i >= 0 && l.numbers[i] != in.Ino {
		i--
	}
	switch {
	case i < 0:
		return nil
	case i == len(l.numbers)-1:
		l.cache.EditSuper().SetFirstOrphan(in.NextOrphan())
	default:
		before, err := l.inodes.Load(l.numbers[i+1])
		if err != nil {
			return err
		}
		l.inodes.Edit(before)
		before.SetNextOrphan(in.NextOrphan())
	}
	l.inodes.Edit(in)
	in.SetNextOrphan(0)
	l.numbers = slices.Delete(l.numbers, i, i+1)
	l.cache.OnUndo(func() { l.numbers = slices.Insert(l.numbers, i, in.Ino) })
	return nil
}

// MoveFromFile moves one orphan to the list from a block of the orphan file, where newer versions of Linux record them.
func (l *List) MoveFromFile(block uint64, as metacache.Role) (found bool, err error) {
	b, err := l.cache.Get(block, as, func(data []byte) error { return layout.OrphanBlock(data).Check(block, as.Sum) })
	if err != nil {
		return false, err
	}
	table := layout.OrphanBlock(b.Data)
	for i := range table.Len() {
		if table.Ino(i) == 0 {
			continue
		}
		in, err := l.load(table.Ino(i))
		if err != nil {
			return false, err
		}
		l.cache.Edit(b)
		table.Clear(i)
		l.Add(in)
		return true, nil
	}
	return false, nil
}
