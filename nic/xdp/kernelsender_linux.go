package xdp

import (
	"encoding/binary"
	"net/netip"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A kernelSender sends one queue's IP packets on raw sockets (raw(7)), so that they pass the
// OUTPUT and POSTROUTING hooks as those of any socket do. It never blocks.
type kernelSender struct {
	fd       int
	src, dst netip.Addr
	message  unix.Msghdr
	piece    unix.Iovec
	to4      unix.RawSockaddrInet4
	to6      unix.RawSockaddrInet6
	control  [16]uint64 // aligned for its headers
	segment  []byte
}

// address prepares for packets from src to dst. If they are watched, the kernel reports each as it reaches a device.
func (s *kernelSender) address(sockets rawSockets, device int, src, dst netip.Addr, watched bool) {
	s.src, s.dst, s.message = src, dst, unix.Msghdr{Iov: &s.piece, Control: (*byte)(unsafe.Pointer(&s.control))}
	s.message.SetIovlen(1)
	var index int // zero leaves the choice to the kernel's routes
	if !dst.IsGlobalUnicast() || !src.IsGlobalUnicast() {
		index = device
	}
	if dst.Is4() {
		s.fd, s.to4 = sockets[0], unix.RawSockaddrInet4{Family: unix.AF_INET, Addr: dst.As4()}
		s.message.Name, s.message.Namelen = (*byte)(unsafe.Pointer(&s.to4)), unix.SizeofSockaddrInet4
		addControl(&s.message, unix.SOL_IP, unix.IP_PKTINFO, unix.Inet4Pktinfo{Ifindex: int32(index), Spec_dst: src.As4()})
	} else {
		s.fd, s.to6 = sockets[1], unix.RawSockaddrInet6{Family: unix.AF_INET6, Addr: dst.As16(), Scope_id: uint32(index)}
		s.message.Name, s.message.Namelen = (*byte)(unsafe.Pointer(&s.to6)), unix.SizeofSockaddrInet6
		addControl(&s.message, unix.SOL_IPV6, unix.IPV6_PKTINFO, unix.Inet6Pktinfo{Ifindex: uint32(index), Addr: src.As16()})
	}
	if watched { // Documentation/networking/timestamping.rst, section 1.3.1
		addControl(&s.message, unix.SOL_SOCKET, unix.SO_TIMESTAMPING, uint32(unix.SOF_TIMESTAMPING_TX_SCHED))
	}
}

func addControl[T unix.Inet4Pktinfo | unix.Inet6Pktinfo | uint32](m *unix.Msghdr, level, kind int32, value T) {
	size := int(unsafe.Sizeof(value))
	header := (*unix.Cmsghdr)(unsafe.Add(unsafe.Pointer(m.Control), m.Controllen))
	header.Level, header.Type = level, kind
	header.SetLen(unix.CmsgLen(size))
	*(*T)(unsafe.Add(unsafe.Pointer(header), unix.CmsgLen(0))) = value
	m.SetControllen(int(m.Controllen) + unix.CmsgSpace(size))
}

// send returns EPERM if a rule has dropped the packet.
func (s *kernelSender) send(packet []byte) unix.Errno {
	s.piece.Base = &packet[0]
	s.piece.SetLen(len(packet))
	_, _, errno := unix.RawSyscall(unix.SYS_SENDMSG, uintptr(s.fd), uintptr(unsafe.Pointer(&s.message)), unix.MSG_DONTWAIT)
	return errno
}

// sendInSegments cuts up a TCP super-frame's packet, which a raw socket cannot do.
func (s *kernelSender) sendInSegments(head, tail []byte, tcpAt, segmentSize int) unix.Errno {
	const seqField, ipv4TotalLen, ipv6PayloadLen = 4, 2, 4
	be := binary.BigEndian
	payloadAt := min(tcpAt+wire.TCP(head[tcpAt:]).HeaderLen(), len(head))
	headers, first := head[:payloadAt], head[payloadAt:]
	for sent, total := 0, len(first)+len(tail); sent < total; sent += segmentSize {
		end := min(sent+segmentSize, total)
		s.segment = append(append(s.segment[:0], headers...), first[min(sent, len(first)):min(end, len(first))]...)
		s.segment = append(s.segment, tail[max(sent-len(first), 0):max(end-len(first), 0)]...)
		if s.dst.Is4() {
			be.PutUint16(s.segment[ipv4TotalLen:], uint16(len(s.segment))) // the kernel sums the header
		} else {
			be.PutUint16(s.segment[ipv6PayloadLen:], uint16(len(s.segment)-ipv6Len))
		}
		tcp := s.segment[tcpAt:]
		be.PutUint32(tcp[seqField:], wire.TCP(tcp).Seq()+uint32(sent))
		if sent > 0 {
			tcp[tcpFlags] &^= byte(wire.CWR) // RFC 3168 section 6.1.2
		}
		if end < total {
			tcp[tcpFlags] &^= byte(wire.FIN | wire.PSH)
		}
		be.PutUint16(tcp[wire.TCPChecksumOffset:], wire.PseudoSum(s.src, s.dst, wire.ProtoTCP, len(tcp)))
		wire.Finish(tcp, wire.TCPChecksumOffset)
		if errno := s.send(s.segment); errno != 0 {
			return errno
		}
	}
	return 0
}

// leftUnchanged reads the reports on watched packets, and tells whether one
// shows p leaving by the device that has this hardware address, with its own addresses, ports and next hop.
func (s *kernelSender) leftUnchanged(device nic.MAC, p *outgoing) (unchanged bool) {
	var start [nic.HeaderLen + ipv6Len + wire.TCPLen]byte
	for range 64 { // a packet that waited in the kernel leaves its report late
		n, _, errno := unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&start)), uintptr(len(start)), unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT, 0, 0)
		if errno != 0 {
			break
		}
		if frame, ok := wire.ViewEthernet(start[:min(int(n), len(start))]); ok && frame.Src() == device && frame.Dst() == p.nextHop {
			var left flowKey
			flowOfOutgoing(&left, frame.Type(), frame.Payload())
			unchanged = unchanged || left == p.key
		}
	}
	return unchanged
}

// exceededMTU reads the reports that wait, and returns the MTU from the last one about a packet that was too long (ip(7), IP_RECVERR).
func (s *kernelSender) exceededMTU() (mtu int) {
	var start [1]byte
	var control [256]byte
	for range 64 {
		_, n, _, _, err := unix.Recvmsg(s.fd, start[:], control[:], unix.MSG_ERRQUEUE|unix.MSG_DONTWAIT)
		if err != nil {
			break
		}
		messages, _ := unix.ParseSocketControlMessage(control[:n])
		for _, m := range messages {
			var report unix.SockExtendedErr
			if _, err := binary.Decode(m.Data, binary.NativeEndian, &report); err == nil && m.Header.Level != unix.SOL_SOCKET &&
				report.Origin == unix.SO_EE_ORIGIN_LOCAL && unix.Errno(report.Errno) == unix.EMSGSIZE {
				mtu = int(report.Info)
			}
		}
	}
	return mtu
}
