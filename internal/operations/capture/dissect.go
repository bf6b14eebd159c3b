package capture

import (
	"encoding/binary"
	"net/netip"

	"github.com/duet/duet/nic"
)

const (
	typeIPv4, typeARP, typeIPv6 = 0x0800, 0x0806, 0x86dd

	protoTCP, protoUDP                                           = 6, 17
	protoHopByHop, protoRouting, protoFragment, protoDestination = 0, 43, 44, 60

	arpLen, ipv4Len, ipv6Len, extensionUnit = 28, 20, 40, 8
)

var be = binary.BigEndian

// An outline is as much as can be made out of a frame. Unlike the stack's
// views it takes frames that are cut short or malformed: they are worth seeing.
type outline struct {
	src, dst netip.Addr
	proto    byte
	// transport starts at the TCP or UDP header, if there is one. whole says that none of it is missing.
	transport []byte
	whole     bool
}

func dissect(frame []byte) (o outline) {
	if len(frame) < nic.HeaderLen {
		return o
	}
	switch kind, b := be.Uint16(frame[12:]), frame[nic.HeaderLen:]; {
	case kind == typeARP && len(b) >= arpLen:
		o.src, o.dst = netip.AddrFrom4([4]byte(b[14:])), netip.AddrFrom4([4]byte(b[24:]))
	case kind == typeIPv4 && len(b) >= ipv4Len:
		o.src, o.dst = netip.AddrFrom4([4]byte(b[12:])), netip.AddrFrom4([4]byte(b[16:]))
		const offsetMask, moreFragments = 0x1fff, 0x2000
		if start, fragment := 4*int(b[0]&0xf), be.Uint16(b[6:]); start >= ipv4Len && fragment&offsetMask == 0 {
			o.setTransport(b[9], b, start, int(be.Uint16(b[2:])), fragment&moreFragments != 0)
		}
	case kind == typeIPv6 && len(b) >= ipv6Len:
		o.src, o.dst = netip.AddrFrom16([16]byte(b[8:])), netip.AddrFrom16([16]byte(b[24:]))
		o.skipExtensions(b)
	}
	return o
}

// skipExtensions follows the chain of RFC 8200 section 4.
func (o *outline) skipExtensions(packet []byte) {
	next, start, fragmented := packet[6], ipv6Len, false
	for start+extensionUnit <= len(packet) {
		switch header := packet[start:]; {
		case next == protoHopByHop || next == protoRouting || next == protoDestination:
			next, start = header[0], start+extensionUnit*(1+int(header[1]))
			continue
		case next == protoFragment && be.Uint16(header[2:])>>3 == 0:
			next, start, fragmented = header[0], start+extensionUnit, true
			continue
		}
		break
	}
	o.setTransport(next, packet, start, ipv6Len+int(be.Uint16(packet[4:])), fragmented)
}

func (o *outline) setTransport(proto byte, packet []byte, start, end int, fragmented bool) {
	if held := min(end, len(packet)); (proto == protoTCP || proto == protoUDP) && start < held {
		o.proto, o.transport, o.whole = proto, packet[start:held], held == end && !fragmented
	}
}
