package xdp

import (
	"encoding/binary"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// A datagramSplitter cuts a UDP super-frame into the datagrams that its sender meant (udp(7), UDP_SEGMENT).
// One such frame can fill several batches.
type datagramSplitter struct {
	frame   []byte // a copy
	headers int    // their length, up to the payload
	rest    []byte // the payload that has yet to be delivered
	size    int    // of each payload but the last
}

// start reports false for a frame that is no UDP datagram.
func (s *datagramSplitter) start(frame []byte, size int) bool {
	protocol, transport := transportOf(frame)
	if protocol != wire.ProtoUDP || len(transport) <= wire.UDPLen {
		return false
	}
	s.frame, s.headers, s.size = append(s.frame[:0], frame...), len(frame)-len(transport)+wire.UDPLen, size
	s.rest = s.frame[s.headers:]
	return true
}

func (s *datagramSplitter) hasMore() bool { return len(s.rest) > 0 }

// fill builds datagrams in the spare capacity of space. Their checksums, which were left to offload, stay unfinished.
func (s *datagramSplitter) fill(batch []nic.Frame, space *[]byte) (n int) {
	for ; n < len(batch) && s.hasMore(); n++ {
		payload := s.rest[:min(s.size, len(s.rest))]
		start, end := len(*space), len(*space)+s.headers+len(payload)
		if end > cap(*space) {
			break
		}
		*space = append(append(*space, s.frame[:s.headers]...), payload...)
		frame := wire.Ethernet((*space)[start:end:end])
		if packet := frame.Payload(); frame.Type() == wire.TypeIPv4 {
			wire.IPv4(packet).SetTotalLen(len(packet))
		} else {
			wire.IPv6(packet).SetTotalLen(len(packet))
		}
		const lengthField = 4 // RFC 768
		binary.BigEndian.PutUint16(frame[s.headers-wire.UDPLen+lengthField:], uint16(wire.UDPLen+len(payload)))
		batch[n], s.rest = nic.Frame{Data: frame, Checksum: nic.ChecksumGood}, s.rest[len(payload):]
	}
	return n
}

// transportOf returns what follows the IP header of a frame that has no VLAN tag, or nil.
func transportOf(frame wire.Ethernet) (wire.Protocol, []byte) {
	if len(frame) < nic.HeaderLen+ipv4Len {
		return 0, nil
	}
	switch packet := frame.Payload(); {
	case frame.Type() == wire.TypeIPv4:
		if header := wire.IPv4(packet); header.HeaderLen() >= ipv4Len && header.HeaderLen() <= len(packet) && !header.IsFragment() {
			return header.Protocol(), packet[header.HeaderLen():]
		}
	case frame.Type() == wire.TypeIPv6 && len(packet) >= ipv6Len:
		return wire.IPv6(packet).NextHeader(), packet[ipv6Len:]
	}
	return 0, nil
}
