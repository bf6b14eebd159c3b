package forward

import (
	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/ringmem"
	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// quantum is a queue's share of a turn, in frames of up to quantumUnit bytes.
const (
	quantum     = 64
	quantumUnit = 1024
)

// serve forwards a queue's share, and reports whether it took anything and whether the link filled up.
func (f *Forwarder) serve(q *Queue) (moved, full bool) {
	head := loadIndex(f.cache, q.tx, ringmem.Head)
	if head == q.read {
		q.idle++
		return false, false
	}
	q.idle = 0
	start, startOfFrame := q.read, q.sentOfFrame
	for spent := 0; spent < quantum && q.read != head && !full; {
		var size uint32
		size, full = f.serveRecord(q, head-q.read)
		f.cache.End()
		if !full {
			q.read, q.sentOfFrame = q.read+size, 0
			spent += 1 + int(size/quantumUnit)
		}
	}
	return q.read != start || q.sentOfFrame != startOfFrame, full
}

// serveRecord handles the record at q.read and returns its size. After one
// that makes no sense, all that is waiting is skipped.
func (f *Forwarder) serveRecord(q *Queue, waiting uint32) (size uint32, full bool) {
	offset, room := q.place(q.read)
	// The descriptor is read once and is no part of the frame, so it can be a call of its own, the cheapest kind.
	_ = f.cache.FetchZeroCopy(f.descriptor[:], q.tx, offset)
	f.cache.End()
	d := ringmem.ParseDescriptor(&f.descriptor)
	if size = room; d.Length != ringmem.Skip {
		size = ringmem.RecordLen(int(min(d.Length, nic.MaxSuperFrame)))
	}
	if size > min(room, waiting) || waiting > q.size || d.Length > nic.MaxSuperFrame && d.Length != ringmem.Skip {
		f.drop(q.app, dropBadRing)
		return waiting, false
	}
	if d.Length == ringmem.Skip || d.Length == 0 {
		return size, false
	}
	frame, _ := q.tx.Slice(offset+ringmem.DescriptorLen, int(d.Length))
	verdict := f.outbound(q, frame, int(d.Offload.SegmentSize))
	if verdict != forward && verdict != dropLinkFull {
		f.drop(q.app, verdict)
	}
	return size, verdict == dropLinkFull
}

// outbound checks one frame and sends it on. A frame that the link has no room for is not dropped but tried again.
func (f *Forwarder) outbound(q *Queue, frame fetchcache.Memory, segmentSize int) counter {
	header := wire.Ethernet(f.header[:min(frame.Len(), maxHeaders)])
	if f.cache.FetchZeroCopy(header, frame, 0) != nil || len(header) < nic.HeaderLen {
		return dropMalformed
	}
	if header.Src() != f.info.MAC {
		return dropSpoofed
	}
	if header.Type() == wire.TypeARP {
		return f.outboundARP(q.app, header)
	}
	p := checked{frame: frame}
	if verdict := f.check(q.app, header, &p); verdict != forward {
		return verdict
	}
	if p.handedBack || f.isOurs(p.ip.Dst()) {
		f.sendLocally(&p)
		return forward
	}
	if verdict := f.checkSize(&p, segmentSize); verdict != forward {
		return verdict
	}
	if p.segmentSize != 0 && !f.info.Segmentation {
		return f.sendInSegments(&p, &q.sentOfFrame)
	}
	return f.sendWhole(&p)
}

// sendLocally passes a frame to another application, uncut and unsummed.
func (f *Forwarder) sendLocally(p *checked) {
	frame := nic.Frame{Data: f.whole[:p.frame.Len()], Checksum: nic.ChecksumGood}
	_ = f.cache.FetchZeroCopy(frame.Data, p.frame, 0)
	f.cache.End()
	f.counts[local]++
	wire.Ethernet(frame.Data).Put(f.info.MAC, f.info.MAC, wire.TypeIPv4)
	packet, ok := wire.ViewIPv4(frame.Data[nic.HeaderLen:])
	switch {
	case !ok: // only in a build without the cache
	case p.handedBack:
		if p.secondRound {
			packet[ttlOffset], packet[ipChecksumOffset], packet[ipChecksumOffset+1] = 0, 0, 0
			wire.Finish(packet[:wire.IPv4Len], ipChecksumOffset)
		}
		f.deliverToFirst(p.nextHolders, frame, packet)
	default:
		f.route(frame, packet)
	}
}
