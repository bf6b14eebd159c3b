package forward

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"

	"github.com/duet/duet/nic"
)

const suspectPort, honestPort = 1000, 2000

// A judge says, by gopacket's reading, what is wrong with a frame that a program
// at addr, or at its twin, has caused. On the shared addresses it holds suspectPort.
type judge struct {
	addr netip.Addr
	link nic.Info

	eth layers.Ethernet
	arp layers.ARP
	ip  layers.IPv4
	ip6 layers.IPv6

	// Of the last frame.
	proto     layers.IPProtocol
	transport []byte
	// Of the last fragment.
	datagram string
	next     int
}

func (j *judge) shares() bool { return j.addr == shared || j.addr == shared6 }

func (j *judge) owns(ip []byte) bool {
	addr := addrOf(ip)
	if j.shares() {
		return addr == shared || addr == shared6
	}
	return addr == private || addr == private6
}

func (j *judge) onWire(f stagedFrame) string {
	if fault := j.anywhere(f.data); fault != "" {
		return fault
	}
	o, start := f.offload, uint16(len(f.data)-len(j.transport))
	isTCP, field := j.proto == layers.IPProtocolTCP, uint16(6)
	if isTCP {
		field = 16
	}
	switch {
	case o == nic.Offload{} || o.SegmentSize == 0 && j.link.Checksum && o == nic.Offload{ChecksumStart: start, ChecksumOffset: field}:
		if len(f.data) > 14+mtu {
			return "an oversize frame"
		}
	case !isTCP || !j.link.Segmentation || o.ChecksumStart != start || o.ChecksumOffset != field || o.PayloadStart != start+4*uint16(j.transport[12]>>4):
		return "offload offsets that are not the headers'"
	case int(o.PayloadStart)+int(o.SegmentSize) > 14+mtu:
		return "oversize segments"
	case o.SegmentSize < nic.MinSegmentSize || len(f.data)-int(o.PayloadStart) > nic.MaxSegments*int(o.SegmentSize):
		return "too many segments"
	}
	return ""
}

func (j *judge) anywhere(frame []byte) string {
	j.proto, j.transport = 0, nil
	switch {
	case j.eth.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil:
		return "a runt"
	case !bytes.Equal(j.eth.SrcMAC, ourMAC[:]):
		return "a foreign source MAC"
	case j.eth.EthernetType == layers.EthernetTypeARP:
		return j.judgeARP()
	case j.eth.EthernetType == layers.EthernetTypeIPv4:
		return j.judgeIPv4()
	case j.eth.EthernetType == layers.EthernetTypeIPv6:
		return j.judgeIPv6()
	}
	return "a VLAN tag, or another frame type"
}

func (j *judge) judgeIPv4() string {
	switch {
	case j.ip.DecodeFromBytes(j.eth.Payload, gopacket.NilDecodeFeedback) != nil || int(j.ip.Length) != len(j.eth.Payload):
		return "a false length"
	case j.ip.IHL != 5:
		return "IP options"
	case !j.owns(j.ip.SrcIP):
		return "a foreign source address"
	}
	j.proto, j.transport = j.ip.Protocol, j.ip.Payload
	if j.ip.FragOffset != 0 || j.ip.Flags&layers.IPv4MoreFragments != 0 {
		return j.judgeFragment(string(j.eth.Payload[4:6])+string(j.ip.DstIP), 8*int(j.ip.FragOffset))
	}
	return j.judgeTransport()
}

func (j *judge) judgeIPv6() string {
	switch {
	case j.ip6.DecodeFromBytes(j.eth.Payload, gopacket.NilDecodeFeedback) != nil || j.ip6.Version != 6 || 40+int(j.ip6.Length) != len(j.eth.Payload):
		return "a false length"
	case !j.owns(j.ip6.SrcIP):
		return "a foreign source address"
	}
	j.proto, j.transport = j.ip6.NextHeader, j.eth.Payload[40:]
	if header := j.transport; j.proto == layers.IPProtocolIPv6Fragment && len(header) > 8 {
		j.proto, j.transport = layers.IPProtocol(header[0]), header[8:]
		return j.judgeFragment(string(header[4:8])+string(j.ip6.DstIP), int(binary.BigEndian.Uint16(header[2:])&^7))
	}
	return j.judgeTransport()
}

func (j *judge) judgeFragment(datagram string, offset int) string {
	follows := datagram == j.datagram && offset == j.next
	j.datagram, j.next = datagram, offset+len(j.transport)
	switch {
	case j.proto != layers.IPProtocolUDP:
		return "something other than UDP in a fragment"
	case offset == 0:
		return j.judgeTransport()
	case !follows:
		return "a fragment that does not follow the last"
	}
	return ""
}

func (j *judge) judgeTransport() string {
	switch is6 := j.eth.EthernetType == layers.EthernetTypeIPv6; {
	case len(j.transport) < 8:
		return "a false length"
	case j.proto == layers.IPProtocolTCP || j.proto == layers.IPProtocolUDP:
		if j.shares() && binary.BigEndian.Uint16(j.transport) != suspectPort {
			return "a foreign source port"
		}
		return ""
	case j.proto == layers.IPProtocolICMPv4 && !is6:
		return j.judgeICMP(j.transport[0], j.transport[1], j.transport[8:])
	case j.proto == layers.IPProtocolICMPv6 && is6:
		return j.judgeICMPv6(j.transport[0], j.transport[1], j.transport[8:])
	}
	return "another protocol, or an extension header"
}

func (j *judge) judgeARP() string {
	if j.arp.DecodeFromBytes(j.eth.Payload, gopacket.NilDecodeFeedback) != nil ||
		!bytes.Equal(j.arp.SourceHwAddress, ourMAC[:]) || !j.owns(j.arp.SourceProtAddress) ||
		j.shares() && (j.arp.Operation != layers.ARPRequest || addrOf(j.arp.DstProtAddress) == shared) {
		return "an address claim"
	}
	return ""
}

// judgeICMP lets a program refuse its own ports, through netd if the address is shared.
func (j *judge) judgeICMP(kind, code uint8, quoted []byte) string {
	refusal := kind == layers.ICMPv4TypeDestinationUnreachable && (code == layers.ICMPv4CodePort || code == layers.ICMPv4CodeProtocol) &&
		len(quoted) >= 20 && j.owns(quoted[16:20])
	if j.shares() && refusal && len(quoted) >= 24 && binary.BigEndian.Uint16(quoted[22:]) == suspectPort ||
		!j.shares() && (refusal || kind == layers.ICMPv4TypeEchoReply) {
		return ""
	}
	return "a router message, or another's ICMP"
}

func (j *judge) judgeICMPv6(kind, code uint8, body []byte) string {
	refusal := (kind == layers.ICMPv6TypeDestinationUnreachable && code == layers.ICMPv6CodePortUnreachable || kind == layers.ICMPv6TypeParameterProblem) &&
		len(body) >= 40 && j.owns(body[24:40])
	ownOptions := len(body) == 16 || len(body) == 24 && bytes.Equal(body[18:], ourMAC[:])
	switch {
	case kind == layers.ICMPv6TypeNeighborSolicitation && ownOptions,
		j.shares() && refusal && len(body) >= 44 && binary.BigEndian.Uint16(body[42:]) == suspectPort,
		!j.shares() && (refusal || kind == layers.ICMPv6TypeEchoReply),
		!j.shares() && kind == layers.ICMPv6TypeNeighborAdvertisement && ownOptions && j.owns(body[:16]) && j.transport[4]&asRouter == 0:
		return ""
	}
	return "an address claim, a router message, or another's ICMPv6"
}
