package forward

import (
	"slices"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// maxRelayedLen fits any DHCP answer that was asked for, and keeps a frame within one of the keeper's messages.
const maxRelayedLen = 9216

// Send queues a frame of the keeper's for the link, between turns.
func (f *Forwarder) Send(frame []byte) {
	if f.nics == nil || len(frame) < nic.HeaderLen {
		return
	}
	if m, ok := wire.ParseARP(frame[nic.HeaderLen:]); ok && wire.Ethernet(frame).Type() == wire.TypeARP && m.Target != m.Sender && !m.Sender.IsUnspecified() {
		f.state.keeperAsked.Store(&m.Target)
	}
	f.responder.queue(frame)
}

// relay gives the keeper a copy of a frame.
func (f *Forwarder) relay(frame []byte, checksum nic.ChecksumState) counter {
	if f.config.Relay == nil || len(frame) > maxRelayedLen || !f.config.Relay(nic.Frame{Data: slices.Clone(frame), Checksum: checksum}) {
		return dropUnsupported
	}
	return forward
}

// isForKeeper reports whether p is a router's advertisement, IGMP, or an answer to netd's DHCP client.
func (f *Forwarder) isForKeeper(p *packet) bool {
	switch p.proto {
	case wire.ProtoTCP:
		return false
	case wire.ProtoUDP:
		ports, ok := p.ports()
		return f.config.DHCP && ok && ports.DstPort() == dhcp.ClientPort && ports.SrcPort() == dhcp.ServerPort &&
			p.src.Is4() && !p.isFragment() && f.dedicated[p.dst] == nil
	case wire.ProtoIGMP:
		return p.src.Is4() && !p.isFragment()
	}
	m, ok := p.icmp()
	return ok && p.src.Is6() && m.Type() == wire.RouterAdvertisement
}
