package xdp

import (
	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// maxRefusals bounds a refusalQueue. A stack that misses an error sends its segment again.
const maxRefusals = 256

// A refusalQueue holds ICMP errors for a queue's next Receive. They stand for the errors with
// which the kernel has refused to send packets, so no firewall rule applies to them.
type refusalQueue []nic.Frame

// add queues the error that a router would send about p, if there is one for errno. The MTU is zero but for EMSGSIZE.
func (r *refusalQueue) add(device nic.MAC, p *outgoing, errno unix.Errno, mtu int) {
	const codeProhibited = 13 // RFC 1812 section 5.2.7.1
	kind, code, kind6, code6 := wire.ICMPUnreachable, uint8(wire.CodeNetUnreachable), wire.ICMPv6Unreachable, uint8(wire.Code6NoRoute)
	switch {
	case len(*r) == maxRefusals:
		return
	case errno == unix.ENETUNREACH, errno == unix.EHOSTUNREACH, errno == unix.EINVAL: // the last is for a blackhole route
	case errno == unix.EACCES:
		code, code6 = codeProhibited, wire.Code6Prohibited
	case errno == unix.EMSGSIZE && mtu != 0:
		code, kind6, code6 = wire.CodeFragmentationNeeded, wire.ICMPv6TooBig, 0
	default:
		return
	}
	const quotedTransport = 16 // the ports and the sequence number, also behind a fragment header
	src, dst := p.key.remote(), p.key.local()
	quote := p.head[:min(len(p.head)-len(p.transport)+quotedTransport, len(p.head))]
	var frame wire.Ethernet
	if dst.Is4() {
		frame = make([]byte, nic.HeaderLen+ipv4Len+wire.ICMPLen+len(quote))
		frame.Put(device, nic.MAC{}, wire.TypeIPv4)
		packet := frame.Payload()
		wire.IPv4(packet).Put(src, dst, wire.ProtoICMP, len(packet))
		wire.ICMP(packet[ipv4Len:]).Put(kind, code, uint32(mtu), quote)
	} else {
		frame = make([]byte, nic.HeaderLen+ipv6Len+wire.ICMPLen+len(quote))
		frame.Put(device, nic.MAC{}, wire.TypeIPv6)
		packet := frame.Payload()
		wire.IPv6(packet).Put(src, dst, wire.ProtoICMPv6, len(packet))
		wire.ICMP(packet[ipv6Len:]).Put(kind6, code6, uint32(mtu), quote)
		wire.ICMP(packet[ipv6Len:]).SetChecksum6(src, dst)
	}
	*r = append(*r, nic.Frame{Data: frame, Checksum: nic.ChecksumGood})
}

func (q *queue) hasRefusals() bool { return q.outbound != nil && len(q.outbound.refusals) > 0 }

func (r *refusalQueue) receive(batch []nic.Frame) int {
	n := copy(batch, *r)
	*r = (*r)[n:]
	return n
}
