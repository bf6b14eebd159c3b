package tcp

import (
	"encoding/binary"
	"errors"
	"hash/crc32"
)

type pduType uint8

const (
	pduICReq      pduType = 0
	pduICResp     pduType = 1
	pduHostTerm   pduType = 2
	pduTargetTerm pduType = 3
	pduCommand    pduType = 4
	pduResponse   pduType = 5
	pduHostData   pduType = 6
	pduTargetData pduType = 7
	pduR2T        pduType = 9
)

// Bits of a PDU's flags. The first two are also those of DGST in ICReq and ICResp.
const (
	flagHeaderDigest = 1 << iota
	flagDataDigest
	flagLast
	flagSuccess

	bothDigests = flagHeaderDigest | flagDataDigest
)

// Lengths in bytes.
const (
	commonLen  = 8
	headerLen  = 24 // of every PDU but ICReq, ICResp and a command
	commandLen = 72
	initLen    = 128
	digestLen  = 4
	maxTermLen = 152
)

// Offsets of fields, which a termination request also uses to name them.
const (
	atType       = 0
	atFlags      = 1
	atHeaderLen  = 2
	atDataOffset = 3
	atLength     = 4

	// In data PDUs and R2T.
	atCommandID = 8
	atTag       = 10
	atOffset    = 12
	atCount     = 16

	// In a response.
	atResponseID = 20

	// In ICReq and ICResp.
	atVersion   = 8
	atAlignment = 10
	atDigests   = 11
	atMaxData   = 12

	// In a termination request.
	atFatalStatus = 8
	atFatalInfo   = 10
)

var (
	le         = binary.LittleEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

func digest(b []byte) uint32 { return crc32.Checksum(b, castagnoli) }

// A format is what ICReq and ICResp agreed.
type format struct {
	// digests has flagHeaderDigest and flagDataDigest.
	digests uint8
	// alignment is CPDA in bytes: where in a PDU our data may start.
	alignment int
	// maxData is MAXH2CDATA.
	maxData int
}

func (f format) digestLen(flag uint8) int {
	if f.digests&flag != 0 {
		return digestLen
	}
	return 0
}

// appendPDU frames a PDU whose header, after the common part, is fields. The
// data's digest is taken from the copy, so that the two always agree.
func (f format) appendPDU(out []byte, kind pduType, flags uint8, fields, data []byte) []byte {
	start, header := len(out), commonLen+len(fields)
	length, offset := header+f.digestLen(flagHeaderDigest), 0
	flags |= f.digests & flagHeaderDigest
	if len(data) > 0 {
		flags |= f.digests & flagDataDigest
		offset = (length + f.alignment - 1) / f.alignment * f.alignment
		length = offset + len(data) + f.digestLen(flagDataDigest)
	}
	out = append(out, byte(kind), flags, byte(header), byte(offset))
	out = append(le.AppendUint32(out, uint32(length)), fields...)
	if flags&flagHeaderDigest != 0 {
		out = le.AppendUint32(out, digest(out[start:]))
	}
	if len(data) == 0 {
		return out
	}
	for len(out) < start+offset {
		out = append(out, 0)
	}
	out = append(out, data...)
	if flags&flagDataDigest != 0 {
		out = le.AppendUint32(out, digest(out[start+offset:]))
	}
	return out
}

// initRequest is an ICReq. It asks for no alignment, the only choice that
// Linux takes, and for one R2T at a time in each command.
func initRequest(digests uint8) []byte {
	var fields [initLen - commonLen]byte
	fields[atDigests-commonLen] = digests
	return format{}.appendPDU(nil, pduICReq, 0, fields[:], nil)
}

// parseInitResponse reads the ICResp that answers a request for digests.
func parseInitResponse(b *[initLen]byte, digests uint8) (format, error) {
	const maxAlignment, minMaxData = 31, 4096
	maxData := le.Uint32(b[atMaxData:])
	switch {
	case le.Uint16(b[atVersion:]) != 0:
		return format{}, violated(fatalUnsupported, atVersion, "PDU format version %d", le.Uint16(b[atVersion:]))
	case b[atAlignment] > maxAlignment:
		return format{}, violated(fatalField, atAlignment, "an alignment (CPDA) of %d", b[atAlignment])
	case maxData < minMaxData:
		return format{}, violated(fatalField, atMaxData, "a MAXH2CDATA of %d", maxData)
	case b[atDigests]&bothDigests&^digests != 0:
		return format{}, violated(fatalField, atDigests, "digests that were not asked for")
	case b[atDigests]&bothDigests != digests:
		return format{}, errors.New("the target declines digests; enable them there, or leave the option out")
	}
	return format{digests: digests, alignment: 4 * (int(b[atAlignment]) + 1), maxData: int(min(maxData, maxTransfer)) &^ 3}, nil
}
