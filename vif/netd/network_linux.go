package netd

import (
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

// welcomeSettings is the part of the network that a program learns only when it attaches.
type welcomeSettings struct {
	mtu int // a bound on the link's
	dns []netip.AddrPort
}

func (k *keeper) configureNetwork() error {
	if k.config.Network.Host {
		return k.followHost()
	}
	k.agent = new(agent)
	return k.agent.start(k)
}

// setNetwork tells the forwarders and the programs of a change.
func (k *keeper) setNetwork(n netconf.Network) {
	k.setWelcomeSettings(n)
	// The messages of the control protocol have no more than this.
	n = netconf.Network{Addrs: n.Addrs, Routes: slices.Clone(n.Routes)}
	for i := range n.Routes {
		n.Routes[i].MTU = 0
	}
	if n.Equal(k.network) {
		return
	}
	k.network = n
	k.briefAll()
	k.postNews()
}

// setWelcomeSettings has the programs attach again if what they were told no longer holds. Their connections survive that.
func (k *keeper) setWelcomeSettings(n netconf.Network) {
	oldMTU, oldDNS := k.mtu(), k.welcomed.dns
	k.welcomed.mtu = n.SingleMTU(nic.MaxMTU)
	if len(k.config.DNS) > 0 {
		k.welcomed.dns = k.config.DNS
	} else if len(n.DNS) > 0 { // while a lease has lapsed, its servers remain the best guess
		k.welcomed.dns = n.NameServers()
	}
	dns := k.welcomed.dns
	staleDNS := len(oldDNS) == 0 && len(dns) > 0 || slices.ContainsFunc(oldDNS, func(s netip.AddrPort) bool { return !slices.Contains(dns, s) })
	if k.mtu() != oldMTU || staleDNS {
		for _, s := range k.sessions {
			s.recall()
		}
	}
}

// mtu is the link's, or the lower one that a lease, a router or a route of the kernel's has set.
func (k *keeper) mtu() int { return min(k.info.MTU, k.welcomed.mtu) }

func (k *keeper) postNews() {
	for _, s := range k.sessions {
		post(s.news)
	}
}

// anchor is the address by which a keeper knows saved leases for its own. One that is learnt is not known in time.
func (k *keeper) anchor() netip.Addr {
	if k.agent != nil {
		return k.config.Network.Given().First().Addr()
	}
	return k.network.First().Addr()
}

// networkOf returns the network as a tenant sees it.
func (k *keeper) networkOf(t *registry.Tenant) netconf.Network {
	if t.Addr.IsValid() {
		return k.network.For(t.Addrs())
	}
	return k.network
}

// newsFor returns what an application is told when it attaches, and again after each change.
func (k *keeper) newsFor(t *registry.Tenant) control.Reply {
	news := control.Reply{Network: new(k.networkOf(t))}
	if k.hash != nil {
		news.Steering = &control.Steering{Hash: *k.hash, FirstLoop: int(t.Slot) % k.loops} // as the forwarder deals
	}
	return news
}

// spreadNews tells an application of each change. One that does not listen holds up nobody else.
func (k *keeper) spreadNews(s *session) {
	for {
		select {
		case <-s.ended:
			return
		case <-s.news:
		}
		k.mu.Lock()
		news := k.newsFor(s.tenant)
		k.mu.Unlock()
		if err := s.Send(news); err != nil && !isHangUp(err) {
			k.mu.Lock()
			s.recall()
			k.mu.Unlock()
		}
	}
}
