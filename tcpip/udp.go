package tcpip

import (
	"net/netip"
	"syscall"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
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
}

// BindUDP binds local, whose address may be unspecified and whose port may be
// zero. If remote is valid the socket is connected, and hears from no one else.
func (s *Stack) BindUDP(local, remote netip.AddrPort, receiver Receiver) (*UDPSocket, error) {
	if remote.IsValid() && !local.Addr().IsValid() {
		p, err := s.route(netip.Addr{}, remote.Addr())
		if err != nil {
			return nil, err
		}
		local = netip.AddrPortFrom(p.local, local.Port())
	}
	index, count := s.position()
	local, err := bind(s, s.udp, local, func(port uint16) bool { return int(port)%count == index })
	if err != nil {
		return nil, err
	}
	u := &UDPSocket{stack: s, local: local, remote: remote, receiver: receiver}
	s.udp[local] = u
	return u, nil
}

// LocalAddr returns the bound port, with an invalid address if it is a wildcard.
func (u *UDPSocket) LocalAddr() netip.AddrPort { return u.local }

// Close frees the port.
func (u *UDPSocket) Close() {
	if u.stack.udp[u.local] == u {
		delete(u.stack.udp, u.local)
	}
}

// Send stages one datagram, which must fit the link's MTU.
func (u *UDPSocket) Send(payload []byte, to netip.AddrPort) error {
	s, length := u.stack, wire.UDPLen+len(payload)
	if to.Port() == 0 {
		return syscall.EINVAL
	}
	if wire.IPv4Len+length > s.link.MTU {
		return syscall.EMSGSIZE
	}
	from := u.local.Addr()
	if from.IsUnspecified() {
		from = netip.Addr{}
	}
	p, err := s.route(from, to.Addr())
	if err != nil {
		return err
	}
	offload := nic.Offload{ChecksumStart: transportStart, ChecksumOffset: wire.UDPChecksumOffset}
	b, offloaded := s.stagePacket(&p, wire.ProtoUDP, length, offload, nil, false)
	if b == nil {
		return ErrWouldBlock
	}
	wire.UDP(b).Put(u.local.Port(), to.Port(), wire.PseudoSum(p.local, p.remote, wire.ProtoUDP, length))
	s.fetch(payload, b[wire.UDPLen:], nil)
	if !offloaded {
		wire.Finish(b, wire.UDPChecksumOffset)
	}
	return nil
}

func (s *Stack) inputUDP(packet *ipPacket, a *arrival) {
	datagram, ok := wire.ViewUDP(packet.payload)
	if !ok || !s.isHost(packet.src) && !s.owns(packet.src) { // RFC 1122 section 4.1.3.6
		s.drop(DropMalformed)
		return
	}
	if s.passedUDP(datagram.DstPort(), a) {
		return
	}
	if datagram.Checksum() != 0 && !a.checksumOK(packet, datagram, datagram.Checksum()) {
		s.drop(DropChecksum)
		return
	}
	from := netip.AddrPortFrom(packet.src, datagram.SrcPort())
	u := lookup(s.udp, netip.AddrPortFrom(packet.dst, datagram.DstPort()))
	if u == nil || u.remote.IsValid() && u.remote != from {
		if !s.handedBack(packet, a) {
			s.drop(DropNoSocket)
			s.sendUnreachable(packet, wire.CodePortUnreachable)
		}
		return
	}
	u.receiver.Datagram(from, datagram.Payload())
}
