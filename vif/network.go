package vif

import (
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/addressing/netconf"
)

// A follower keeps what netd last said of the network. It has a lock of its
// own, because news may arrive ahead of the answer that a call is waiting for.
type follower struct {
	mu      sync.Mutex
	network netconf.Network
	dns     []netip.AddrPort
	changed func(netconf.Network)
}

func (f *follower) learn(n netconf.Network) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.Equal(f.network) {
		return
	}
	f.network = n
	if f.changed != nil {
		f.changed(n)
	}
}

// learnDNS keeps the old servers if netd names none, as one does that has just been restarted.
func (f *follower) learnDNS(servers []netip.AddrPort) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(servers) > 0 {
		f.dns = servers
	}
}

func (f *follower) current() netconf.Network {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.network
}

// Network returns what netd last said, once the client has attached.
func (c *Client) Network() netconf.Network { return c.follower.current() }

// Follow calls changed with the network, now and after each change. changed must not call the client.
func (c *Client) Follow(changed func(netconf.Network)) {
	c.follower.mu.Lock()
	defer c.follower.mu.Unlock()
	c.follower.changed = changed
	changed(c.follower.network)
}

// DNS returns the name servers that netd last named. It does not wait for a call to netd that is under way.
func (c *Client) DNS() []netip.AddrPort {
	c.follower.mu.Lock()
	defer c.follower.mu.Unlock()
	return c.follower.dns
}
