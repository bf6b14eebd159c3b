package netd

import (
	"errors"
	"net/netip"
	"slices"

	"github.com/duet/duet/internal/vif/internal/control"
	"github.com/duet/duet/internal/vif/netd/internal/registry"
)

func (k *keeper) configureNetwork() error {
	n := k.config.Network
	if n.DHCP || n.SLAAC {
		return errors.New("--addr: netd cannot take an address by dhcp or slaac itself; give fixed ones, or let the kernel take one and use --addr host")
	}
	if n.Host {
		return k.borrow()
	}
	k.network = control.Network{Addrs: n.Addrs, Routes: n.Routes}
	return nil
}

// networkOf returns the network as a tenant sees it.
func (k *keeper) networkOf(t *registry.Tenant) control.Network {
	if t.Addr.IsValid() {
		return k.network.For(t.Addrs())
	}
	return k.network
}

// spreadNews tells an application of each new network. One that does not listen holds up nobody else.
func (k *keeper) spreadNews(s *session) {
	for {
		select {
		case <-s.ended:
			return
		case <-s.news:
		}
		k.mu.Lock()
		network := k.networkOf(s.tenant)
		k.mu.Unlock()
		if s.Send(control.Reply{Network: &network}) != nil {
			k.mu.Lock()
			s.recall()
			k.mu.Unlock()
		}
	}
}

// noteDuplicates takes a forwarder's word that another host has answered for some addresses.
// They stay in use, as an IPv4 address would: else any neighbour could stop the server.
func (k *keeper) noteDuplicates(addrs []netip.Addr) {
	for _, addr := range addrs {
		_, known := k.duplicates[addr]
		for t := range k.registry.Tenants() {
			known = known || t.WasDirect && slices.Contains(t.Addrs(), addr)
		}
		if !known {
			k.duplicates[addr] = struct{}{}
			k.log.Error("another host on the link has one of netd's addresses; change --addr or --pool, or that host", "addr", addr)
		}
	}
}
