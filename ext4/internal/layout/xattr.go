package layout

import "errors"

const xattrChecksumAt = 0x10

// An XattrBlock holds extended attributes, which several inodes may share.
type XattrBlock []byte

func (x XattrBlock) Users() uint32     { return le.Uint32(x[4:]) }
func (x XattrBlock) SetUsers(n uint32) { le.PutUint32(x[4:], n) }

func (x XattrBlock) checksum(block uint64, seed CRC) uint32 {
	return uint32(seed.Uint64(block).Without(x, xattrChecksumAt, 4))
}

// Seal sets the checksum, from the volume's Sum.
func (x XattrBlock) Seal(block uint64, sum Sum) {
	if sum.On {
		le.PutUint32(x[xattrChecksumAt:], x.checksum(block, sum.Seed))
	}
}

// Check vets the header.
func (x XattrBlock) Check(block uint64, sum Sum) error {
	switch {
	case le.Uint32(x) != 0xEA020000 || le.Uint32(x[8:]) != 1 || x.Users() == 0:
		return errors.New("not a block of extended attributes")
	case sum.On && le.Uint32(x[xattrChecksumAt:]) != x.checksum(block, sum.Seed):
		return errChecksum
	}
	return nil
}
