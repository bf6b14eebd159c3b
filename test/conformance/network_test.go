package conformance

import (
	"net"
	"net/netip"

	"github.com/google/gopacket/layers"
)

type family string

const (
	ipv4 family = "ipv4"
	ipv6 family = "ipv6"
)

// pick returns whichever of two values belongs to the family.
func pick[T any](f family, four, six T) T {
	if f == ipv4 {
		return four
	}
	return six
}

const (
	linkMTU     = 1500
	subjectPort = 8080
	peerPort    = 5000
	floodPort   = 10000 // and upwards
)

var (
	subjectMAC  = net.HardwareAddr{2, 0, 0, 0, 0, 2}
	peerMAC     = net.HardwareAddr{2, 0, 0, 0, 0, 1}
	routerMAC   = net.HardwareAddr{2, 0, 0, 0, 0, 0xfe}
	sentinelMAC = net.HardwareAddr{2, 0, 0, 0, 0, 0x5e}
)

// names are the words that scripts use for addresses, in IPv4 and in IPv6.
var names = map[string][2]string{
	"subject":     {"198.18.0.2", "2001:2::2"},
	"peer":        {"198.18.0.1", "2001:2::1"},
	"other":       {"198.18.0.7", "2001:2::7"},
	"router":      {"198.18.0.254", "fe80::fe"},
	"far":         {"198.19.0.9", "2001:2:0:1::9"},
	"group":       {"239.1.2.3", "ff02::1:77"},
	"everyone":    {"198.18.0.255", "ff02::1"},
	"nobody":      {"0.0.0.0", "::"},
	"subject-mac": {subjectMAC.String(), subjectMAC.String()},
	"peer-mac":    {peerMAC.String(), peerMAC.String()},
	"router-mac":  {routerMAC.String(), routerMAC.String()},
	"new-mac":     {"02:00:00:00:00:99", "02:00:00:00:00:99"},
	"broadcast":   {"ff:ff:ff:ff:ff:ff", "ff:ff:ff:ff:ff:ff"},
}

func (f family) addr(name string) netip.Addr {
	return netip.MustParseAddr(pick(f, names[name][0], names[name][1]))
}

func (f family) subjectPrefix() netip.Prefix {
	return netip.PrefixFrom(f.addr("subject"), pick(f, 24, 64))
}

// macFor returns where a packet to the subject or a group goes on the link.
func macFor(dst netip.Addr) net.HardwareAddr {
	switch b := dst.As16(); {
	case dst == ipv4.addr("everyone") || dst == netip.AddrFrom4([4]byte{255, 255, 255, 255}):
		return layers.EthernetBroadcast
	case !dst.IsMulticast():
		return subjectMAC
	case dst.Is4():
		return net.HardwareAddr{1, 0, 0x5e, b[13] & 0x7f, b[14], b[15]}
	default:
		return net.HardwareAddr{0x33, 0x33, b[12], b[13], b[14], b[15]}
	}
}

func solicitedNode(addr netip.Addr) netip.Addr {
	b := addr.As16()
	return netip.AddrFrom16([16]byte{0: 0xff, 1: 2, 11: 1, 12: 0xff, 13: b[13], 14: b[14], 15: b[15]})
}

// icmpKinds has each message's type and code, as type<<8 | code, in ICMP and in ICMPv6.
var icmpKinds = map[string][2]int{
	"ping":                 {8 << 8, 128 << 8},
	"pong":                 {0, 129 << 8},
	"net-unreachable":      {3 << 8, 1 << 8},
	"host-unreachable":     {3<<8 | 1, 1<<8 | 3},
	"protocol-unreachable": {3<<8 | 2, 4<<8 | 1},
	"port-unreachable":     {3<<8 | 3, 1<<8 | 4},
	"too-big":              {3<<8 | 4, 2 << 8},
	"time-exceeded":        {11 << 8, 3 << 8},
	"bad-header":           {12 << 8, 4 << 8},
	"bad-option":           {noKind, 4<<8 | 2},
	"source-quench":        {4 << 8, noKind},
	"unassigned":           {200 << 8, 200 << 8},
	"query":                {noKind, 130 << 8},
	"report-v1":            {noKind, 131 << 8},
	"done-v1":              {noKind, 132 << 8},
	"rs":                   {noKind, 133 << 8},
	"ra":                   {noKind, 134 << 8},
	"ns":                   {noKind, 135 << 8},
	"na":                   {noKind, 136 << 8},
	"redirect":             {noKind, 137 << 8},
	"report":               {noKind, 143 << 8},
}

const noKind = -1

var (
	plainKinds = []string{"udp", "who-has", "is-at", "raw", "fragment"}
	// chatter is the background traffic that a subject sends of its own accord. A script sees it only if it watches for it.
	chatter = []string{"who-has", "ns", "rs", "report", "report-v1", "done-v1", "igmp"}

	fieldNames = []string{
		"times", "each",
		"to", "pad", "cut", // Ethernet
		"src", "dst", "ttl", "ecn", "df", "size", "version", "ipsum", "ipopts", "ext", "proto", "frag", "id", "alert",
		"sport", "dport", "len", "sum", "poke",
		"ack", "win", "psh", "urgent", "mss", "scale", "sackok", "sack", "ts", "ecr", "opts", "fresh",
		"mtu", "pointer", "quote", "code", // ICMP
		"sender", "target", "mac", "solicited", "override", "router", // ARP and neighbour discovery
		"lifetime", "hops", "prefix", "valid", "preferred", "auto", "group", "record", "v1",
	}
)

// streamBytes returns a part of the endless pattern that all payloads are cut from.
func streamBytes(from uint32, n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte((from + uint32(i)) * 2654435761 >> 24)
	}
	return b
}

// onesSum is the sum of RFC 1071, kept apart from Duet's. All parts but the last have even lengths.
func onesSum(parts ...[]byte) uint16 {
	sum := 0
	for _, part := range parts {
		for i, b := range part {
			sum += int(b) << (8 - i%2*8)
		}
	}
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	return uint16(sum)
}
