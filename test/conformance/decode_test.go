package conformance

import (
	"bytes"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

func (p packet) put(key string, value int) { p[key] = strconv.Itoa(value) }

func (p packet) mark(key string, present bool) {
	if present {
		p[key] = "1"
	}
}

func decodeAs(layer interface {
	DecodeFromBytes([]byte, gopacket.DecodeFeedback) error
}, b []byte) {
	check(layer.DecodeFromBytes(b, gopacket.NilDecodeFeedback))
}

// A sentPacket is a packet from the subject.
type sentPacket struct {
	fields packet
	ip     []byte
	tcp    *layers.TCP // whose numbers become fields only when a step takes it
}

// decode checks a frame's lengths and checksums. An MLD report gives one sentPacket for each record.
func (r *run) decode(frame []byte) []sentPacket {
	var ethernet layers.Ethernet
	decodeAs(&ethernet, frame)
	demand(bytes.Equal(ethernet.SrcMAC, subjectMAC) && len(ethernet.Payload) <= linkMTU, "a frame has a wrong source or size: %x", frame)
	p := packet{"to": ethernet.DstMAC.String()}
	e := sentPacket{fields: p, ip: ethernet.Payload}
	if ethernet.EthernetType == layers.EthernetTypeARP {
		var arp layers.ARP
		decodeAs(&arp, e.ip)
		p["kind"] = map[uint16]string{layers.ARPRequest: "who-has", layers.ARPReply: "is-at"}[arp.Operation]
		p["sender"], p["target"] = net.IP(arp.SourceProtAddress).String(), net.IP(arp.DstProtAddress).String()
		p["mac"] = net.HardwareAddr(arp.SourceHwAddress).String()
		return []sentPacket{e}
	}
	f := ipv6
	if ethernet.EthernetType == layers.EthernetTypeIPv4 {
		f = ipv4
	}
	proto, addrs, body := pick(f, decodeIPv4, decodeIPv6)(p, e.ip)
	pseudo := slices.Concat(addrs, be.AppendUint16([]byte{0, byte(proto)}, uint16(len(body))))
	switch proto {
	case layers.IPProtocolIPv6Fragment:
		p["kind"] = "fragment"
		return []sentPacket{e}
	case layers.IPProtocolICMPv4, layers.IPProtocolIGMP:
		pseudo = nil
	}
	demand(onesSum(pseudo, body) == 0xffff, "a wrong checksum in %x", frame)
	switch proto {
	case layers.IPProtocolTCP:
		p["kind"], e.tcp = "tcp", &layers.TCP{}
		decodeAs(e.tcp, body)
	case layers.IPProtocolUDP:
		var udp layers.UDP
		decodeAs(&udp, body)
		demand(udp.Checksum != 0 && bytes.Equal(udp.Payload, streamBytes(0, len(body)-8)), "a wrong datagram: %x", frame)
		p["kind"] = "udp"
		p.put("sport", int(udp.SrcPort))
		p.put("dport", int(udp.DstPort))
		p.put("len", len(udp.Payload))
	case layers.IPProtocolIGMP:
		p["kind"] = "igmp"
	default:
		return r.decodeICMP(f, e, body)
	}
	return []sentPacket{e}
}

func decodeIPv4(p packet, b []byte) (proto layers.IPProtocol, addrs, body []byte) {
	var ip layers.IPv4
	decodeAs(&ip, b)
	demand(onesSum(ip.Contents) == 0xffff && int(ip.Length) <= len(b), "a wrong IPv4 header: %x", ip.Contents)
	p["src"], p["dst"] = ip.SrcIP.String(), ip.DstIP.String()
	p.put("ttl", int(ip.TTL))
	p.put("ecn", int(ip.TOS&3))
	p.put("size", int(ip.Length))
	p.mark("df", ip.Flags&layers.IPv4DontFragment != 0)
	p.mark("ipopts", ip.IHL > 5)
	if ip.Flags&layers.IPv4MoreFragments != 0 || ip.FragOffset != 0 {
		ip.Protocol = layers.IPProtocolIPv6Fragment
	}
	return ip.Protocol, slices.Concat(ip.SrcIP, ip.DstIP), ip.Payload
}

func decodeIPv6(p packet, b []byte) (proto layers.IPProtocol, addrs, body []byte) {
	var ip layers.IPv6
	decodeAs(&ip, b)
	size := 40 + int(ip.Length)
	demand(size <= len(b), "a wrong IPv6 length: %x", b)
	p["src"], p["dst"] = ip.SrcIP.String(), ip.DstIP.String()
	p.put("ttl", int(ip.HopLimit))
	p.put("ecn", int(ip.TrafficClass&3))
	p.put("size", size)
	proto, body = ip.NextHeader, b[40:size]
	if hop := ip.HopByHop; hop != nil {
		const routerAlert = 5
		p.mark("alert", slices.ContainsFunc(hop.Options, func(o *layers.IPv6HopByHopOption) bool { return o.OptionType == routerAlert }))
		proto, body = hop.NextHeader, body[hop.ActualLength:]
	}
	return proto, slices.Concat(ip.SrcIP, ip.DstIP), body
}

func (r *run) decodeICMP(f family, e sentPacket, b []byte) []sentPacket {
	p := e.fields
	demand(len(b) >= 8, "a short ICMP message: %x", b)
	p["kind"] = fmt.Sprintf("icmp-%d-%d", b[0], b[1])
	for name, kinds := range icmpKinds {
		if pick(f, kinds[0], kinds[1]) == int(be.Uint16(b)) {
			p["kind"] = name
		}
	}
	var options layers.ICMPv6Options
	switch p["kind"] {
	case "pong":
		demand(be.Uint32(b[4:]) == echoIdentity && bytes.Equal(b[8:], streamBytes(0, len(b)-8)), "an echo differs from its request: %x", b)
		p.put("len", len(b)-8)
	case "ns":
		var m layers.ICMPv6NeighborSolicitation
		decodeAs(&m, b[4:])
		p["target"], options = m.TargetAddress.String(), m.Options
	case "na":
		var m layers.ICMPv6NeighborAdvertisement
		decodeAs(&m, b[4:])
		p["target"], options = m.TargetAddress.String(), m.Options
		p.mark("router", m.Router())
		p.mark("solicited", m.Solicited())
		p.mark("override", m.Override())
	case "rs":
		var m layers.ICMPv6RouterSolicitation
		decodeAs(&m, b[4:])
		options = m.Options
	case "report-v1", "done-v1":
		p["group"] = net.IP(b[8:]).String()
	case "report":
		var m layers.MLDv2MulticastListenerReportMessage
		decodeAs(&m, b[4:])
		var records []sentPacket
		for _, record := range m.MulticastAddressRecords {
			fields := maps.Clone(p)
			fields["group"] = record.MulticastAddress.String()
			fields.put("record", int(record.RecordType))
			records = append(records, sentPacket{fields: fields, ip: e.ip})
		}
		return records
	default: // an error, which quotes its cause
		p.put("pointer", pick(f, int(b[4]), int(be.Uint32(b[4:]))))
		if bytes.HasPrefix(r.lastIn, b[8:]) {
			p.put("quote", len(b)-8)
		}
	}
	for _, option := range options {
		if option.Type == layers.ICMPv6OptSourceAddress || option.Type == layers.ICMPv6OptTargetAddress {
			p["mac"] = net.HardwareAddr(option.Data).String()
		}
	}
	return []sentPacket{e}
}

// describeTCP fills in a segment's fields. The subject's first SYN sets the origin of its numbers.
func (r *run) describeTCP(p packet, tcp *layers.TCP) {
	if tcp.SYN && !r.subjectStarted {
		r.subjectStart, r.subjectStarted, r.port = tcp.Seq, true, int(tcp.SrcPort)
	}
	p["flags"] = ""
	for i, set := range []bool{tcp.SYN, tcp.FIN, tcp.RST, tcp.ACK, tcp.URG, tcp.ECE, tcp.CWR} {
		if set {
			p["flags"] += "SFRAUEC"[i : i+1]
		}
	}
	ofPeer := func(n uint32) int { return int(int32(n - r.peerStart)) }
	p.put("seq", int(int32(tcp.Seq-r.subjectStart)))
	if tcp.ACK {
		p.put("ack", ofPeer(tcp.Ack))
	}
	p.put("sport", int(tcp.SrcPort))
	p.put("dport", int(tcp.DstPort))
	p.put("win", int(tcp.Window))
	p.put("len", len(tcp.Payload))
	p.mark("psh", tcp.PSH)
	demand(!tcp.NS && tcp.Contents[12]&0xf == 0, "reserved bits are set in %v", p)
	demand(bytes.Equal(tcp.Payload, streamBytes(tcp.Seq-r.subjectStart-1, len(tcp.Payload))), "wrong data in %v", p)
	for _, option := range tcp.Options {
		switch b := option.OptionData; option.OptionType {
		case layers.TCPOptionKindMSS:
			p.put("mss", int(be.Uint16(b)))
		case layers.TCPOptionKindWindowScale:
			p.put("scale", int(b[0]))
		case layers.TCPOptionKindSACKPermitted:
			p.mark("sackok", true)
		case layers.TCPOptionKindTimestamps:
			r.subjectStamp = be.Uint32(b)
			p.put("ts", int(r.subjectStamp))
			p.put("ecr", int(be.Uint32(b[4:])))
		case layers.TCPOptionKindSACK:
			var blocks []string
			for block := range slices.Chunk(b, 8) {
				blocks = append(blocks, fmt.Sprintf("%d:%d", ofPeer(be.Uint32(block)), ofPeer(be.Uint32(block[4:]))))
			}
			p["sack"] = strings.Join(blocks, ",")
		}
	}
}
