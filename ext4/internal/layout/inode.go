package layout

import (
	"errors"
	"io/fs"
	"math"
	"time"
)

// An Inode is an entry of an inode table, of Geometry.InodeSize bytes.
type Inode []byte

const (
	oldInodeSize = 128
	// newExtraSize covers every field after the first 128 bytes that Linux defines.
	newExtraSize = 32

	inodeChecksumLowAt  = 0x7C
	inodeChecksumHighAt = 0x82

	// MapSize is the room in an inode for its block map, or a short link's target.
	MapSize = 60
	// MaxLinks is the most names of a file, and the highest count that a directory keeps.
	MaxLinks = 65000
	// MaxFileBlocks bounds the blocks of a file.
	MaxFileBlocks = math.MaxUint32
)

// InodeFlags are those of chattr(1), and some that describe the format.
type InodeFlags uint32

const (
	Immutable  InodeFlags = 0x10
	AppendOnly InodeFlags = 0x20
	Indexed    InodeFlags = 0x1000
	HasExtents InodeFlags = 0x80000

	encrypted     InodeFlags = 0x800
	countsBlocks  InodeFlags = 0x40000
	holdsXattr    InodeFlags = 0x200000
	hasInlineData InodeFlags = 0x10000000
)

// kinds is indexed by the type that a directory entry records.
var kinds = [...]struct {
	format uint16
	mode   fs.FileMode
}{
	{0, fs.ModeIrregular}, {0x8000, 0}, {0x4000, fs.ModeDir}, {0x2000, fs.ModeDevice | fs.ModeCharDevice},
	{0x6000, fs.ModeDevice}, {0x1000, fs.ModeNamedPipe}, {0xC000, fs.ModeSocket}, {0xA000, fs.ModeSymlink},
}

var specialBits = [...]struct {
	bit  uint16
	mode fs.FileMode
}{{0o4000, fs.ModeSetuid}, {0o2000, fs.ModeSetgid}, {0o1000, fs.ModeSticky}}

// A Kind is a file's type as a directory entry records it.
type Kind uint8

const (
	UnknownKind Kind = 0
	Regular     Kind = 1
	Directory   Kind = 2
	Symlink     Kind = 7
)

// KindOf is UnknownKind for a type that ext4 does not have.
func KindOf(mode fs.FileMode) Kind {
	if mode&fs.ModeCharDevice != 0 {
		mode |= fs.ModeDevice
	}
	for i, kind := range kinds {
		if kind.mode == mode.Type() {
			return Kind(i)
		}
	}
	return UnknownKind
}

// Mode is the type bits of a FileMode.
func (k Kind) Mode() fs.FileMode { return kinds[k].mode }

func (n Inode) Kind() Kind { return kindIn(le.Uint16(n)) }

func kindIn(raw uint16) Kind {
	for i, kind := range kinds {
		if kind.format == raw&0xF000 {
			return Kind(i)
		}
	}
	return UnknownKind
}

// DecodeMode takes a mode as an inode holds it, which is also how Linux's system calls give it.
func DecodeMode(raw uint16) fs.FileMode {
	mode := kindIn(raw).Mode() | fs.FileMode(raw).Perm()
	for _, special := range specialBits {
		if raw&special.bit != 0 {
			mode |= special.mode
		}
	}
	return mode
}

// EncodeMode is the inverse of DecodeMode.
func EncodeMode(mode fs.FileMode) uint16 {
	raw := kinds[KindOf(mode)].format | uint16(mode.Perm())
	for _, special := range specialBits {
		if mode&special.mode != 0 {
			raw |= special.bit
		}
	}
	return raw
}

func (n Inode) Mode() fs.FileMode { return DecodeMode(le.Uint16(n)) }

// SetPermissions keeps the inode's type.
func (n Inode) SetPermissions(mode fs.FileMode) {
	le.PutUint16(n, le.Uint16(n)&0xF000|EncodeMode(mode)&^0xF000)
}

// Reset makes an empty inode with no links.
func (n Inode) Reset(kind Kind, generation uint32) {
	clear(n)
	le.PutUint16(n, kinds[kind].format)
	le.PutUint32(n[0x64:], generation)
	if len(n) > oldInodeSize {
		le.PutUint16(n[oldInodeSize:], newExtraSize)
	}
}

func (n Inode) halves(low, high int) uint32 {
	return uint32(le.Uint16(n[low:])) | uint32(le.Uint16(n[high:]))<<16
}

func (n Inode) setHalves(low, high int, value uint32) {
	le.PutUint16(n[low:], uint16(value))
	le.PutUint16(n[high:], uint16(value>>16))
}

func (n Inode) UID() uint32        { return n.halves(0x2, 0x78) }
func (n Inode) GID() uint32        { return n.halves(0x18, 0x7A) }
func (n Inode) Links() uint32      { return uint32(le.Uint16(n[0x1A:])) }
func (n Inode) Flags() InodeFlags  { return InodeFlags(le.Uint32(n[0x20:])) }
func (n Inode) Generation() uint32 { return le.Uint32(n[0x64:]) }
func (n Inode) Size() int64        { return int64(le.Uint32(n[0x4:])) | int64(le.Uint32(n[0x6C:]))<<32 }

// Map holds the root of the extent tree, block pointers, a short link's target or a device number.
func (n Inode) Map() []byte { return n[0x28:][:MapSize:MapSize] }

// NextOrphan shares its field with the time of deletion.
func (n Inode) NextOrphan() uint32 { return le.Uint32(n[0x14:]) }

func (n Inode) SetUID(id uint32)         { n.setHalves(0x2, 0x78, id) }
func (n Inode) SetGID(id uint32)         { n.setHalves(0x18, 0x7A, id) }
func (n Inode) SetLinks(links uint32)    { le.PutUint16(n[0x1A:], uint16(links)) }
func (n Inode) SetFlags(f InodeFlags)    { le.PutUint32(n[0x20:], uint32(f)) }
func (n Inode) SetNextOrphan(ino uint32) { le.PutUint32(n[0x14:], ino) }
func (n Inode) SetDeleted(t time.Time)   { le.PutUint32(n[0x14:], uint32(t.Unix())) }

func (n Inode) SetSize(size int64) {
	le.PutUint32(n[0x4:], uint32(size))
	le.PutUint32(n[0x6C:], uint32(size>>32))
}

// Allocated is the bytes that the inode's data, tree and attributes take.
func (g *Geometry) Allocated(n Inode) int64 {
	count := int64(le.Uint32(n[0x1C:]))
	if g.ROCompat&HugeFile != 0 {
		count |= int64(le.Uint16(n[0x74:])) << 32
		if n.Flags()&countsBlocks != 0 {
			return count * int64(g.BlockSize)
		}
	}
	return count * 512
}

// AddBlocks changes Allocated. With blocks of at most 4 KiB, a count of sectors always fits.
func (g *Geometry) AddBlocks(n Inode, blocks int64) {
	sectors := max(0, g.Allocated(n)+blocks*int64(g.BlockSize)) / 512
	le.PutUint32(n[0x1C:], uint32(sectors))
	le.PutUint16(n[0x74:], uint16(sectors>>32))
	n.SetFlags(n.Flags() &^ countsBlocks)
}

// XattrBlock is the block of extended attributes, or zero.
func (g *Geometry) XattrBlock(n Inode) uint64 {
	block := uint64(le.Uint32(n[0x68:]))
	if g.Incompat&Is64Bit != 0 {
		block |= uint64(le.Uint16(n[0x76:])) << 32
	}
	return block
}

// SetXattrBlock sets what XattrBlock returns.
func (n Inode) SetXattrBlock(block uint64) {
	le.PutUint32(n[0x68:], uint32(block))
	le.PutUint16(n[0x76:], uint16(block>>32))
}

// The largest parts of a device number.
const (
	MaxMajor = 1<<12 - 1
	MaxMinor = 1<<20 - 1
)

// Device is the number of a device node. A small one is in the first word, any other in the second.
func (n Inode) Device() (major, minor uint32) {
	if old := le.Uint32(n.Map()); old != 0 {
		return old >> 8 & 0xFF, old & 0xFF
	}
	number := le.Uint32(n.Map()[4:])
	return number >> 8 & MaxMajor, number&0xFF | number>>20<<8
}

func (n Inode) SetDevice(major, minor uint32) {
	at := 4
	if major <= 0xFF && minor <= 0xFF {
		at = 0
	}
	le.PutUint32(n.Map()[at:], minor&0xFF|major<<8|minor>>8<<20)
}

// used is where the fields end and extended attributes start.
func (n Inode) used() int {
	if len(n) == oldInodeSize {
		return oldInodeSize
	}
	return oldInodeSize + int(le.Uint16(n[oldInodeSize:]))
}

// A Stamp is one of an inode's times: signed seconds, and where the inode has
// room a word with the nanoseconds and two more bits of seconds.
type Stamp struct{ seconds, extra int }

var (
	Atime  = Stamp{0x8, 0x8C}
	Ctime  = Stamp{0xC, 0x84}
	Mtime  = Stamp{0x10, 0x88}
	Crtime = Stamp{0x90, 0x94}
)

// Time reads any stamp but Crtime, which may be missing.
func (n Inode) Time(s Stamp) time.Time {
	seconds := int64(int32(le.Uint32(n[s.seconds:])))
	if s.extra+4 > n.used() {
		return time.Unix(seconds, 0)
	}
	extra := int64(le.Uint32(n[s.extra:]))
	return time.Unix(seconds+extra&3<<32, extra>>2)
}

// SetTime clamps t to what the inode can hold, as Linux does.
func (n Inode) SetTime(s Stamp, t time.Time) {
	if s.seconds+4 > n.used() {
		return
	}
	wide := s.extra+4 <= n.used()
	latest := int64(math.MaxInt32)
	if wide {
		latest += 3 << 32
	}
	seconds, nanos := min(max(t.Unix(), math.MinInt32), latest), t.Nanosecond()
	if seconds != t.Unix() {
		nanos = 0
	}
	le.PutUint32(n[s.seconds:], uint32(seconds))
	if wide {
		epoch := (seconds - int64(int32(seconds))) >> 32
		le.PutUint32(n[s.extra:], uint32(nanos)<<2|uint32(epoch))
	}
}

// InodeSum is how the inode and its blocks are checksummed.
func (g *Geometry) InodeSum(ino uint32, n Inode) Sum {
	if !g.Sum.On {
		return Sum{}
	}
	return Sum{On: true, Seed: g.Sum.Seed.Uint32(ino).Uint32(n.Generation())}
}

func (n Inode) wideChecksum() bool { return n.used() >= inodeChecksumHighAt+2 }

func (n Inode) checksum(seed CRC) uint32 {
	if !n.wideChecksum() {
		return uint32(seed.Without(n, inodeChecksumLowAt, 2)) & 0xFFFF
	}
	return uint32(seed.Without(n[:oldInodeSize], inodeChecksumLowAt, 2).Without(n[oldInodeSize:], inodeChecksumHighAt-oldInodeSize, 2))
}

// SetChecksum sets the checksum.
func (n Inode) SetChecksum(sum Sum) {
	switch {
	case !sum.On:
	case n.wideChecksum():
		n.setHalves(inodeChecksumLowAt, inodeChecksumHighAt, n.checksum(sum.Seed))
	default:
		le.PutUint16(n[inodeChecksumLowAt:], uint16(n.checksum(sum.Seed)))
	}
}

// Check checks an inode that is in use, but not its map.
func (n Inode) Check(sum Sum) error {
	if n.used() > len(n) || n.used()%4 != 0 {
		return errors.New("impossible size of its extra fields")
	}
	stored := uint32(le.Uint16(n[inodeChecksumLowAt:]))
	if n.wideChecksum() {
		stored = n.halves(inodeChecksumLowAt, inodeChecksumHighAt)
	}
	switch {
	case sum.On && stored != n.checksum(sum.Seed):
		return errChecksum
	case n.Kind() == UnknownKind:
		return errors.New("unknown type")
	case n.Size() < 0 || n.Size() > (MaxFileBlocks+1)*MaxBlockSize:
		return errors.New("impossible size")
	case n.Flags()&(encrypted|hasInlineData|holdsXattr) != 0:
		return errors.New("flags that no file on this volume can have")
	}
	return nil
}
