package vif

import (
	"net/netip"
	"sync"

	"github.com/duet/duet/vif/internal/control"
)

// Network is an application's addresses and routes.
type Network = control.Network

// A follower keeps what netd last said of the network. It has a lock of its
// own, because news may arrive ahead of the answer that a call is waiting for.
type follower struct {
	mu      sync.Mutex
	network Network
	changed func(Network)
}

func (f *follower) learn(n Network) {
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

func (f *follower) current() Network {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.network
}

// Network returns what netd last said, once the client has attached.
func (c *Client) Network() Network { return c.follower.current() }

// Follow calls changed with the network, now and after each change. changed must not call the client.
func (c *Client) Follow(changed func(Network)) {
	c.follower.mu.Lock()
	defer c.follower.mu.Unlock()
	c.follower.changed = changed
	changed(c.follower.network)
}

// DNS returns the name servers that the first Open learnt.
func (c *Client) DNS() []netip.AddrPort {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.dns
}
