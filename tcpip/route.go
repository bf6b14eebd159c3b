package tcpip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/internal/wire"
)

// A path is the way from one of our addresses to another host.
type path struct {
	local, remote netip.Addr
	hop           *neighbour // nil if remote is the stack itself
}

func (s *Stack) owns(addr netip.Addr) bool {
	for i := range s.config.Addrs {
		if s.config.Addrs[i].Addr() == addr {
			return true
		}
	}
	return false
}

// subnetOf returns the most specific of the stack's prefixes that holds addr.
func (s *Stack) subnetOf(addr netip.Addr) (best netip.Prefix, found bool) {
	for _, prefix := range s.config.Addrs {
		if prefix.Contains(addr) && prefix.Bits() > best.Bits() {
			best = prefix
		}
	}
	return best, best.IsValid()
}

// isHost reports whether addr can name one other host (RFC 1122 section 3.2.1.3).
func (s *Stack) isHost(addr netip.Addr) bool {
	subnet, _ := s.subnetOf(addr)
	return wire.IsUnicast(addr) && !wire.IsBroadcastOf(subnet, addr)
}

// route finds the path to remote. If local is not valid it picks one.
func (s *Stack) route(local, remote netip.Addr) (path, error) {
	if s.owns(remote) {
		if !local.IsValid() {
			local = remote
		}
		return path{local: local, remote: remote, hop: s.server}, nil
	}
	if !remote.Is4() || !s.isHost(remote) {
		return path{}, syscall.ENETUNREACH
	}
	hop := remote
	subnet, onLink := s.subnetOf(remote)
	if !onLink {
		if hop = s.config.Gateway; !hop.IsValid() {
			return path{}, syscall.ENETUNREACH
		}
		if subnet, onLink = s.subnetOf(hop); !onLink {
			subnet = s.config.Addrs[0] // a /32 with a gateway, as clouds hand out
		}
	}
	if !local.IsValid() {
		local = subnet.Addr()
	}
	return path{local: local, remote: remote, hop: s.neighbour(hop, subnet.Addr())}, nil
}

// nextHop returns the path's neighbour, which the table may have evicted meanwhile.
func (s *Stack) nextHop(p *path) *neighbour {
	if p.hop != nil && p.hop.evicted {
		p.hop = s.neighbour(p.hop.addr, p.hop.source)
	}
	return p.hop
}
