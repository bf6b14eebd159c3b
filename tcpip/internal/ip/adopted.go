//go:build ignore

package ip

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/nic/wire"
)

// maxAdoptedAddrs bounds the local addresses of a stack's adopted connections.
const maxAdoptedAddrs = 64

// An adoptedAddr is the local address of some adopted connections. If the stack does not
// otherwise have it, it takes only their segments there, and what they need of ARP and ICMP.
type adoptedAddr struct {
	addr      netip.Addr
	conns     int
	announced bool
}

func (d *adoption) find(addr netip.Addr) *adoptedAddr {
	for i := range d.addrs {
		if d.addrs[i].addr == addr {
			return &d.addrs[i]
		}
	}
	return nil
}

func (d *adoption) hasRoomFor(addr netip.Addr) bool {
	return len(d.addrs) < maxAdoptedAddrs || d.find(addr) != nil
}

// source6 returns one of the IPv6 addresses, if there is any.
func (d *adoption) source6() netip.Addr {
	for _, a := range d.addrs {
		if a.addr.Is6() {
			return a.addr
		}
	}
	return netip.Addr{}
}

func (s *Stack) countAdopted(addr netip.Addr, change int) {
	d := &s.adoption
	a := d.find(addr)
	switch {
	case a == nil:
		d.addrs = append(d.addrs, adoptedAddr{addr: addr, conns: change})
	case a.conns+change == 0:
		d.addrs = slices.DeleteFunc(d.addrs, func(a adoptedAddr) bool { return a.addr == addr })
	default:
		a.conns += change
		return
	}
	s.countMembers(addr, change) // a frame for it may land on a sibling that has none of its connections
	s.net.refresh()
	s.networkChanged()
}

func (s *Stack) hasAdopted(addr netip.Addr) bool {
	return s.adoption.find(addr) != nil || wire.IsUnicast(addr) && s.countMembers(addr, 0) > 0
}

func (s *Stack) answersForAdopted(addr netip.Addr) bool {
	return s.config.Role.AnswersForAddrs() && s.hasAdopted(addr)
}

// concernsAdopted reports whether a packet to an address that the stack does not have may be for adopted connections.
func (s *Stack) concernsAdopted(p *ipPacket) bool {
	return (p.proto == wire.ProtoTCP || p.proto == wire.ProtoICMP || p.proto == wire.ProtoICMPv6) && s.hasAdopted(p.dst)
}

// announceAdopted tells the link once where an address now is.
func (s *Stack) announceAdopted(addr netip.Addr) {
	if a := s.adoption.find(addr); !a.announced {
		a.announced = true
		if s.config.Role.AnswersForAddrs() && !s.owns(addr) {
			s.announce(addr)
		}
	}
}

// SetAdoptedRoutes gives the routes of the process whose connections the stack adopts, for the peers to which it has
// none of its own. A peer without any route is taken to be on the link. It must be called before [Stack.Adopt].
func (s *Stack) SetAdoptedRoutes(addrs []netip.Prefix, routes []Route) {
	all := slices.DeleteFunc(slices.Clone(routes), func(r Route) bool { return !r.To.IsValid() })
	for _, prefix := range addrs {
		if prefix.IsValid() {
			all = append(all, Route{To: prefix})
		}
	}
	s.adoption.routes = newRouteTable(all)
}

func (s *Stack) adoptedHop(remote netip.Addr) *neighbour {
	if s.owns(remote) && s.server != nil {
		return s.server
	}
	r := s.net.routes.find(remote)
	if r == nil {
		r = s.adoption.routes.find(remote)
	}
	if r != nil && r.Via.IsValid() {
		return s.neighbour(r.Via)
	}
	return s.neighbour(remote)
}
