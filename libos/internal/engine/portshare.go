package engine

import (
	"hash/maphash"
	"net"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/tcpip"
)

// A PortShare is one of several users of a [PacketConn]'s port, as with SO_REUSEPORT.
// Each has its own receive queue and deadlines. Its errors are not wrapped.
type PortShare struct {
	socket
	port     *PacketConn
	received datagramQueue
	groups   []netip.Addr // the caller of Join, Leave and Close serialises those calls on a port's shares
}

// Share adds the first user of the port, before any kernel socket is included. Closing the last user closes the PacketConn.
func (c *PacketConn) Share(reader KernelReader) *PortShare {
	c.kernel.reader = reader
	return c.addShare()
}

// Share adds another user of the same port. The caller must not close a share meanwhile.
func (s *PortShare) Share() *PortShare { return s.port.addShare() }

func (c *PacketConn) addShare() *PortShare {
	share := &PortShare{socket: newSocket(c.loop, c.network), port: c, received: datagramQueue{limit: defaultDatagramBytes}}
	share.ends = c.ends
	c.loop.mu.Lock()
	defer c.loop.mu.Unlock()
	c.shares, share.closed, share.portLost = append(c.shares, share), c.closed, c.portLost
	return share
}

var senderSeed = maphash.MakeSeed()

// sharesFor returns the shares that get a datagram. That is all of them if it is for a group, and otherwise one, by its sender.
func (c *PacketConn) sharesFor(from netip.AddrPort, toGroup bool) []*PortShare {
	if len(c.shares) == 1 || toGroup {
		return c.shares
	}
	return c.shares[maphash.Comparable(senderSeed, from)%uint64(len(c.shares)):][:1]
}

// Send sends a datagram, or returns the kernel socket that must carry it. After a call with more, the caller must call Send or Flush.
func (s *PortShare) Send(p []byte, to netip.AddrPort, options *tcpip.SendOptions, more bool) (KernelUDP, error) {
	return s.port.sendWith(p, to, options, more)
}

// Flush transmits what Send has left on the link's queue.
func (s *PortShare) Flush() { _ = s.set(func() { s.loop.pushAt(clock()) }) }

// ReceiveFrom makes the port also receive from kernel, which it will close. It never sends there itself.
func (s *PortShare) ReceiveFrom(kernel KernelUDP) {
	s.port.AlsoClose(kernel)
	s.port.receiveFrom(kernel)
}

// SetReadBuffer is that of a [PacketConn].
func (s *PortShare) SetReadBuffer(bytes int) {
	_ = s.set(func() { s.received.limit = min(bytes, maxDatagramBytes) })
}

// NextLen returns the length of the next datagram, or zero if there is none.
func (s *PortShare) NextLen() (n int) {
	_ = s.set(func() {
		if !s.received.empty() {
			_, payload := s.received.first()
			n = len(payload)
		}
	})
	return n
}

// TakeErr returns and forgets the ICMP error that a connected socket has got, or zero.
func (s *PortShare) TakeErr() (err syscall.Errno) {
	_ = s.set(func() { err, s.port.refused = s.port.refused, 0 })
	return err
}

// KeepErr puts back such an error, which the caller has taken and cannot report.
func (s *PortShare) KeepErr(err syscall.Errno) { _ = s.set(func() { s.port.refused = err }) }

// Join makes the port a member of a multicast group, for as long as any of its shares is.
func (s *PortShare) Join(group netip.Addr) error {
	if slices.Contains(s.groups, group) {
		return syscall.EADDRINUSE
	}
	if !s.port.hasMember(group) {
		if err := s.port.Join(group); err != nil {
			return err
		}
	}
	s.groups = append(s.groups, group)
	return nil
}

// Leave undoes Join.
func (s *PortShare) Leave(group netip.Addr) error {
	i := slices.Index(s.groups, group)
	if i < 0 {
		return syscall.EADDRNOTAVAIL
	}
	s.groups = slices.Delete(s.groups, i, i+1)
	if s.port.hasMember(group) {
		return nil
	}
	return s.port.changeGroups(s.port.udp.Leave, group)
}

func (c *PacketConn) hasMember(group netip.Addr) bool {
	return slices.ContainsFunc(c.shares, func(s *PortShare) bool { return slices.Contains(s.groups, group) })
}

// Close ends the share.
func (s *PortShare) Close() error {
	for len(s.groups) > 0 {
		_ = s.Leave(s.groups[0]) // it fails only if the port is closed
	}
	var last bool
	if s.set(func() {
		s.markClosed()
		s.received = datagramQueue{}
		s.port.shares = slices.DeleteFunc(s.port.shares, func(other *PortShare) bool { return other == s })
		last = len(s.port.shares) == 0
	}) != nil {
		return net.ErrClosed
	}
	if last {
		return s.port.Close()
	}
	return nil
}
