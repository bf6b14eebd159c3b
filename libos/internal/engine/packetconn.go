package engine

import (
	"errors"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/duet/duet/tcpip"
)

// A PacketConn is a UDP socket that behaves as *net.UDPConn does.
type PacketConn struct {
	socket
	udp      *tcpip.UDPSocket // nil if all its datagrams pass through a kernel socket
	peer     netip.AddrPort
	claimed  bool // its port is held with the network server
	received datagramQueue
	refused  syscall.Errno
	sentAt   tcpip.Instant // zero if it has sent nothing
	kernel   kernelUDPSockets
	shares   []*PortShare // if there are any, they get the datagrams
}

func newPacketConn(l *Loop, network string) *PacketConn {
	c := &PacketConn{received: datagramQueue{limit: defaultDatagramBytes}}
	c.init(l, network)
	return c
}

// BindUDP binds local and, if peer is valid, connects to it. The caller
// wraps its error in a net.OpError.
func (e *Engine) BindUDP(network string, local, peer netip.AddrPort) (*PacketConn, error) {
	l, call := e.pickLoop(), "bind"
	if local.Port() != 0 {
		l = e.loopOfUDP(local.Port())
	}
	c := newPacketConn(l, network)
	c.peer = peer
	if peer.IsValid() {
		c.remote, call = net.UDPAddrFromAddrPort(e.zoned(peer)), "connect"
	}
	err := e.ports.take(e.closing, local.Port(), func() (err error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		c.udp, err = l.stack.BindUDP(unzoned(local), unzoned(peer), (*packetReceiver)(c))
		return err
	})
	if err == nil && local.Port() != 0 {
		if err = e.ports.claim("udp", local.Port()); err != nil {
			_ = c.Close()
		}
		c.claimed = err == nil
	}
	if err != nil {
		return nil, asSyscall(call, err)
	}
	c.local = net.UDPAddrFromAddrPort(e.boundAddr(c.udp.LocalAddr()))
	return c, e.track(c)
}

// ListenUDP is BindUDP without a peer.
func (e *Engine) ListenUDP(network string, local netip.AddrPort) (*PacketConn, error) {
	c, err := e.BindUDP(network, local, netip.AddrPort{})
	_ = e.syncNetwork() // the link must pass the very next broadcast; a failure is logged
	return c, err
}

// loopOfUDP returns the loop whose stack owns a port.
func (e *Engine) loopOfUDP(port uint16) *Loop { return e.loops[int(port)%len(e.loops)] }

// Join makes the socket a member of a multicast group. The caller wraps its error in a net.OpError.
func (c *PacketConn) Join(group netip.Addr) error { return c.changeGroups(c.udp.Join, group) }

func (c *PacketConn) changeGroups(change func(netip.Addr) error, group netip.Addr) (err error) {
	if closed := c.set(func() {
		now := clock()
		c.loop.stack.SetTime(now)
		err = change(group)
		c.loop.pushAt(now)
	}); closed != nil {
		return net.ErrClosed
	}
	if err != nil {
		return asSyscall("setsockopt", err)
	}
	return c.loop.engine.syncNetwork()
}

// AdoptUDP returns a socket of e whose datagrams all pass through kernel.
func (e *Engine) AdoptUDP(kernel *net.UDPConn) (*PacketConn, error) {
	c := newPacketConn(e.pickLoop(), "udp")
	c.local, c.remote = kernel.LocalAddr(), kernel.RemoteAddr()
	if peer, ok := c.remote.(*net.UDPAddr); ok {
		c.peer = peer.AddrPort()
	}
	c.Include(kernel)
	return c, e.track(c)
}

type packetReceiver PacketConn

func (r *packetReceiver) Datagram(from netip.AddrPort, payload []byte) {
	r.Enveloped(from, tcpip.Envelope{}, payload)
}

func (r *packetReceiver) Enveloped(from netip.AddrPort, envelope tcpip.Envelope, payload []byte) {
	r.deliver(r.loop.engine.zoned(from), envelope, payload)
}

func (r *packetReceiver) deliver(from netip.AddrPort, envelope tcpip.Envelope, payload []byte) {
	if len(r.shares) == 0 {
		r.enqueue(&r.received, from, envelope, payload)
		return
	}
	for _, share := range (*PacketConn)(r).sharesFor(from, envelope.ToGroup) {
		share.enqueue(&share.received, from, envelope, payload)
	}
}

// exchangeMemory is how long after it has sent a UDP socket counts as one that answers.
const exchangeMemory = 100 * time.Millisecond

// noteTaken records that a datagram has been read from the port, through reader.
func (c *PacketConn) noteTaken(reader *socket) {
	reader.owesAnswer = c.sentAt != 0 && since(c.loop.received, c.sentAt) < exchangeMemory
}

func (c *PacketConn) noteSent(now tcpip.Instant) {
	c.sentAt, c.owesAnswer = now, false
	for _, share := range c.shares {
		share.owesAnswer = false
	}
}

func (s *socket) enqueue(queue *datagramQueue, from netip.AddrPort, envelope tcpip.Envelope, payload []byte) {
	if !queue.put(from, envelope, payload) {
		s.loop.countDrop(dropSocketFull)
	}
	s.arrived()
	s.wake(&s.readers)
}

func (r *packetReceiver) Refused(err syscall.Errno) {
	r.refused = err
	r.wake(&r.readers)
	for _, share := range r.shares {
		share.wake(&share.readers)
	}
}

func (c *PacketConn) takeRefusal() error {
	err := c.refused
	c.refused = 0
	return err
}

// ReadFromUDPAddrPort is that of net.UDPConn.
func (c *PacketConn) ReadFromUDPAddrPort(p []byte) (int, netip.AddrPort, error) {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	for {
		err := c.usable(&c.readers)
		if errors.Is(err, errPortLost) && !c.received.empty() {
			err = nil // what came before the loss is read first
		}
		if err == nil && c.refused != 0 {
			err = c.takeRefusal()
		}
		if err != nil {
			return 0, netip.AddrPort{}, c.fail("read", err)
		}
		if !c.received.empty() {
			n, from := c.received.take(p)
			c.noteTaken(&c.socket)
			return n, from, nil
		}
		c.await(&c.readers)
	}
}

// TryRead is ReadFromUDPAddrPort for a subscribed task. It does not wait: with
// nothing to read, from is not valid.
func (c *PacketConn) TryRead(p []byte) (n int, from netip.AddrPort, err error) {
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	if c.closed {
		return 0, from, net.ErrClosed
	}
	c.events.queued = false
	if !c.received.empty() {
		n, from = c.received.take(p)
	} else if c.portLost {
		return 0, from, errPortLost
	}
	return n, from, nil
}

// ReadFromUDP is that of net.UDPConn.
func (c *PacketConn) ReadFromUDP(p []byte) (int, *net.UDPAddr, error) {
	n, from, err := c.ReadFromUDPAddrPort(p)
	if err != nil {
		return 0, nil, err
	}
	return n, net.UDPAddrFromAddrPort(from), nil
}

// ReadFrom implements net.PacketConn.
func (c *PacketConn) ReadFrom(p []byte) (int, net.Addr, error) {
	n, from, err := c.ReadFromUDP(p)
	if err != nil {
		return 0, nil, err
	}
	return n, from, nil
}

// Read implements net.Conn.
func (c *PacketConn) Read(p []byte) (int, error) {
	n, _, err := c.ReadFromUDPAddrPort(p)
	return n, err
}

// Write implements net.Conn.
func (c *PacketConn) Write(p []byte) (int, error) {
	if !c.peer.IsValid() {
		return 0, c.fail("write", syscall.EDESTADDRREQ)
	}
	return c.send(p, c.peer)
}

// WriteTo implements net.PacketConn.
func (c *PacketConn) WriteTo(p []byte, addr net.Addr) (int, error) {
	to, ok := addr.(*net.UDPAddr)
	if !ok {
		return 0, c.fail("write", syscall.EINVAL)
	}
	return c.WriteToUDP(p, to)
}

// WriteToUDP is that of net.UDPConn.
func (c *PacketConn) WriteToUDP(p []byte, to *net.UDPAddr) (int, error) {
	return c.WriteToUDPAddrPort(p, to.AddrPort())
}

// WriteToUDPAddrPort is that of net.UDPConn.
func (c *PacketConn) WriteToUDPAddrPort(p []byte, to netip.AddrPort) (int, error) {
	if c.peer.IsValid() {
		return 0, c.fail("write", net.ErrWriteToConnected)
	}
	addr := to.Addr().Unmap()
	if !addr.IsValid() || addr.IsUnspecified() { // this host, as for package net
		if addr = netip.AddrFrom4([4]byte{127, 0, 0, 1}); c.network == "udp6" {
			addr = netip.IPv6Loopback()
		}
	}
	return c.send(p, netip.AddrPortFrom(addr, to.Port()))
}

func (c *PacketConn) send(p []byte, to netip.AddrPort) (int, error) {
	switch kernel, err := c.sendWith(p, to, &tcpip.SendOptions{}, false); {
	case kernel != nil && c.peer.IsValid():
		return kernel.Write(p)
	case kernel != nil:
		return kernel.WriteToUDPAddrPort(p, to)
	case err != nil:
		return 0, &net.OpError{Op: "write", Net: c.network, Source: c.local, Addr: net.UDPAddrFromAddrPort(to), Err: asSyscall("sendto", err)}
	}
	return len(p), nil
}

// sendWith sends the datagram, or returns the kernel socket that must carry it.
// With more, the datagram may stay on the link's queue until the next one is sent.
func (c *PacketConn) sendWith(p []byte, to netip.AddrPort, options *tcpip.SendOptions, more bool) (KernelUDP, error) {
	for attempt := 0; ; attempt++ {
		switch kernel, err := c.trySend(p, to, options, more); {
		case err == nil:
			return kernel, nil
		case errors.Is(err, errNoLoopbackSocket):
			return c.openLoopbackClient(to.Addr())
		case !errors.Is(err, tcpip.ErrWouldBlock):
			return nil, err
		case attempt == maxSendAttempts:
			c.loop.countDrop(dropLinkFull)
			return nil, nil // lost, as when a kernel's queue overflows
		case attempt > 0:
			time.Sleep(linkRetry)
		}
	}
}

// maxSendAttempts bounds the wait for a full link. The caller may be a task, which holds up the loop meanwhile.
const maxSendAttempts = 20

// trySend stages the datagram, or returns the kernel socket that must carry it.
func (c *PacketConn) trySend(p []byte, to netip.AddrPort, options *tcpip.SendOptions, more bool) (KernelUDP, error) {
	l := c.loop
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := c.usable(&c.writers); err != nil {
		return nil, err
	}
	if c.refused != 0 {
		return nil, c.takeRefusal()
	}
	if c.udp == nil {
		return c.kernel.included[0], nil
	}
	if reaches := l.engine.config.Reaches; reaches != nil && len(c.kernel.included) > 0 && !reaches(to.Addr()) {
		return c.kernel.included[0], nil
	}
	if to.Addr().IsLoopback() && c.hasFamilyOf(to.Addr()) {
		return c.kernel.toLoopback(to.Addr())
	}
	now := clock()
	c.noteSent(now)
	l.stack.SetTime(now)
	err := c.udp.SendWith(p, unzoned(to), options)
	if err != nil {
		l.flushNow(now)
	} else if !more {
		l.pushAt(now)
	}
	return nil, err
}

// SetReadBuffer bounds the datagrams that wait to be read, at up to 64 MiB.
func (c *PacketConn) SetReadBuffer(bytes int) error {
	return c.set(func() { c.received.limit = min(bytes, maxDatagramBytes) })
}

// SetWriteBuffer changes nothing: datagrams go straight to the link.
func (c *PacketConn) SetWriteBuffer(int) error { return c.set(func() {}) }

// Close implements net.PacketConn.
func (c *PacketConn) Close() error {
	if c.set(func() {
		c.markClosed()
		c.received = datagramQueue{}
		for _, share := range c.shares {
			share.markClosed()
		}
		if c.udp != nil {
			c.loop.stack.SetTime(clock())
			c.udp.Close()
			c.loop.push() // sends the report that it has left its groups
		}
	}) != nil {
		return c.fail("close", net.ErrClosed)
	}
	c.kernel.close()
	if c.claimed {
		c.loop.engine.ports.closed("udp", c.udp.LocalAddr().Port())
	}
	c.loop.engine.forget(c)
	return nil
}
