package tcpip

import (
	"net/netip"

	"github.com/duet/duet/internal/system/fifo"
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
	cookies  *cookieJar
}

// Listen binds local, whose port may be zero. An invalid address stands for all
// of both families, 0.0.0.0 for all of IPv4, and :: for all of IPv6.
func (s *Stack) Listen(local netip.AddrPort, w Watcher) (*Listener, error) {
	local, err := bind(s, s.listeners, local, func(uint16) bool { return true })
	if err != nil {
		return nil, err
	}
	l := &Listener{stack: s, local: local, watcher: w, cookies: new(cookieJar)}
	s.listeners[local] = l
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
	c.setResetCause(unaccepted, false)
	return c
}

// Close frees the port and resets the connections that were not accepted.
// Unfinished handshakes end when they are next heard of.
func (l *Listener) Close() {
	if l.closed {
		return
	}
	l.closed = true
	delete(l.stack.listeners, l.local)
	for l.ready.Len() > 0 {
		l.ready.Pop().Abort()
	}
}

func (l *Listener) full() bool { return l.ready.Len() >= Backlog }

func (l *Listener) inputSYN(flow Flow, p path, g *segment, predecessor *Conn) {
	if (l.halfOpen >= Backlog || l.stack.overload.halfOpen >= maxHalfOpen) && !l.full() {
		l.sendCookie(flow, &p, g)
	} else if l.admits(flow) {
		l.open(flow, p, g).succeed(predecessor)
	}
}

// admits claims a flow for a new connection, or counts a drop.
func (l *Listener) admits(flow Flow) bool {
	switch s := l.stack; {
	case l.full():
		s.drop(DropBacklogFull)
	case len(s.conns) >= maxConns:
		s.drop(DropTableFull)
	case !s.claim(flow):
		s.drop(DropUnacceptable) // a sibling got a copy of this segment at the same moment
	default:
		return true
	}
	return false
}

func (l *Listener) open(flow Flow, p path, syn *segment) *Conn {
	c := l.stack.newConn(flow, p, SynReceived)
	c.listener, c.ecn.enabled = l, syn.asksForECN()
	l.halfOpen++
	l.stack.overload.halfOpen++
	c.synchronize(syn)
	return c
}

// leaveListener frees the backlog slot of a handshake that has ended.
func (c *Conn) leaveListener() *Listener {
	l := c.listener
	if l != nil {
		l.halfOpen--
		l.stack.overload.halfOpen--
		c.listener = nil
	}
	return l
}

func (l *Listener) admit(c *Conn) {
	l.ready.Push(c)
	if l.watcher != nil {
		l.watcher.Ready(Readable)
	}
}
