package layout

import (
	"errors"
	"fmt"
	"math"
	"math/bits"
)

// MaxBlockSize is the largest block that Linux mounts on every machine.
const MaxBlockSize = 4096

// RootInode is the root directory.
const RootInode = 2

// Geometry is what the superblock says that never changes while the volume is open.
type Geometry struct {
	Compat   Compat
	Incompat Incompat
	ROCompat ROCompat
	UUID     [16]byte
	Sum      Sum

	BlockSize, InodeSize, DescriptorSize           int
	Blocks, FirstBlock                             uint64
	Groups, BlocksPerGroup, InodesPerGroup, Inodes uint32
	// FirstInode is the first that is not reserved.
	FirstInode uint32
	// DefaultHash is for new directory indexes.
	DefaultHash HashVersion

	hashSeed            [4]uint32
	unsignedHash        bool
	reservedDescriptors uint64
	firstMetaGroup      uint32
	backupGroups        [2]uint32
}

// Geometry checks the superblock's numbers against each other and the device's size.
func (s Super) Geometry(deviceSize int64) (*Geometry, error) {
	const unsignedHashFlag = 2
	g := &Geometry{
		Compat: s.Compat(), Incompat: s.Incompat(), ROCompat: s.ROCompat(), UUID: s.UUID(),
		InodeSize: oldInodeSize, DescriptorSize: 32, FirstInode: 11,
		Inodes:              le.Uint32(s[0x0:]),
		Blocks:              uint64(le.Uint32(s[0x4:])),
		FirstBlock:          uint64(le.Uint32(s[0x14:])),
		BlocksPerGroup:      le.Uint32(s[0x20:]),
		InodesPerGroup:      le.Uint32(s[0x28:]),
		DefaultHash:         HashVersion(s[0xFC]),
		unsignedHash:        le.Uint32(s[0x160:])&unsignedHashFlag != 0,
		reservedDescriptors: uint64(le.Uint16(s[0xCE:])),
		firstMetaGroup:      le.Uint32(s[0x104:]),
		backupGroups:        [2]uint32{le.Uint32(s[0x24C:]), le.Uint32(s[0x250:])},
	}
	switch shift := le.Uint32(s[0x18:]); {
	case shift > 6:
		return nil, Damaged("the superblock has an impossible block size")
	case 1024<<shift > MaxBlockSize:
		return nil, fmt.Errorf("ext4 blocks of %d bytes: %w; mount it with Linux, and copy its files to a volume from: mke2fs -t ext4 -b %d DEVICE-OR-IMAGE",
			1024<<shift, errors.ErrUnsupported, MaxBlockSize)
	default:
		g.BlockSize = 1024 << shift
	}
	if revision := le.Uint32(s[0x4C:]); revision > 0 {
		g.FirstInode, g.InodeSize = le.Uint32(s[0x54:]), int(le.Uint16(s[0x58:]))
	}
	if g.Incompat&Is64Bit != 0 {
		g.Blocks |= uint64(le.Uint32(s[0x150:])) << 32
		g.DescriptorSize = int(le.Uint16(s[0xFE:]))
	}
	for i := range g.hashSeed {
		g.hashSeed[i] = le.Uint32(s[0xEC+4*i:])
	}
	if g.ROCompat&MetadataCsum != 0 {
		g.Sum = Sum{On: true, Seed: NewCRC.Bytes(g.UUID[:])}
		if g.Incompat&CsumSeed != 0 {
			g.Sum.Seed = CRC(le.Uint32(s[0x270:]))
		}
	}
	if fault := g.countGroups(); fault != "" {
		return nil, Damaged("the superblock has %s", fault)
	}
	if g.Blocks > uint64(deviceSize)/uint64(g.BlockSize) { // e2fsck cannot mend this
		return nil, fmt.Errorf("%w: it has %d blocks of %d bytes, on a device of %d bytes; copy the image again, or give the device its size back",
			ErrDamaged, g.Blocks, g.BlockSize, deviceSize)
	}
	return g, nil
}

func (g *Geometry) countGroups() (fault string) {
	fits := func(size, least int) bool {
		return size >= least && size <= g.BlockSize && bits.OnesCount(uint(size)) == 1
	}
	bitmapBits := uint32(8 * g.BlockSize)
	switch {
	case !fits(g.InodeSize, oldInodeSize):
		return "an impossible inode size"
	case g.Incompat&Is64Bit != 0 && !fits(g.DescriptorSize, 64):
		return "an impossible descriptor size"
	case g.FirstBlock != g.SuperBlock() || g.Blocks <= g.FirstBlock+1:
		return "an impossible range of blocks"
	case g.BlocksPerGroup < 256 || g.BlocksPerGroup > bitmapBits || g.BlocksPerGroup%8 != 0:
		return "an impossible number of blocks per group"
	case g.InodesPerGroup < 8 || g.InodesPerGroup > bitmapBits || g.InodesPerGroup%8 != 0:
		return "an impossible number of inodes per group"
	}
	groups := (g.Blocks - g.FirstBlock + uint64(g.BlocksPerGroup) - 1) / uint64(g.BlocksPerGroup)
	if groups > math.MaxUint32 || groups*uint64(g.InodesPerGroup) != uint64(g.Inodes) || g.FirstInode < 11 || g.FirstInode > g.Inodes {
		return "an impossible number of inodes"
	}
	g.Groups = uint32(groups)
	if g.firstMetaGroup > g.DescriptorBlocks() && g.Incompat&MetaBG != 0 || g.GroupHeader(0).End() > g.Blocks {
		return "group descriptors that do not fit"
	}
	return ""
}

// SuperBlock is the block that holds the superblock.
func (g *Geometry) SuperBlock() uint64 { return uint64(SuperOffset / g.BlockSize) }

// SuperIn finds the superblock in its block.
func (g *Geometry) SuperIn(block []byte) Super {
	return Super(block[SuperOffset%g.BlockSize:][:SuperSize])
}

// GroupBlocks is the range of a group. The last may be short.
func (g *Geometry) GroupBlocks(group uint32) Run {
	start := g.FirstBlock + uint64(group)*uint64(g.BlocksPerGroup)
	return Run{start, min(uint64(g.BlocksPerGroup), g.Blocks-start)}
}

// GroupOf is the group that a block lies in.
func (g *Geometry) GroupOf(block uint64) uint32 {
	return uint32((block - g.FirstBlock) / uint64(g.BlocksPerGroup))
}

// InodeTableBlocks is the length of each group's inode table.
func (g *Geometry) InodeTableBlocks() uint64 {
	return g.BlocksFor(int64(g.InodesPerGroup) * int64(g.InodeSize))
}

// BlocksFor is how many blocks hold size bytes.
func (g *Geometry) BlocksFor(size int64) uint64 {
	return (uint64(size) + uint64(g.BlockSize) - 1) / uint64(g.BlockSize)
}

// BlockOf is the block that holds the byte at an offset.
func (g *Geometry) BlockOf(off int64) uint64 { return uint64(off) / uint64(g.BlockSize) }

// Bytes is the size of so many blocks.
func (g *Geometry) Bytes(blocks uint64) int64 { return int64(blocks) * int64(g.BlockSize) }

// InodePlace returns an inode's group, and its index in that group.
func (g *Geometry) InodePlace(ino uint32) (group, index uint32) {
	return (ino - 1) / g.InodesPerGroup, (ino - 1) % g.InodesPerGroup
}

func (g *Geometry) DescriptorsPerBlock() uint32 { return uint32(g.BlockSize / g.DescriptorSize) }

// DescriptorBlocks is how many blocks the group descriptors fill.
func (g *Geometry) DescriptorBlocks() uint32 { return (g.Groups-1)/g.DescriptorsPerBlock() + 1 }

// DescriptorBlock is where the i'th block of group descriptors lies.
func (g *Geometry) DescriptorBlock(i uint32) uint64 {
	if g.Incompat&MetaBG == 0 || i < g.firstMetaGroup {
		return g.SuperBlock() + 1 + uint64(i)
	}
	return g.GroupHeader(i*g.DescriptorsPerBlock()).End() - 1
}

// GroupHeader is the blocks at the start of a group that hold copies of the superblock and the descriptors.
func (g *Geometry) GroupHeader(group uint32) Run {
	header := Run{Start: g.GroupBlocks(group).Start}
	if g.hasSuper(group) {
		header.Count = 1
	}
	perBlock := g.DescriptorsPerBlock()
	switch meta := g.Incompat&MetaBG != 0; {
	case meta && group/perBlock >= g.firstMetaGroup:
		if i := group % perBlock; i <= 1 || i == perBlock-1 {
			header.Count++
		}
	case header.Count == 0:
	case meta:
		header.Count += uint64(g.firstMetaGroup) + g.reservedDescriptors
	default:
		header.Count += uint64(g.DescriptorBlocks()) + g.reservedDescriptors
	}
	return header
}

func (g *Geometry) hasSuper(group uint32) bool {
	switch {
	case group == 0:
		return true
	case g.Compat&SparseSuper2 != 0:
		return group == g.backupGroups[0] || group == g.backupGroups[1]
	}
	return g.ROCompat&SparseSuper == 0 || isPower(group, 3) || isPower(group, 5) || isPower(group, 7)
}

func isPower(n, base uint32) bool {
	for n%base == 0 {
		n /= base
	}
	return n == 1
}

// MaxFileSize is the size past which a file cannot grow.
func (g *Geometry) MaxFileSize() int64 {
	switch {
	case g.ROCompat&LargeFile == 0:
		return math.MaxInt32
	case g.ROCompat&HugeFile == 0:
		// The count of sectors has 32 bits, and includes the extent tree.
		return 1<<41 - 1<<36
	}
	return MaxFileBlocks * int64(g.BlockSize)
}
