package engine

import (
	"context"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/internal/addressing/dhcp"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// A network keeps the loops' addresses and routes, and the links' filters, in step.
// It implements tcpip.Observer for every loop.
type network struct {
	solicit  func(netip.Addr)
	outdated atomic.Bool
	wake     chan struct{}
	present  atomic.Pointer[networkView]

	mu      sync.Mutex // taken before a loop's
	addrs   []netip.Prefix
	routes  []tcpip.Route
	lease   *dhcp.Lease
	release dhcp.Datagram // of lease
	filter  nic.Filter
	links   []nic.Filterer
	// refusal is a link's answer to filter, kept for whoever caused it.
	refusal error
}

// A Network is what the stack was given and has learnt. Its slices must not be changed.
type Network struct {
	tcpip.Network
	// Leased says that DHCP has given an address. Its name servers are the first of DNS.
	Leased bool
}

type networkView struct {
	Network
	replaced chan struct{}
}

func (n *network) NetworkChanged() {
	n.outdated.Store(true)
	post(n.wake)
}

func (n *network) Solicit(addr netip.Addr) {
	if n.solicit != nil {
		n.solicit(addr)
	}
}

// Network returns the present state.
func (e *Engine) Network() Network { return e.network.present.Load().Network }

// Addrs returns the addresses that the stack can use now.
func (e *Engine) Addrs() []netip.Prefix { return slices.Clone(e.Network().Addrs) }

// SpeaksIPv6 reports whether the stack has an IPv6 address, or may come to have one.
func (e *Engine) SpeaksIPv6() bool {
	n := e.Network()
	return e.config.Autoconfigure || e.config.Borrowed || len(n.Tentative) > 0 ||
		slices.ContainsFunc(n.Addrs, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

// AwaitNetwork waits until the network is ready, or ctx ends, and returns how it was last.
func (e *Engine) AwaitNetwork(ctx context.Context, ready func(Network) bool) Network {
	for {
		view := e.network.present.Load()
		if ready(view.Network) {
			return view.Network
		}
		select {
		case <-view.replaced:
		case <-ctx.Done():
			return view.Network
		}
	}
}

// SetNetwork replaces the addresses and routes of the engine's Config. It keeps the slices.
func (e *Engine) SetNetwork(addrs []netip.Prefix, routes []tcpip.Route) {
	e.reconfigure(func(n *network) { n.addrs, n.routes = addrs, routes })
}

func (e *Engine) reconfigure(change func(*network)) {
	n := &e.network
	n.mu.Lock()
	defer n.mu.Unlock()
	change(n)
	addrs, routes := slices.Clone(n.addrs), slices.Clone(n.routes)
	var mtu int
	if lease := n.lease; lease != nil { // what was given comes first
		mtu = lease.MTU
		if !slices.ContainsFunc(addrs, func(p netip.Prefix) bool { return p.Addr() == lease.Addr.Addr() }) {
			addrs = append(addrs, lease.Addr)
		}
		for _, route := range lease.Routes {
			if !slices.ContainsFunc(n.routes, func(given tcpip.Route) bool { return given.To == route.To }) {
				routes = append(routes, tcpip.Route(route))
			}
		}
	}
	e.eachStack(func(s *tcpip.Stack) {
		s.SetLeasedMTU(mtu)
		s.SetNetwork(addrs, routes)
	})
	e.readNetwork()
}

// SetNeighbour tells a Borrowed stack a neighbour's hardware address.
func (e *Engine) SetNeighbour(addr netip.Addr, mac nic.MAC) {
	e.eachStack(func(s *tcpip.Stack) { s.SetNeighbour(addr, mac) })
}

// eachStack makes a change to every running stack, and sends what follows from it.
func (e *Engine) eachStack(change func(*tcpip.Stack)) {
	e.eachLoop(func(l *Loop) {
		if now := clock(); l.state != stopped {
			l.stack.Advance(now)
			change(l.stack)
			l.pushAt(now)
		}
	})
}

// Source returns the address that the stack would send to remote from.
func (e *Engine) Source(remote netip.Addr) (netip.Addr, error) {
	l := e.loops[0]
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.stack.Source(remote)
}

// zoned names the link in a link-local address, as package net does.
func (e *Engine) zoned(at netip.AddrPort) netip.AddrPort {
	if addr := at.Addr(); addr.Is6() && addr.IsLinkLocalUnicast() {
		return netip.AddrPortFrom(addr.WithZone(e.config.Zone), at.Port())
	}
	return at
}

// unzoned gives an address the form that tcpip wants.
func unzoned(at netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(at.Addr().WithZone(""), at.Port())
}

// boundAddr returns a socket's address as package net reports it.
func (e *Engine) boundAddr(local netip.AddrPort) netip.AddrPort {
	switch {
	case local.Addr().IsValid():
		return e.zoned(local)
	case e.SpeaksIPv6():
		return netip.AddrPortFrom(netip.IPv6Unspecified(), local.Port())
	}
	return netip.AddrPortFrom(netip.IPv4Unspecified(), local.Port())
}

// followNetwork passes on the changes that the stacks make themselves.
func (e *Engine) followNetwork() {
	for {
		select {
		case <-e.network.wake:
			_ = e.syncNetwork() // it has warned
		case <-e.running.Done():
			return
		}
	}
}

// syncNetwork returns once the links' filters reflect every change so far, or have refused to.
func (e *Engine) syncNetwork() error {
	e.network.mu.Lock()
	defer e.network.mu.Unlock()
	if e.network.outdated.Load() {
		e.readNetwork()
	}
	return e.network.refusal
}

// readNetwork needs the network's lock. It publishes addresses only once their frames can arrive.
func (e *Engine) readNetwork() {
	n := &e.network
	n.outdated.Store(false)
	view, filter := &networkView{replaced: make(chan struct{})}, nic.Filter{}
	e.eachLoop(func(l *Loop) {
		own, needs := l.stack.Network(), l.stack.Filter()
		if l == e.loops[0] {
			view.Network.Network = own
		}
		// An address is usable once every loop has found it so.
		view.Addrs = slices.DeleteFunc(view.Addrs, func(p netip.Prefix) bool { return !slices.Contains(own.Addrs, p) })
		view.Tentative, view.Duplicates = union(view.Tentative, own.Tentative), union(view.Duplicates, own.Duplicates)
		filter.Addrs, filter.Groups = union(filter.Addrs, needs.Addrs), union(filter.Groups, needs.Groups)
		filter.BroadcastPorts, filter.DHCP = append(filter.BroadcastPorts, needs.BroadcastPorts...), filter.DHCP || needs.DHCP
	})
	slices.Sort(filter.BroadcastPorts)
	filter.BroadcastPorts = slices.Compact(filter.BroadcastPorts)
	view.Leased = n.lease != nil
	if view.Leased {
		view.DNS = slices.Concat(n.lease.DNS, view.DNS)
	}
	if !reflect.DeepEqual(filter, n.filter) {
		n.filter, n.refusal = filter, nil
		for _, link := range n.links {
			e.setFilter(link)
		}
	}
	e.tellFinisher(view.Network)
	if old := n.present.Swap(view); old != nil {
		close(old.replaced)
	}
}

func union(a, b []netip.Addr) []netip.Addr {
	all := slices.Concat(a, b)
	slices.SortFunc(all, netip.Addr.Compare)
	return slices.Compact(all)
}

// keepFiltered gives a link the filter, now and whenever it changes, until stop is called.
func (e *Engine) keepFiltered(link nic.Link) (stop func()) {
	filterer, ok := link.(nic.Filterer)
	if !ok {
		return func() {}
	}
	n := &e.network
	n.mu.Lock()
	defer n.mu.Unlock()
	n.links = append(n.links, filterer)
	e.setFilter(filterer)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.links = slices.DeleteFunc(n.links, func(f nic.Filterer) bool { return f == filterer })
	}
}

// setFilter needs the network's lock.
func (e *Engine) setFilter(link nic.Filterer) {
	if err := link.SetFilter(e.network.filter); err != nil {
		e.network.refusal = err
		slog.Warn("duet: the link refused a filter, so some traffic will not arrive", "link", e.config.Name, "error", err)
	}
}
