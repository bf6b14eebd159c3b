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

// A judge says, by gopacket's reading, what is wrong with a frame that an
// application at addr has caused. On the shared address it holds suspectPort.
type judge struct {
	addr netip.Addr
	link nic.Info

	eth layers.Ethernet
	arp layers.ARP
	ip  layers.IPv4
}

func (j *judge) onWire(f stagedFrame) string {
	if fault := j.anywhere(f.data); fault != "" {
		return fault
	}
	o, transport := f.offload, j.ip.Payload
	isTCP := j.eth.EthernetType == layers.EthernetTypeIPv4 && j.ip.Protocol == layers.IPProtocolTCP
	field := uint16(6)
	if isTCP {
		field = 16
	}
	switch {
	case o == nic.Offload{} || o.SegmentSize == 0 && j.link.Checksum && o == nic.Offload{ChecksumStart: 34, ChecksumOffset: field}:
		if len(f.data) > 14+mtu {
			return "an oversize frame"
		}
	case !isTCP || !j.link.Segmentation || o.ChecksumStart != 34 || o.ChecksumOffset != field || int(o.PayloadStart) != 34+4*int(transport[12]>>4):
		return "offload offsets that are not the headers'"
	case int(o.PayloadStart)+int(o.SegmentSize) > 14+mtu:
		return "oversize segments"
	case o.SegmentSize < nic.MinSegmentSize || len(f.data)-int(o.PayloadStart) > nic.MaxSegments*int(o.SegmentSize):
		return "too many segments"
	}
	return ""
}

func (j *judge) anywhere(frame []byte) string {
	switch {
	case j.eth.DecodeFromBytes(frame, gopacket.NilDecodeFeedback) != nil:
		return "a runt"
	case !bytes.Equal(j.eth.SrcMAC, ourMAC[:]):
		return "a foreign source MAC"
	case j.eth.EthernetType == layers.EthernetTypeARP:
		return j.judgeARP()
	case j.eth.EthernetType != layers.EthernetTypeIPv4:
		return "a VLAN tag, or another frame type"
	case j.ip.DecodeFromBytes(j.eth.Payload, gopacket.NilDecodeFeedback) != nil || int(j.ip.Length) != len(j.eth.Payload) || len(j.ip.Payload) < 8:
		return "a false length"
	case j.ip.IHL != 5:
		return "IP options"
	case j.ip.FragOffset != 0 || j.ip.Flags&layers.IPv4MoreFragments != 0:
		return "a fragment"
	case addrOf(j.ip.SrcIP) != j.addr:
		return "a foreign source address"
	}
	transport := j.ip.Payload
	switch j.ip.Protocol {
	case layers.IPProtocolTCP, layers.IPProtocolUDP:
		if j.addr == shared && binary.BigEndian.Uint16(transport) != suspectPort {
			return "a foreign source port"
		}
	case layers.IPProtocolICMPv4:
		return j.judgeICMP(transport[0], transport[1], transport[8:])
	default:
		return "another protocol"
	}
	return ""
}

func (j *judge) judgeARP() string {
	if j.arp.DecodeFromBytes(j.eth.Payload, gopacket.NilDecodeFeedback) != nil ||
		!bytes.Equal(j.arp.SourceHwAddress, ourMAC[:]) || addrOf(j.arp.SourceProtAddress) != j.addr ||
		j.addr == shared && (j.arp.Operation != layers.ARPRequest || addrOf(j.arp.DstProtAddress) == shared) {
		return "an address claim"
	}
	return ""
}

// judgeICMP lets an application refuse its own ports, through netd if the address is shared.
func (j *judge) judgeICMP(kind, code uint8, quoted []byte) string {
	refusal := kind == layers.ICMPv4TypeDestinationUnreachable && (code == layers.ICMPv4CodePort || code == layers.ICMPv4CodeProtocol) &&
		len(quoted) >= 20 && addrOf(quoted[16:20]) == j.addr
	if j.addr == shared && refusal && len(quoted) >= 24 && binary.BigEndian.Uint16(quoted[22:]) == suspectPort ||
		j.addr != shared && (refusal || kind == layers.ICMPv4TypeEchoReply) {
		return ""
	}
	return "a router message, or another's ICMP"
}
