package conformance

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
)

var be = binary.BigEndian

// value returns a field with its names replaced, or else the fallback.
func (r *run) value(p packet, key, fallback string) string {
	return r.resolve(cmp.Or(p[key], fallback))
}

func (r *run) number(p packet, key string, fallback int) int {
	return must(strconv.Atoi(r.value(p, key, strconv.Itoa(fallback))))
}

func (r *run) address(p packet, key, fallback string) netip.Addr {
	return must(netip.ParseAddr(r.value(p, key, fallback)))
}

func (r *run) mac(p packet, key, fallback string) net.HardwareAddr {
	return must(net.ParseMAC(r.value(p, key, fallback)))
}

func serialize(all ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	check(gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, all...))
	return buffer.Bytes()
}

func pair(text string) (first, second int) {
	a, b, _ := strings.Cut(text, ":")
	return must(strconv.Atoi(a)), must(strconv.Atoi(b))
}

// encode builds the frame of an "in" step.
func (r *run) encode(p packet) []byte {
	if p["kind"] == "who-has" || p["kind"] == "is-at" {
		return r.encodeARP(p)
	}
	from, to, ttl := "peer", "subject", 64
	switch p["kind"] {
	case "ns":
		to, ttl = solicitedNode(r.address(p, "target", "subject")).String(), 255
	case "na", "redirect":
		ttl = 255
	case "ra":
		from, to, ttl = "router", "everyone", 255
	case "query":
		from, to, ttl = "router", cmp.Or(p["group"], "everyone"), 1
	}
	src, dst := r.address(p, "src", from), r.address(p, "dst", to)
	pseudo := pick[gopacket.NetworkLayer](r.family,
		&layers.IPv4{SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}, &layers.IPv6{SrcIP: src.AsSlice(), DstIP: dst.AsSlice()})
	proto, body := r.encodeTransport(p, pseudo)
	header := ipHeader{src: src, dst: dst, proto: proto, ttl: uint8(r.number(p, "ttl", ttl)), ecn: uint8(r.number(p, "ecn", 0))}
	if p["frag"] != "" {
		start, end := pair(p["frag"])
		header.fragment, header.offset, header.more, body = true, uint16(start), end < len(body), body[start:end]
	}
	r.lastIn = pick(r.family, r.encodeIPv4, r.encodeIPv6)(p, header, body)
	source := peerMAC
	if src == r.family.addr("router") || src == r.family.addr("far") {
		source = routerMAC
	}
	frame := serialize(&layers.Ethernet{
		SrcMAC: source, DstMAC: r.mac(p, "to", macFor(dst).String()),
		EthernetType: pick(r.family, layers.EthernetTypeIPv4, layers.EthernetTypeIPv6),
	}, gopacket.Payload(r.lastIn))
	return append(frame[:len(frame)-r.number(p, "cut", 0)], bytes.Repeat([]byte{0xee}, r.number(p, "pad", 0))...)
}

func (r *run) encodeARP(p packet) []byte {
	operation, to, mac := layers.ARPRequest, "broadcast", r.mac(p, "mac", "peer-mac")
	wanted := make(net.HardwareAddr, len(subjectMAC))
	if p["kind"] == "is-at" {
		operation, to, wanted = layers.ARPReply, "subject-mac", subjectMAC
	}
	frame := serialize(&layers.Ethernet{SrcMAC: mac, DstMAC: r.mac(p, "to", to), EthernetType: layers.EthernetTypeARP}, &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: uint16(operation),
		SourceHwAddress: mac, SourceProtAddress: r.address(p, "sender", "peer").AsSlice(),
		DstHwAddress: wanted, DstProtAddress: r.address(p, "target", names["subject"][0]).AsSlice(),
	})
	poke(frame[14:], p["poke"])
	return frame
}

// poke overwrites bytes as "OFFSET:HEX" says.
func poke(b []byte, what string) {
	if offset, digits, ok := strings.Cut(what, ":"); ok {
		copy(b[must(strconv.Atoi(offset)):], must(hex.DecodeString(digits)))
	}
}

type ipHeader struct {
	src, dst       netip.Addr
	proto          layers.IPProtocol
	ttl, ecn       uint8
	fragment, more bool
	offset         uint16
}

func (r *run) encodeIPv4(p packet, h ipHeader, body []byte) []byte {
	options := must(hex.DecodeString(p["ipopts"]))
	ip := &layers.IPv4{
		Version: uint8(r.number(p, "version", 4)), TOS: h.ecn, TTL: h.ttl, Protocol: h.proto, Id: uint16(r.number(p, "id", 1)),
		SrcIP: h.src.AsSlice(), DstIP: h.dst.AsSlice(), FragOffset: h.offset / 8,
		Options: slices.Repeat([]layers.IPv4Option{{OptionType: 1}}, len(options)),
	}
	if h.more {
		ip.Flags = layers.IPv4MoreFragments
	}
	// gopacket writes no malformed options, so they replace its padding.
	b := serialize(ip, gopacket.Payload(body))
	copy(b[20:], options)
	be.PutUint16(b[10:], 0)
	be.PutUint16(b[10:], ^onesSum(b[:20+len(options)]))
	if p["ipsum"] == "bad" {
		b[10] ^= 0x40
	}
	return b
}

// encodeIPv6 takes extension headers as "TYPE:HEX,...", without their first two bytes.
func (r *run) encodeIPv6(p packet, h ipHeader, body []byte) []byte {
	if h.fragment {
		place := h.offset
		if h.more {
			place |= 1
		}
		header := be.AppendUint32(be.AppendUint16([]byte{byte(h.proto), 0}, place), uint32(r.number(p, "id", 1)))
		h.proto, body = layers.IPProtocolIPv6Fragment, append(header, body...)
	}
	extensions := p["ext"]
	if p["kind"] == "query" && p["alert"] != "0" {
		extensions = "0:050200000100"
	}
	for _, extension := range slices.Backward(strings.Split(extensions, ",")) {
		if kind, digits, ok := strings.Cut(extension, ":"); ok {
			content := must(hex.DecodeString(digits))
			body = slices.Concat([]byte{byte(h.proto), byte(len(content) / 8)}, content, body)
			h.proto = layers.IPProtocol(must(strconv.Atoi(kind)))
		}
	}
	return serialize(&layers.IPv6{
		Version: uint8(r.number(p, "version", 6)), TrafficClass: h.ecn, HopLimit: h.ttl, NextHeader: h.proto,
		SrcIP: h.src.AsSlice(), DstIP: h.dst.AsSlice(),
	}, gopacket.Payload(body))
}

func (r *run) encodeTransport(p packet, pseudo gopacket.NetworkLayer) (proto layers.IPProtocol, b []byte) {
	data, sumAt := gopacket.Payload(streamBytes(0, r.number(p, "len", 0))), 2
	switch p["kind"] {
	case "raw":
		return layers.IPProtocol(r.number(p, "proto", 253)), data
	case "tcp":
		tcp := r.encodeTCP(p)
		check(tcp.SetNetworkLayerForChecksum(pseudo))
		first := tcp.Seq
		if tcp.SYN {
			first++
		}
		proto, sumAt, b = layers.IPProtocolTCP, 16, serialize(tcp, gopacket.Payload(streamBytes(first, len(data))))
	case "udp":
		udp := &layers.UDP{SrcPort: layers.UDPPort(r.number(p, "sport", peerPort)), DstPort: layers.UDPPort(r.number(p, "dport", subjectPort))}
		check(udp.SetNetworkLayerForChecksum(pseudo))
		proto, sumAt, b = layers.IPProtocolUDP, 6, serialize(udp, data)
	default:
		proto, b = pick(r.family, layers.IPProtocolICMPv4, layers.IPProtocolICMPv6), r.encodeICMP(p, pseudo, data)
	}
	// The checksum follows a poke (RFC 1624), so that the poke is the only fault.
	if before := onesSum(b); p["poke"] != "" {
		poke(b, p["poke"])
		be.PutUint16(b[sumAt:], onesSum(b[sumAt:sumAt+2], be.AppendUint16(nil, before), be.AppendUint16(nil, ^onesSum(b))))
	}
	switch p["sum"] {
	case "bad":
		b[sumAt] ^= 0x40
	case "none":
		be.PutUint16(b[sumAt:], 0)
	}
	return proto, b
}

func (r *run) encodeTCP(p packet) *layers.TCP {
	has := func(flag string) bool { return strings.Contains(p["flags"], flag) }
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(r.number(p, "sport", peerPort)), DstPort: layers.TCPPort(r.number(p, "dport", r.port)),
		Seq: r.peerStart + uint32(r.number(p, "seq", 0)), Window: uint16(r.number(p, "win", 65535)), Urgent: uint16(r.number(p, "urgent", 0)),
		SYN: has("S"), FIN: has("F"), RST: has("R"), ACK: has("A"), URG: has("U"), ECE: has("E"), CWR: has("C"), PSH: p["psh"] != "",
	}
	if tcp.ACK {
		tcp.Ack = r.subjectStart + uint32(r.number(p, "ack", 1))
	}
	// Each option is padded to a word, which leaves Padding free for raw ones.
	add := func(key string, kind layers.TCPOptionKind, data []byte) {
		if p[key] != "" {
			tcp.Options = append(tcp.Options, slices.Repeat([]layers.TCPOption{{OptionType: layers.TCPOptionKindNop}}, -(len(data)+2)&3)...)
			tcp.Options = append(tcp.Options, layers.TCPOption{OptionType: kind, OptionData: data})
		}
	}
	var blocks []byte
	for block := range strings.FieldsFuncSeq(p["sack"], func(c rune) bool { return c == ',' }) {
		from, to := pair(block)
		blocks = be.AppendUint32(be.AppendUint32(blocks, r.subjectStart+uint32(from)), r.subjectStart+uint32(to))
	}
	add("mss", layers.TCPOptionKindMSS, be.AppendUint16(nil, uint16(r.number(p, "mss", 0))))
	add("scale", layers.TCPOptionKindWindowScale, []byte{byte(r.number(p, "scale", 0))})
	add("sackok", layers.TCPOptionKindSACKPermitted, nil)
	add("ts", layers.TCPOptionKindTimestamps, be.AppendUint32(be.AppendUint32(nil, uint32(r.number(p, "ts", 0))), uint32(r.number(p, "ecr", int(r.subjectStamp)))))
	add("sack", layers.TCPOptionKindSACK, blocks)
	tcp.Padding = must(hex.DecodeString(p["opts"]))
	return tcp
}

const echoIdentity = 0x12340007 // the identifier and sequence number of every ping

func (r *run) encodeICMP(p packet, pseudo gopacket.NetworkLayer, data []byte) []byte {
	kind := pick(r.family, icmpKinds[p["kind"]][0], icmpKinds[p["kind"]][1]) | r.number(p, "code", 0)
	var body []byte // all that follows the checksum
	switch p["kind"] {
	case "ping", "pong", "unassigned":
		body = append(be.AppendUint32(nil, echoIdentity), data...)
	case "ns", "na", "ra", "redirect", "query":
		body = r.encodeDiscovery(p)
	default:
		body = append(be.AppendUint32(nil, uint32(r.number(p, "mtu", 0))), r.quote(p)...)
	}
	if r.family == ipv4 {
		return serialize(&layers.ICMPv4{TypeCode: layers.ICMPv4TypeCode(kind), Id: be.Uint16(body), Seq: be.Uint16(body[2:])}, gopacket.Payload(body[4:]))
	}
	icmp := &layers.ICMPv6{TypeCode: layers.ICMPv6TypeCode(kind)}
	check(icmp.SetNetworkLayerForChecksum(pseudo))
	return serialize(icmp, gopacket.Payload(body))
}

// quote returns the start of the subject's last packet, with quote= as its sequence number.
func (r *run) quote(p packet) []byte {
	b := slices.Clone(r.lastOut[:min(len(r.lastOut), 128)])
	if p["quote"] != "" {
		be.PutUint32(b[pick(r.family, 20, 40)+4:], r.subjectStart+uint32(r.number(p, "quote", 0)))
	}
	return b
}

func (r *run) encodeDiscovery(p packet) []byte {
	var options layers.ICMPv6Options
	linkAddress := func(kind layers.ICMPv6Opt, fallback string) {
		if p["mac"] != "-" {
			options = append(options, layers.ICMPv6Option{Type: kind, Data: r.mac(p, "mac", fallback)})
		}
	}
	var message gopacket.SerializableLayer
	switch p["kind"] {
	case "ns":
		linkAddress(layers.ICMPv6OptSourceAddress, "peer-mac")
		message = &layers.ICMPv6NeighborSolicitation{TargetAddress: r.address(p, "target", "subject").AsSlice(), Options: options}
	case "na":
		linkAddress(layers.ICMPv6OptTargetAddress, "peer-mac")
		flags := r.number(p, "router", 0)<<7 | r.number(p, "solicited", 0)<<6 | r.number(p, "override", 0)<<5
		message = &layers.ICMPv6NeighborAdvertisement{Flags: uint8(flags), TargetAddress: r.address(p, "target", "peer").AsSlice(), Options: options}
	case "redirect":
		linkAddress(layers.ICMPv6OptTargetAddress, "peer-mac")
		message = &layers.ICMPv6Redirect{TargetAddress: r.address(p, "target", "peer").AsSlice(), DestinationAddress: r.family.addr("far").AsSlice(), Options: options}
	case "ra":
		linkAddress(layers.ICMPv6OptSourceAddress, "router-mac")
		if p["mtu"] != "" {
			options = append(options, layers.ICMPv6Option{Type: layers.ICMPv6OptMTU, Data: be.AppendUint32([]byte{0, 0}, uint32(r.number(p, "mtu", 0)))})
		}
		if p["prefix"] != "" {
			const onLink = 0x80
			prefix := must(netip.ParsePrefix(p["prefix"]))
			b := []byte{byte(prefix.Bits()), byte(onLink | r.number(p, "auto", 1)<<6)}
			b = be.AppendUint32(be.AppendUint32(b, uint32(r.number(p, "valid", 86400))), uint32(r.number(p, "preferred", 3600)))
			options = append(options, layers.ICMPv6Option{Type: layers.ICMPv6OptPrefixInfo, Data: slices.Concat(b, make([]byte, 4), prefix.Addr().AsSlice())})
		}
		message = &layers.ICMPv6RouterAdvertisement{HopLimit: uint8(r.number(p, "hops", 0)), RouterLifetime: uint16(r.number(p, "lifetime", 1800)), Options: options}
	default:
		const responseMilliseconds, versionOneLen = 50, 20
		b := serialize(&layers.MLDv2MulticastListenerQueryMessage{
			MaximumResponseCode: responseMilliseconds, MulticastAddress: r.address(p, "group", "nobody").AsSlice(),
			QueriersRobustnessVariable: 2, QueriersQueryIntervalCode: 125,
		})
		if p["v1"] != "" {
			return b[:versionOneLen]
		}
		return b
	}
	return append(serialize(message), must(hex.DecodeString(p["opts"]))...)
}
