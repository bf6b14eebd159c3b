package engine

import (
	"context"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

// releaseTime lets the message that gives a DHCP lease back wait for the server's hardware address.
const releaseTime = 50 * time.Millisecond

// A network drives the addressing machine on the loops' stacks, and keeps the
// links' filters in step with it. It implements addressing.Driver.
type network struct {
	engine  *Engine
	machine *addressing.Machine

	mu     sync.Mutex   // the machine's lock, which is taken before a loop's
	link   driver.State // the primary link's
	filter nic.Filter
	links  []nic.Filterer
	// refusal is a link's answer to filter, kept for whoever caused it.
	refusal error
}

// Network returns the stack's present addresses and routes. The caller must not change its slices.
func (e *Engine) Network() netconf.Network { return e.network.machine.State().Network }

// Addrs returns the addresses that the stack can use now.
func (e *Engine) Addrs() []netip.Prefix { return slices.Clone(e.Network().Addrs) }

// SpeaksIPv6 reports whether the stack has an IPv6 address, or may come to have one.
func (e *Engine) SpeaksIPv6() bool {
	n := e.Network()
	return e.config.Addressing.Asked.SLAAC || e.config.Role.UsesKernelAddrs() || slices.ContainsFunc(n.Tentative, netip.Addr.Is6) ||
		slices.ContainsFunc(n.Addrs, func(p netip.Prefix) bool { return p.Addr().Is6() })
}

// AwaitAddrs is [addressing.Machine.Join]: it waits until the stack has the addresses that were asked for.
func (e *Engine) AwaitAddrs(ctx context.Context, timeout time.Duration) error {
	return e.network.machine.Join(ctx, timeout)
}

// SetNetwork replaces the addresses and routes of the engine's Config. It keeps the slices.
func (e *Engine) SetNetwork(n netconf.Network) {
	e.network.locked(func(m *addressing.Machine) { m.SetGiven(n) })
}

// SetNeighbour tells a stack on the host kernel's addresses the hardware address of a neighbour.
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

func (n *network) locked(use func(*addressing.Machine)) {
	n.mu.Lock()
	defer n.mu.Unlock()
	use(n.machine)
}

// run drives the machine until the engine has stopped.
func (n *network) run() {
	n.machine.Run(n.engine.running, func() time.Duration {
		n.mu.Lock()
		defer n.mu.Unlock()
		now := time.Duration(clock())
		return n.machine.Step(now) - now
	})
}

// stopDHCP ends the DHCP client, if there is one, and may give its lease back.
func (n *network) stopDHCP(release bool) {
	var released bool
	n.locked(func(m *addressing.Machine) { released = m.StopDHCP(release) })
	if released {
		time.Sleep(releaseTime)
	}
}

// syncNetwork returns once the links' filters reflect every change so far, or have refused to.
func (e *Engine) syncNetwork() (refusal error) {
	e.network.locked(func(m *addressing.Machine) {
		m.Sync()
		refusal = e.network.refusal
	})
	return refusal
}

func (n *network) ReadStacks(read func(*tcpip.Stack)) {
	n.engine.eachLoop(func(l *Loop) { read(l.stack) })
}

func (n *network) ChangeStacks(change func(*tcpip.Stack)) { n.engine.eachStack(change) }

func (n *network) Publish(state *addressing.State) {
	if !reflect.DeepEqual(state.Filter, n.filter) {
		n.filter, n.refusal = state.Filter, nil
		for _, link := range n.links {
			n.setFilter(link)
		}
	}
	n.engine.tellFinisher(state)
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
	n.setFilter(filterer)
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.links = slices.DeleteFunc(n.links, func(f nic.Filterer) bool { return f == filterer })
	}
}

// setFilter needs the lock.
func (n *network) setFilter(link nic.Filterer) {
	if err := link.SetFilter(n.filter); err != nil {
		n.refusal = err
		n.engine.log().Warn("duet: the link refused a filter, so some traffic will not arrive", "link", n.engine.config.Name, "error", err)
	}
}
