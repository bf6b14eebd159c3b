package volume

import (
	"bytes"
	"cmp"
	"slices"
	"syscall"

	"github.com/duet/duet/ext4/internal/layout"
)

// maxIndexLevels is with large_dir. Without, it is one less.
const maxIndexLevels = 3

type indexLevel struct {
	layout.Index
	buffer *buffer
	at     int
}

// An indexPath leads from the root of a directory's index to a leaf.
type indexPath struct {
	dir    inode
	levels [maxIndexLevels]indexLevel
	count  int
	// steps counts the leaves passed, which damage could make endless.
	steps uint64
}

func (p *indexPath) root() layout.IndexRoot { return p.levels[0].buffer.data }
func (p *indexPath) last() *indexLevel      { return &p.levels[p.count-1] }

func (v *Volume) indexLevels() int {
	if v.geo.Incompat&layout.LargeDir != 0 {
		return maxIndexLevels
	}
	return maxIndexLevels - 1
}

// openIndex loads the root, which names the hash.
func (v *Volume) openIndex(p *indexPath, dir inode) error {
	b, err := v.dirBlock(dir, 0, indexRootUse)
	if err != nil {
		return err
	}
	*p = indexPath{dir: dir, count: layout.IndexRoot(b.data).Levels()}
	if p.count > v.indexLevels() {
		return v.damaged("the index of directory %d is too deep", dir.ino)
	}
	p.levels[0] = indexLevel{Index: layout.IndexIn(b.data, true), buffer: b}
	return nil
}

func (v *Volume) loadIndexLevel(p *indexPath, i int) error {
	parent := &p.levels[i-1]
	b, err := v.dirBlock(p.dir, parent.Block(parent.at), indexNodeUse)
	if err == nil {
		p.levels[i] = indexLevel{Index: layout.IndexIn(b.data, false), buffer: b}
	}
	return err
}

// seek leads the path to the first leaf that may hold a hash.
func (v *Volume) seek(p *indexPath, hash uint32) error {
	for i := range p.count {
		if i > 0 {
			if err := v.loadIndexLevel(p, i); err != nil {
				return err
			}
		}
		p.levels[i].at = p.levels[i].Search(hash)
	}
	return nil
}

func (v *Volume) leafAt(p *indexPath) (*buffer, error) {
	return v.dirBlock(p.dir, p.last().Block(p.last().at), leafUse)
}

// nextHash is where the next leaf starts. The level is where the path to it turns off, or -1 if there is none.
func (p *indexPath) nextHash() (hash uint32, level int) {
	for i := p.count - 1; i >= 0; i-- {
		if l := &p.levels[i]; l.at+1 < l.Len() {
			return l.Hash(l.at + 1), i
		}
	}
	return 0, -1
}

func (v *Volume) advance(p *indexPath, level int) error {
	p.steps++
	if p.steps > v.dirBlocks(p.dir) {
		return v.damaged("the index of directory %d has more leaves than the directory", p.dir.ino)
	}
	p.levels[level].at++
	for i := level + 1; i < p.count; i++ {
		if err := v.loadIndexLevel(p, i); err != nil {
			return err
		}
	}
	return nil
}

// scanHash visits the leaves that may hold a name, until visit says stop.
func (v *Volume) scanHash(dir inode, name string, visit func(*buffer) (stop bool)) error {
	var path indexPath
	if err := v.openIndex(&path, dir); err != nil {
		return err
	}
	hash := v.geo.Hash(path.root().Hash(), []byte(name))
	err := v.seek(&path, hash)
	for err == nil {
		var b *buffer
		if b, err = v.leafAt(&path); err != nil || visit(b) {
			break
		}
		next, level := path.nextHash()
		if level < 0 || next != hash|1 {
			break
		}
		err = v.advance(&path, level)
	}
	return err
}

// namesIn copies a leaf's entries, and adds up their sizes.
func namesIn(b *buffer) (names []layout.Dirent, size int) {
	for d := range layout.Leaf(bytes.Clone(leafOf(b))).All() {
		names, size = append(names, d), size+d.Size()
	}
	return names, size
}

// makeIndex turns a directory of one block into a root and one leaf.
func (v *Volume) makeIndex(dir inode) error {
	parent, err := v.dotDot(dir)
	if err != nil {
		return err
	}
	names, _ := namesIn(parent.buffer)
	leaf, logical, err := v.growDirectory(dir, leafUse)
	if err != nil {
		return err
	}
	leafOf(leaf).Pack(slices.DeleteFunc(names, func(d layout.Dirent) bool { return isDots(string(d.Name)) })...)
	root := parent.buffer
	v.edit(root)
	root.role = dir.role(indexRootUse)
	layout.IndexRoot(root.data).Reset(dir.ino, parent.Ino, v.geo.DefaultHash, dir.sum).Insert(0, 0, logical)
	dir.SetFlags(dir.Flags() | layout.Indexed)
	return nil
}

func (v *Volume) addIndexed(dir inode, d layout.Dirent) error {
	// A round splits one block. A sound index needs one for each level, and a few for the leaf.
	for range stepBlocks {
		var path indexPath
		if err := v.openIndex(&path, dir); err != nil {
			return err
		}
		if err := v.seek(&path, v.geo.Hash(path.root().Hash(), d.Name)); err != nil {
			return err
		}
		leaf, err := v.leafAt(&path)
		if err != nil || v.addToLeaf(leaf, d) {
			return err
		}
		switch names, size := namesIn(leaf); {
		case size+d.Size() <= len(leafOf(leaf)):
			v.edit(leaf)
			leafOf(leaf).Pack(append(names, d)...)
			return nil
		case path.last().Full():
			err = v.splitIndex(&path)
		default:
			err = v.splitLeaf(&path, leaf, names, size)
		}
		if err != nil {
			return err
		}
	}
	return v.damaged("the index of directory %d does not lead to its names", dir.ino)
}

// splitLeaf moves the names with the higher hashes, about half by size, to a new leaf.
func (v *Volume) splitLeaf(p *indexPath, leaf *buffer, names []layout.Dirent, size int) error {
	hashes := make(map[int]uint32, len(names))
	for _, d := range names {
		hashes[d.Offset] = v.geo.Hash(p.root().Hash(), d.Name)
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
	fresh, logical, err := v.growDirectory(p.dir, leafUse)
	if err != nil {
		return err
	}
	v.edit(leaf)
	leafOf(leaf).Pack(names[:keep]...)
	leafOf(fresh).Pack(names[keep:]...)
	v.edit(p.last().buffer)
	p.last().Insert(p.last().at+1, start, logical)
	return nil
}

// splitIndex splits the lowest full block on the path whose parent has room, or deepens the index.
func (v *Volume) splitIndex(p *indexPath) error {
	i := p.count - 1
	for i > 0 && p.levels[i-1].Full() {
		i--
	}
	if i == 0 && p.count == v.indexLevels() {
		return syscall.ENOSPC
	}
	b, logical, err := v.growDirectory(p.dir, indexNodeUse)
	if err != nil {
		return err
	}
	full, fresh := &p.levels[i], layout.ResetIndexNode(b.data, p.dir.sum)
	v.edit(full.buffer)
	if i == 0 {
		full.MoveTail(0, fresh)
		full.Insert(0, 0, logical)
		p.root().SetLevels(p.count + 1)
		return nil
	}
	keep := full.Len() / 2
	parent, start := &p.levels[i-1], full.Hash(keep)
	full.MoveTail(keep, fresh)
	v.edit(parent.buffer)
	parent.Insert(parent.at+1, start, logical)
	return nil
}
