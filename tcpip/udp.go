package tcpip

import (
	"cmp"
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/ip"
)

// A Receiver is handed what arrives at a UDP socket. It must not call the stack.
type Receiver interface {
	// Datagram must copy the payload if it keeps it.
	Datagram(from netip.AddrPort, payload []byte)
	// Refused reports an ICMP error for a connected socket.
	Refused(syscall.Errno)
}

// A UDPSocket is a bound UDP port.
type UDPSocket struct {
	stack         *Stack
	local, remote netip.AddrPort
	receiver      Receiver
	enveloped     EnvelopeReceiver // receiver, if it is one
	groups        []netip.Addr
}

// BindUDP binds local as [Stack.Listen] does. Its address may also be a group
// or a broadcast address, to hear only what is sent there. If remote is valid
// the socket is connected, and hears from no one else.
func (s *Stack) BindUDP(local, remote netip.AddrPort, receiver Receiver) (*UDPSocket, error) {
	if addr := local.Addr(); remote.IsValid() && (!addr.IsValid() || addr.IsUnspecified()) {
		source, err := s.Source(remote.Addr())
		if err != nil {
			return nil, err
		}
		local = netip.AddrPortFrom(source, local.Port())
	}
	if !s.ip.Addrs.IsGroup(local.Addr()) && !bindable(&s.ip.Addrs, local.Addr()) {
		return nil, syscall.EADDRNOTAVAIL
	}
	index, count := s.siblings.Position()
	u := &UDPSocket{stack: s, remote: remote, receiver: receiver}
	u.enveloped, _ = receiver.(EnvelopeReceiver)
	local, err := s.udp.bind(u, local, func(port uint16) bool { return int(port)%count == index })
	if err != nil {
		return nil, err
	}
	u.local = local
	if u.hearsBroadcasts() {
		s.ip.NotifyChanged()
	}
	return u, nil
}

// DHCPPort is that of a DHCP client.
const DHCPPort = ip.DHCPPort

// BindDHCP binds [DHCPPort], on the sibling that owns it. The socket hears
// replies to any address, and broadcasts from 0.0.0.0 while the stack has none.
func (s *Stack) BindDHCP(r Receiver) (*UDPSocket, error) {
	u, err := s.BindUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), DHCPPort), netip.AddrPort{}, r)
	if err == nil {
		s.dhcp = u
		s.ip.NotifyChanged()
	}
	return u, err
}

// LocalAddr returns the address as it was given, and the bound port.
func (u *UDPSocket) LocalAddr() netip.AddrPort { return u.local }

func (u *UDPSocket) closed() bool { return u.stack.udp.byAddr[u.local] != u }

func (u *UDPSocket) hearsBroadcasts() bool {
	return covers(u.local.Addr(), wire.LimitedBroadcast) || u.stack.ip.Addrs.IsBroadcast(u.local.Addr())
}

// Close frees the port, and leaves the socket's groups.
func (u *UDPSocket) Close() {
	s := u.stack
	if u.closed() {
		return
	}
	delete(s.udp.byAddr, u.local)
	s.ports.rest(u.local.Port())
	for len(u.groups) > 0 {
		_ = u.Leave(u.groups[0]) // it is in that one
	}
	if s.dhcp == u {
		s.dhcp = nil
	}
	if s.ip.Addrs.IsGroup(u.local.Addr()) {
		s.udp.prune()
	}
	if u.hearsBroadcasts() {
		s.ip.NotifyChanged()
	}
}

// Join makes the socket hear a multicast group.
func (u *UDPSocket) Join(addr netip.Addr) error {
	switch {
	case u.closed():
		return syscall.EBADF
	case !addr.IsMulticast() || addr.Is4In6() || addr.Zone() != "":
		return syscall.EINVAL
	case slices.Contains(u.groups, addr):
		return syscall.EADDRINUSE
	case !u.stack.ip.Groups.Join(addr):
		return syscall.ENOBUFS
	}
	u.groups = append(u.groups, addr)
	return nil
}

// Leave undoes Join, as Close does.
func (u *UDPSocket) Leave(addr netip.Addr) error {
	i := slices.Index(u.groups, addr)
	if i < 0 {
		return syscall.EADDRNOTAVAIL
	}
	u.groups = slices.Delete(u.groups, i, i+1)
	u.stack.ip.Groups.Leave(addr)
	return nil
}

// Send stages one datagram, in fragments if it exceeds the path's MTU. One to a
// group or a broadcast address also reaches the stack's own sockets.
func (u *UDPSocket) Send(payload []byte, to netip.AddrPort) error {
	return u.SendWith(payload, to, &SendOptions{})
}

// SendWith is Send with options.
func (u *UDPSocket) SendWith(payload []byte, to netip.AddrPort, o *SendOptions) error {
	s, length, toGroup := u.stack, wire.UDPLen+len(payload), u.stack.ip.Addrs.IsGroup(to.Addr())
	if to.Port() == 0 {
		return syscall.EINVAL
	}
	p, err := u.route(o.Source, to.Addr(), toGroup)
	if err != nil {
		return err
	}
	room, err := o.room(&s.ip, &p, length, toGroup)
	if err != nil {
		return err
	}
	if s.ip.MessageWaiting() {
		s.ip.SendMessage()
	}
	s.ip.SetMarks(o.Marks)
	defer s.ip.SetMarks(Marks{})
	var b []byte
	var offloaded bool
	switch {
	case s.ip.MessageWaiting():
		return ErrWouldBlock
	case toGroup || length > room:
		b = s.ip.StartMessage(p, wire.ProtoUDP, length, toGroup)
	default:
		offload := nic.Offload{ChecksumStart: uint16(p.TransportStart()), ChecksumOffset: wire.UDPChecksumOffset, MayJoin: o.Segment}
		b, offloaded = s.ip.Stage(&p, wire.ProtoUDP, length, offload, nil, false)
	}
	if b == nil {
		return ErrWouldBlock
	}
	wire.UDP(b).Put(u.local.Port(), to.Port(), wire.PseudoSum(p.Local, p.Remote, wire.ProtoUDP, length))
	fetch(s.cache, payload, b[wire.UDPLen:], nil)
	if !offloaded {
		wire.Finish(b, wire.UDPChecksumOffset)
	}
	if toGroup {
		s.ip.LoopMessage(o.NoLoop && to.Addr().IsMulticast())
	}
	if s.ip.MessageWaiting() {
		s.ip.SendMessage()
	}
	return nil
}

func (u *UDPSocket) route(source, to netip.Addr, toGroup bool) (p ip.Path, err error) {
	s, from := u.stack, cmp.Or(source, u.local.Addr())
	switch {
	case from.Is4() && !to.Is4():
		return p, syscall.EAFNOSUPPORT
	case from.Is6() && !to.Is6():
		return p, syscall.ENETUNREACH
	case from.IsUnspecified() || s.ip.Addrs.IsGroup(from):
		from = netip.Addr{}
	}
	switch {
	case !toGroup:
		return s.ip.Route(from, to)
	case u == s.dhcp:
		from = s.ip.Addrs.SourceOrUnspecified(to)
	case !from.IsValid():
		from, err = s.Source(to)
	case !s.ip.Addrs.Owns(from):
		err = syscall.EADDRNOTAVAIL
	}
	return ip.Path{Local: from, Remote: to}, err
}

func (s *Stack) inputUDP(p *ip.Packet) {
	datagram, ok := wire.ViewUDP(p.Payload)
	// RFC 1122 section 4.1.3.6. A host that has no address yet may send from the unspecified one, but only to a group.
	if !ok || !s.ip.Addrs.IsUnicast(p.Src) && !s.ip.Addrs.Owns(p.Src) && (!p.Src.IsUnspecified() || !p.ToGroup) {
		s.drops.Add(drop.Malformed)
		return
	}
	if s.siblings.PassByPort(datagram.DstPort(), &p.Arrival) {
		return
	}
	// Only IPv4 may do without a checksum (RFC 8200 section 8.1).
	if sum := datagram.Checksum(); (sum != 0 || p.Src.Is6()) && !p.ChecksumOK(datagram, sum) {
		s.drops.Add(drop.Checksum)
		return
	}
	from := netip.AddrPortFrom(p.Src, datagram.SrcPort())
	to := netip.AddrPortFrom(p.Dst, datagram.DstPort())
	switch u := s.udp.lookup(to); {
	case p.ToGroup:
		if !deliverToGroup(&s.udp, p, from, to, datagram.Payload()) && !p.Looped {
			s.drops.Add(drop.NotForUs)
		}
	case u != nil && u.hearsFrom(from):
		u.deliver(p, from, datagram.Payload())
	case !s.ip.HandBack(p):
		s.drops.Add(drop.NoSocket)
		s.ip.RefusePort(p)
	}
}

func deliverToGroup(sockets *socketTable[UDPSocket], p *ip.Packet, from, to netip.AddrPort, payload []byte) (heard bool) {
	for _, bound := range [...]netip.Addr{to.Addr(), unspecified(to.Addr()), {}} {
		if u := sockets.byAddr[netip.AddrPortFrom(bound, to.Port())]; u != nil && u.hearsFrom(from) && u.hears(to.Addr()) {
			u.deliver(p, from, payload)
			if heard = true; bound.IsUnspecified() {
				break
			}
		}
	}
	return heard
}

func (u *UDPSocket) hearsFrom(from netip.AddrPort) bool {
	return !u.remote.IsValid() || u.remote == from
}

// hears reports whether the socket takes what is sent to an address that is not the stack's own.
func (u *UDPSocket) hears(dst netip.Addr) bool {
	if dst.IsMulticast() {
		return dst == wire.AllHosts || dst == wire.AllNodes || slices.Contains(u.groups, dst)
	}
	return u == u.stack.dhcp || u.stack.ip.Addrs.IsBroadcast(dst)
}
