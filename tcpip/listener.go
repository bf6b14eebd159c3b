package tcpip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/internal/system/fifo"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
	"github.com/duet/duet/tcpip/internal/record"
	"github.com/duet/duet/tcpip/internal/segment"
)

// Backlog bounds a listener's unfinished handshakes, and also the connections
// that wait to be accepted. Past the first, clients get SYN cookies; past the
// second, they are left to try again.
const Backlog = 4096

// maxHalfOpen bounds the unfinished handshakes of all of a stack's listeners together.
const maxHalfOpen = 4 * Backlog

// A Listener accepts connections to a port.
type Listener struct {
	stack    *Stack
	local    netip.AddrPort
	watcher  Watcher
	halfOpen int
	ready    fifo.Queue[*Conn]
	closed   bool
	cookies  *cookieExpiry
}

// Listen binds local, whose port may be zero. An invalid address stands for all
// of both families, 0.0.0.0 for all of IPv4, and :: for all of IPv6.
func (s *Stack) Listen(local netip.AddrPort, w Watcher) (*Listener, error) {
	if !bindable(&s.ip.Addrs, local.Addr()) {
		return nil, syscall.EADDRNOTAVAIL
	}
	l := &Listener{stack: s, watcher: w, cookies: new(cookieExpiry)}
	local, err := s.listeners.bind(l, local, func(uint16) bool { return true })
	if err != nil {
		return nil, err
	}
	l.local = local
	return l, nil
}

// LocalAddr returns the address as it was given, and the bound port.
func (l *Listener) LocalAddr() netip.AddrPort { return l.local }

// Accept returns the connection that has waited longest, or nil.
func (l *Listener) Accept() *Conn {
	if l.ready.Len() == 0 {
		return nil
	}
	c := l.ready.Pop()
	c.record.Set(l.stack.pool.Arena(), record.Unaccepted, false)
	return c
}

// Close frees the port and resets the connections that were not accepted.
// Unfinished handshakes end at their next segment or timeout.
func (l *Listener) Close() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.stack.listeners.byAddr, l.local)
	for l.ready.Len() > 0 {
		l.ready.Pop().Abort()
	}
}

func (l *Listener) full() bool { return l.ready.Len() >= Backlog }

// inputSYN answers a client. If the SYN has just ended an earlier connection of its flow, that is old.
func (l *Listener) inputSYN(flow Flow, path ip.Path, g *segment.Segment, old *Conn) {
	if (l.halfOpen >= Backlog || l.stack.stats.HalfOpen >= maxHalfOpen) && !l.full() {
		l.sendCookie(flow, &path, g)
	} else if l.admits(flow) {
		startAfter(l.open(flow, path, g), old)
	}
}

// admits claims a flow for a new connection, or counts a drop.
func (l *Listener) admits(flow Flow) bool {
	switch s := l.stack; {
	case l.full():
		s.drops.Add(drop.BacklogFull)
	case s.conns.full():
		s.drops.Add(drop.TableFull)
	case !s.claim(flow):
		s.drops.Add(drop.Unacceptable) // a sibling got a copy of this segment at the same moment
	default:
		return true
	}
	return false
}

func (l *Listener) open(flow Flow, path ip.Path, syn *segment.Segment) *Conn {
	c := l.stack.newConn(flow, path, SynReceived)
	c.listener = l
	c.snd.Flight().SetECN(syn.AsksForECN())
	l.halfOpen++
	l.stack.stats.HalfOpen++
	c.synchronize(syn)
	return c
}

// endHandshake frees the place in the backlog of a handshake that has succeeded or failed.
func (l *Listener) endHandshake(c *Conn) {
	l.halfOpen--
	l.stack.stats.HalfOpen--
	c.listener = nil
}

// enqueue makes a connection ready for Accept.
func (l *Listener) enqueue(c *Conn) {
	l.ready.Push(c)
	if l.watcher != nil {
		l.watcher.Ready(Readable)
	}
}
