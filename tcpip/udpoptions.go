package tcpip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/tcpip/internal/ip"
)

// Marks are the fields of the IP header that a socket may choose.
type Marks = ip.Marks

// An Envelope is what the IP header of a received datagram said, apart from its sender.
type Envelope struct {
	To       netip.Addr
	TOS, TTL uint8
	// ToGroup says that To is a multicast or broadcast address.
	ToGroup bool
}

// An EnvelopeReceiver is a [Receiver] that gets each datagram through Enveloped in place of Datagram.
type EnvelopeReceiver interface {
	Receiver
	Enveloped(from netip.AddrPort, envelope Envelope, payload []byte)
}

// A SizeLimit says which datagrams fail with EMSGSIZE, where they would otherwise be sent in fragments.
type SizeLimit uint8

// The limits, which are those of Linux's IP_PMTUDISC_WANT, IP_PMTUDISC_DO and IP_PMTUDISC_PROBE.
const (
	NoLimit SizeLimit = iota
	PathMTU
	// LinkMTU disregards what routers have said of the path, so that the program can probe it (RFC 8899).
	LinkMTU
)

// SendOptions are the choices for one datagram. The zero value is what [UDPSocket.Send] uses.
type SendOptions struct {
	Marks
	// Source, if valid, is the address to send from. It must be one of the stack's.
	Source netip.Addr
	Limit  SizeLimit
	// Segment says that the program gave this datagram and others in one buffer, so that the link may join them again.
	Segment bool
	// NoLoop keeps a datagram for a multicast group from the stack's own sockets.
	NoLoop bool
	// NoBroadcast makes a datagram for a broadcast address fail with EACCES.
	NoBroadcast bool
}

// room returns the most that one packet on the path may hold, and an error if the options forbid this datagram.
func (o *SendOptions) room(l *ip.Layer, p *ip.Path, length int, toGroup bool) (int, error) {
	room := l.DatagramRoom(p)
	if o.Limit == LinkMTU {
		room = max(room, l.Room(p))
	}
	switch {
	case o.NoBroadcast && toGroup && !p.Remote.IsMulticast():
		return 0, syscall.EACCES
	case length > p.MaxPayload() || length > room && o.Limit != NoLimit:
		return 0, syscall.EMSGSIZE
	}
	return room, nil
}

func (u *UDPSocket) deliver(p *ip.Packet, from netip.AddrPort, payload []byte) {
	if u.enveloped == nil {
		u.receiver.Datagram(from, payload)
		return
	}
	marks := p.Marks()
	u.enveloped.Enveloped(from, Envelope{To: p.Dst, TOS: marks.TOS, TTL: marks.TTL, ToGroup: p.ToGroup}, payload)
}
