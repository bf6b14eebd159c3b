package nictest

import (
	"encoding/binary"
	"net/netip"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

const (
	// minFrame is the shortest frame that no device pads.
	minFrame = 60
	// The lengths of headers without options.
	ipv4Len, ipv6Len, udpLen, tcpLen = 20, 40, 8, 20
	// udpPayload is an offset in an IPv4 frame.
	udpPayload = nic.HeaderLen + ipv4Len + udpLen
)

// transportStart is the offset of the TCP or UDP header in the fixture's frames.
func (f *fixture) transportStart() int {
	if f.near.addr.Is6() {
		return nic.HeaderLen + ipv6Len
	}
	return nic.HeaderLen + ipv4Len
}

// An end is one side of the wire.
type end struct {
	mac  nic.MAC
	addr netip.Addr
}

// A transport is a gopacket layer whose checksum covers a pseudo-header.
type transport interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

// numbered returns a payload that starts with its number and differs all along from its neighbours.
func numbered(number, size int) []byte {
	payload := make([]byte, size)
	for i := range payload {
		payload[i] = byte(number + i + i>>8)
	}
	binary.BigEndian.PutUint32(payload, uint32(number))
	return payload
}

func numberOf(frame []byte) int { return int(binary.BigEndian.Uint32(frame[udpPayload:])) }

// inbound returns a UDP frame for the link. Frames of one flow keep their order.
func (f *fixture) inbound(flow, number, size int) []byte {
	return f.udp(f.far, f.near, flow, numbered(number, size-f.transportStart()-udpLen))
}

// outbound returns a UDP frame for the wire.
func (f *fixture) outbound(flow, number, size int) []byte {
	return f.udp(f.near, f.far, flow, numbered(number, size-f.transportStart()-udpLen))
}

func (f *fixture) udp(from, to end, flow int, payload []byte) []byte {
	return f.ip(from, to, layers.IPProtocolUDP, &layers.UDP{SrcPort: layers.UDPPort(20000 + flow), DstPort: 9}, payload)
}

// tcp returns a segment for the wire.
func (f *fixture) tcp(seq uint32, payload []byte) []byte {
	header := &layers.TCP{SrcPort: 20000, DstPort: 9, Seq: seq, Ack: 1, ACK: true, Window: 1000}
	return f.ip(f.near, f.far, layers.IPProtocolTCP, header, payload)
}

func (f *fixture) ip(from, to end, protocol layers.IPProtocol, header transport, payload []byte) []byte {
	if to.addr.Is6() {
		ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: protocol, SrcIP: from.addr.AsSlice(), DstIP: to.addr.AsSlice()}
		require.NoError(f, header.SetNetworkLayerForChecksum(ip))
		ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: layers.EthernetTypeIPv6}
		return f.serialize(ethernet, ip, header, gopacket.Payload(payload))
	}
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: protocol,
		SrcIP: from.addr.AsSlice(), DstIP: to.addr.AsSlice(),
	}
	require.NoError(f, header.SetNetworkLayerForChecksum(ip))
	ethernet := &layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: layers.EthernetTypeIPv4}
	return f.serialize(ethernet, ip, header, gopacket.Payload(payload))
}

// arp returns a request or a reply, without padding.
func (f *fixture) arp(operation uint16, from, to end) []byte {
	const unpadded = nic.HeaderLen + 28
	return f.serialize(
		&layers.Ethernet{SrcMAC: from.mac[:], DstMAC: to.mac[:], EthernetType: layers.EthernetTypeARP},
		&layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
			SourceHwAddress: from.mac[:], SourceProtAddress: from.addr.AsSlice(),
			DstHwAddress: to.mac[:], DstProtAddress: to.addr.AsSlice(),
		})[:unpadded]
}

func (f *fixture) serialize(parts ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	require.NoError(f, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
	return buffer.Bytes()
}
