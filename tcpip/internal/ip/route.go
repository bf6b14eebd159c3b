package ip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/clock"
	"github.com/duet/duet/tcpip/internal/drop"
)

// A Route says how to reach some addresses.
type Route = netconf.Route

// A Path is the way from one of our addresses to another host. It follows changes of routes by itself.
type Path struct {
	Local, Remote netip.Addr
	hop           *neighbour // nil if packets stay in this stack
}

// HeaderLen returns the length of the IP header that we send on the path.
func (p *Path) HeaderLen() int {
	if p.Remote.Is4() {
		return wire.IPv4Len
	}
	return wire.IPv6Len
}

// TransportStart returns where TCP, UDP or ICMP begins in the frames that we send on the path.
func (p *Path) TransportStart() int { return nic.HeaderLen + p.HeaderLen() }

// MinRoom returns the payload of a packet that is taken to pass, whatever a router says.
func (p *Path) MinRoom() int {
	if p.Remote.Is4() {
		return minMTU4 - wire.IPv4Len
	}
	return minMTU6 - wire.IPv6Len
}

// MaxPayload returns the most that a packet on the path can hold, in fragments.
func (p *Path) MaxPayload() int {
	if p.Remote.Is4() {
		return maxPacket - wire.IPv4Len
	}
	return maxPacket
}

// Loops reports whether packets on the path stay in this stack.
func (p *Path) Loops() bool { return p.hop == nil }

// Loop keeps them there, although the remote address is shared with other programs.
func (p *Path) Loop() { p.hop = nil }

// Confirm is TCP's advice that packets on the path are getting through (RFC 4861 section 7.3.1).
func (p *Path) Confirm(now clock.Instant) {
	if p.hop != nil {
		p.hop.confirmedAt = now
	}
}

// Doubt is TCP's advice that they are not.
func (l *Layer) Doubt(p *Path) {
	if hop := l.nextHop(p); hop != nil {
		hop.doubt()
	}
}

// Route finds the path to one host. If local is not valid it picks one.
func (l *Layer) Route(local, remote netip.Addr) (Path, error) {
	if local.IsValid() && !l.Addrs.Owns(local) {
		return Path{}, syscall.EADDRNOTAVAIL
	}
	if l.Addrs.Owns(remote) {
		if !local.IsValid() {
			local = remote
		}
		return Path{Local: local, Remote: remote, hop: l.Neighbours.server}, nil
	}
	r, hop, err := l.RouteTo(remote)
	if err == nil && !local.IsValid() {
		local, err = l.Addrs.sourceOn(r, hop, remote)
	}
	if err != nil {
		return Path{}, err
	}
	return Path{Local: local, Remote: remote, hop: l.Neighbours.entry(hop)}, nil
}

// RouteTo returns the route to another host, and the neighbour that packets for it go to.
func (l *Layer) RouteTo(remote netip.Addr) (r *Route, hop netip.Addr, err error) {
	switch r = l.routes.find(remote); {
	case r == nil || r.Unreachable || !l.Addrs.IsUnicast(remote):
		return nil, hop, syscall.ENETUNREACH
	case r.Via.IsValid():
		return r, r.Via, nil
	}
	return r, remote, nil
}

// ReplyPath returns the way back to the sender of a packet, or counts a drop.
func (l *Layer) ReplyPath(p *Packet) (Path, bool) {
	local := p.Dst
	if p.ToGroup {
		local = netip.Addr{}
	}
	path, err := l.Route(local, p.Src)
	if err != nil {
		l.drops.Add(drop.NoRoute)
	}
	return path, err == nil
}

// Source returns the address that the stack would send to remote from.
func (l *Layer) Source(remote netip.Addr) (netip.Addr, error) {
	if l.Addrs.Owns(remote) {
		return remote, nil
	}
	if l.Addrs.IsGroup(remote) {
		return l.Addrs.sourceOn(&Route{}, remote, remote)
	}
	r, hop, err := l.RouteTo(remote)
	if err != nil {
		return netip.Addr{}, err
	}
	return l.Addrs.sourceOn(r, hop, remote)
}

// isOnLink reports whether the stack would send to addr directly.
func (l *Layer) isOnLink(addr netip.Addr) bool {
	r := l.routes.find(addr)
	return l.Addrs.IsUnicast(addr) && (r != nil && !r.Unreachable && !r.Via.IsValid() || l.routes.routers[addr])
}

// nextHop returns the path's neighbour, which is looked for again if the table has evicted it or routes have changed.
func (l *Layer) nextHop(p *Path) *neighbour {
	if p.hop != nil && p.hop.evicted {
		l.reroute(p)
	}
	return p.hop
}

func (l *Layer) reroute(p *Path) {
	if fresh, err := l.Route(p.Local, p.Remote); err == nil && fresh.hop != nil {
		p.hop = fresh.hop
	} else if l.Adopted.find(p.Local) != nil {
		p.hop = l.Adopted.Path(p.Local, p.Remote).hop
	} else {
		p.hop = l.Neighbours.unreachable
	}
}
