package volume

import (
	"errors"

	"github.com/duet/duet/ext4/internal/layout"
)

func (v *Volume) superblock() layout.Super { return v.geo.SuperIn(v.super.data) }

// editSuper is edit for the superblock.
func (v *Volume) editSuper() layout.Super {
	v.edit(v.super)
	return v.superblock()
}

func (v *Volume) group(g uint32) layout.Group {
	perBlock, size := v.geo.DescriptorsPerBlock(), v.geo.DescriptorSize
	return v.descriptors[g/perBlock].data[int(g%perBlock)*size:][:size]
}

// editGroup lets change alter a descriptor.
func (v *Volume) editGroup(g uint32, change func(layout.Group)) {
	v.edit(v.descriptors[g/v.geo.DescriptorsPerBlock()])
	change(v.group(g))
	v.geo.SetGroupChecksum(g, v.group(g))
}

// loadGroups reads and checks all descriptors, which then stay in memory.
func (v *Volume) loadGroups(journal []layout.Extent) error {
	var runs []layout.Run
	for g := range v.geo.Groups {
		if perBlock := v.geo.DescriptorsPerBlock(); g%perBlock == 0 {
			b := &buffer{block: v.geo.DescriptorBlock(g / perBlock), data: make([]byte, v.geo.BlockSize)}
			if !v.inside(layout.Run{Start: b.block, Count: 1}) {
				return v.damaged("the descriptor of group %d is outside the volume", g)
			}
			if err := v.disk.Read(b.data, b.block); err != nil {
				return err
			}
			v.descriptors = append(v.descriptors, b)
		}
		d := v.group(g)
		tables := []layout.Run{
			{Start: d.BlockBitmap(), Count: 1}, {Start: d.InodeBitmap(), Count: 1},
			{Start: d.InodeTable(), Count: v.geo.InodeTableBlocks()},
		}
		switch {
		case !v.geo.GroupChecksumOK(g, d):
			return v.damaged("the descriptor of group %d has the wrong checksum", g)
		case !v.inside(tables[0]) || !v.inside(tables[1]) || !v.inside(tables[2]):
			return v.damaged("the tables of group %d are outside the volume", g)
		case uint64(d.FreeBlocks()) > v.geo.GroupBlocks(g).Count || d.FreeInodes() > v.geo.InodesPerGroup,
			v.geo.LazyGroups() && d.UnusedInodes() > d.FreeInodes():
			return v.damaged("group %d has impossible counts", g)
		}
		runs = append(append(runs, v.geo.GroupHeader(g)), tables...)
		v.free.blocks += int64(d.FreeBlocks())
		v.free.inodes += int64(d.FreeInodes())
	}
	var ok bool
	v.zones, ok = zonesOf(runs, journal).merged()
	if !ok {
		return v.damaged("the groups' tables or the journal overlap")
	}
	return nil
}

var errBitmap = errors.New("a bitmap disagrees with its group's descriptor")

// blockBitmap is only for a volume that is being written.
func (v *Volume) blockBitmap(g uint32) (*buffer, error) {
	d, blocks := v.group(g), v.geo.GroupBlocks(g)
	uninit := v.geo.Uninit(d, layout.BlocksUninit)
	return v.buffer(d.BlockBitmap(), role{use: bitmapUse}, func(data []byte) error {
		bitmap := layout.Bitmap(data)
		if uninit {
			clear(bitmap)
			bitmap.Fill(uint32(blocks.Count), uint32(8*len(bitmap)), true)
		}
		for _, zone := range v.zones.from(blocks.Start) {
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
		if !uninit && !v.geo.BitmapChecksumOK(d, layout.BlocksUninit, bitmap) || bitmap.Clear(uint32(blocks.Count)) != d.FreeBlocks() {
			return errBitmap
		}
		return nil
	})
}

func (v *Volume) inodeBitmap(g uint32) (*buffer, error) {
	d := v.group(g)
	return v.buffer(d.InodeBitmap(), role{use: bitmapUse}, func(data []byte) error {
		bitmap := layout.Bitmap(data)
		if v.geo.Uninit(d, layout.InodesUninit) {
			clear(bitmap)
			bitmap.Fill(v.geo.InodesPerGroup, uint32(8*len(bitmap)), true)
		} else if !v.geo.BitmapChecksumOK(d, layout.InodesUninit, bitmap) {
			return errBitmap
		}
		if v.readOnly == nil && bitmap.Clear(v.geo.InodesPerGroup) != d.FreeInodes() {
			return errBitmap
		}
		return nil
	})
}
