package layout

import (
	"errors"
	"sort"
)

// An index block looks like a directory block with no names, except for "." and
// ".." in the root. Its table starts after those.
const (
	rootInfoAt  = 24
	rootTableAt = 32
	nodeTableAt = 8
	pairSize    = 8

	// DotDotAt is the offset of ".." in the root of an index.
	DotDotAt = 12
)

// An IndexRoot is the first block of a hashed directory.
type IndexRoot []byte

func (r IndexRoot) Hash() HashVersion { return HashVersion(r[rootInfoAt+4]) }

// Levels counts the index blocks on the way to a leaf, the root included.
func (r IndexRoot) Levels() int     { return int(r[rootInfoAt+6]) + 1 }
func (r IndexRoot) SetLevels(n int) { r[rootInfoAt+6] = byte(n - 1) }

// Reset makes a root with an empty table.
func (r IndexRoot) Reset(self, parent uint32, hash HashVersion, sum Sum) Index {
	Leaf(r).Pack(Dots(self, parent)...)
	r[rootInfoAt+4], r[rootInfoAt+5] = byte(hash), rootTableAt-rootInfoAt
	return newIndex(Index(r[rootTableAt:]), sum)
}

// Dots are the first two entries of every directory.
func Dots(self, parent uint32) []Dirent {
	return []Dirent{{Ino: self, Kind: Directory, Name: []byte(".")}, {Ino: parent, Kind: Directory, Name: []byte("..")}}
}

// ResetIndexNode makes an inner block with an empty table.
func ResetIndexNode(block []byte, sum Sum) Index {
	Leaf(block).Pack()
	return newIndex(block[nodeTableAt:], sum)
}

// An Index is a sorted table of hashes and the directory's blocks that start
// with them. An odd hash says that its names began in the block before. The
// first hash is not stored: the table's length and capacity take its place.
type Index []byte

// IndexIn finds the table in a block.
func IndexIn(block []byte, root bool) Index {
	if root {
		return block[rootTableAt:]
	}
	return block[nodeTableAt:]
}

func newIndex(x Index, sum Sum) Index {
	le.PutUint16(x, uint16(x.room(sum)))
	return x
}

func (x Index) room(sum Sum) int {
	if sum.On {
		return len(x)/pairSize - 1
	}
	return len(x) / pairSize
}

func (x Index) Len() int           { return int(le.Uint16(x[2:])) }
func (x Index) Full() bool         { return x.Len() == int(le.Uint16(x)) }
func (x Index) setLen(n int)       { le.PutUint16(x[2:], uint16(n)) }
func (x Index) Block(i int) uint64 { return uint64(le.Uint32(x[pairSize*i+4:]) & 0x0FFFFFFF) }

// Hash is the lowest hash of an entry other than the first, which stores none.
func (x Index) Hash(i int) uint32 { return le.Uint32(x[pairSize*i:]) }

// Search finds the last entry that starts at or before a hash.
func (x Index) Search(hash uint32) int {
	return sort.Search(x.Len()-1, func(i int) bool { return x.Hash(i+1) > hash })
}

// Insert adds an entry at i, which is zero only for an empty table.
func (x Index) Insert(i int, hash uint32, block uint64) {
	if i > 0 {
		copy(x[pairSize*(i+1):], x[pairSize*i:pairSize*x.Len()])
		le.PutUint32(x[pairSize*i:], hash)
	}
	le.PutUint32(x[pairSize*i+4:], uint32(block))
	x.setLen(x.Len() + 1)
}

// MoveTail moves the entries from i on to an empty table.
func (x Index) MoveTail(i int, to Index) {
	copy(to[4:], x[pairSize*i+4:pairSize*x.Len()])
	to.setLen(x.Len() - i)
	x.setLen(i)
}

func indexChecksum(block []byte, root bool, seed CRC) uint32 {
	x := IndexIn(block, root)
	used := len(block) - len(x) + pairSize*x.Len()
	return uint32(seed.Bytes(block[:used]).Without(block[len(block)-pairSize:], 4, 4))
}

// SetIndexChecksum sets the checksum of an index block.
func SetIndexChecksum(block []byte, root bool, sum Sum) {
	if sum.On {
		le.PutUint32(block[len(block)-4:], indexChecksum(block, root, sum.Seed))
	}
}

// CheckIndex checks an index block, but not where it points.
func CheckIndex(block []byte, root bool, sum Sum) error {
	x, l := IndexIn(block, root), Leaf(block)
	switch {
	case root && (l.span(0) != DotDotAt || l.span(DotDotAt) != len(l)-DotDotAt || block[rootInfoAt+5] != rootTableAt-rootInfoAt ||
		string(l.At(0).Name) != "." || string(l.At(DotDotAt).Name) != ".."),
		!root && l.span(0) != len(l):
		return errors.New("not a block of a directory's index")
	case root && !IndexRoot(block).Hash().Known():
		return errors.New("a directory's index has an unknown hash")
	case int(le.Uint16(x)) != x.room(sum) || x.Len() == 0 || x.Len() > x.room(sum):
		return errors.New("a directory's index has an impossible length")
	case sum.On && le.Uint32(block[len(block)-4:]) != indexChecksum(block, root, sum.Seed):
		return errChecksum
	}
	for i := 2; i < x.Len(); i++ {
		if x.Hash(i) < x.Hash(i-1) {
			return errors.New("a directory's index is out of order")
		}
	}
	return nil
}
