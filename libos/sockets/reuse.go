//go:build linux && (amd64 || arm64)

package sockets

import (
	"net"
	"net/netip"
	"slices"
	"sync"

	"github.com/duet/duet/libos/internal/engine"
)

// A portTable lets the sockets of this process share a port, with SO_REUSEPORT or, for UDP, SO_REUSEADDR.
type portTable struct {
	// mu also serialises the opening, closing and group changes of shares. It is taken after a socket's lock.
	mu     sync.Mutex
	shared map[portKey][]*socket
}

type portKey struct {
	stream bool
	local  netip.AddrPort
}

var ports = portTable{shared: map[portKey][]*socket{}}

// open binds a listener or a UDP socket, and returns its address with the port filled in.
func (t *portTable) open(s *socket, local netip.AddrPort) (_ netip.AddrPort, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	reuses := s.options[optReusePort] != 0 || !s.stream && s.options[optReuseAddr] != 0
	switch others := t.shared[portKey{s.stream, local}]; {
	case reuses && len(others) > 0 && s.stream:
		s.listener = others[0].listener.Share()
	case reuses && len(others) > 0:
		s.setUDP(others[0].udp.Share())
	default:
		local, err = s.bindFirst(local)
	}
	if err == nil && reuses {
		key := portKey{s.stream, local}
		t.shared[key] = append(t.shared[key], s)
	}
	return local, err
}

func (s *socket) bindFirst(local netip.AddrPort) (netip.AddrPort, error) {
	var bound net.Addr
	if network := s.network(local.Addr()); s.stream {
		ln, err := s.stack.Listen(network, local)
		if err != nil {
			return local, err
		}
		s.listener, bound = ln.Share(), ln.Addr()
		count(&counters.Listeners)
	} else {
		share, err := s.stack.ListenUDP(network, local, s.options[optReuseAddr] != 0, readEnvelopes)
		if err != nil {
			return local, err
		}
		s.setUDP(share)
		bound = share.LocalAddr()
	}
	return netip.AddrPortFrom(local.Addr(), engine.EndpointOf(bound).Port()), nil
}

func (t *portTable) close(s *socket) {
	if !s.listening { // nothing shares a connected socket's port, so its close need not wait for others
		_ = s.udp.Close()
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	key := portKey{s.stream, s.local}
	t.shared[key] = slices.DeleteFunc(t.shared[key], func(other *socket) bool { return other == s })
	if len(t.shared[key]) == 0 {
		delete(t.shared, key)
	}
	// These fail only if the stack has been shut down.
	if s.stream {
		_ = s.listener.Close()
	} else {
		_ = s.udp.Close()
	}
}
