package layout

import (
	"bytes"
	"cmp"
	"errors"
	"math/bits"
	"slices"
)

const (
	xattrMagic      = 0xEA020000
	xattrChecksumAt = 0x10
	xattrHeaderSize = 32
	xattrEntrySize  = 16
	// xattrEndSize is that of the zeroes that end a list of entries.
	xattrEndSize = 4
)

// An XattrName is the name of an extended attribute, with its prefix stored as a number.
type XattrName struct {
	Prefix uint8
	Suffix string
}

// The extended attributes that this module acts on.
var (
	AccessACL    = XattrName{2, ""}
	DefaultACL   = XattrName{3, ""}
	Capabilities = XattrName{6, "capability"}
	// IMA and EVM hold signatures of a file's contents and of its inode.
	IMA = XattrName{6, "ima"}
	EVM = XattrName{6, "evm"}
)

// An Xattr is an extended attribute.
type Xattr struct {
	Name  XattrName
	Value []byte
	// InBlock says that it lies in the inode's XattrBlock, and not in the inode.
	InBlock bool
	// External says that the value is missing here, because another inode holds it (ea_inode).
	External bool
}

func padded(size int) int { return (size + 3) &^ 3 }

func (x Xattr) size() int { return xattrEntrySize + padded(len(x.Name.Suffix)) + padded(len(x.Value)) }

var errXattrs = errors.New("extended attributes that do not fit their space")

// parseXattrs appends copies of the entries that start at first. Their values' offsets count from the start of area.
func parseXattrs(list []Xattr, area []byte, first int, inBlock bool) ([]Xattr, error) {
	for rest := area[first:]; ; {
		if len(rest) >= xattrEndSize && le.Uint32(rest) == 0 {
			return list, nil
		}
		if len(rest) < xattrEntrySize || len(rest) < xattrEntrySize+padded(int(rest[0])) {
			return nil, errXattrs
		}
		x := Xattr{Name: XattrName{rest[1], string(rest[xattrEntrySize:][:rest[0]])}, InBlock: inBlock, External: le.Uint32(rest[4:]) != 0}
		if at, size := uint64(le.Uint16(rest[2:])), uint64(le.Uint32(rest[8:])); !x.External && size > 0 {
			if at+size > uint64(len(area)) {
				return nil, errXattrs
			}
			x.Value = bytes.Clone(area[at : at+size])
		}
		list, rest = append(list, x), rest[xattrEntrySize+padded(int(rest[0])):]
	}
}

// packXattrs is the reverse of parseXattrs, for entries that fit. It returns the hash of them all.
func packXattrs(list []Xattr, area []byte, first int) (hash uint32) {
	clear(area[first:])
	entry, valueAt := area[first:], len(area)
	for _, x := range list {
		valueAt -= padded(len(x.Value))
		copy(area[valueAt:], x.Value)
		entry[0], entry[1] = byte(len(x.Name.Suffix)), x.Name.Prefix
		if len(x.Value) > 0 {
			le.PutUint16(entry[2:], uint16(valueAt))
		}
		le.PutUint32(entry[8:], uint32(len(x.Value)))
		copy(entry[xattrEntrySize:], x.Name.Suffix)
		var own uint32
		for _, c := range []byte(x.Name.Suffix) {
			own = bits.RotateLeft32(own, 5) ^ uint32(c)
		}
		for word := range slices.Chunk(area[valueAt:][:padded(len(x.Value))], 4) {
			own = bits.RotateLeft32(own, 16) ^ le.Uint32(word)
		}
		le.PutUint32(entry[12:], own)
		hash, entry = bits.RotateLeft32(hash, 16)^own, entry[xattrEntrySize+padded(len(x.Name.Suffix)):]
	}
	return hash
}

// xattrSpace is the end of the inode, where a magic number and entries may be. It is empty if there is no room.
func (n Inode) xattrSpace() []byte {
	if n.used() == oldInodeSize || len(n)-n.used() < 4+xattrEndSize {
		return nil
	}
	return n[n.used():]
}

// Xattrs returns the extended attributes that lie in the inode itself.
func (n Inode) Xattrs() ([]Xattr, error) {
	space := n.xattrSpace()
	if space == nil || le.Uint32(space) != xattrMagic {
		return nil, nil
	}
	return parseXattrs(nil, space[4:], 0, false)
}

// SetXattrs stores in the inode those of the attributes that are not InBlock
// and fit. It returns the others, in the order that a block needs.
func (n Inode) SetXattrs(list []Xattr) (rest []Xattr) {
	var inside []Xattr
	space := n.xattrSpace()
	room := len(space) - 4 - xattrEndSize
	for _, x := range list {
		if x.InBlock || x.size() > room {
			rest = append(rest, x)
		} else {
			inside, room = append(inside, x), room-x.size()
		}
	}
	clear(space)
	if inside != nil {
		le.PutUint32(space, xattrMagic)
		packXattrs(inside, space[4:], 0)
	}
	slices.SortFunc(rest, func(a, b Xattr) int {
		return cmp.Or(cmp.Compare(a.Name.Prefix, b.Name.Prefix),
			cmp.Compare(len(a.Name.Suffix), len(b.Name.Suffix)), cmp.Compare(a.Name.Suffix, b.Name.Suffix))
	})
	return rest
}

// An XattrBlock holds extended attributes, which several inodes may share.
type XattrBlock []byte

func (x XattrBlock) Users() uint32     { return le.Uint32(x[4:]) }
func (x XattrBlock) SetUsers(n uint32) { le.PutUint32(x[4:], n) }

// AppendTo appends the block's attributes to list.
func (x XattrBlock) AppendTo(list []Xattr) ([]Xattr, error) {
	return parseXattrs(list, x, xattrHeaderSize, true)
}

// Reset makes a block with one user and the given attributes. It reports false if they do not fit.
func (x XattrBlock) Reset(list []Xattr) bool {
	size := xattrHeaderSize + xattrEndSize
	for _, attribute := range list {
		size += attribute.size()
	}
	if size > len(x) {
		return false
	}
	clear(x[:xattrHeaderSize])
	le.PutUint32(x, xattrMagic)
	x.SetUsers(1)
	le.PutUint32(x[8:], 1) // the number of blocks
	le.PutUint32(x[12:], packXattrs(list, x, xattrHeaderSize))
	return true
}

func (x XattrBlock) checksum(block uint64, seed CRC) uint32 {
	return uint32(seed.Uint64(block).Without(x, xattrChecksumAt, 4))
}

// SetChecksum sets the checksum, from the volume's Sum.
func (x XattrBlock) SetChecksum(block uint64, sum Sum) {
	if sum.On {
		le.PutUint32(x[xattrChecksumAt:], x.checksum(block, sum.Seed))
	}
}

// Check checks the header.
func (x XattrBlock) Check(block uint64, sum Sum) error {
	switch {
	case le.Uint32(x) != xattrMagic || le.Uint32(x[8:]) != 1 || x.Users() == 0:
		return errors.New("not a block of extended attributes")
	case sum.On && le.Uint32(x[xattrChecksumAt:]) != x.checksum(block, sum.Seed):
		return errChecksum
	}
	return nil
}
