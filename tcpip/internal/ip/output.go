package ip

import (
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// CanSegment reports whether a packet on the path may exceed the MTU just now, because the link cuts it up or it stays in this stack.
func (l *Layer) CanSegment(p *Path) bool {
	return p.hop == nil || l.Link.info.Segmentation && l.nextHop(p).resolved
}

// CanBurst reports whether the path suits StartBurst: its frames go straight to a link that does not cut them up.
func (l *Layer) CanBurst(p *Path) bool {
	return l.Link.sink != nil && p.hop != nil && l.nextHop(p).resolved && !l.Link.info.Segmentation
}

// StartBurst writes the headers for a run of packets of one length, and returns the rest of
// the frame. The caller copies them into each frame that it gets from [Link.Stage].
func (l *Layer) StartBurst(frame wire.Ethernet, p *Path, proto wire.Protocol, length int, ecnCapable bool) (payload []byte) {
	hop := l.nextHop(p)
	hop.use()
	return l.PutHeaders(frame, hop.mac, p, proto, length, ecnCapable)
}

// Stage starts a packet and returns the room for its payload, or nil if the link is full. The link is
// asked for the offload if it has it, and offloaded says whether the caller is spared the checksum.
// If the link can read tail, the end of a super-frame, from where it is, the room leaves that out.
func (l *Layer) Stage(p *Path, proto wire.Protocol, length int, offload nic.Offload, tail []byte, ecnCapable bool) (payload []byte, offloaded bool) {
	var frame wire.Ethernet
	link := &l.Link
	size, to := p.TransportStart()+length, link.info.MAC
	if hop := l.nextHop(p); hop == nil {
		frame, offloaded = l.Loopback.stage(size), true
	} else if hop.use(); !hop.resolved {
		frame = hop.enqueue(size)
	} else if len(tail) > 0 && link.gatherer != nil {
		frame, to, offloaded = link.countSent(link.gatherer.StageHead(size-len(tail), tail, offload), size), hop.mac, true
	} else {
		if offloaded = link.info.Checksum; !offloaded {
			offload = nic.Offload{}
		}
		frame, to = link.Stage(size, offload), hop.mac
	}
	if frame == nil {
		return nil, false
	}
	return l.PutHeaders(frame, to, p, proto, length, ecnCapable), offloaded
}

// PutHeaders writes the Ethernet and IP headers, and returns the rest of the frame.
func (l *Layer) PutHeaders(frame wire.Ethernet, to nic.MAC, p *Path, proto wire.Protocol, length int, ecnCapable bool) (payload []byte) {
	if p.Remote.Is4() {
		frame.Put(to, l.Link.info.MAC, wire.TypeIPv4)
		header := wire.IPv4(frame.Payload())
		if header.Put(p.Local, p.Remote, proto, wire.IPv4Len+length); ecnCapable {
			header.SetECNCapable()
		}
		if l.marks != (Marks{}) {
			l.mark4(header)
		}
		return header[wire.IPv4Len:]
	}
	frame.Put(to, l.Link.info.MAC, wire.TypeIPv6)
	header := wire.IPv6(frame.Payload())
	if header.Put(p.Local, p.Remote, proto, wire.IPv6Len+length); ecnCapable {
		header.SetECNCapable()
	}
	if l.marks != (Marks{}) {
		l.mark6(header)
	}
	return header[wire.IPv6Len:]
}
