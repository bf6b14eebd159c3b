package wire

import (
	"iter"
	"net/netip"
	"slices"

	"github.com/duet/duet/nic"
)

// maxRecords is how many records fit the smallest packet of either family.
const maxRecords = 60

// AppendARPFrame adds to b a whole frame that carries m.
func AppendARPFrame(b []byte, to, from nic.MAC, m ARP) Ethernet {
	start := len(b)
	b = append(b, make([]byte, nic.HeaderLen+ARPLen)...)
	frame := Ethernet(b[start:])
	frame.Put(to, from, TypeARP)
	m.Put(frame.Payload())
	return b
}

// AppendNDFrame adds to b a whole frame that carries m, with its hop limit and checksum.
func AppendNDFrame(b []byte, to, from nic.MAC, src, dst netip.Addr, m ND) Ethernet {
	start := len(b)
	b = m.Append(append(b, make([]byte, nic.HeaderLen+IPv6Len)...))
	frame := Ethernet(b[start:])
	frame.Put(to, from, TypeIPv6)
	packet := IPv6(frame.Payload())
	packet.Put(src, dst, ProtoICMPv6, len(packet))
	packet.SetHopLimit(NDHopLimit)
	ICMP(packet.Payload()).SetChecksum6(src, dst)
	return b
}

// ReportFrames yields the IGMP or MLD frames that report records, which must be of the family of src.
func ReportFrames(d Dialect, from nic.MAC, src netip.Addr, records []Record) iter.Seq[Ethernet] {
	perFrame, family := 1, TypeIPv6
	if d == Records {
		perFrame = maxRecords
	}
	if src.Is4() {
		family = TypeIPv4
	}
	return func(yield func(Ethernet) bool) {
		for some := range slices.Chunk(records, perFrame) {
			packet, dst := ReportPacket(d, src, some)
			frame := append(make(Ethernet, nic.HeaderLen, nic.HeaderLen+len(packet)), packet...)
			frame.Put(GroupMAC(dst), from, family)
			if !yield(frame) {
				return
			}
		}
	}
}
