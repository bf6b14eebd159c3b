package alloc

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// InodeInUse reports that an inode, whose number must exist, is marked as used.
func (a *Allocator) InodeInUse(ino uint32) (bool, error) {
	g, index := a.geo.InodePlace(ino)
	bitmap, err := a.inodeBitmap(g)
	return err == nil && layout.Bitmap(bitmap.Data).Has(index), err
}

// FindInode finds the first free inode from the group of another on. If it
// reports the inode as unused, its place in the table holds arbitrary bytes.
func (a *Allocator) FindInode(near uint32) (ino uint32, unused bool, err error) {
	if a.free.Inodes == 0 {
		return 0, false, syscall.ENOSPC
	}
	g, _ := a.geo.InodePlace(near)
	for a.Group(g).FreeInodes() == 0 {
		g = (g + 1) % a.geo.Groups
	}
	b, err := a.inodeBitmap(g)
	if err != nil {
		return 0, false, err
	}
	bitmap, perGroup, perBlock := layout.Bitmap(b.Data), a.geo.InodesPerGroup, uint32(a.geo.BlockSize/a.geo.InodeSize)
	index := bitmap.Next(nil, 0, perGroup, false)
	ino = g*perGroup + index + 1
	if index == perGroup || ino < a.geo.FirstInode {
		return 0, false, a.disk.Damaged("the inode bitmap of group %d is wrong", g)
	}
	unused = a.geo.LazyGroups() && index >= perGroup-a.Group(g).UnusedInodes()
	// The caller zeroes the whole block of an unused inode that is the first in its block.
	if end := min(perGroup, index+perBlock); unused && index%perBlock == 0 && bitmap.Next(nil, index, end, true) < end {
		return 0, false, a.disk.Damaged("group %d counts inodes as unused that are in use", g)
	}
	return ino, unused, nil
}

// MarkInode marks an inode as used or as free.
func (a *Allocator) MarkInode(ino uint32, kind layout.Kind, used bool) error {
	g, index := a.geo.InodePlace(ino)
	bitmap, err := a.inodeBitmap(g)
	if err != nil {
		return err
	}
	// Linux never has inodes in a group whose block bitmap is unwritten.
	var blocks *metacache.Buffer
	if a.geo.Uninit(a.Group(g), layout.BlocksUninit) {
		if blocks, err = a.blockBitmap(g); err != nil {
			return err
		}
		a.cache.Edit(blocks)
	}
	taken := int64(1)
	if !used {
		taken = -1
	}
	a.cache.Edit(bitmap)
	layout.Bitmap(bitmap.Data).Fill(index, index+1, used)
	a.editGroup(g, func(d layout.Group) {
		d.SetFreeInodes(uint32(int64(d.FreeInodes()) - taken))
		if kind == layout.Directory {
			d.SetDirectories(uint32(max(0, int64(d.Directories())+taken)))
		}
		if a.geo.LazyGroups() {
			d.SetUnusedInodes(min(d.UnusedInodes(), a.geo.InodesPerGroup-index-1))
		}
		a.geo.SetBitmapChecksum(d, layout.InodesUninit, bitmap.Data)
		if blocks != nil {
			a.geo.SetBitmapChecksum(d, layout.BlocksUninit, blocks.Data)
		}
	})
	a.free.Inodes -= taken
	return nil
}
