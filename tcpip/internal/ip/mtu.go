package ip

import (
	"cmp"
	"net/netip"
	"time"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
)

const (
	// minMTU4 is the packet that every host must take (RFC 791 section 3.1).
	minMTU4 = 576
	// minMTU6 is the packet that every link must carry (RFC 8200 section 5).
	minMTU6 = 1280
	// minRoom is what IPv4 has at the least MTU of 68. IPv6 would have too little there for a segment with data.
	minRoom = 48
	// PathMTULifetime is how long datagrams keep to an MTU that a router has named (RFC 1191 section 6.3).
	PathMTULifetime = 10 * time.Minute
	// MaxPathMTUs bounds the hosts for which such an MTU is kept.
	MaxPathMTUs = 1024
)

// mtus holds the limits on packets beside the link's own and those of routes.
type mtus struct {
	leased, advertised int // for IPv4 by DHCP, and for IPv6 by a router; zero if none
	room4, room6       int // the payload that those and the link leave in a packet

	// byHost is for UDP and ICMP. TCP connections keep their own.
	byHost map[netip.Addr]pathMTU
}

type pathMTU struct {
	mtu   int
	until clock.Instant
}

func (l *Layer) updateMTUs() {
	m, link := &l.mtus, l.Link.info.MTU
	m.room4 = min(link, cmp.Or(m.leased, link)) - wire.IPv4Len
	m.room6 = max(min(link, cmp.Or(m.advertised, link))-wire.IPv6Len, minRoom)
}

// SetLeasedMTU limits IPv4 packets to what a DHCP server has said. Zero, or any size that is too small, lifts the limit.
func (l *Layer) SetLeasedMTU(mtu int) {
	if mtu < minMTU4 {
		mtu = 0
	}
	l.mtus.leased = mtu
	l.updateMTUs()
}

// setAdvertisedMTU ignores an MTU that IPv6 or the link cannot have (RFC 4861 section 6.3.4).
func (l *Layer) setAdvertisedMTU(mtu int) {
	if mtu >= minMTU6 && mtu <= l.Link.info.MTU && mtu != l.mtus.advertised {
		l.mtus.advertised = mtu
		l.updateMTUs()
		l.NotifyChanged()
	}
}

// Room returns the largest payload of a packet that may start on the path.
func (l *Layer) Room(p *Path) int {
	room := l.mtus.room6
	if p.Remote.Is4() {
		room = l.mtus.room4
	}
	if l.routes.limitsMTU {
		return l.routes.limitRoom(p, room)
	}
	return room
}

// DatagramRoom returns the largest payload of UDP or ICMP that is sent on the path without fragments.
func (l *Layer) DatagramRoom(p *Path) int {
	if p.hop == nil && l.Addrs.Owns(p.Remote) {
		return maxPacket
	}
	if lower, ok := l.mtus.byHost[p.Remote]; ok && l.clock.Now() < lower.until {
		return min(lower.mtu-p.HeaderLen(), l.Room(p))
	}
	return l.Room(p)
}

// LowerPathMTU takes a router's limit on datagrams to one host. When the table
// is full it forgets every host, which costs each of them one datagram.
func (l *Layer) LowerPathMTU(remote netip.Addr, mtu int) {
	if p := (Path{Remote: remote}); mtu-p.HeaderLen() >= l.DatagramRoom(&p) {
		return
	}
	if l.mtus.byHost == nil || len(l.mtus.byHost) == MaxPathMTUs {
		l.mtus.byHost = map[netip.Addr]pathMTU{}
	}
	l.mtus.byHost[remote] = pathMTU{mtu, l.clock.Now().Add(PathMTULifetime)}
}

// ForgetPathMTUs undoes every [Layer.LowerPathMTU].
func (l *Layer) ForgetPathMTUs() { l.mtus.byHost = nil }
