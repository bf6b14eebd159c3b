package forward

import (
	"encoding/binary"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// Fetches here cannot fail: they lie within a frame, which is far below the cache's limits.

func (f *Forwarder) offloadFor(p *checked) (o nic.Offload) {
	if f.info.Checksum && p.checksumOffset != 0 {
		o = nic.Offload{ChecksumStart: transportStart, ChecksumOffset: uint16(p.checksumOffset)}
	}
	return o
}

func (f *Forwarder) sendWhole(p *checked) counter {
	offload := f.offloadFor(p)
	if p.segmentSize != 0 {
		offload.SegmentSize, offload.PayloadStart = uint16(p.segmentSize), uint16(p.payloadStart)
	}
	out := f.nics[0].Stage(p.frame.Len(), offload)
	if out == nil {
		return dropLinkFull
	}
	_ = f.cache.FetchZeroCopy(out, p.frame, 0) // the headers are replayed
	f.cache.End()
	f.seal(out, p)
	return forward
}

// sendInSegments cuts a super-frame for a link that cannot, from the payload
// offset done on. If the link fills up, the frame is checked afresh next time.
func (f *Forwarder) sendInSegments(p *checked, done *int) counter {
	const seqOffset, flagsOffset, ecnOffset, ecnBits = 4, 13, 1, 3
	be, payload := binary.BigEndian, p.frame.Len()-p.payloadStart
	for *done < payload {
		n := min(p.segmentSize, payload-*done)
		out := f.nics[0].Stage(p.payloadStart+n, f.offloadFor(p))
		if out == nil {
			return dropLinkFull
		}
		copy(out, f.header[:p.payloadStart])
		_ = f.cache.FetchZeroCopy(out[p.payloadStart:], p.frame, p.payloadStart+*done)
		wire.IPv4(out[nic.HeaderLen:]).Put(p.ip.Src(), p.ip.Dst(), wire.ProtoTCP, len(out)-nic.HeaderLen)
		if p.ip[ecnOffset]&ecnBits != 0 {
			wire.IPv4(out[nic.HeaderLen:]).SetECNCapable()
		}
		tcp := out[transportStart:]
		be.PutUint32(tcp[seqOffset:], wire.TCP(tcp).Seq()+uint32(*done))
		if *done += n; *done < payload {
			tcp[flagsOffset] &^= byte(wire.FIN | wire.PSH)
		}
		f.seal(out, p)
	}
	return forward
}

// seal gives a staged frame its checksum, or what the link needs to finish it.
func (f *Forwarder) seal(out []byte, p *checked) {
	f.counts[sent]++
	if p.checksumOffset == 0 {
		return
	}
	transport := out[transportStart:]
	binary.BigEndian.PutUint16(transport[p.checksumOffset:], wire.PseudoSum(p.ip.Src(), p.ip.Dst(), p.ip.Protocol(), len(transport)))
	if !f.info.Checksum {
		wire.Finish(transport, p.checksumOffset)
	}
}
