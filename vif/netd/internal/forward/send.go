package forward

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// Fetches here cannot fail: they lie within a frame, which is far below the cache's limits.

func (f *Forwarder) offloadFor(p *checked) (o nic.Offload) {
	if f.info.Checksum && p.checksumOffset != 0 {
		o = nic.Offload{ChecksumStart: uint16(p.transportStart()), ChecksumOffset: uint16(p.checksumOffset)}
	}
	return o
}

func (f *Forwarder) sendWhole(q *Queue, p *checked) counter {
	offload := f.offloadFor(p)
	if p.segmentSize != 0 {
		offload.SegmentSize, offload.PayloadStart = uint16(p.segmentSize), uint16(p.payloadStart)
	}
	switch head, handled := f.stageLending(q, p, offload); {
	case head != nil:
		f.finishChecksum(head, p.frame.Len(), p)
		return forward
	case handled:
		return dropLinkFull
	}
	out := f.nics[0].Stage(p.frame.Len(), offload)
	if out == nil {
		return dropLinkFull
	}
	_ = f.cache.FetchZeroCopy(out, p.frame, 0) // The cache replays the headers that were checked.
	f.cache.End()
	if p.isFragment() {
		p.renumber(out)
	}
	f.finishChecksum(out, len(out), p)
	if p.proto == wire.ProtoUDP && wire.IsGroup(p.header.Dst()) {
		f.fanOutSent(q, out)
	}
	return forward
}

// sendInSegments segments a super-frame for a link that cannot, starting at the payload offset done. If the link fills
// up, the frame is checked again in the next turn.
func (f *Forwarder) sendInSegments(p *checked, done *int) counter {
	const seqOffset, flagsOffset, windowReduced = 4, 13, 0x80
	be, payload := binary.BigEndian, p.frame.Len()-p.payloadStart
	for *done < payload {
		n := min(p.segmentSize, payload-*done)
		out := f.nics[0].Stage(p.payloadStart+n, f.offloadFor(p))
		if out == nil {
			return dropLinkFull
		}
		copy(out, f.header[:p.payloadStart])
		_ = f.cache.FetchZeroCopy(out[p.payloadStart:], p.frame, p.payloadStart+*done)
		p.shorten(out[nic.HeaderLen:])
		tcp := out[p.transportStart():]
		be.PutUint32(tcp[seqOffset:], wire.TCP(tcp).Seq()+uint32(*done))
		if *done > 0 {
			tcp[flagsOffset] &^= windowReduced // RFC 3168 section 6.1.2
		}
		*done += n
		if *done < payload {
			tcp[flagsOffset] &^= byte(wire.FIN | wire.PSH)
		}
		f.finishChecksum(out, len(out), p)
	}
	return forward
}

// shorten makes the copied IP header that of one segment.
func (p *checked) shorten(ip []byte) {
	const ecnOffset, ecnBits, payloadLenOffset = 1, 3, 4
	if p.src.Is6() {
		binary.BigEndian.PutUint16(ip[payloadLenOffset:], uint16(len(ip)-wire.IPv6Len))
		return
	}
	markable := ip[ecnOffset]&ecnBits != 0
	wire.IPv4(ip).Put(p.src, p.dst, wire.ProtoTCP, len(ip))
	if markable {
		wire.IPv4(ip).SetECNCapable()
	}
}

// finishChecksum gives a staged frame of size bytes its checksum, or what the link needs to finish it. In that case out
// need hold only the headers.
func (f *Forwarder) finishChecksum(out []byte, size int, p *checked) {
	f.counts[sent]++
	if p.checksumOffset == 0 {
		return
	}
	transport := out[p.transportStart():]
	binary.BigEndian.PutUint16(transport[p.checksumOffset:], wire.PseudoSum(p.src, p.dst, p.proto, size-p.transportStart()))
	if !f.info.Checksum {
		wire.Finish(transport, p.checksumOffset)
	}
}
