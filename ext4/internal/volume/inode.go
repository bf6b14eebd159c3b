package volume

import (
	"errors"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// inodeReadAhead is how many blocks of an inode table are read at once.
const inodeReadAhead = 8

// An inode is a view into its table's buffer.
type inode struct {
	layout.Inode
	ino    uint32
	sum    layout.Sum
	buffer *buffer
}

func (in inode) node() Node        { return Node{in.ino, in.Generation()} }
func (in inode) role(as use) role  { return role{as, in.ino, in.sum} }
func (in inode) isDirectory() bool { return in.Kind() == layout.Directory }

// frozen reports that chattr(1) forbids changes to the inode and its names.
func (in inode) frozen() bool { return in.Flags()&(layout.Immutable|layout.AppendOnly) != 0 }

func (v *Volume) placeOf(ino uint32) (g, index uint32) {
	return (ino - 1) / v.geo.InodesPerGroup, (ino - 1) % v.geo.InodesPerGroup
}

func (v *Volume) tableBlock(g, index uint32) (block uint64, offset int) {
	offset = int(index) * v.geo.InodeSize
	return v.group(g).InodeTable() + uint64(offset/v.geo.BlockSize), offset % v.geo.BlockSize
}

// slot finds an inode's place, whatever it holds.
func (v *Volume) slot(ino uint32) (inode, error) {
	g, index := v.placeOf(ino)
	block, offset := v.tableBlock(g, index)
	b := v.cached(block)
	if b == nil {
		table := v.group(g).InodeTable()
		skip := (block - table) / inodeReadAhead * inodeReadAhead
		if err := v.prefetch(layout.Run{Start: table + skip, Count: min(inodeReadAhead, v.geo.InodeTableBlocks()-skip)}); err != nil {
			return inode{}, err
		}
		b = v.cached(block)
	}
	return inode{Inode: b.data[offset:][:v.geo.InodeSize], ino: ino, buffer: b}, nil
}

func (v *Volume) vet(in *inode) error {
	in.sum = v.geo.InodeSum(in.ino, in.Inode)
	if v.editedAt(in.ino) >= 0 {
		return nil
	}
	if err := in.Check(in.sum); err != nil {
		return v.damaged("inode %d: %v", in.ino, err)
	}
	return nil
}

// allocated loads an inode, or gives ESTALE if it is free.
func (v *Volume) allocated(ino uint32) (inode, error) {
	if ino != layout.RootInode && (ino < v.geo.FirstInode || ino > v.geo.Inodes) {
		return inode{}, syscall.ESTALE
	}
	g, index := v.placeOf(ino)
	bitmap, err := v.inodeBitmap(g)
	if err != nil {
		return inode{}, err
	}
	if !layout.Bitmap(bitmap.data).Has(index) {
		return inode{}, syscall.ESTALE
	}
	in, err := v.slot(ino)
	if err != nil {
		return in, err
	}
	return in, v.vet(&in)
}

// inode loads one that the volume itself refers to.
func (v *Volume) inode(ino uint32) (inode, error) {
	in, err := v.allocated(ino)
	if errors.Is(err, syscall.ESTALE) {
		err = v.damaged("inode %d is referred to, but free", ino)
	}
	return in, err
}

// named loads one that a directory refers to.
func (v *Volume) named(ino uint32) (inode, error) {
	in, err := v.inode(ino)
	if err == nil && (in.Links() == 0 || v.isOrphanFile(ino)) {
		err = v.damaged("inode %d has a name, but should have none", ino)
	}
	return in, err
}

// node loads one that a caller refers to.
func (v *Volume) node(n Node) (inode, error) {
	in, err := v.allocated(n.Ino)
	if err == nil && (in.node() != n || in.Links() == 0 && v.open[n.Ino] == nil || v.isOrphanFile(n.Ino)) {
		err = syscall.ESTALE
	}
	return in, err
}

func (v *Volume) editedAt(ino uint32) int {
	return slices.IndexFunc(v.step.inodes, func(e editedInode) bool { return e.ino == ino })
}

// editInode must come before any change to an inode.
func (v *Volume) editInode(in inode) { v.editInodeTo(in, beyondTimes) }

func (v *Volume) editInodeTo(in inode, d depth) {
	if i := v.editedAt(in.ino); i >= 0 {
		v.step.inodes[i].depth = max(v.step.inodes[i].depth, d)
		return
	}
	v.edit(in.buffer)
	v.step.inodes = append(v.step.inodes, editedInode{in, d})
}

// touch is editInode, and sets times to now.
func (v *Volume) touch(in inode, stamps ...layout.Stamp) {
	v.editInode(in)
	for _, stamp := range stamps {
		in.SetTime(stamp, v.step.now)
	}
}

// newInode allocates the first free inode from its directory's group on.
func (v *Volume) newInode(dir inode, kind layout.Kind) (inode, error) {
	if v.free.inodes == 0 {
		return inode{}, syscall.ENOSPC
	}
	g, _ := v.placeOf(dir.ino)
	for v.group(g).FreeInodes() == 0 {
		g = (g + 1) % v.geo.Groups
	}
	bitmap, err := v.inodeBitmap(g)
	if err != nil {
		return inode{}, err
	}
	perGroup := v.geo.InodesPerGroup
	index := layout.Bitmap(bitmap.data).Next(nil, 0, perGroup, false)
	ino := g*perGroup + index + 1
	if index == perGroup || ino < v.geo.FirstInode || v.open[ino] != nil {
		return inode{}, v.damaged("the inode bitmap of group %d is wrong", g)
	}
	virgin := v.geo.LazyGroups() && index >= perGroup-v.group(g).UnusedInodes()
	if block, offset := v.tableBlock(g, index); virgin && offset == 0 {
		if err := v.claimTableBlock(g, index, block, bitmap); err != nil {
			return inode{}, err
		}
	}
	in, err := v.slot(ino)
	if err != nil {
		return in, err
	}
	if !virgin && in.Links() > 0 {
		return in, v.damaged("inode %d is in use, but free in the bitmap", ino)
	}
	if err := v.markInode(ino, kind, true); err != nil {
		return in, err
	}
	v.edit(in.buffer)
	v.nextGeneration++
	in.Reset(kind, v.nextGeneration)
	in.sum = v.geo.InodeSum(ino, in.Inode)
	v.touch(in, layout.Atime, layout.Ctime, layout.Mtime, layout.Crtime)
	return in, nil
}

// claimTableBlock zeroes a block of an inode table that mke2fs left unwritten.
func (v *Volume) claimTableBlock(g, index uint32, block uint64, bitmap *buffer) error {
	end := min(v.geo.InodesPerGroup, index+uint32(v.geo.BlockSize/v.geo.InodeSize))
	if layout.Bitmap(bitmap.data).Next(nil, index, end, true) < end {
		return v.damaged("group %d counts inodes as unused that are in use", g)
	}
	v.blank(block, role{})
	return nil
}

func (v *Volume) markInode(ino uint32, kind layout.Kind, used bool) error {
	g, index := v.placeOf(ino)
	bitmap, err := v.inodeBitmap(g)
	if err != nil {
		return err
	}
	// Linux never has inodes in a group whose block bitmap is unwritten.
	var blocks *buffer
	if v.geo.Uninit(v.group(g), layout.BlocksUninit) {
		if blocks, err = v.blockBitmap(g); err != nil {
			return err
		}
		v.edit(blocks)
	}
	taken := int64(1)
	if !used {
		taken = -1
	}
	v.edit(bitmap)
	layout.Bitmap(bitmap.data).Fill(index, index+1, used)
	v.editGroup(g, func(d layout.Group) {
		d.SetFreeInodes(uint32(int64(d.FreeInodes()) - taken))
		if kind == layout.Directory {
			d.SetDirectories(uint32(max(0, int64(d.Directories())+taken)))
		}
		if v.geo.LazyGroups() {
			d.SetUnusedInodes(min(d.UnusedInodes(), v.geo.InodesPerGroup-index-1))
		}
		v.geo.SetBitmapChecksum(d, layout.InodesUninit, bitmap.data)
		if blocks != nil {
			v.geo.SetBitmapChecksum(d, layout.BlocksUninit, blocks.data)
		}
	})
	v.free.inodes -= taken
	return nil
}

// freeInode ends an inode that has no links and no contents, and is no orphan.
func (v *Volume) freeInode(in inode) error {
	if err := v.releaseXattrBlock(in); err != nil {
		return err
	}
	v.editInode(in)
	in.SetSize(0)
	in.SetDeleted(v.step.now)
	return v.markInode(in.ino, in.Kind(), false)
}
