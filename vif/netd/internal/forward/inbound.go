package forward

import (
	"net/netip"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// inbound takes a frame from the link.
func (f *Forwarder) inbound(in nic.Frame) {
	f.counts[received]++
	frame, ok := wire.ViewEthernet(in.Data)
	switch {
	case ok && frame.Type() == wire.TypeARP:
		f.inboundARP(frame)
	case ok && (frame.Type() == wire.TypeIPv4 || frame.Type() == wire.TypeIPv6) && (frame.Dst() == f.info.MAC || wire.IsGroup(frame.Dst())):
		if verdict := f.inboundIP(frame, in.Checksum); verdict != forward {
			f.counts[verdict]++
		}
	default:
		f.counts[dropNotForUs]++
	}
}

func (f *Forwarder) inboundIP(frame wire.Ethernet, checksum nic.ChecksumState) counter {
	var p packet
	if verdict := p.read(frame.Type(), frame.Payload()); verdict != forward {
		return verdict
	}
	if nic.HeaderLen+p.length > len(frame) || p.src.Is4() && !wire.IPv4(frame.Payload()).ChecksumOK() {
		return dropMalformed
	}
	switch frame = frame[:nic.HeaderLen+p.length]; {
	case p.isND():
		return f.inboundND(frame, &p)
	case p.isQuery():
		return f.inboundQuery(frame, &p)
	case f.isShared(p.src):
		return dropSpoofed
	case f.isForKeeper(&p):
		return f.relay(frame, checksum)
	case p.proto == wire.ProtoUDP && f.isGroup(p.dst) && !f.usesHostAddrs():
		if p.isFragment() {
			f.routeReassembled(f.state.reassemble(frame, f.now), nil)
		} else {
			f.fanOut(nic.Frame{Data: frame, Checksum: checksum}, &p, nil)
		}
	case !f.isOurs(p.dst) || wire.IsGroup(frame.Dst()):
		return dropNotForUs
	case p.isFragment():
		f.routeReassembled(f.state.reassemble(frame, f.now), nil)
	default:
		f.route(nic.Frame{Data: frame, Checksum: checksum}, &p)
	}
	return forward
}

// route finds the owner of a whole packet, which is in private memory.
func (f *Forwarder) route(frame nic.Frame, p *packet) {
	if !f.isShared(p.dst) {
		f.deliver(f.dedicated[p.dst], frame, p)
		return
	}
	if ports, ok := p.ports(); ok {
		f.deliverToFirst(f.ports.Holders(p.proto, ports.DstPort()), frame, p)
		return
	}
	holders := f.quotedSenders(p)
	if holders == 0 {
		f.refuse(frame)
	}
	for ; holders != 0; holders = holders.Rest() {
		f.deliver(f.apps[holders.First()], frame, p)
	}
}

// quotedSenders returns the holders of the source port of the packet that an ICMP error quotes.
func (f *Forwarder) quotedSenders(p *packet) portmap.Holders {
	m, ok := p.icmp()
	if !ok || p.src.Is4() && !m.IsError() || p.src.Is6() && !m.IsError6() {
		return 0
	}
	var quoted packet
	if quoted.read(p.etherType(), m.Payload()) != forward || quoted.src != p.dst {
		return 0
	}
	if ports, ok := quoted.ports(); ok {
		return f.ports.Holders(quoted.proto, ports.SrcPort())
	}
	return 0
}

func (f *Forwarder) deliverToFirst(holders portmap.Holders, frame nic.Frame, p *packet) {
	if holders == 0 {
		f.refuse(frame)
	} else {
		f.deliver(f.apps[holders.First()], frame, p)
	}
}

// refuse passes a frame for a port that no program holds to netd's own stack, which answers it. On the host's
// addresses it drops a frame from the link instead, because that may be meant for the kernel, as a copied fragment is.
func (f *Forwarder) refuse(frame nic.Frame) {
	if f.usesHostAddrs() && wire.Ethernet(frame.Data).Src() != f.info.MAC {
		f.counts[dropNotForUs]++
	} else {
		f.responder.input(frame)
	}
}

// deliver keeps each flow on one of the program's queues.
func (f *Forwarder) deliver(app *App, frame nic.Frame, p *packet) {
	if !f.current(app) {
		f.counts[dropOwnerAway]++
		return
	}
	index := 0
	if ports, ok := p.ports(); ok && len(app.Queues) > 1 {
		index = control.QueueOf(ports.DstPort(), netip.AddrPortFrom(p.src, ports.SrcPort()), len(app.Queues))
	}
	f.put(app.Queues[index], frame)
}

func (f *Forwarder) put(q *Queue, frame nic.Frame) {
	unlisted := q.written == q.published
	if !q.put(f.cache, frame, f.now) {
		f.drop(q.app, dropRingFull)
	} else if unlisted {
		f.filled = append(f.filled, q)
	}
}
