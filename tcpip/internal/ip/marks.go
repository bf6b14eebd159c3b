package ip

import "github.com/duet/duet/nic/wire"

// Marks are the fields of the IP header that a socket may choose. The zero value leaves the defaults.
type Marks struct {
	// TOS is the type of service, or in IPv6 the traffic class. It includes the ECN field.
	TOS uint8
	// TTL is the time to live, or in IPv6 the hop limit. Zero means 64, or 1 for multicast.
	TTL uint8
	// RoutersMayFragment clears IPv4's don't-fragment bit.
	RoutersMayFragment bool
}

// SetMarks sets the marks of the packets that are staged from now on. A caller that sets any clears them afterwards.
func (l *Layer) SetMarks(m Marks) { l.marks = m }

func (l *Layer) mark4(header wire.IPv4) {
	if l.marks.TTL != 0 {
		header.SetTTL(l.marks.TTL)
	}
	if l.marks.RoutersMayFragment {
		header.SetFragment(wire.Fragment{ID: l.random.Uint32()})
	}
	header.SetTOS(header.TOS() | l.marks.TOS)
}

func (l *Layer) mark6(header wire.IPv6) {
	if l.marks.TTL != 0 {
		header.SetHopLimit(l.marks.TTL)
	}
	header.SetTrafficClass(header.TrafficClass() | l.marks.TOS)
}

// Marks returns the type of service and time to live that the packet arrived with.
func (p *Packet) Marks() Marks {
	if p.Src.Is4() {
		return Marks{TOS: wire.IPv4(p.Whole).TOS(), TTL: wire.IPv4(p.Whole).TTL()}
	}
	return Marks{TOS: wire.IPv6(p.Whole).TrafficClass(), TTL: wire.IPv6(p.Whole).HopLimit()}
}
