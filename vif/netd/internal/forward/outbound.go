package forward

import (
	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/nic/wire"
)

// quantum is a queue's share of a turn, in frames of up to quantumUnit bytes.
const (
	quantum     = 64
	quantumUnit = 1024
)

func (f *Forwarder) spend(size int) { f.spent += 1 + size/quantumUnit }

// serve forwards a queue's share, and reports whether it took anything and whether the link filled up.
func (f *Forwarder) serve(q *Queue) (moved, full bool) {
	head := loadIndex(f.cache, q.tx, ringmem.Head)
	if head == q.read {
		q.idle++
		return false, false
	}
	q.idle = 0
	f.sendAs(q.app.Owner)
	start, startOfFrame := q.read, q.sentOfFrame
	for f.spent = 0; f.spent < quantum && q.read != head && !full; {
		var size uint32
		size, full = f.serveRecord(q, head-q.read)
		f.cache.End()
		if !full {
			q.read, q.sentOfFrame = q.read+size, 0
			f.spend(min(int(size), nic.MaxSuperFrame)) // A skip may be far longer.
		}
	}
	return q.read != start || q.sentOfFrame != startOfFrame, full
}

// serveRecord handles the record at q.read and returns its size. If the record is invalid, it skips everything that is
// waiting in the ring.
func (f *Forwarder) serveRecord(q *Queue, waiting uint32) (size uint32, full bool) {
	offset, room := q.place(q.read)
	// The descriptor is read once and is no part of the frame, so it can be a call of its own, the cheapest kind.
	_ = f.cache.FetchZeroCopy(f.descriptor[:], q.tx, offset)
	f.cache.End()
	d := ringmem.ParseDescriptor(&f.descriptor)
	size = room
	if d.Length != ringmem.Skip {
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
	p := checked{frame: frame, header: header}
	if verdict := p.read(header.Type(), header.Payload()); verdict != forward {
		return verdict
	}
	switch {
	case nic.HeaderLen+p.length != frame.Len():
		return dropMalformed
	case p.isND():
		return f.outboundND(q.app, &p)
	case p.isReport() && q.app.isDedicated():
		f.counts[local]++ // netd sends the group reports on the program's behalf.
		return forward
	}
	if verdict := f.check(q.app, &p); verdict != forward {
		return verdict
	}
	if p.isFragment() {
		return f.sendFragment(q, &p)
	}
	return f.send(q, &p, segmentSize)
}

func (f *Forwarder) send(q *Queue, p *checked, segmentSize int) counter {
	if p.handedBack || f.isOurs(p.dst) {
		f.sendLocally(q, p)
		return forward
	}
	if verdict := f.checkSize(p, segmentSize); verdict != forward {
		return verdict
	}
	if p.segmentSize != 0 && !f.info.Segmentation {
		return f.sendInSegments(p, &q.sentOfFrame)
	}
	return f.sendWhole(q, p)
}

// sendLocally passes a frame to another program, without segmenting it or computing its checksum.
func (f *Forwarder) sendLocally(q *Queue, p *checked) {
	data := wire.Ethernet(f.whole[:p.frame.Len()])
	_ = f.cache.FetchZeroCopy(data, p.frame, 0)
	f.cache.End()
	f.counts[local]++
	data.Put(f.info.MAC, f.info.MAC, p.etherType())
	frame := nic.Frame{Data: data, Checksum: nic.ChecksumGood}
	var whole packet
	switch {
	case !whole.readFrame(data) || whole.length != p.length: // This can happen only in a build without the fetch cache.
	case whole.isFragment():
		f.routeReassembled(q.join(data, &whole, f.now), q.app)
	case p.handedBack:
		if p.secondRound && p.src.Is4() {
			wire.IPv4(data.Payload()).SetTTL(0)
		} else if p.secondRound {
			wire.IPv6(data.Payload()).SetHopLimit(0)
		}
		f.deliverToFirst(p.nextHolders, frame, &whole)
	default:
		f.route(frame, &whole)
	}
}
