package netd

import (
	"net/netip"

	"github.com/duet/duet/vif/internal/control"
	"github.com/duet/duet/vif/netd/internal/registry"
)

func (k *keeper) configureNetwork() error {
	if k.config.Network.Host {
		return k.borrow()
	}
	k.agent = newAgent(k)
	k.agent.publish()
	return nil
}

// setNetwork tells the forwarders and the applications of a change.
func (k *keeper) setNetwork(n control.Network) {
	if n.Equal(k.network) {
		return
	}
	k.network = n
	k.briefAll()
	k.postNews()
}

func (k *keeper) postNews() {
	for _, s := range k.sessions {
		post(s.news)
	}
}

// anchor is the address by which a keeper knows saved leases for its own. One that is learnt is not known in time.
func (k *keeper) anchor() netip.Addr {
	if k.agent != nil {
		return control.Network{Addrs: k.config.Network.Addrs}.First().Addr()
	}
	return k.network.First().Addr()
}

func (k *keeper) nameServers() []netip.AddrPort {
	if len(k.config.DNS) > 0 || k.agent == nil {
		return k.config.DNS
	}
	return k.agent.nameServers()
}

// networkOf returns the network as a tenant sees it.
func (k *keeper) networkOf(t *registry.Tenant) control.Network {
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
