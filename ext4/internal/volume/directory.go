package volume

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// A place is where a name stands in a directory. Adding another name may move it.
type place struct {
	buffer *buffer
	layout.Dirent
}

func leafOf(b *buffer) layout.Leaf {
	if b.role.use == indexRootUse {
		return b.data
	}
	return layout.LeafIn(b.data, b.role.sum)
}

// directory loads one that a caller refers to. One that has been removed gives ENOENT.
func (v *Volume) directory(n Node) (inode, error) {
	dir, err := v.node(n)
	switch {
	case err != nil:
	case !dir.isDirectory():
		err = syscall.ENOTDIR
	case dir.Links() == 0:
		err = syscall.ENOENT
	}
	return dir, err
}

func (v *Volume) indexed(dir inode) bool {
	return dir.Flags()&layout.Indexed != 0 && v.geo.Compat&layout.DirIndex != 0
}

// indexable reports that a directory will get an index when it outgrows its one block.
func (v *Volume) indexable(dir inode) bool {
	return v.geo.Compat&layout.DirIndex != 0 && v.geo.DefaultHash.Known() && !v.indexed(dir) && v.dirBlocks(dir) == 1
}

func (v *Volume) dirBlocks(dir inode) uint64 { return v.blockOf(dir.Size()) }

// mapDirectory is mapBlock within a directory's size.
func (v *Volume) mapDirectory(dir inode, logical uint64) (mapping, error) {
	if blocks := v.dirBlocks(dir); logical >= blocks || blocks > min(v.geo.Blocks, layout.MaxFileBlocks) || v.bytes(blocks) != dir.Size() {
		return mapping{}, v.damaged("directory %d has an impossible size", dir.ino)
	}
	return v.mapBlock(dir, logical)
}

func (v *Volume) dirBlock(dir inode, logical uint64, as use) (*buffer, error) {
	m, err := v.mapDirectory(dir, logical)
	if err != nil {
		return nil, err
	}
	if !m.hasData() {
		return nil, v.damaged("directory %d lacks its block %d", dir.ino, logical)
	}
	return v.dirBuffer(dir, m.Start, as)
}

func (v *Volume) dirBuffer(dir inode, block uint64, as use) (*buffer, error) {
	return v.buffer(block, dir.role(as), func(data []byte) error {
		if as == leafUse {
			return layout.CheckLeaf(data, dir.sum)
		}
		return layout.CheckIndex(data, as == indexRootUse, dir.sum)
	})
}

// scanLeaves visits the blocks of a directory without an index, from one on, until visit says stop.
func (v *Volume) scanLeaves(dir inode, logical uint64, visit func(logical uint64, b *buffer) (stop bool)) error {
	for logical == 0 || logical < v.dirBlocks(dir) {
		m, err := v.mapDirectory(dir, logical)
		if err != nil {
			return err
		}
		if !m.hasData() {
			logical = m.LogicalEnd()
			continue
		}
		b, err := v.dirBuffer(dir, m.Start, leafUse)
		if err != nil || visit(logical, b) {
			return err
		}
		if logical > 0 {
			v.passed(b)
		}
		logical++
	}
	return nil
}

// find gives ENOENT for a name that is not there. It is not for "." and "..".
func (v *Volume) find(dir inode, name string) (found place, err error) {
	look := func(b *buffer) bool {
		at, ok := leafOf(b).Find(name)
		if ok {
			found = place{b, leafOf(b).At(at)}
		}
		return ok
	}
	if v.indexed(dir) {
		err = v.scanHash(dir, name, look)
	} else {
		err = v.scanLeaves(dir, 0, func(_ uint64, b *buffer) bool { return look(b) })
	}
	if err == nil && found.buffer == nil {
		err = syscall.ENOENT
	}
	return found, err
}

// dotDot finds the second entry of the first block.
func (v *Volume) dotDot(dir inode) (place, error) {
	as := leafUse
	if v.indexed(dir) {
		as = indexRootUse
	}
	b, err := v.dirBlock(dir, 0, as)
	if err != nil {
		return place{}, err
	}
	if as == indexRootUse {
		return place{b, leafOf(b).At(layout.DotDotAt)}, nil
	}
	at, ok := leafOf(b).Find("..")
	if !ok {
		return place{}, v.damaged("directory %d has no parent", dir.ino)
	}
	return place{b, leafOf(b).At(at)}, nil
}

// editNames notes a change to a directory's names.
func (v *Volume) editNames(dir inode) {
	v.touch(dir, layout.Ctime, layout.Mtime)
	if !v.indexed(dir) { // an index that is not kept up must not be trusted later
		dir.SetFlags(dir.Flags() &^ layout.Indexed)
	}
}

func (v *Volume) repoint(p place, to inode) {
	v.edit(p.buffer)
	leafOf(p.buffer).Point(p.Offset, to.ino, to.Kind())
}

func (v *Volume) removeName(dir inode, p place) {
	v.editNames(dir)
	v.edit(p.buffer)
	leafOf(p.buffer).Remove(p.Offset)
}

// addName is for a name that is not there.
func (v *Volume) addName(dir inode, name string, in inode) error {
	v.editNames(dir)
	d := layout.Dirent{Ino: in.ino, Kind: in.Kind(), Name: []byte(name)}
	if v.indexed(dir) {
		return v.addIndexed(dir, d)
	}
	added := false
	err := v.scanLeaves(dir, 0, func(_ uint64, b *buffer) bool {
		added = v.addToLeaf(b, d)
		return added
	})
	if err != nil || added {
		return err
	}
	if v.indexable(dir) {
		if err := v.makeIndex(dir); err != nil {
			return err
		}
		return v.addIndexed(dir, d)
	}
	b, _, err := v.growDirectory(dir, leafUse)
	if err == nil {
		leafOf(b).Pack(d)
	}
	return err
}

func (v *Volume) addToLeaf(b *buffer, d layout.Dirent) bool {
	at, ok := leafOf(b).Room(d)
	if ok {
		v.edit(b)
		leafOf(b).Add(at, d)
	}
	return ok
}

// maxDirectorySize is Linux's bound without large_dir.
const maxDirectorySize = 1<<31 - 1

// growDirectory adds a blank block at the end.
func (v *Volume) growDirectory(dir inode, as use) (b *buffer, logical uint64, err error) {
	logical = v.dirBlocks(dir)
	if v.bytes(logical+1) > maxDirectorySize {
		return nil, 0, syscall.ENOSPC
	}
	m, err := v.mapBlock(dir, logical)
	if err != nil {
		return nil, 0, err
	}
	v.editInode(dir)
	dir.SetSize(v.bytes(logical + 1))
	if m.hole {
		if b, err = v.newBlock(dir, as, m.Start, logical); err != nil {
			return nil, 0, err
		}
		return b, logical, v.addExtent(dir, layout.Extent{Logical: logical, Run: oneBlock(b.block)})
	}
	return nil, 0, v.damaged("directory %d has blocks beyond its size", dir.ino)
}
