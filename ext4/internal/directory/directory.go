package directory

import (
	"syscall"

	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/extent"
	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// Directories gives access to any directory of a volume.
type Directories struct {
	// OnEditName runs before a name is added, removed or repointed. Set it before the first of those.
	OnEditName func(dir uint32, name string)

	geo     *layout.Geometry
	disk    *disk.Disk
	cache   *metacache.Cache
	inodes  *inode.Table
	extents *extent.Trees
}

// New returns a volume's directories.
func New(geo *layout.Geometry, d *disk.Disk, cache *metacache.Cache, inodes *inode.Table, extents *extent.Trees) *Directories {
	return &Directories{geo: geo, disk: d, cache: cache, inodes: inodes, extents: extents}
}

// A Place is where a name is stored in a directory. Adding another name may move it.
type Place struct {
	buffer *metacache.Buffer
	layout.Dirent
}

// IsDots reports that a name is "." or "..".
func IsDots(name string) bool { return name == "." || name == ".." }

// CheckName gives Linux's error for a name that no directory can hold.
func CheckName(name string) error {
	switch {
	case name == "":
		return syscall.ENOENT
	case len(name) > layout.MaxName:
		return syscall.ENAMETOOLONG
	case !layout.ValidName(name):
		return syscall.EINVAL
	}
	return nil
}

func leafOf(b *metacache.Buffer) layout.Leaf {
	if b.Role.Use == metacache.IndexRootUse {
		return b.Data
	}
	return layout.LeafIn(b.Data, b.Role.Sum)
}

func (ds *Directories) indexed(dir inode.Inode) bool {
	return dir.Flags()&layout.Indexed != 0 && ds.geo.Compat&layout.DirIndex != 0
}

// indexable reports that a directory will get an index when it outgrows its one block.
func (ds *Directories) indexable(dir inode.Inode) bool {
	return ds.geo.Compat&layout.DirIndex != 0 && ds.geo.DefaultHash.Known() && !ds.indexed(dir) && ds.dirBlocks(dir) == 1
}

func (ds *Directories) dirBlocks(dir inode.Inode) uint64 { return ds.geo.BlockOf(dir.Size()) }

// mapDirectory maps a block that must lie within a directory's size.
func (ds *Directories) mapDirectory(dir inode.Inode, logical uint64) (extent.Mapping, error) {
	if blocks := ds.dirBlocks(dir); logical >= blocks || blocks > min(ds.geo.Blocks, layout.MaxFileBlocks) || ds.geo.Bytes(blocks) != dir.Size() {
		return extent.Mapping{}, ds.disk.Damaged("directory %d has an impossible size", dir.Ino)
	}
	return ds.extents.Map(dir, logical)
}

func (ds *Directories) dirBlock(dir inode.Inode, logical uint64, as metacache.Use) (*metacache.Buffer, error) {
	m, err := ds.mapDirectory(dir, logical)
	if err != nil {
		return nil, err
	}
	if !m.HasData() {
		return nil, ds.disk.Damaged("directory %d lacks its block %d", dir.Ino, logical)
	}
	return ds.dirBuffer(dir, m.Start, as)
}

func (ds *Directories) dirBuffer(dir inode.Inode, block uint64, as metacache.Use) (*metacache.Buffer, error) {
	return ds.cache.Get(block, dir.Role(as), func(data []byte) error {
		if as == metacache.LeafUse {
			return layout.CheckLeaf(data, dir.Sum)
		}
		return layout.CheckIndex(data, as == metacache.IndexRootUse, dir.Sum)
	})
}

// scanLeaves visits the blocks of a directory that has no index, from the given one on, until visit returns true.
func (ds *Directories) scanLeaves(dir inode.Inode, logical uint64, visit func(logical uint64, b *metacache.Buffer) (stop bool)) error {
	for logical == 0 || logical < ds.dirBlocks(dir) {
		m, err := ds.mapDirectory(dir, logical)
		if err != nil {
			return err
		}
		if !m.HasData() {
			logical = m.LogicalEnd()
			continue
		}
		b, err := ds.dirBuffer(dir, m.Start, metacache.LeafUse)
		if err != nil || visit(logical, b) {
			return err
		}
		if logical > 0 {
			ds.cache.DropIfFull(b)
		}
		logical++
	}
	return nil
}

// Find locates a name other than "." and "..". It gives ENOENT if the name is not there.
func (ds *Directories) Find(dir inode.Inode, name string) (found Place, err error) {
	look := func(b *metacache.Buffer) bool {
		at, ok := leafOf(b).Find(name)
		if ok {
			found = Place{b, leafOf(b).At(at)}
		}
		return ok
	}
	if ds.indexed(dir) {
		err = ds.scanHash(dir, name, look)
	} else {
		err = ds.scanLeaves(dir, 0, func(_ uint64, b *metacache.Buffer) bool { return look(b) })
	}
	if err == nil && found.buffer == nil {
		err = syscall.ENOENT
	}
	return found, err
}

// Lookup is Find, and also loads the name's inode.
func (ds *Directories) Lookup(dir inode.Inode, name string) (Place, inode.Inode, error) {
	p, err := ds.Find(dir, name)
	if err != nil {
		return p, inode.Inode{}, err
	}
	in, err := ds.Follow(dir, p)
	return p, in, err
}

// Follow loads the inode of a name that Find has located.
func (ds *Directories) Follow(dir inode.Inode, p Place) (inode.Inode, error) {
	if p.Ino == dir.Ino || p.Ino == layout.RootInode {
		return inode.Inode{}, ds.disk.Damaged("directory %d contains itself", p.Ino)
	}
	return ds.inodes.LoadNamed(p.Ino)
}

// DotDot locates "..", which is the second entry of the first block.
func (ds *Directories) DotDot(dir inode.Inode) (Place, error) {
	as := metacache.LeafUse
	if ds.indexed(dir) {
		as = metacache.IndexRootUse
	}
	b, err := ds.dirBlock(dir, 0, as)
	if err != nil {
		return Place{}, err
	}
	if as == metacache.IndexRootUse {
		return Place{b, leafOf(b).At(layout.DotDotAt)}, nil
	}
	at, ok := leafOf(b).Find("..")
	if !ok {
		return Place{}, ds.disk.Damaged("directory %d has no parent", dir.Ino)
	}
	return Place{b, leafOf(b).At(at)}, nil
}

// Touch must come before any change to a directory's names.
func (ds *Directories) Touch(dir inode.Inode) {
	ds.inodes.Touch(dir, layout.Ctime, layout.Mtime)
	if !ds.indexed(dir) { // an index that is not kept up must not be trusted later
		dir.SetFlags(dir.Flags() &^ layout.Indexed)
	}
}

// Repoint makes a name refer to another inode.
func (ds *Directories) Repoint(p Place, to inode.Inode) {
	ds.OnEditName(p.buffer.Role.Owner, string(p.Name))
	ds.cache.Edit(p.buffer)
	leafOf(p.buffer).Point(p.Offset, to.Ino, to.Kind())
}

// Remove removes a name. It does not change the inode that the name refers to.
func (ds *Directories) Remove(dir inode.Inode, p Place) {
	ds.OnEditName(dir.Ino, string(p.Name))
	ds.Touch(dir)
	ds.cache.Edit(p.buffer)
	leafOf(p.buffer).Remove(p.Offset)
}

// Add adds a name that is not there yet. It does not change the inode in.
func (ds *Directories) Add(dir inode.Inode, name string, in inode.Inode) error {
	ds.OnEditName(dir.Ino, name)
	ds.Touch(dir)
	d := layout.Dirent{Ino: in.Ino, Kind: in.Kind(), Name: []byte(name)}
	if ds.indexed(dir) {
		return ds.addIndexed(dir, d)
	}
	added := false
	err := ds.scanLeaves(dir, 0, func(_ uint64, b *metacache.Buffer) bool {
		added = ds.addToLeaf(b, d)
		return added
	})
	if err != nil || added {
		return err
	}
	if ds.indexable(dir) {
		if err := ds.makeIndex(dir); err != nil {
			return err
		}
		return ds.addIndexed(dir, d)
	}
	b, _, err := ds.grow(dir, metacache.LeafUse)
	if err == nil {
		leafOf(b).Pack(d)
	}
	return err
}

// addToLeaf reports false if the block has no room.
func (ds *Directories) addToLeaf(b *metacache.Buffer, d layout.Dirent) bool {
	at, ok := leafOf(b).Room(d)
	if ok {
		ds.cache.Edit(b)
		leafOf(b).Add(at, d)
	}
	return ok
}

// maxDirectorySize is Linux's bound without large_dir.
const maxDirectorySize = 1<<31 - 1

// grow adds a zeroed block at a directory's end.
func (ds *Directories) grow(dir inode.Inode, as metacache.Use) (b *metacache.Buffer, logical uint64, err error) {
	logical = ds.dirBlocks(dir)
	if ds.geo.Bytes(logical+1) > maxDirectorySize {
		return nil, 0, syscall.ENOSPC
	}
	m, err := ds.extents.Map(dir, logical)
	if err != nil {
		return nil, 0, err
	}
	ds.inodes.Edit(dir)
	dir.SetSize(ds.geo.Bytes(logical + 1))
	if m.Hole {
		if b, err = ds.inodes.NewBlock(dir, as, m.Start, logical); err != nil {
			return nil, 0, err
		}
		return b, logical, ds.extents.Add(dir, layout.Extent{Logical: logical, Run: layout.OneBlock(b.Block)})
	}
	return nil, 0, ds.disk.Damaged("directory %d has blocks beyond its size", dir.Ino)
}
