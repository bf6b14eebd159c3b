package layout

import (
	"bytes"
	"time"
)

// Where the superblock lies, in bytes.
const (
	SuperOffset = 1024
	SuperSize   = 1024
)

const superChecksumAt = 0x3FC

// A Super is a superblock of SuperSize bytes.
type Super []byte

func (s Super) HasMagic() bool     { return le.Uint16(s[0x38:]) == 0xEF53 }
func (s Super) Compat() Compat     { return Compat(le.Uint32(s[0x5C:])) }
func (s Super) Incompat() Incompat { return Incompat(le.Uint32(s[0x60:])) }
func (s Super) ROCompat() ROCompat { return ROCompat(le.Uint32(s[0x64:])) }
func (s Super) UUID() [16]byte     { return [16]byte(s[0x68:]) }

func (s Super) SetIncompat(f Incompat) { le.PutUint32(s[0x60:], uint32(f)) }
func (s Super) SetROCompat(f ROCompat) { le.PutUint32(s[0x64:], uint32(f)) }

func (s Super) Label() string {
	label, _, _ := bytes.Cut(s[0x78:0x88], []byte{0})
	return string(label)
}

// The bits of the superblock's state.
const stateValid, stateErrors = 1, 2

// StateOK reports that nobody has marked the volume as in need of e2fsck.
func (s Super) StateOK() bool { return le.Uint16(s[0x3A:])&(stateValid|stateErrors) == stateValid }

// MarkErrors makes StateOK false. Call SetChecksum afterwards.
func (s Super) MarkErrors() { s[0x3A] |= stateErrors }

// MMPBlock and MMPUpdateInterval, in seconds, belong to the feature mmp.
func (s Super) MMPBlock() uint64       { return le.Uint64(s[0x168:]) }
func (s Super) MMPUpdateInterval() int { return int(le.Uint16(s[0x166:])) }

// JournalInode is zero if the journal is on another device.
func (s Super) JournalInode() uint32    { return le.Uint32(s[0xE0:]) }
func (s Super) OrphanFileInode() uint32 { return le.Uint32(s[0x280:]) }

// FirstOrphan heads the list of inodes to be truncated or deleted after a crash.
func (s Super) FirstOrphan() uint32       { return le.Uint32(s[0xE8:]) }
func (s Super) SetFirstOrphan(ino uint32) { le.PutUint32(s[0xE8:], ino) }

// SetMounted records that the volume has been in use since it was last checked.
// That makes resize2fs ask for e2fsck first, which it must, because it does not replay the journal.
func (s Super) SetMounted(now time.Time) {
	const mountedAt, checkedAt, mountedHighAt = 0x2C, 0x40, 0x275
	le.PutUint32(s[mountedAt:], uint32(now.Unix()))
	s[mountedHighAt] = byte(now.Unix() >> 32)
	le.PutUint32(s[checkedAt:], min(le.Uint32(s[checkedAt:]), uint32(now.Unix())-1))
}

// SetSummary records the free totals, which only the group descriptors keep current.
func (s Super) SetSummary(freeBlocks uint64, freeInodes uint32, now time.Time) {
	le.PutUint32(s[0xC:], uint32(freeBlocks))
	if s.Incompat()&Is64Bit != 0 {
		le.PutUint32(s[0x158:], uint32(freeBlocks>>32))
	}
	le.PutUint32(s[0x10:], freeInodes)
	le.PutUint32(s[0x30:], uint32(now.Unix()))
	s[0x274] = byte(now.Unix() >> 32)
}

func (s Super) checksum() uint32 { return uint32(NewCRC.Bytes(s[:superChecksumAt])) }

// ChecksumOK reports that the checksum is right, or that there is none.
func (s Super) ChecksumOK() bool {
	return s.ROCompat()&MetadataCsum == 0 || le.Uint32(s[superChecksumAt:]) == s.checksum()
}

// SetChecksum sets the checksum.
func (s Super) SetChecksum() {
	if s.ROCompat()&MetadataCsum != 0 {
		le.PutUint32(s[superChecksumAt:], s.checksum())
	}
}

// SetRecoveryFlag sets or clears NeedsRecovery, and sets the checksum.
func (s Super) SetRecoveryFlag(set bool) {
	features := s.Incompat() &^ NeedsRecovery
	if set {
		features |= NeedsRecovery
	}
	s.SetIncompat(features)
	s.SetChecksum()
}

// TornOverRecoveryFlag reports that the checksum would be right if NeedsRecovery were flipped.
// The flag and the checksum lie in different sectors, so a power cut can store only one.
func (s Super) TornOverRecoveryFlag() bool {
	other := Super(bytes.Clone(s))
	other.SetIncompat(s.Incompat() ^ NeedsRecovery)
	return !s.ChecksumOK() && other.ChecksumOK()
}
