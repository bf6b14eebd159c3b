package layout

import "errors"

// An OrphanBlock is a block of the orphan file: inode numbers or zeroes, then a magic number and a checksum.
type OrphanBlock []byte

func (o OrphanBlock) Len() int         { return len(o)/4 - 2 }
func (o OrphanBlock) Ino(i int) uint32 { return le.Uint32(o[4*i:]) }
func (o OrphanBlock) Clear(i int)      { le.PutUint32(o[4*i:], 0) }

func (o OrphanBlock) checksum(block uint64, seed CRC) uint32 {
	return uint32(seed.Uint64(block).Bytes(o[:4*o.Len()]))
}

// SetChecksum sets the checksum, from the orphan file's Sum.
func (o OrphanBlock) SetChecksum(block uint64, sum Sum) {
	if sum.On {
		le.PutUint32(o[len(o)-4:], o.checksum(block, sum.Seed))
	}
}

// Check checks the tail.
func (o OrphanBlock) Check(block uint64, sum Sum) error {
	switch {
	case le.Uint32(o[len(o)-8:]) != 0x0B10CA04:
		return errors.New("not a block of the orphan file")
	case sum.On && le.Uint32(o[len(o)-4:]) != o.checksum(block, sum.Seed):
		return errChecksum
	}
	return nil
}
