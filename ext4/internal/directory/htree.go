package directory

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/inode"
	"github.com/duet/duet/ext4/internal/layout"
	"github.com/duet/duet/ext4/internal/metacache"
)

// maxIndexLevels is the depth that the feature large_dir allows. Without that, the limit is one less.
const maxIndexLevels = 3

type indexLevel struct {
	layout.Index
	buffer *metacache.Buffer
	at     int
}

// An indexPath leads from the root of a directory's index to a leaf.
type indexPath struct {
	dir    inode.Inode
	levels [maxIndexLevels]indexLevel
	count  int
	// steps counts the leaves passed, which damage could make endless.
	steps uint64
}

func (p *indexPath) root() layout.IndexRoot { return p.levels[0].buffer.Data }

func (p *indexPath) last() *indexLevel { return &p.levels[p.count-1] }

func (ds *Directories) indexLevels() int {
	if ds.geo.Incompat&layout.LargeDir != 0 {
		return maxIndexLevels
	}
	return maxIndexLevels - 1
}

// openIndex starts a path at the root of the index, which names the hash function.
func (ds *Directories) openIndex(p *indexPath, dir inode.Inode) error {
	b, err := ds.dirBlock(dir, 0, metacache.IndexRootUse)
	if err != nil {
		return err
	}
	*p = indexPath{dir: dir, count: layout.IndexRoot(b.Data).Levels()}
	if p.count > ds.indexLevels() {
		return ds.disk.Damaged("the index of directory %d is too deep", dir.Ino)
	}
	p.levels[0] = indexLevel{Index: layout.IndexIn(b.Data, true), buffer: b}
	return nil
}

func (ds *Directories) loadIndexLevel(p *indexPath, i int) error {
	parent := &p.levels[i-1]
	b, err := ds.dirBlock(p.dir, parent.Block(parent.at), metacache.IndexNodeUse)
	if err == nil {
		p.levels[i] = indexLevel{Index: layout.IndexIn(b.Data, false), buffer: b}
	}
	return err
}

// seek extends a path to the first leaf that may hold a hash.
func (ds *Directories) seek(p *indexPath, hash uint32) error {
	for i := range p.count {
		if i > 0 {
			if err := ds.loadIndexLevel(p, i); err != nil {
				return err
			}
		}
		p.levels[i].at = p.levels[i].Search(hash)
	}
	return nil
}

func (ds *Directories) leafAt(p *indexPath) (*metacache.Buffer, error) {
	return ds.dirBlock(p.dir, p.last().Block(p.last().at), metacache.LeafUse)
}

// nextHash returns the hash that the next leaf starts with, and the level at
// which the path to that leaf leaves this one. After the last leaf the level is -1.
func (p *indexPath) nextHash() (hash uint32, level int) {
	for i := p.count - 1; i >= 0; i-- {
		if l := &p.levels[i]; l.at+1 < l.Len() {
			return l.Hash(l.at + 1), i
		}
	}
	return 0, -1
}

// advance moves a path to the next leaf, given the level from nextHash.
func (ds *Directories) advance(p *indexPath, level int) error {
	p.steps++
	if p.steps > ds.dirBlocks(p.dir) {
		return ds.disk.Damaged("the index of directory %d has more leaves than the directory", p.dir.Ino)
	}
	p.levels[level].at++
	for i := level + 1; i < p.count; i++ {
		if err := ds.loadIndexLevel(p, i); err != nil {
			return err
		}
	}
	return nil
}

// scanHash visits the leaves that may hold a name, until visit returns true.
func (ds *Directories) scanHash(dir inode.Inode, name string, visit func(*metacache.Buffer) (stop bool)) error {
	var path indexPath
	if err := ds.openIndex(&path, dir); err != nil {
		return err
	}
	hash := ds.geo.Hash(path.root().Hash(), []byte(name))
	err := ds.seek(&path, hash)
	for err == nil {
		var b *metacache.Buffer
		if b, err = ds.leafAt(&path); err != nil || visit(b) {
			break
		}
		next, level := path.nextHash()
		if level < 0 || next != hash|1 {
			break
		}
		err = ds.advance(&path, level)
	}
	return err
}

// namesIn copies a leaf's entries, and adds up their sizes.
func namesIn(b *metacache.Buffer) (names []layout.Dirent, size int) {
	for d := range layout.Leaf(bytes.Clone(leafOf(b))).All() {
		names, size = append(names, d), size+d.Size()
	}
	return names, size
}

// makeIndex turns a directory of one block into a root and one leaf.
func (ds *Directories) makeIndex(dir inode.Inode) error {
	parent, err := ds.DotDot(dir)
	if err != nil {
		return err
	}
	names, _ := namesIn(parent.buffer)
	leaf, logical, err := ds.grow(dir, metacache.LeafUse)
	if err != nil {
		return err
	}
	leafOf(leaf).Pack(slices.DeleteFunc(names, func(d layout.Dirent) bool { return IsDots(string(d.Name)) })...)
	root := parent.buffer
	ds.cache.Edit(root)
	root.Role = dir.Role(metacache.IndexRootUse)
	layout.IndexRoot(root.Data).Reset(dir.Ino, parent.Ino, ds.geo.DefaultHash, dir.Sum).Insert(0, 0, logical)
	dir.SetFlags(dir.Flags() | layout.Indexed)
	return nil
}

func (ds *Directories) addIndexed(dir inode.Inode, d layout.Dirent) error {
	// A round splits one block. A sound index needs one for each level, and a few for the leaf.
	for range metacache.StepBlocks {
		var path indexPath
		if err := ds.openIndex(&path, dir); err != nil {
			return err
		}
		if err := ds.seek(&path, ds.geo.Hash(path.root().Hash(), d.Name)); err != nil {
			return err
		}
		leaf, err := ds.leafAt(&path)
		if err != nil || ds.addToLeaf(leaf, d) {
			return err
		}
		switch names, size := namesIn(leaf); {
		case size+d.Size() <= len(leafOf(leaf)):
			ds.cache.Edit(leaf)
			leafOf(leaf).Pack(append(names, d)...)
			return nil
		case path.last().Full():
			err = ds.splitIndex(&path)
		default:
			err = ds.splitLeaf(&path, leaf, names, size)
		}
		if err != nil {
			return err
		}
	}
	return ds.disk.Damaged("the index of directory %d does not lead to its names", dir.Ino)
}

// splitLeaf moves the names with the higher hashes, about half by size, to a new leaf.
func (ds *Directories) splitLeaf(p *indexPath, leaf *metacache.Buffer, names []layout.Dirent, size int) error {
	hashes := make(map[int]uint32, len(names))
	for _, d := range names {
		hashes[d.Offset] = ds.geo.Hash(p.root().Hash(), d.Name)
	}
	slices.SortFunc(names, func(a, b layout.Dirent) int { return cmp.Compare(hashes[a.Offset], hashes[b.Offset]) })
	keep := 1
	for kept := names[0].Size(); keep < len(names)-1 && 2*kept+names[keep].Size() <= size; keep++ {
		kept += names[keep].Size()
	}
	start := hashes[names[keep].Offset]
	if start == hashes[names[keep-1].Offset] {
		start |= 1
	}
	fresh, logical, err := ds.grow(p.dir, metacache.LeafUse)
	if err != nil {
		return err
	}
	ds.cache.Edit(leaf)
	leafOf(leaf).Pack(names[:keep]...)
	leafOf(fresh).Pack(names[keep:]...)
	ds.cache.Edit(p.last().buffer)
	p.last().Insert(p.last().at+1, start, logical)
	return nil
}

// splitIndex splits the lowest full block on the path whose parent has room, or deepens the index.
func (ds *Directories) splitIndex(p *indexPath) error {
	i := p.count - 1
	for i > 0 && p.levels[i-1].Full() {
		i--
	}
	if i == 0 && p.count == ds.indexLevels() {
		return syscall.ENOSPC
	}
	b, logical, err := ds.grow(p.dir, metacache.IndexNodeUse)
	if err != nil {
		return err
	}
	full, fresh := &p.levels[i], layout.ResetIndexNode(b.Data, p.dir.Sum)
	ds.cache.Edit(full.buffer)
	if i == 0 {
		full.MoveTail(0, fresh)
		full.Insert(0, 0, logical)
		p.root().SetLevels(p.count + 1)
		return nil
	}
	keep := full.Len() / 2
	parent, start := &p.levels[i-1], full.Hash(keep)
	full.MoveTail(keep, fresh)
	ds.cache.Edit(parent.buffer)
	parent.Insert(parent.at+1, start, logical)
	return nil
}
