package libos

import (
	"context"
	"errors"
	"net"
	"net/netip"
	"slices"
	"sync/atomic"
)

// nameServers replaces the servers of /etc/resolv.conf with those of Config.DNS,
// or else with those that the network supplies. Go's resolver makes only as many
// attempts as that file allows for, so each attempt here goes through the whole
// list, starting at the server that last answered.
type nameServers struct {
	given     []netip.AddrPort
	learnt    func() []netip.AddrPort // may be nil
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
	preferred atomic.Int32 // the index of the server that last answered
}

// current returns the servers in use, or nothing if those of /etc/resolv.conf apply.
func (s *nameServers) current() []netip.AddrPort {
	if len(s.given) > 0 || s.learnt == nil {
		return s.given
	}
	return s.learnt()
}

// resolver returns Go's own resolver, which reads /etc/hosts and /etc/resolv.conf, with its queries sent to these servers.
func (s *nameServers) resolver() *net.Resolver { return &net.Resolver{PreferGo: true, Dial: s.connect} }

// connect is the Dial of a net.Resolver, which passes a server of /etc/resolv.conf as fallback.
func (s *nameServers) connect(ctx context.Context, network, fallback string) (net.Conn, error) {
	addrs := s.current()
	switch len(addrs) {
	case 0:
		return s.dial(ctx, network, fallback)
	case 1:
		return s.dial(ctx, network, addrs[0].String())
	}
	first := int(s.preferred.Load()) % len(addrs)
	if isUDP(network) {
		return s.startQuery(ctx, network, addrs, first)
	}
	// Over TCP too, a slow server keeps its chance while the next one is tried.
	ordered := slices.Concat(addrs[first:], addrs[:first])
	return dialRace{
		rank: func(netip.Addr) int { return 0 },
		attempt: func(ctx context.Context, to netip.AddrPort) (net.Conn, error) {
			return s.dial(ctx, network, to.String())
		},
	}.run(ctx, func(context.Context) ([]netip.AddrPort, error) { return ordered, nil })
}

// correctError makes the error of a dial whose lookup failed name a server that was asked, and not one of /etc/resolv.conf.
func (s *nameServers) correctError(err error) {
	failure, ok := errors.AsType[*net.OpError](err)
	if !ok {
		return
	}
	lookup, ok := errors.AsType[*net.DNSError](failure.Err)
	if !ok || lookup.Server == "" {
		return
	}
	if addrs := s.current(); len(addrs) > 0 {
		corrected := *lookup // concurrent lookups share the original
		corrected.Server = addrs[int(s.preferred.Load())%len(addrs)].String()
		failure.Err = &corrected
	}
}
