package ip

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/duet/duet/nic/wire"
)

// maxAdoptedAddrs bounds the local addresses of a stack's adopted connections.
const maxAdoptedAddrs = 64

// Adopted holds the local addresses of the connections that a stack has taken over from another process. At one
// that the stack does not otherwise have, it takes only their segments, and what they need of ARP, ND and ICMP.
type Adopted struct {
	layer  *Layer
	addrs  []adoptedAddr
	routes routeTable // of that process
}

type adoptedAddr struct {
	addr      netip.Addr
	conns     int
	announced bool
}

func (d *Adopted) find(addr netip.Addr) *adoptedAddr {
	for i := range d.addrs {
		if d.addrs[i].addr == addr {
			return &d.addrs[i]
		}
	}
	return nil
}

// Allows reports whether a connection between two addresses can be adopted.
func (d *Adopted) Allows(local, remote netip.Addr) bool {
	l := d.layer
	sound := wire.IsUnicast(local) && l.Addrs.IsUnicast(remote) && local.Is4() == remote.Is4()
	// A peer at an address that only this stack has was in the process that has ended.
	peerGone := l.Addrs.Owns(remote) && l.Neighbours.server == nil
	return sound && !peerGone && (len(d.addrs) < maxAdoptedAddrs || d.find(local) != nil)
}

// Count adds change to the number of connections that use a local address.
func (d *Adopted) Count(addr netip.Addr, change int) {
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
	d.layer.siblings.CountMembers(addr, change) // a frame for it may land on a sibling that has none of its connections
	d.layer.refresh()
	d.layer.NotifyChanged()
}

// source6 returns one of the IPv6 addresses, if there is any.
func (d *Adopted) source6() netip.Addr {
	for _, a := range d.addrs {
		if a.addr.Is6() {
			return a.addr
		}
	}
	return netip.Addr{}
}

// onAnySibling reports whether this stack or a sibling has adopted a connection at addr.
func (d *Adopted) onAnySibling(addr netip.Addr) bool {
	return d.find(addr) != nil || wire.IsUnicast(addr) && d.layer.siblings.CountMembers(addr, 0) > 0
}

func (d *Adopted) answersFor(addr netip.Addr) bool {
	return d.layer.role.AnswersForAddrs() && d.onAnySibling(addr)
}

// Announce tells the link, once, where an address that has been counted now is.
func (d *Adopted) Announce(addr netip.Addr) {
	if a, l := d.find(addr), d.layer; !a.announced {
		a.announced = true
		if l.role.AnswersForAddrs() && !l.Addrs.Owns(addr) {
			l.Neighbours.announce(addr)
		}
	}
}

// SetRoutes gives the addresses and routes of the other process.
func (d *Adopted) SetRoutes(addrs []netip.Prefix, routes []Route) {
	all := validRoutes(routes)
	for _, prefix := range addrs {
		if prefix.IsValid() {
			all = append(all, Route{To: prefix})
		}
	}
	d.routes = newRouteTable(all)
}

// Path returns the path of an adopted connection. It uses the stack's own routes first,
// and then the other process's. A peer that has neither is taken to be on the link.
func (d *Adopted) Path(local, remote netip.Addr) Path {
	l, hop := d.layer, remote
	if l.Addrs.Owns(remote) && l.Neighbours.server != nil {
		return Path{local, remote, l.Neighbours.server}
	}
	if r := cmp.Or(l.routes.find(remote), d.routes.find(remote)); r != nil && r.Via.IsValid() {
		hop = r.Via
	}
	return Path{local, remote, l.Neighbours.entry(hop)}
}

// A Waiter is an adopted connection that sends nothing until its neighbour's hardware address is known.
// There may be too many of them for their frames to be queued.
type Waiter interface {
	// LocalAddr returns the address that the neighbour is asked from, so that it also learns where that now is.
	LocalAddr() netip.Addr
	// Resume says that the neighbour has answered, or has been given up on.
	Resume()
	// Rerouted says that the path may have another neighbour now.
	Rerouted()
}

// Await reports whether w must wait for the path's neighbour. If so, w will hear of the outcome.
func (d *Adopted) Await(p *Path, w Waiter) bool {
	n := d.layer.nextHop(p)
	if n.resolved || n == d.layer.Neighbours.unreachable {
		return false
	}
	n.waiters = append(n.waiters, w)
	if len(n.waiters) == 1 {
		n.probes = 0
		n.probe(false)
	}
	return true
}
