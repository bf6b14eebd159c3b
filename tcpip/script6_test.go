package tcpip

import (
	"encoding/binary"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

var (
	ourIP6    = addrOf("2001:2::1")
	peerIP6   = addrOf("2001:2::2")
	routerIP6 = addrOf("fe80::fe")
	farIP6    = addrOf("2001:2:0:99::9")
	group4    = addrOf("239.129.2.3")
	group6    = addrOf("ff05::1:3")

	dualStack  = prefixes("198.18.0.1/16", "2001:2::1/64")
	dualRoutes = []Route{{To: netip.MustParsePrefix("0.0.0.0/0"), Via: gatewayAddr}, {To: netip.MustParsePrefix("::/0"), Via: routerIP6}}
)

// The flags of advertisements and of their prefixes.
const (
	naRouter, naSolicited, naOverride = 0x80, 0x40, 0x20
	onLink, autonomous                = 0x80, 0x40
)

func addrOf(s string) netip.Addr { return netip.MustParseAddr(s) }

func prefixes(texts ...string) (list []netip.Prefix) {
	for _, text := range texts {
		list = append(list, netip.MustParsePrefix(text))
	}
	return list
}

// settled returns a script whose stack has checked its addresses and reported its groups.
func settled(t *testing.T, config Config) *script {
	s := scriptOf(t, config)
	s.peer = netip.AddrPortFrom(peerIP6, 5000)
	s.wait(3 * time.Second)
	s.frames()
	return s
}

// overIPv6 is a stack of both families, with an IPv6 peer.
func overIPv6(t *testing.T) *script { return settled(t, Config{Addrs: dualStack, Routes: dualRoutes}) }

func ip6(src, dst netip.Addr, next layers.IPProtocol) *layers.IPv6 {
	return &layers.IPv6{Version: 6, HopLimit: 255, NextHeader: next, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
}

// frameOf returns the frame that brings a packet to the stack or to a group.
func (s *script) frameOf(network gopacket.NetworkLayer, parts ...gopacket.SerializableLayer) []byte {
	link, dst := ethernetToUs(layers.EthernetTypeIPv4), network.NetworkFlow().Dst().Raw()
	if len(dst) == 16 {
		link.EthernetType = layers.EthernetTypeIPv6
	}
	switch addr, _ := netip.AddrFromSlice(dst); {
	case addr.Is6() && addr.IsMulticast():
		link.DstMAC = append([]byte{0x33, 0x33}, dst[12:]...)
	case addr.IsMulticast():
		link.DstMAC = []byte{1, 0, 0x5e, dst[1] & 0x7f, dst[2], dst[3]}
	case addr.Is4() && dst[3] == 255:
		link.DstMAC = layers.EthernetBroadcast
	}
	for _, part := range parts {
		if transport, ok := part.(interface {
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}); ok {
			require.NoError(s.t, transport.SetNetworkLayerForChecksum(network))
		}
	}
	return serialize(s.t, append([]gopacket.SerializableLayer{link, network.(gopacket.SerializableLayer)}, parts...)...)
}

func icmp6(kind, code uint8) *layers.ICMPv6 {
	return &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, code)}
}

func (s *script) inICMP6(kind, code uint8, rest uint32, payload []byte) {
	body := append(binary.BigEndian.AppendUint32(nil, rest), payload...)
	s.inFrame(s.frameOf(ip6(s.peer.Addr(), ourIP6, layers.IPProtocolICMPv6), icmp6(kind, code), gopacket.Payload(body)))
}

// outICMP6 expects one message, and returns the rest of its header and its body.
func (s *script) outICMP6(kind, code uint8) (rest uint32, body []byte) {
	s.t.Helper()
	m := s.oneFrame().Layer(layers.LayerTypeICMPv6).(*layers.ICMPv6)
	require.Equal(s.t, layers.CreateICMPv6TypeCode(kind, code), m.TypeCode)
	return binary.BigEndian.Uint32(m.Payload), m.Payload[4:]
}

func macOption(kind layers.ICMPv6Opt, mac nic.MAC) layers.ICMPv6Options {
	if mac == (nic.MAC{}) {
		return nil
	}
	return layers.ICMPv6Options{{Type: kind, Data: mac[:]}}
}

func solicitedNodeOf(addr netip.Addr) netip.Addr {
	return netip.AddrFrom16([16]byte(append(addrOf("ff02::1:ff00:0").AsSlice()[:13], addr.AsSlice()[13:]...)))
}

func (s *script) inNS(from, target netip.Addr, mac nic.MAC) {
	s.inFrame(s.frameOf(ip6(from, solicitedNodeOf(target), layers.IPProtocolICMPv6), icmp6(layers.ICMPv6TypeNeighborSolicitation, 0),
		&layers.ICMPv6NeighborSolicitation{TargetAddress: target.AsSlice(), Options: macOption(layers.ICMPv6OptSourceAddress, mac)}))
}

func (s *script) inNA(target netip.Addr, mac nic.MAC, flags uint8) {
	to := addrOf("ff02::1")
	if ours := s.Network().Addrs; flags&naSolicited != 0 && len(ours) > 0 && ours[len(ours)-1].Addr().Is6() {
		to = ours[len(ours)-1].Addr()
	}
	s.inFrame(s.frameOf(ip6(target, to, layers.IPProtocolICMPv6), icmp6(layers.ICMPv6TypeNeighborAdvertisement, 0),
		&layers.ICMPv6NeighborAdvertisement{Flags: flags, TargetAddress: target.AsSlice(), Options: macOption(layers.ICMPv6OptTargetAddress, mac)}))
}

func (s *script) raFrame(header *layers.IPv6, flags uint8, lifetime uint16, options ...layers.ICMPv6Option) []byte {
	options = slices.Clone(options)
	slices.Reverse(options) // gopacket writes the last one first
	return s.frameOf(header, icmp6(layers.ICMPv6TypeRouterAdvertisement, 0), &layers.ICMPv6RouterAdvertisement{Flags: flags, RouterLifetime: lifetime, Options: options})
}

func (s *script) inRA(from netip.Addr, lifetime uint16, options ...layers.ICMPv6Option) {
	s.inFrame(s.raFrame(ip6(from, addrOf("ff02::1"), layers.IPProtocolICMPv6), 0, lifetime, options...))
}

func words(values ...uint32) (b []byte) {
	for _, v := range values {
		b = binary.BigEndian.AppendUint32(b, v)
	}
	return b
}

func prefixOption(prefix string, flags uint8, valid, preferred uint32) layers.ICMPv6Option {
	p := netip.MustParsePrefix(prefix)
	return layers.ICMPv6Option{Type: layers.ICMPv6OptPrefixInfo, Data: slices.Concat([]byte{byte(p.Bits()), flags}, words(valid, preferred, 0), p.Addr().AsSlice())}
}

func mtuOption(mtu uint32) layers.ICMPv6Option {
	return layers.ICMPv6Option{Type: layers.ICMPv6OptMTU, Data: append([]byte{0, 0}, words(mtu)...)}
}

func endsOf(p gopacket.Packet) (src, dst netip.Addr) {
	flow := p.NetworkLayer().NetworkFlow()
	src, _ = netip.AddrFromSlice(flow.Src().Raw())
	dst, _ = netip.AddrFromSlice(flow.Dst().Raw())
	return src, dst
}

// solicited returns the neighbour that a packet asks for, unless it checks an address of the stack's own.
func solicited(p gopacket.Packet) (target netip.Addr) {
	if m, ok := p.Layer(layers.LayerTypeICMPv6NeighborSolicitation).(*layers.ICMPv6NeighborSolicitation); ok {
		if src, _ := endsOf(p); !src.IsUnspecified() {
			target, _ = netip.AddrFromSlice(m.TargetAddress)
		}
	}
	return target
}

// framesWith ends the turn, and returns only those frames that have a layer.
func (s *script) framesWith(kind gopacket.LayerType) []gopacket.Packet {
	return slices.DeleteFunc(s.frames(), func(p gopacket.Packet) bool { return p.Layer(kind) == nil })
}

// siblingScripts joins two stacks. What they pass each other waits for deliver.
func siblingScripts(t *testing.T, config Config) (scripts [2]*script, deliver func()) {
	var passed [2][]nic.Frame
	for index := range scripts {
		config.Siblings = passer{index: index, passed: &passed}
		scripts[index] = scriptOf(t, config)
		scripts[index].peer = netip.AddrPortFrom(peerIP6, 5000)
	}
	return scripts, func() {
		for index, s := range scripts {
			s.InputPassed(passed[index])
			passed[index] = nil
		}
	}
}

// A passer is one of two Siblings that have no connections.
type passer struct {
	Siblings
	index  int
	passed *[2][]nic.Frame
}

func (p passer) Position() (index, count int) { return p.index, len(p.passed) }

func (passer) CountMembers(netip.Addr, int) int { return 0 }

func (p passer) Pass(to int, frame nic.Frame) {
	frame.Data = slices.Clone(frame.Data)
	p.passed[to] = append(p.passed[to], frame)
}

func (s *script) source(remote netip.Addr) netip.Addr {
	addr, err := s.Source(remote)
	require.NoError(s.t, err)
	return addr
}
