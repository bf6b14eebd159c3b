package forward

import (
	"net/netip"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// inbound takes a frame from the link.
func (f *Forwarder) inbound(in nic.Frame) {
	f.counts[received]++
	frame, ok := wire.ViewEthernet(in.Data)
	if ok && frame.Type() == wire.TypeARP {
		f.inboundARP(frame)
		return
	}
	if !ok || frame.Type() != wire.TypeIPv4 || frame.Dst() != f.info.MAC {
		f.counts[dropNotForUs]++
		return
	}
	packet, ok := wire.ViewIPv4(frame.Payload())
	switch {
	case !ok || packet.TotalLen() > len(packet) || !packet.ChecksumOK():
		f.counts[dropMalformed]++
	case packet.Src() == f.config.Addr.Addr():
		f.counts[dropSpoofed]++
	case !f.isOurs(packet.Dst()):
		f.counts[dropNotForUs]++
	case !packet.OptionsOK(): // here, since reassembly would hide a source route from the owner
		f.counts[dropForbidden]++
	case !packet.IsFragment():
		f.route(nic.Frame{Data: frame[:nic.HeaderLen+packet.TotalLen()], Checksum: in.Checksum}, packet)
	default:
		// Only the first fragment has the ports, and it need not come first.
		f.commons.mu.Lock()
		whole := f.commons.fragments.Add(frame, packet, f.now)
		f.commons.mu.Unlock()
		if whole != nil {
			f.route(nic.Frame{Data: whole}, wire.IPv4(whole.Payload()))
		}
	}
}

// route finds the owner of a whole packet, which is in private memory.
func (f *Forwarder) route(frame nic.Frame, packet wire.IPv4) {
	if packet.Dst() != f.config.Addr.Addr() {
		f.deliver(f.dedicated[packet.Dst()], frame, packet)
		return
	}
	if ports, ok := portsOf(packet); ok {
		f.deliverToFirst(f.ports.Holders(packet.Protocol(), ports.DstPort()), frame, packet)
		return
	}
	if holders := f.troubled(packet); holders != 0 {
		for ; holders != 0; holders = holders.Rest() {
			f.deliver(f.apps[holders.First()], frame, packet)
		}
		return
	}
	f.host.input(frame)
}

func portsOf(packet wire.IPv4) (wire.Quote, bool) {
	ports, ok := wire.ViewQuote(packet)
	return ports, ok && (packet.Protocol() == wire.ProtoTCP || packet.Protocol() == wire.ProtoUDP)
}

// troubled returns who sent the packet that an ICMP error quotes.
func (f *Forwarder) troubled(packet wire.IPv4) portmap.Holders {
	m, ok := wire.ViewICMP(packet.Payload())
	if !ok || packet.Protocol() != wire.ProtoICMP || !m.IsError() {
		return 0
	}
	quoted, ok := wire.ViewIPv4(m.Payload())
	if !ok || quoted.Src() != packet.Dst() {
		return 0
	}
	if ports, ok := portsOf(quoted); ok {
		return f.ports.Holders(quoted.Protocol(), ports.SrcPort())
	}
	return 0
}

// deliverToFirst leaves a port that nobody holds to netd's own stack, which refuses it.
func (f *Forwarder) deliverToFirst(holders portmap.Holders, frame nic.Frame, packet wire.IPv4) {
	if holders == 0 {
		f.host.input(frame)
	} else {
		f.deliver(f.apps[holders.First()], frame, packet)
	}
}

// deliver keeps each flow on one of the application's queues.
func (f *Forwarder) deliver(app *App, frame nic.Frame, packet wire.IPv4) {
	if !f.current(app) {
		f.counts[dropOwnerAway]++
		return
	}
	index := 0
	if ports, ok := portsOf(packet); ok && len(app.Queues) > 1 {
		index = control.QueueOf(ports.DstPort(), netip.AddrPortFrom(packet.Src(), ports.SrcPort()), len(app.Queues))
	}
	f.put(app.Queues[index], frame)
}

func (f *Forwarder) put(q *Queue, frame nic.Frame) {
	unlisted := q.written == q.published
	if !q.put(f.cache, frame) {
		f.drop(q.app, dropRingFull)
	} else if unlisted {
		f.filled = append(f.filled, q)
	}
}
