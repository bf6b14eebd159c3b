package alloc

import (
	"errors"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// Totals are the free blocks and inodes of all groups.
type Totals struct{ Blocks, Inodes int64 }

// An Allocator keeps track of a volume's free space.
type Allocator struct {
	// CheckInodeCounts makes it damage if an inode bitmap disagrees with its group's count, which matters only to a writer.
	CheckInodeCounts bool
	// Cursor is the block where the search for a new extent starts.
	Cursor uint64

	geo         *layout.Geometry
	disk        *disk.Disk
	cache       *metacache.Cache
	zones       Zones
	descriptors []*metacache.Buffer
	free        Totals
	// busy holds, by group, the blocks that are free in their bitmap but cannot be
	// allocated: a write to them is in flight, or their release is not yet committed.
	busy      map[uint32]*busyBlocks
	busyCount int64
}

// New returns an allocator that knows no groups until LoadGroups.
func New(geo *layout.Geometry, d *disk.Disk, cache *metacache.Cache) *Allocator {
	return &Allocator{geo: geo, disk: d, cache: cache, busy: map[uint32]*busyBlocks{}}
}

// Free counts busy blocks as free.
func (a *Allocator) Free() Totals { return a.free }

// RestoreFree undoes a failed step's changes to the totals, given what Free returned before the step.
func (a *Allocator) RestoreFree(before Totals) { a.free = before }

// Group is a group's descriptor. The caller must not change it.
func (a *Allocator) Group(g uint32) layout.Group {
	perBlock, size := a.geo.DescriptorsPerBlock(), a.geo.DescriptorSize
	return a.descriptors[g/perBlock].Data[int(g%perBlock)*size:][:size]
}

// editGroup lets change alter a descriptor.
func (a *Allocator) editGroup(g uint32, change func(layout.Group)) {
	a.cache.Edit(a.descriptors[g/a.geo.DescriptorsPerBlock()])
	change(a.Group(g))
	a.geo.SetGroupChecksum(g, a.Group(g))
}

// LoadGroups reads and checks all descriptors, which then stay in memory.
func (a *Allocator) LoadGroups(journal []layout.Extent) error {
	var runs []layout.Run
	for g := range a.geo.Groups {
		if perBlock := a.geo.DescriptorsPerBlock(); g%perBlock == 0 {
			b := &metacache.Buffer{Block: a.geo.DescriptorBlock(g / perBlock), Data: make([]byte, a.geo.BlockSize)}
			if !a.Inside(layout.Run{Start: b.Block, Count: 1}) {
				return a.disk.Damaged("the descriptor of group %d is outside the volume", g)
			}
			if err := a.disk.Read(b.Data, b.Block); err != nil {
				return err
			}
			a.descriptors = append(a.descriptors, b)
		}
		d := a.Group(g)
		tables := []layout.Run{
			{Start: d.BlockBitmap(), Count: 1}, {Start: d.InodeBitmap(), Count: 1},
			{Start: d.InodeTable(), Count: a.geo.InodeTableBlocks()},
		}
		switch {
		case !a.geo.GroupChecksumOK(g, d):
			return a.disk.Damaged("the descriptor of group %d has the wrong checksum", g)
		case !a.Inside(tables[0]) || !a.Inside(tables[1]) || !a.Inside(tables[2]):
			return a.disk.Damaged("the tables of group %d are outside the volume", g)
		case uint64(d.FreeBlocks()) > a.geo.GroupBlocks(g).Count || d.FreeInodes() > a.geo.InodesPerGroup,
			a.geo.LazyGroups() && d.UnusedInodes() > d.FreeInodes():
			return a.disk.Damaged("group %d has impossible counts", g)
		}
		runs = append(append(runs, a.geo.GroupHeader(g)), tables...)
		a.free.Blocks += int64(d.FreeBlocks())
		a.free.Inodes += int64(d.FreeInodes())
	}
	var ok bool
	a.zones, ok = ZonesOf(runs, journal).Merged()
	if !ok {
		return a.disk.Damaged("the groups' tables or the journal overlap")
	}
	return nil
}

var errBitmap = errors.New("a bitmap disagrees with its group's descriptor")

// blockBitmap loads a group's block bitmap, or computes it if mke2fs left it unwritten. Only a writer needs it.
func (a *Allocator) blockBitmap(g uint32) (*metacache.Buffer, error) {
	d, blocks := a.Group(g), a.geo.GroupBlocks(g)
	uninit := a.geo.Uninit(d, layout.BlocksUninit)
	return a.cache.Get(d.BlockBitmap(), metacache.Role{Use: metacache.BitmapUse}, func(data []byte) error {
		bitmap := layout.Bitmap(data)
		if uninit {
			clear(bitmap)
			bitmap.Fill(uint32(blocks.Count), uint32(8*len(bitmap)), true)
		}
		for _, zone := range a.zones.from(blocks.Start) {
			if zone.Start >= blocks.End() {
				break
			}
			from, to := uint32(max(zone.Start, blocks.Start)-blocks.Start), uint32(min(zone.End(), blocks.End())-blocks.Start)
			if uninit {
				bitmap.Fill(from, to, true)
			} else if bitmap.Next(nil, from, to, false) < to {
				return errors.New("a bitmap has metadata as free")
			}
		}
		if !uninit && !a.geo.BitmapChecksumOK(d, layout.BlocksUninit, bitmap) || bitmap.Clear(uint32(blocks.Count)) != d.FreeBlocks() {
			return errBitmap
		}
		return nil
	})
}

func (a *Allocator) inodeBitmap(g uint32) (*metacache.Buffer, error) {
	d := a.Group(g)
	return a.cache.Get(d.InodeBitmap(), metacache.Role{Use: metacache.BitmapUse}, func(data []byte) error {
		bitmap := layout.Bitmap(data)
		if a.geo.Uninit(d, layout.InodesUninit) {
			clear(bitmap)
			bitmap.Fill(a.geo.InodesPerGroup, uint32(8*len(bitmap)), true)
		} else if !a.geo.BitmapChecksumOK(d, layout.InodesUninit, bitmap) {
			return errBitmap
		}
		if a.CheckInodeCounts && bitmap.Clear(a.geo.InodesPerGroup) != d.FreeInodes() {
			return errBitmap
		}
		return nil
	})
}
