package layout

import (
	"bytes"
	"time"
)

// An MMPBlock is the block in which the writer of a volume with the feature mmp shows that it is alive.
type MMPBlock []byte

// The sequence numbers of an MMPBlock. A writer counts from one to MaxMMPSequence.
const (
	MaxMMPSequence = 0xE24D4D4F
	// MMPChecking says that e2fsck or another tool is at work, for however long.
	MMPChecking = 0xE24D4D50
	// MMPClean says that nobody has the volume.
	MMPClean = 0xFF4D4D50
)

const mmpChecksumAt = 0x3FC

func (m MMPBlock) HasMagic() bool   { return le.Uint32(m) == 0x004D4D50 }
func (m MMPBlock) Sequence() uint32 { return le.Uint32(m[4:]) }

// CheckInterval is the most seconds that the writer expects to pass between its updates.
func (m MMPBlock) CheckInterval() int { return int(le.Uint16(m[0x70:])) }

// Node is the name of the machine that wrote the block.
func (m MMPBlock) Node() string {
	name, _, _ := bytes.Cut(m[0x10:0x50], []byte{0})
	return string(name)
}

// SetWriter records who writes the block. Names that are too long are cut short.
func (m MMPBlock) SetWriter(node, device string, checkInterval int) {
	clear(m[0x10:0x70])
	copy(m[0x10:0x50-1], node)
	copy(m[0x50:0x70-1], device)
	le.PutUint16(m[0x70:], uint16(checkInterval))
}

// Update sets the sequence number, the time and the checksum, which is from the volume's Sum.
func (m MMPBlock) Update(sequence uint32, now time.Time, sum Sum) {
	le.PutUint32(m[4:], sequence)
	le.PutUint64(m[8:], uint64(now.Unix()))
	if sum.On {
		le.PutUint32(m[mmpChecksumAt:], uint32(sum.Seed.Bytes(m[:mmpChecksumAt])))
	}
}

// ChecksumOK reports that the checksum is right, or that there is none.
func (m MMPBlock) ChecksumOK(sum Sum) bool {
	return !sum.On || le.Uint32(m[mmpChecksumAt:]) == uint32(sum.Seed.Bytes(m[:mmpChecksumAt]))
}
