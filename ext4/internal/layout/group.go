package layout

// A Group is a group descriptor of Geometry.DescriptorSize bytes.
type Group []byte

// A GroupFlag says which of a group's bitmaps has never been written.
type GroupFlag uint16

const (
	InodesUninit GroupFlag = 1
	BlocksUninit GroupFlag = 2
)

const groupChecksumAt = 0x1E

func (d Group) wide() bool { return len(d) >= 64 }

func (d Group) address(low, high int) uint64 {
	n := uint64(le.Uint32(d[low:]))
	if d.wide() {
		n |= uint64(le.Uint32(d[high:])) << 32
	}
	return n
}

func (d Group) get(low, high int) uint32 {
	n := uint32(le.Uint16(d[low:]))
	if d.wide() {
		n |= uint32(le.Uint16(d[high:])) << 16
	}
	return n
}

func (d Group) set(low, high int, n uint32) {
	le.PutUint16(d[low:], uint16(n))
	if d.wide() {
		le.PutUint16(d[high:], uint16(n>>16))
	}
}

func (d Group) BlockBitmap() uint64 { return d.address(0x0, 0x20) }
func (d Group) InodeBitmap() uint64 { return d.address(0x4, 0x24) }
func (d Group) InodeTable() uint64  { return d.address(0x8, 0x28) }
func (d Group) FreeBlocks() uint32  { return d.get(0xC, 0x2C) }
func (d Group) FreeInodes() uint32  { return d.get(0xE, 0x2E) }
func (d Group) Directories() uint32 { return d.get(0x10, 0x30) }

// UnusedInodes counts those at the end of the table that have never been written.
func (d Group) UnusedInodes() uint32 { return d.get(0x1C, 0x32) }

func (d Group) SetFreeBlocks(n uint32)   { d.set(0xC, 0x2C, n) }
func (d Group) SetFreeInodes(n uint32)   { d.set(0xE, 0x2E, n) }
func (d Group) SetDirectories(n uint32)  { d.set(0x10, 0x30, n) }
func (d Group) SetUnusedInodes(n uint32) { d.set(0x1C, 0x32, n) }

func (d Group) flags() GroupFlag { return GroupFlag(le.Uint16(d[0x12:])) }

// LazyGroups reports that descriptors have checksums, without which their
// flags and UnusedInodes mean nothing.
func (g *Geometry) LazyGroups() bool { return g.ROCompat&(GDTCsum|MetadataCsum) != 0 }

// Uninit reports that a bitmap is to be computed, not read.
func (g *Geometry) Uninit(d Group, which GroupFlag) bool {
	return g.LazyGroups() && d.flags()&which != 0
}

func (g *Geometry) groupChecksum(group uint32, d Group) uint16 {
	if g.Sum.On {
		return uint16(g.Sum.Seed.Uint32(group).Without(d, groupChecksumAt, 2))
	}
	sum := crc16(crc16(0xFFFF, g.UUID[:]), le.AppendUint32(nil, group))
	return crc16(crc16(sum, d[:groupChecksumAt]), d[groupChecksumAt+2:])
}

// GroupChecksumOK reports that the descriptor's checksum is right, or that there is none.
func (g *Geometry) GroupChecksumOK(group uint32, d Group) bool {
	return !g.LazyGroups() || le.Uint16(d[groupChecksumAt:]) == g.groupChecksum(group, d)
}

// SetGroupChecksum sets the descriptor's checksum.
func (g *Geometry) SetGroupChecksum(group uint32, d Group) {
	if g.LazyGroups() {
		le.PutUint16(d[groupChecksumAt:], g.groupChecksum(group, d))
	}
}

func (g *Geometry) bitmapChecksum(which GroupFlag, bitmap Bitmap) (sum uint32, low, high int) {
	if which == BlocksUninit {
		return uint32(g.Sum.Seed.Bytes(bitmap[:g.BlocksPerGroup/8])), 0x18, 0x38
	}
	return uint32(g.Sum.Seed.Bytes(bitmap[:g.InodesPerGroup/8])), 0x1A, 0x3A
}

// BitmapChecksumOK reports that the descriptor has the bitmap's checksum, or that there is none.
func (g *Geometry) BitmapChecksumOK(d Group, which GroupFlag, bitmap Bitmap) bool {
	if !g.Sum.On {
		return true
	}
	sum, low, high := g.bitmapChecksum(which, bitmap)
	if !d.wide() {
		sum &= 0xFFFF
	}
	return d.get(low, high) == sum
}

// SetBitmapChecksum records in the descriptor that the bitmap is written, and its checksum.
func (g *Geometry) SetBitmapChecksum(d Group, which GroupFlag, bitmap Bitmap) {
	le.PutUint16(d[0x12:], uint16(d.flags()&^which))
	if g.Sum.On {
		sum, low, high := g.bitmapChecksum(which, bitmap)
		d.set(low, high, sum)
	}
}
