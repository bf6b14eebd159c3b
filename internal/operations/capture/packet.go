package capture

import (
	"errors"
	"iter"
	"time"

	"github.com/duet/duet/nic/wire"
)

// A record is the time (8 bytes), the frame's length (4), the length kept (4), flags (1), and the bytes kept.
const recordHeaderLen = 17

var errBadRecord = errors.New("a captured frame has an impossible length")

// A Packet is a captured frame.
type Packet struct {
	Time time.Time
	// Data is the start of the frame, and Length the length of all of it.
	Data     []byte
	Length   int
	Outgoing bool
}

func appendRecordHeader(b []byte, at time.Time, length, kept int, flags Flags) []byte {
	b = be.AppendUint64(b, uint64(at.UnixNano()))
	b = be.AppendUint32(be.AppendUint32(b, uint32(length)), uint32(kept))
	return append(b, byte(flags))
}

// Packets yields a batch's frames, or an error where it is malformed. It fills
// in, in place, the checksums that a device would.
func Packets(batch []byte) iter.Seq2[Packet, error] {
	return func(yield func(Packet, error) bool) {
		for rest := batch; len(rest) > 0; {
			if len(rest) < recordHeaderLen {
				yield(Packet{}, errBadRecord)
				return
			}
			length, kept, flags, data := be.Uint32(rest[8:]), be.Uint32(rest[12:]), Flags(rest[16]), rest[recordHeaderLen:]
			if length > MaxSnapLength || kept > length || int(kept) > len(data) {
				yield(Packet{}, errBadRecord)
				return
			}
			p := Packet{time.Unix(0, int64(be.Uint64(rest))), data[:kept], int(length), flags&Outgoing != 0}
			if flags&Offloaded != 0 {
				finishChecksum(p.Data)
			}
			if rest = data[kept:]; !yield(p, nil) {
				return
			}
		}
	}
}

// finishChecksum changes only a field that holds the sum of its pseudo-header, so that a wrong checksum stays wrong.
func finishChecksum(frame []byte) {
	o, field := dissect(frame), wire.TCPChecksumOffset
	if o.proto == protoUDP {
		field = wire.UDPChecksumOffset
	}
	if !o.whole || len(o.transport) < field+2 {
		return
	}
	rest := be.AppendUint16([]byte{0, o.proto}, uint16(len(o.transport)))
	if be.Uint16(o.transport[field:]) == wire.Sum(rest, wire.Sum(o.src.AsSlice(), wire.Sum(o.dst.AsSlice(), 0))) {
		wire.Finish(o.transport, field)
	}
}
