package netd

import (
	"net/netip"
	"reflect"
	"slices"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/rss"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/orders"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// network has netd's addresses and routes and the properties of its link, and passes changes on to the programs and
// the forwarders. The addresses come either from netd's own addressStack or from the host.
type network struct {
	*common
	sessions     sessionTable
	setup        *orders.Setup
	forwarders   forwarderNotifier
	addressStack *addressStack // It is nil with --addr host.
	hostShare    *hostShare    // It is nil without --addr host.

	current  netconf.Network
	welcomed welcomeSettings
	heldLink nic.Filterer // It is nil unless the keeper holds a link that has a filter.

	// The running forwarder has reported these.
	link  driver.State
	loops int
	hash  *rss.Table // It picks a flow's loop, and may be nil. It is replaced, never changed.

	reconnects uint32 // It counts those of the link, under all forwarders.
}

// A forwarderNotifier is what the network needs of [forwarders], which otherwise depend on it.
type forwarderNotifier interface {
	updateAll()
	addNeighbour(netip.Addr, nic.MAC)
	isRunning() bool
}

// welcomeSettings is the part of the network that a program learns only when it attaches.
type welcomeSettings struct {
	mtu int // The link's own MTU applies if it is lower.
	dns []netip.AddrPort
}

func (nw *network) start() error {
	if nw.config.Network.Host {
		return nw.followHost()
	}
	nw.addressStack = new(addressStack)
	return nw.addressStack.start(nw)
}

// set tells the forwarders and the programs of a change.
func (nw *network) set(n netconf.Network) {
	nw.setWelcomeSettings(n)
	// The messages of the control protocol have no more than this.
	n = netconf.Network{Addrs: n.Addrs, Routes: slices.Clone(n.Routes)}
	for i := range n.Routes {
		n.Routes[i].MTU = 0
	}
	if n.Equal(nw.current) {
		return
	}
	nw.current = n
	nw.forwarders.updateAll()
	nw.sessions.notifyAll()
}

// setWelcomeSettings has the programs attach again if what they were told no longer holds. Their connections survive that.
func (nw *network) setWelcomeSettings(n netconf.Network) {
	oldMTU, oldDNS := nw.mtu(), nw.welcomed.dns
	nw.welcomed.mtu = n.SingleMTU(nic.MaxMTU)
	if len(nw.config.DNS) > 0 {
		nw.welcomed.dns = nw.config.DNS
	} else if len(n.DNS) > 0 { // While a lease has lapsed, its servers remain the best guess.
		nw.welcomed.dns = n.NameServers()
	}
	dns := nw.welcomed.dns
	staleDNS := len(oldDNS) == 0 && len(dns) > 0 || slices.ContainsFunc(oldDNS, func(s netip.AddrPort) bool { return !slices.Contains(dns, s) })
	if nw.mtu() != oldMTU || staleDNS {
		nw.sessions.forceReattachAll()
	}
}

// mtu is the link's, or the lower one that a lease, a router or a route of the kernel's has set.
func (nw *network) mtu() int { return min(nw.link.MTU, nw.welcomed.mtu) }

// identifyingAddr is the address that is saved with the leases, by which the next keeper tells whether they are for
// its network. It is never one from DHCP or a router, which the next keeper would learn too late.
func (nw *network) identifyingAddr() netip.Addr {
	if nw.addressStack != nil {
		return nw.config.Network.Given().First().Addr()
	}
	return nw.current.First().Addr()
}

// forTenant returns the network as a tenant sees it.
func (nw *network) forTenant(t *registry.Tenant) netconf.Network {
	if t.Addr.IsValid() {
		return nw.current.For(t.Addrs())
	}
	return nw.current
}

// updateFor returns what a program is told when it attaches, and again after each change.
func (nw *network) updateFor(t *registry.Tenant) control.Reply {
	update := control.Reply{Network: new(nw.forTenant(t)), Reconnects: nw.reconnects}
	if nw.hash != nil {
		update.Steering = &control.Steering{Hash: *nw.hash, FirstLoop: int(t.Slot) % nw.loops} // The forwarder distributes queues in the same way.
	}
	return update
}

// sendUpdates tells a program of each change. It has a goroutine for each program, so that one that does not read
// holds up no other.
func (nw *network) sendUpdates(s *session) {
	for {
		select {
		case <-s.ended:
			return
		case <-s.changed:
		}
		nw.mu.Lock()
		update := nw.updateFor(s.tenant)
		nw.mu.Unlock()
		if err := s.Send(update); err != nil && !isHangUp(err) {
			nw.mu.Lock()
			s.forceReattach()
			nw.mu.Unlock()
		}
	}
}

// setLink takes what a new forwarder has found out about the link.
func (nw *network) setLink(link orders.Running) {
	if link.Loops != nw.loops {
		nw.sessions.forceReattachAll()
	}
	nw.loops = link.Loops
	if !reflect.DeepEqual(nw.hash, link.Hash) { // A device may choose a new key when it is opened.
		nw.hash = link.Hash
		nw.sessions.notifyAll()
	}
	nw.setLinkState(link.State)
}

// setLinkState passes on a change of the link. Programs learn a hardware address or an MTU by attaching again.
func (nw *network) setLinkState(state driver.State) {
	last, lastMTU := nw.link, nw.mtu()
	nw.link = state
	addressing.LogLinkChange(nw.log, nw.setup.Link.String(), last, state)
	if state.ReconnectedSince(last) {
		nw.reconnects++
		nw.sessions.notifyAll()
	}
	if state.MAC != last.MAC || nw.mtu() != lastMTU {
		nw.sessions.forceReattachAll()
	}
	if nw.addressStack != nil {
		nw.addressStack.setLink(state)
	}
}

// useLink sets the filters of a link that the keeper has just opened.
func (nw *network) useLink(holder driver.Holder) error {
	addressing.LogLinkMode(nw.log, nw.setup.Link.String(), holder)
	nw.heldLink, _ = holder.(nic.Filterer)
	if nw.hostShare != nil {
		return nw.hostShare.divertPorts(holder)
	}
	nw.filterHeldLink()
	return nil
}

// dropLink is called before the keeper closes its link.
func (nw *network) dropLink() {
	nw.heldLink = nil
	if nw.hostShare != nil {
		_ = nw.hostShare.SetLink(nil) // That cannot fail.
	}
}

// filterHeldLink has the link take in the frames that netd needs. A forwarder does that for a link that it has opened
// itself.
func (nw *network) filterHeldLink() {
	if nw.heldLink == nil || nw.addressStack.filter == nil {
		return
	}
	if err := nw.heldLink.SetFilter(nw.setup.WithPool(*nw.addressStack.filter)); err != nil {
		nw.log.Error("the link refused a filter, so some traffic will not arrive", "cause", err)
	}
}
