package vif

import (
	"net/netip"
	"sync"

	"github.com/duet/duet/internal/addressing/netconf"
)

// A networkState has the addresses, routes and name servers that netd last sent. It has a lock of its own, because an
// update may arrive while a call holds the client's lock and waits for its answer.
type networkState struct {
	mu      sync.Mutex
	network netconf.Network
	dns     []netip.AddrPort
	waiting bool // A goroutine has been started to call changed, and has yet to read network.

	telling sync.Mutex // It guards changed and is held during each call of that. It is taken before mu.
	changed func(netconf.Network)
}

func (f *networkState) set(n netconf.Network) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n.Equal(f.network) {
		return
	}
	f.network = n
	if !f.waiting {
		f.waiting = true
		go f.tell()
	}
}

// tell runs apart from the session's reader, because changed may wait for a lock whose holder waits for an answer from netd.
func (f *networkState) tell() {
	f.telling.Lock()
	defer f.telling.Unlock()
	f.mu.Lock()
	n := f.network
	f.waiting = false
	f.mu.Unlock()
	if f.changed != nil {
		f.changed(n)
	}
}

// setDNS keeps the old servers if netd names none, as one does that has just been restarted.
func (f *networkState) setDNS(servers []netip.AddrPort) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(servers) > 0 {
		f.dns = servers
	}
}

func (f *networkState) current() netconf.Network {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.network
}

// Network returns the addresses and routes that netd last sent. It is empty until the client has attached.
func (c *Client) Network() netconf.Network { return c.networkState.current() }

// Follow calls changed with the network, now and after each change. changed must not call the client.
func (c *Client) Follow(changed func(netconf.Network)) {
	c.networkState.telling.Lock()
	defer c.networkState.telling.Unlock()
	c.networkState.changed = changed
	changed(c.networkState.current())
}

// DNS returns the name servers that netd last named. It does not wait for a call to netd that is under way.
func (c *Client) DNS() []netip.AddrPort {
	c.networkState.mu.Lock()
	defer c.networkState.mu.Unlock()
	return c.networkState.dns
}
