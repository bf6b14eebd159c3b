package tcpip

import (
	"net/netip"
	"slices"
	"syscall"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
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
	index, count := s.position()
	take := bind[UDPSocket]
	if s.isGroup(local.Addr()) {
		take = reserve
	}
	local, err := take(s, s.udp, local, func(port uint16) bool { return int(port)%count == index })
	if err != nil {
		return nil, err
	}
	u := &UDPSocket{stack: s, local: local, remote: remote, receiver: receiver}
	s.udp[local] = u
	if u.hearsBroadcasts() {
		s.networkChanged()
	}
	return u, nil
}

// DHCPPort is that of a DHCP client.
const DHCPPort = 68

// BindDHCP binds [DHCPPort], on the sibling that owns it. The socket hears
// replies to any address, and broadcasts from 0.0.0.0 while the stack has none.
func (s *Stack) BindDHCP(r Receiver) (*UDPSocket, error) {
	u, err := s.BindUDP(netip.AddrPortFrom(netip.IPv4Unspecified(), DHCPPort), netip.AddrPort{}, r)
	if err == nil {
		s.dhcp = u
		s.networkChanged()
	}
	return u, err
}

func mayBeDHCP(packet *ipPacket) bool {
	return packet.proto == wire.ProtoUDP && len(packet.payload) >= wire.UDPLen && wire.UDP(packet.payload).DstPort() == DHCPPort
}

// LocalAddr returns the address as it was given, and the bound port.
func (u *UDPSocket) LocalAddr() netip.AddrPort { return u.local }

func (u *UDPSocket) closed() bool { return u.stack.udp[u.local] != u }

func (u *UDPSocket) hearsBroadcasts() bool {
	return covers(u.local.Addr(), wire.LimitedBroadcast) || u.stack.isBroadcast(u.local.Addr())
}

// Close frees the port, and leaves the socket's groups.
func (u *UDPSocket) Close() {
	s := u.stack
	if u.closed() {
		return
	}
	delete(s.udp, u.local)
	for len(u.groups) > 0 {
		_ = u.Leave(u.groups[0]) // it is in that one
	}
	if s.dhcp == u {
		s.dhcp = nil
	}
	if s.isGroup(u.local.Addr()) {
		s.pruneBoundAddrs()
	}
	if u.hearsBroadcasts() {
		s.networkChanged()
	}
}

// Send stages one datagram, in fragments if it exceeds the path's MTU. One to a
// group or a broadcast address also reaches the stack's own sockets.
func (u *UDPSocket) Send(payload []byte, to netip.AddrPort) error {
	s, length, toGroup := u.stack, wire.UDPLen+len(payload), u.stack.isGroup(to.Addr())
	if to.Port() == 0 {
		return syscall.EINVAL
	}
	p, err := u.route(to.Addr(), toGroup)
	var b []byte
	var offloaded bool
	switch {
	case err != nil:
		return err
	case length > p.maxPayload():
		return syscall.EMSGSIZE
	case toGroup || s.outgoing.waiting() || p.ipLen()+length > s.pathMTU(&p):
		b = s.startMessage(p, wire.ProtoUDP, length, toGroup)
	default:
		offload := nic.Offload{ChecksumStart: uint16(p.transportStart()), ChecksumOffset: wire.UDPChecksumOffset}
		b, offloaded = s.stagePacket(&p, wire.ProtoUDP, length, offload, nil, false)
	}
	if b == nil {
		return ErrWouldBlock
	}
	wire.UDP(b).Put(u.local.Port(), to.Port(), wire.PseudoSum(p.local, p.remote, wire.ProtoUDP, length))
	s.fetch(payload, b[wire.UDPLen:], nil)
	if !offloaded {
		wire.Finish(b, wire.UDPChecksumOffset)
	}
	if toGroup {
		s.loopBack(&p, b)
	}
	s.sendMessage()
	return nil
}

func (u *UDPSocket) route(to netip.Addr, toGroup bool) (p path, err error) {
	s, from := u.stack, u.local.Addr()
	switch {
	case from.Is4() && !to.Is4():
		return p, syscall.EAFNOSUPPORT
	case from.Is6() && !to.Is6():
		return p, syscall.ENETUNREACH
	case from.IsUnspecified() || s.isGroup(from):
		from = netip.Addr{}
	}
	switch {
	case !toGroup:
		return s.route(from, to)
	case u == s.dhcp:
		from = s.sourceOrUnspecified(to)
	case !from.IsValid():
		from, err = s.Source(to)
	case !s.owns(from):
		err = syscall.EADDRNOTAVAIL
	}
	return path{local: from, remote: to}, err
}

// loopBack gives the stack its own copy of a datagram to a group, if there is room.
func (s *Stack) loopBack(p *path, datagram []byte) {
	if frame := s.looped.stage(p.transportStart() + len(datagram)); frame != nil {
		copy(s.putHeaders(frame, s.link.MAC, p, wire.ProtoUDP, len(datagram), false), datagram)
	}
	if p.remote.IsInterfaceLocalMulticast() {
		s.outgoing.sent = len(datagram)
	}
}

func (s *Stack) inputUDP(packet *ipPacket, a *arrival) {
	datagram, ok := wire.ViewUDP(packet.payload)
	// RFC 1122 section 4.1.3.6. A host that has no address yet can only ask everyone.
	if !ok || !s.isHost(packet.src) && !s.owns(packet.src) && (!packet.src.IsUnspecified() || !packet.toGroup) {
		s.drop(DropMalformed)
		return
	}
	if s.passedUDP(datagram.DstPort(), a) {
		return
	}
	// Only IPv4 may do without a checksum (RFC 8200 section 8.1).
	if sum := datagram.Checksum(); (sum != 0 || packet.src.Is6()) && !a.checksumOK(packet, datagram, sum) {
		s.drop(DropChecksum)
		return
	}
	from := netip.AddrPortFrom(packet.src, datagram.SrcPort())
	to := netip.AddrPortFrom(packet.dst, datagram.DstPort())
	switch u := lookup(s.udp, to); {
	case packet.toGroup:
		if !s.deliverToGroup(from, to, datagram.Payload()) && !a.looped {
			s.drop(DropNotForUs)
		}
	case u != nil && u.hearsFrom(from):
		u.receiver.Datagram(from, datagram.Payload())
	case s.handedBack(packet, a):
	case packet.src.Is4():
		s.drop(DropNoSocket)
		s.sendError(packet, wire.ICMPUnreachable, wire.CodePortUnreachable, 0)
	default:
		s.drop(DropNoSocket)
		s.sendError(packet, wire.ICMPv6Unreachable, wire.Code6PortUnreachable, 0)
	}
}

func (s *Stack) deliverToGroup(from, to netip.AddrPort, payload []byte) (heard bool) {
	for _, bound := range [...]netip.Addr{to.Addr(), unspecified(to.Addr()), {}} {
		if u := s.udp[netip.AddrPortFrom(bound, to.Port())]; u != nil && u.hearsFrom(from) && u.hears(to.Addr()) {
			u.receiver.Datagram(from, payload)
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
	return u == u.stack.dhcp || u.stack.isBroadcast(dst)
}
