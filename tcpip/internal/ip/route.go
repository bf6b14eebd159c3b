//go:build ignore

package ip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/nic/wire"
)

// A path is the way from one of our addresses to another host.
type path struct {
	local, remote netip.Addr
	hop           *neighbour // nil if remote is the stack itself
}

// subnetOf returns the most specific of the stack's prefixes that holds addr.
func (s *Stack) subnetOf(addr netip.Addr) (best netip.Prefix, found bool) {
	for _, prefix := range s.net.current.Addrs {
		if prefix.Contains(addr) && prefix.Bits() > best.Bits() {
			best = prefix
		}
	}
	return best, best.IsValid()
}

// isBroadcast reports whether addr names every IPv4 host of the link or of a subnet of ours.
func (s *Stack) isBroadcast(addr netip.Addr) bool {
	if !addr.Is4() {
		return false
	}
	subnet, _ := s.subnetOf(addr)
	return addr == wire.LimitedBroadcast || wire.IsBroadcastOf(subnet, addr)
}

func (s *Stack) isGroup(addr netip.Addr) bool {
	return addr.IsMulticast() && !addr.Is4In6() || s.isBroadcast(addr)
}

// isHost reports whether addr can name one other host (RFC 1122 section 3.2.1.3).
func (s *Stack) isHost(addr netip.Addr) bool { return wire.IsUnicast(addr) && !s.isBroadcast(addr) }

// isNeighbour reports whether the stack would send to addr directly.
func (s *Stack) isNeighbour(addr netip.Addr) bool {
	r := s.net.routes.find(addr)
	return s.isHost(addr) && (r != nil && !r.Via.IsValid() || s.net.routes.routers[addr])
}

// route finds the path to one host. If local is not valid it picks one.
func (s *Stack) route(local, remote netip.Addr) (path, error) {
	if local.IsValid() && !s.owns(local) {
		return path{}, syscall.EADDRNOTAVAIL
	}
	if s.owns(remote) {
		if !local.IsValid() {
			local = remote
		}
		return path{local: local, remote: remote, hop: s.server}, nil
	}
	r, hop, err := s.routeTo(remote)
	if err == nil && !local.IsValid() {
		local, err = s.sourceOn(r, hop, remote)
	}
	if err != nil {
		return path{}, err
	}
	return path{local: local, remote: remote, hop: s.neighbour(hop)}, nil
}

func (s *Stack) routeTo(remote netip.Addr) (r *Route, hop netip.Addr, err error) {
	switch r = s.net.routes.find(remote); {
	case r == nil || !s.isHost(remote):
		return nil, hop, syscall.ENETUNREACH
	case r.Via.IsValid():
		return r, r.Via, nil
	}
	return r, remote, nil
}

// nextHop returns the path's neighbour, which is looked for again if the table
// has evicted it or routes have changed.
func (s *Stack) nextHop(p *path) *neighbour {
	if p.hop != nil && p.hop.evicted {
		s.mend(p)
	}
	return p.hop
}

func (s *Stack) mend(p *path) {
	if fresh, err := s.route(p.local, p.remote); err == nil && fresh.hop != nil {
		p.hop = fresh.hop
	} else if s.adoption.find(p.local) != nil {
		p.hop = s.adoptedHop(p.remote)
	} else {
		p.hop = s.nowhere
	}
}
