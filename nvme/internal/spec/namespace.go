package spec

import (
	"fmt"
	"math"
)

// The block sizes that we drive, as powers of two.
const minShift, maxShift = 9, 12

// A Namespace is what we use of the Identify Namespace data. Two are equal if
// they have the same identity, size and format.
type Namespace struct {
	ID     uint32
	Blocks int64
	// Shift is the logarithm of the block size.
	Shift    uint8
	ReadOnly bool
	// Identity is the NGUID and the EUI-64, either of which may be zero.
	Identity [24]byte
}

// ParseNamespace reads the answer to [IdentifyNamespace], and refuses a format that we cannot drive.
func ParseNamespace(id uint32, b []byte) (Namespace, error) {
	if len(b) < IdentifySize {
		return Namespace{}, short("Identify Namespace", len(b), IdentifySize)
	}
	blocks := le.Uint64(b)
	if blocks == 0 {
		return Namespace{}, fmt.Errorf("namespace %d is not active; choose another with ns=N, or attach it", id)
	}
	formats, format := int(b[25])+1, int(b[26]&0xf)
	if formats > 16 {
		format |= int(b[26]>>5&3) << 4
	}
	if format >= formats {
		return Namespace{}, fmt.Errorf("namespace %d uses format %d but has only %d; format it again", id, format, formats)
	}
	const cure = "under the kernel's driver, use nvme format, which erases it, to choose blocks of 512 or 4096 bytes with no metadata"
	metadata, shift := le.Uint16(b[128+4*format:]), b[130+4*format]
	switch protection := b[29] & 7; {
	case protection != 0:
		return Namespace{}, fmt.Errorf("namespace %d has protection information of type %d; %s", id, protection, cure)
	case metadata != 0:
		return Namespace{}, fmt.Errorf("namespace %d has %d bytes of metadata in each block; %s", id, metadata, cure)
	case shift < minShift || shift > maxShift:
		return Namespace{}, fmt.Errorf("namespace %d has blocks of 2^%d bytes; %s", id, shift, cure)
	case blocks > math.MaxInt64>>shift:
		return Namespace{}, fmt.Errorf("namespace %d claims %d blocks, which is over 8 EiB; make it smaller", id, blocks)
	}
	return Namespace{ID: id, Blocks: int64(blocks), Shift: shift, ReadOnly: b[99]&1 != 0, Identity: [24]byte(b[104:])}, nil
}

// ParseActiveNamespaces reads the answer to [IdentifyActiveNamespaces]: up to 1024 rising numbers.
func ParseActiveNamespaces(b []byte) []uint32 {
	var ids []uint32
	last := uint32(0)
	for b = b[:min(len(b), IdentifySize)]; len(b) >= 4; b = b[4:] {
		id := le.Uint32(b)
		if id <= last || id == AllNamespaces {
			break
		}
		ids, last = append(ids, id), id
	}
	return ids
}
