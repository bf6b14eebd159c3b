package layout

import (
	"errors"
	"iter"
)

// MaxName is the longest name in a directory.
const MaxName = 255

const (
	direntHeader = 8
	// The tail is an unused entry of this size and type that holds the checksum.
	leafTailSize = 12
	leafTailKind = 0xDE
)

// A Dirent is a name in a directory block. Name points into the block.
type Dirent struct {
	Offset int
	Ino    uint32
	Kind   Kind
	Name   []byte
}

// Size is the least room that the entry takes.
func (d Dirent) Size() int { return direntHeader + (len(d.Name)+3)&^3 }

// A Leaf is the chain of entries that fills a directory block up to its checksum.
type Leaf []byte

// LeafIn finds the entries in a block.
func LeafIn(block []byte, sum Sum) Leaf {
	if sum.On {
		return block[:len(block)-leafTailSize]
	}
	return block
}

func (l Leaf) span(at int) int      { return int(le.Uint16(l[at+4:])) }
func (l Leaf) setSpan(at, span int) { le.PutUint16(l[at+4:], uint16(span)) }

// At is the entry at an offset.
func (l Leaf) At(at int) Dirent {
	d := Dirent{Offset: at, Ino: le.Uint32(l[at:]), Name: l[at+direntHeader:][:l[at+6]]}
	if int(l[at+7]) < len(kinds) {
		d.Kind = Kind(l[at+7])
	}
	return d
}

// Point makes the entry at an offset name another inode.
func (l Leaf) Point(at int, ino uint32, kind Kind) {
	le.PutUint32(l[at:], ino)
	l[at+7] = byte(kind)
}

func (l Leaf) put(at, span int, d Dirent) {
	l.Point(at, d.Ino, d.Kind)
	l.setSpan(at, span)
	l[at+6] = byte(len(d.Name))
	copy(l[at+direntHeader:], d.Name)
}

// All yields the entries that are in use.
func (l Leaf) All() iter.Seq[Dirent] {
	return func(yield func(Dirent) bool) {
		for at := 0; at < len(l); at += l.span(at) {
			if d := l.At(at); d.Ino != 0 && !yield(d) {
				return
			}
		}
	}
}

// Find gives the offset of a name.
func (l Leaf) Find(name string) (at int, ok bool) {
	for ; at < len(l); at += l.span(at) {
		if int(l[at+6]) == len(name) && string(l[at+direntHeader:][:len(name)]) == name && le.Uint32(l[at:]) != 0 {
			return at, true
		}
	}
	return 0, false
}

func (l Leaf) taken(at int) int {
	if d := l.At(at); d.Ino != 0 {
		return d.Size()
	}
	return 0
}

// Room finds an entry with enough slack for d.
func (l Leaf) Room(d Dirent) (at int, ok bool) {
	for ; at < len(l); at += l.span(at) {
		if l.span(at)-l.taken(at) >= d.Size() {
			return at, true
		}
	}
	return 0, false
}

// Add puts d at the offset that Room returned. No other entry moves.
func (l Leaf) Add(at int, d Dirent) {
	taken, span := l.taken(at), l.span(at)
	l.setSpan(at, taken)
	l.put(at+taken, span-taken, d)
}

// Remove wipes the entry at an offset. No other entry moves.
func (l Leaf) Remove(at int) {
	span, before := l.span(at), 0
	for before < at && before+l.span(before) < at {
		before += l.span(before)
	}
	clear(l[at : at+span])
	l.setSpan(before, at+span-before)
}

// Pack replaces the entries with ones that fit and do not point into l.
func (l Leaf) Pack(entries ...Dirent) {
	clear(l)
	l.setSpan(0, len(l))
	at := 0
	for i, d := range entries {
		span := d.Size()
		if i == len(entries)-1 {
			span = len(l) - at
		}
		l.put(at, span, d)
		at += span
	}
}

// SetLeafChecksum writes the tail of a directory block.
func SetLeafChecksum(block []byte, sum Sum) {
	if sum.On {
		l := LeafIn(block, sum)
		tail := Leaf(block[len(l):])
		tail.put(0, leafTailSize, Dirent{Kind: leafTailKind})
		le.PutUint32(tail[direntHeader:], uint32(sum.Seed.Bytes(l)))
	}
}

// CheckLeaf checks a directory block, but not the inodes that it names.
func CheckLeaf(block []byte, sum Sum) error {
	l := LeafIn(block, sum)
	if tail := Leaf(block[len(l):]); sum.On &&
		(tail.span(0) != leafTailSize || tail[7] != leafTailKind || le.Uint32(tail[direntHeader:]) != uint32(sum.Seed.Bytes(l))) {
		return errChecksum
	}
	for at := 0; at < len(l); at += l.span(at) {
		if len(l)-at < direntHeader {
			return errors.New("a directory entry is cut short")
		}
		if span := l.span(at); span%4 != 0 || span > len(l)-at || span < direntHeader+max(1, int(l[at+6])) {
			return errors.New("a directory entry has an impossible length")
		}
		if d := l.At(at); d.Ino != 0 && !ValidName(string(d.Name)) {
			return errors.New("a directory entry has an impossible name")
		}
	}
	return nil
}

// ValidName reports that a name is not empty and has no slash or NUL.
func ValidName(name string) bool {
	for i := range len(name) {
		if name[i] == '/' || name[i] == 0 {
			return false
		}
	}
	return name != ""
}
