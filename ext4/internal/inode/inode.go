package inode

import (
	"errors"
	"math/rand/v2"
	"syscall"

	"github.com/duet/duet/ext4/internal/alloc"
	"github.com/duet/duet/ext4/internal/disk"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// inodeReadAhead is how many blocks of an inode table are read at once.
const inodeReadAhead = 8

// A Node names a file for as long as it exists, across restarts. After that it gives ESTALE.
type Node struct{ Ino, Generation uint32 }

// An Inode is a view into its table's buffer, and is valid for as long as that is.
type Inode struct {
	layout.Inode
	Ino uint32
	// Sum is how the inode and its blocks are checksummed.
	Sum    layout.Sum
	buffer *metacache.Buffer
}

// Node is the lasting name of the inode's file.
func (in Inode) Node() Node { return Node{in.Ino, in.Generation()} }

// Role is that of one of the inode's own blocks.
func (in Inode) Role(as metacache.Use) metacache.Role {
	return metacache.Role{Use: as, Owner: in.Ino, Sum: in.Sum}
}

func (in Inode) IsDirectory() bool { return in.Kind() == layout.Directory }

// Protected reports that chattr(1) forbids changes to the inode and its names.
func (in Inode) Protected() bool { return in.Flags()&(layout.Immutable|layout.AppendOnly) != 0 }

// A Table is all the inodes of a volume.
type Table struct {
	geo   *layout.Geometry
	disk  *disk.Disk
	cache *metacache.Cache
	alloc *alloc.Allocator
}

// New returns a volume's table.
func New(geo *layout.Geometry, d *disk.Disk, cache *metacache.Cache, a *alloc.Allocator) *Table {
	return &Table{geo: geo, disk: d, cache: cache, alloc: a}
}

// Locate returns the block that holds an inode, and the inode's offset in it.
func (t *Table) Locate(g, index uint32) (block uint64, offset int) {
	offset = int(index) * t.geo.InodeSize
	return t.alloc.Group(g).InodeTable() + uint64(offset/t.geo.BlockSize), offset % t.geo.BlockSize
}

// slot returns an inode's place in the table, without checking what it holds.
func (t *Table) slot(ino uint32) (Inode, error) {
	block, offset := t.Locate(t.geo.InodePlace(ino))
	b := t.cache.Lookup(block)
	if b == nil {
		if err := t.cache.Prefetch(t.neighbourhood(ino)); err != nil {
			return Inode{}, err
		}
		b = t.cache.Lookup(block)
	}
	return Inode{Inode: b.Data[offset:][:t.geo.InodeSize], Ino: ino, buffer: b}, nil
}

// neighbourhood is the blocks that are read together with an inode's own.
func (t *Table) neighbourhood(ino uint32) layout.Run {
	g, index := t.geo.InodePlace(ino)
	block, _ := t.Locate(g, index)
	table := t.alloc.Group(g).InodeTable()
	skip := (block - table) / inodeReadAhead * inodeReadAhead
	return layout.Run{Start: table + skip, Count: min(inodeReadAhead, t.geo.InodeTableBlocks()-skip)}
}

// Missing returns the blocks of the table that loading an inode would read from the disk, if there are any.
func (t *Table) Missing(ino uint32) (r layout.Run, missing bool) {
	if ino < t.geo.FirstInode || ino > t.geo.Inodes {
		return r, false
	}
	if block, _ := t.Locate(t.geo.InodePlace(ino)); t.cache.Lookup(block) != nil {
		return r, false
	}
	return t.neighbourhood(ino), true
}

// Check sets an inode's Sum, and checks its fields.
func (t *Table) Check(in *Inode) error {
	in.Sum = t.geo.InodeSum(in.Ino, in.Inode)
	if t.cache.InodeEdited(in.Ino) {
		return nil
	}
	if err := in.Check(in.Sum); err != nil {
		return t.disk.Damaged("inode %d: %v", in.Ino, err)
	}
	return nil
}

// LoadIfAllocated loads an inode, or gives ESTALE if it is free.
func (t *Table) LoadIfAllocated(ino uint32) (Inode, error) {
	if ino != layout.RootInode && (ino < t.geo.FirstInode || ino > t.geo.Inodes) {
		return Inode{}, syscall.ESTALE
	}
	switch used, err := t.alloc.InodeInUse(ino); {
	case err != nil:
		return Inode{}, err
	case !used:
		return Inode{}, syscall.ESTALE
	}
	in, err := t.slot(ino)
	if err != nil {
		return in, err
	}
	return in, t.Check(&in)
}

// Load loads an inode that the volume itself refers to, so that a free one is damage.
func (t *Table) Load(ino uint32) (Inode, error) {
	in, err := t.LoadIfAllocated(ino)
	if errors.Is(err, syscall.ESTALE) {
		err = t.disk.Damaged("inode %d is referred to, but free", ino)
	}
	return in, err
}

// LoadNamed is Load for an inode that a directory refers to.
func (t *Table) LoadNamed(ino uint32) (Inode, error) {
	in, err := t.Load(ino)
	if err == nil && (in.Links() == 0 || t.IsOrphanFile(ino)) {
		err = t.disk.Damaged("inode %d has a name, but should have none", ino)
	}
	return in, err
}

// IsOrphanFile reports that an inode is the one in which Linux lists orphans.
func (t *Table) IsOrphanFile(ino uint32) bool {
	return t.geo.Compat&layout.OrphanFile != 0 && ino == t.cache.Super().OrphanFileInode()
}

// Edit must come before any change to an inode.
func (t *Table) Edit(in Inode) { t.EditAs(in, metacache.BeyondTimes) }

// EditAs is Edit for a caller that knows how much it will change.
func (t *Table) EditAs(in Inode, change metacache.InodeChange) {
	t.cache.EditInode(in.buffer, in.Inode, in.Ino, in.Sum, change)
}

// Touch is Edit, and sets the given times to that of the step.
func (t *Table) Touch(in Inode, stamps ...layout.Stamp) {
	t.Edit(in)
	for _, stamp := range stamps {
		in.SetTime(stamp, t.cache.Now())
	}
}

// Allocate returns a new inode with no links, from its directory's group if that has one.
func (t *Table) Allocate(dir Inode, kind layout.Kind) (Inode, error) {
	ino, unused, err := t.alloc.FindInode(dir.Ino)
	if err != nil {
		return Inode{}, err
	}
	if block, offset := t.Locate(t.geo.InodePlace(ino)); unused && offset == 0 {
		t.cache.Zeroed(block, metacache.Role{}) // mke2fs has left the block unwritten
	}
	in, err := t.slot(ino)
	if err != nil {
		return in, err
	}
	if !unused && in.Links() > 0 {
		return in, t.disk.Damaged("inode %d is in use, but free in the bitmap", ino)
	}
	if err := t.alloc.MarkInode(ino, kind, true); err != nil {
		return in, err
	}
	t.cache.Edit(in.buffer)
	in.Reset(kind, rand.Uint32()) // as in Linux, so that one NFS file handle does not give away the next
	in.Sum = t.geo.InodeSum(ino, in.Inode)
	t.Touch(in, layout.Atime, layout.Ctime, layout.Mtime, layout.Crtime)
	return in, nil
}

// Free frees an inode that has no links and no blocks, and is not on the list of orphans.
func (t *Table) Free(in Inode) error {
	t.Edit(in)
	in.SetSize(0)
	in.SetDeleted(t.cache.Now())
	return t.alloc.MarkInode(in.Ino, in.Kind(), false)
}
