package libos

import (
	"bytes"
	"context"
	"errors"
	"net"
	"net/netip"
	"sync/atomic"
	"time"
)

// serverPatience is how long one of several name servers has to answer.
const serverPatience = time.Second

// nameServers puts DUET_DNS, or else the network's servers, in the place of
// /etc/resolv.conf's. Go's resolver makes only as many attempts as that file
// allows for, so each attempt here goes through the whole list, starting at the
// server that last answered.
type nameServers struct {
	given     []netip.AddrPort
	learnt    func() []netip.Addr // may be nil
	dial      func(ctx context.Context, network, address string) (net.Conn, error)
	preferred atomic.Int32
}

func (s *nameServers) present() []netip.AddrPort {
	if len(s.given) > 0 || s.learnt == nil {
		return s.given
	}
	var servers []netip.AddrPort
	for _, addr := range s.learnt() {
		servers = append(servers, netip.AddrPortFrom(addr, 53))
	}
	return servers
}

// connect is the Dial of a net.Resolver.
func (s *nameServers) connect(ctx context.Context, network, fallback string) (net.Conn, error) {
	addrs := s.present()
	if len(addrs) == 0 {
		return s.dial(ctx, network, fallback)
	}
	q := &query{servers: s, addrs: addrs, ctx: ctx, network: network, first: int(s.preferred.Load())}
	c, err := q.dialNext()
	if err != nil || !isUDP(network) {
		return c, err
	}
	q.UDPConn = c.(UDPConn)
	return q, nil
}

// blame corrects a failed lookup's error, which names a server of /etc/resolv.conf.
func (s *nameServers) blame(err *net.OpError) {
	addrs := s.present()
	if lookup, ok := errors.AsType[*net.DNSError](err.Err); ok && lookup.Server != "" && len(addrs) > 0 {
		corrected := *lookup // concurrent lookups share it
		corrected.Server = addrs[int(s.preferred.Load())%len(addrs)].String()
		err.Err = &corrected
	}
}

// A query is the resolver's socket for one question, which it repeats to the
// next server when one is silent, unreachable or unable to answer.
type query struct {
	UDPConn
	servers      *nameServers
	addrs        []netip.AddrPort
	ctx          context.Context
	network      string
	first, tried int
	question     []byte
}

func (q *query) serversLeft() int { return len(q.addrs) - q.tried }
func (q *query) current() int     { return (q.first + q.tried - 1) % len(q.addrs) }

func (q *query) dialNext() (c net.Conn, err error) {
	for {
		q.tried++
		if c, err = q.servers.dial(q.ctx, q.network, q.addrs[q.current()].String()); err == nil || q.serversLeft() == 0 {
			return c, err
		}
	}
}

func (q *query) Write(p []byte) (int, error) {
	q.question = bytes.Clone(p)
	return q.UDPConn.Write(p)
}

func (q *query) Read(p []byte) (int, error) {
	for {
		_ = q.SetReadDeadline(q.deadline()) // Read meets the same failure
		n, err := q.UDPConn.Read(p)
		if err == nil && !isServerFailure(p[:n]) {
			q.servers.preferred.Store(int32(q.current()))
			return n, nil
		}
		if q.serversLeft() == 0 || q.ctx.Err() != nil {
			return n, err
		}
		next, err := q.dialNext()
		if err != nil {
			return 0, err
		}
		_ = q.Close()
		q.UDPConn = next.(UDPConn)
		_, _ = q.UDPConn.Write(q.question) // a failure is one more silent server
	}
}

// deadline leaves the remaining servers their share of the resolver's time.
func (q *query) deadline() time.Time {
	end, bounded := q.ctx.Deadline()
	if q.serversLeft() == 0 {
		return end
	}
	share := serverPatience
	if bounded {
		share = min(share, time.Until(end)/time.Duration(q.serversLeft()+1))
	}
	return time.Now().Add(share)
}

// isServerFailure reports whether a reply's code blames the server, not the name (RFC 1035 section 4.1.1).
func isServerFailure(reply []byte) bool {
	const codeAt, codeMask, noError, noSuchName = 3, 0x0f, 0, 3
	return len(reply) > codeAt && reply[codeAt]&codeMask != noError && reply[codeAt]&codeMask != noSuchName
}
