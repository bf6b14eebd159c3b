package tcpip

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

func TestTCPOverIPv6(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	s.in(pkt{flags: syn | wire.ECE | wire.CWR, mss: 9000})
	assert.Equal(t, 1440, s.out(pkt{flags: synAck | wire.ECE, ack: 1}).mss)
	s.in(pkt{seq: 1, ack: 1, data: "hello", ecn: 3})
	s.accept()
	s.read("hello")
	assert.Equal(t, "[2001:2::1]:80 [2001:2::2]:5000", fmt.Sprint(s.conn.LocalAddr(), s.conn.RemoteAddr()))
	s.write(filler(1441))
	last := s.out(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 6, data: filler(1440)}, pkt{flags: wire.ACK | wire.ECE, seq: 1441, ack: 6, data: "x"})
	assert.EqualValues(t, 2, last.ecn)
}

// RFC 9293 section 3.7.1.
func TestTheDefaultMSSOfIPv6(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	s.handshake(pkt{})
	assert.Equal(t, []int{1220, 240}, s.nextSizes())
}

func TestIPv6OffloadsPointAtTheTransportHeader(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	s.handshake(pkt{mss: 1440})
	s.Attach(s, nic.Info{MAC: ourMAC, MTU: 1500, Checksum: true, Segmentation: true})
	s.write(filler(5 * 1440))
	s.Output()
	require.NotEmpty(t, s.staged)
	assert.Equal(t, nic.Offload{ChecksumStart: 54, ChecksumOffset: 16, PayloadStart: 74, SegmentSize: 1440}, s.staged[0].offload)
}

func TestIPv6PacketsThatAreDropped(t *testing.T) {
	for name, c := range map[string]struct {
		src, dst string
		want     DropReason
	}{
		"another host's":        {"2001:2::2", "2001:2::3", DropNotForUs},
		"another group's":       {"2001:2::2", "ff02::2", DropNotForUs},
		"for this node only":    {"2001:2::2", "ff01::1", DropNotForUs},
		"to a mapped address":   {"2001:2::2", "::ffff:198.18.0.1", DropNotForUs},
		"from a mapped address": {"::ffff:198.18.0.2", "2001:2::1", DropMalformed},
		"from our address":      {"2001:2::1", "2001:2::1", DropMalformed},
		"from a group":          {"ff02::1", "2001:2::1", DropMalformed},
		"from loopback":         {"::1", "2001:2::1", DropMalformed},
		"from nobody":           {"::", "2001:2::1", DropNoRoute},
	} {
		t.Run(name, func(t *testing.T) {
			s := overIPv6(t)
			s.inFrame(s.frameOf(ip6(addrOf(c.src), addrOf(c.dst), layers.IPProtocolICMPv6), icmp6(layers.ICMPv6TypeEchoRequest, 0), gopacket.Payload("1234")))
			s.silent()
			s.dropped(c.want, 1)
		})
	}
}

// RFC 1122 sections 3.3.6 and 4.2.3.10.
func TestTCPIgnoresGroups(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	opening := &layers.TCP{SrcPort: 5000, DstPort: 80, SYN: true}
	s.inFrame(s.frameOf(ip6(peerIP6, wire.AllNodes, layers.IPProtocolTCP), opening))
	for _, peer := range []netip.Addr{peerIP6, peerAddr} {
		s.peer = netip.AddrPortFrom(peer, 5000)
		frame := s.tcpFrame(pkt{flags: syn})
		copy(frame, wire.Broadcast[:])
		s.inFrame(frame)
	}
	header := s.ipToUs(layers.IPProtocolTCP)
	header.DstIP = []byte{198, 18, 255, 255}
	s.inFrame(s.frameOf(header, opening))
	s.silent()
	s.dropped(DropNotForUs, 4)
}

// RFC 8200 section 4.
func TestExtensionHeaders(t *testing.T) {
	const hop, routing, fragment, options, udp, silence = 0, 43, 44, 60, 17, -1
	padded := func(next byte) []byte { return []byte{next, 0, 1, 4, 7: 0} }
	for name, c := range map[string]struct {
		first         layers.IPProtocol
		headers       []byte
		code, pointer int // of the parameter problem; zero if the datagram arrives
	}{
		"options":              {first: hop, headers: append(padded(options), padded(udp)...)},
		"an option to skip":    {first: options, headers: []byte{udp, 0, 0x1e, 4, 7: 0}},
		"a finished route":     {first: routing, headers: []byte{udp, 0, 99, 7: 0}},
		"an atomic fragment":   {first: fragment, headers: []byte{udp, 7: 1}},
		"an option to discard": {options, []byte{udp, 0, 0x5e, 4, 7: 0}, 0, silence},
		"an option to report":  {options, []byte{udp, 0, 0, 0x9e, 3, 7: 0}, 2, 43},
		"an overlong option":   {options, []byte{udp, 0, 1, 5, 7: 0}, 0, silence},
		"an unfinished route":  {routing, []byte{udp, 0, 0, 1, 7: 0}, 0, 42},
		"late hop-by-hop":      {options, append(padded(hop), padded(udp)...), 1, 40},
		"an unknown header":    {options, padded(253), 1, 40},
		"an unknown protocol":  {253, nil, 1, 6},
		"no next header":       {59, nil, 0, silence},
		"an uneven fragment":   {fragment, []byte{udp, 0, 0, 1, 7: 1}, 0, 4},
		"two fragment headers": {fragment, []byte{fragment, 8: udp, 15: 1}, 0, silence},
		"too many headers":     {options, append(slices.Repeat(padded(options), 8), padded(udp)...), 0, silence},
		"too many options":     {options, []byte{udp, 2, 23: 0}, 0, silence},
	} {
		t.Run(name, func(t *testing.T) {
			s := overIPv6(t)
			_, in := s.bindUDP(netip.AddrPort{})
			frame := s.frameOf(ip6(peerIP6, ourIP6, c.first), gopacket.Payload(c.headers), &layers.UDP{SrcPort: 5000, DstPort: 80}, gopacket.Payload("x"))
			s.inFrame(frame)
			assert.Equal(t, c.pointer == 0, len(*in) == 1)
			if c.pointer <= 0 {
				s.silent()
				return
			}
			pointer, quoted := s.outICMP6(layers.ICMPv6TypeParameterProblem, uint8(c.code))
			assert.EqualValues(t, c.pointer, pointer)
			assert.Equal(t, frame[nic.HeaderLen:], quoted)
		})
	}
}

// RFC 4443 section 2.4 (e.3).
func TestOnlySomeOptionsDrawAnErrorFromAGroup(t *testing.T) {
	for option, errors := range map[byte]int{0x9e: 1, 0xde: 0, 0x1e: 0} {
		s := overIPv6(t)
		s.inFrame(s.frameOf(ip6(peerIP6, wire.AllNodes, 60), gopacket.Payload{253, 0, option, 4, 7: 0}))
		assert.Len(t, s.frames(), errors)
	}
}

// RFC 4443 section 4.
func TestEcho6(t *testing.T) {
	s := overIPv6(t)
	for _, dst := range []netip.Addr{ourIP6, wire.AllNodes} {
		request := s.frameOf(ip6(peerIP6, dst, layers.IPProtocolICMPv6), icmp6(layers.ICMPv6TypeEchoRequest, 0), gopacket.Payload("\x00\x00\x00\x07abc"))
		s.inFrame(request)
		rest, body := s.outICMP6(layers.ICMPv6TypeEchoReply, 0)
		assert.Equal(t, "7 abc", fmt.Sprintf("%d %s", rest, body))
		request[len(request)-1]++
		s.Input([]nic.Frame{{Data: request, Checksum: nic.ChecksumGood}})
		s.silent()
	}
}

// RFC 8200 section 8.1; RFC 4443 section 3.1.
func TestUDPOverIPv6(t *testing.T) {
	s := overIPv6(t)
	u, in := s.bindUDP(s.peer)
	require.NoError(t, u.Send([]byte("x"), s.peer))
	s.inICMP6(layers.ICMPv6TypeDestinationUnreachable, 4, 0, s.oneFrame().Data()[nic.HeaderLen:])
	frame := s.udpFrame("abc")
	s.inFrame(frame)
	clear(frame[nic.HeaderLen+wire.IPv6Len+wire.UDPChecksumOffset:][:2])
	s.inFrame(frame)
	s.dropped(DropChecksum, 1)
	assert.Equal(t, inbox{"connection refused", "[2001:2::2]:5000 abc"}, *in)

	u.Close()
	frame = s.udpFrame(filler(1400))
	s.inFrame(frame)
	_, quoted := s.outICMP6(layers.ICMPv6TypeDestinationUnreachable, 4)
	assert.Equal(t, frame[nic.HeaderLen:][:1232], quoted)
}

func TestICMPv6ErrorsEndADial(t *testing.T) {
	for kind, want := range map[[2]uint8]error{
		{1, 0}: syscall.ENETUNREACH, {1, 1}: syscall.EACCES, {1, 3}: syscall.EHOSTUNREACH,
		{1, 4}: syscall.ECONNREFUSED, {3, 0}: syscall.EHOSTUNREACH, {4, 1}: syscall.EPROTO,
	} {
		s := overIPv6(t)
		s.dial()
		s.inICMP6(kind[0], kind[1], 0, s.oneFrame().Data()[nic.HeaderLen:])
		assert.Equal(t, want, s.conn.Err())
	}
}

// RFC 8201 section 4.
func TestPacketTooBig(t *testing.T) {
	for mtu, want := range map[uint32][]int{1300: {1240, 200}, 1280: {1220, 220}, 1279: nil, 0: nil, 1500: nil, 1 << 31: nil} {
		s := overIPv6(t)
		s.listen()
		s.handshake(pkt{mss: 1440})
		s.write(filler(1440))
		s.inICMP6(layers.ICMPv6TypePacketTooBig, 0, mtu, s.oneFrame().Data()[nic.HeaderLen:][:100])
		assert.Equal(t, want, s.sizes(), mtu)
	}
}

func TestDualStackBinding(t *testing.T) {
	addrs := []netip.Addr{{}, addrOf("0.0.0.0"), ourAddr, addrOf("::"), ourIP6}
	clashes := []string{"xxxxx", "xxx..", "xxx..", "x..xx", "x..xx"}
	for i, first := range addrs {
		s := overIPv6(t)
		l, err := s.Listen(netip.AddrPortFrom(first, 80), nil)
		require.NoError(t, err)
		assert.Equal(t, first, l.LocalAddr().Addr())
		for j, second := range addrs {
			other, err := s.Listen(netip.AddrPortFrom(second, 80), nil)
			if clashes[i][j] == 'x' {
				assert.ErrorIs(t, err, syscall.EADDRINUSE, first, second)
			} else if assert.NoError(t, err) {
				other.Close()
			}
		}
		for j, peer := range map[int]netip.Addr{2: peerAddr, 4: peerIP6} {
			s.peer = netip.AddrPortFrom(peer, 5000)
			s.in(pkt{flags: syn})
			assert.Equal(t, clashes[i][j] == 'x', s.segments()[0].flags == synAck, first, peer)
		}
	}
}

func TestUDPKeepsToItsFamily(t *testing.T) {
	s := overIPv6(t)
	for local, c := range map[string]struct {
		to   netip.Addr
		want error
	}{"0.0.0.0": {peerIP6, syscall.EAFNOSUPPORT}, "::": {peerAddr, syscall.ENETUNREACH}} {
		u, err := s.BindUDP(netip.AddrPortFrom(addrOf(local), 80), netip.AddrPort{}, new(inbox))
		require.NoError(t, err)
		assert.ErrorIs(t, u.Send(nil, netip.AddrPortFrom(c.to, 9)), c.want)
	}
}

func TestASharedClientHandsBackIPv6WithoutExtensionHeaders(t *testing.T) {
	s := settled(t, Config{Addrs: dualStack, Role: RoleClient})
	datagram := &layers.UDP{SrcPort: 5000, DstPort: 80}
	want := s.frameOf(ip6(peerIP6, ourIP6, layers.IPProtocolUDP), datagram)
	s.inFrame(want)
	s.inFrame(s.frameOf(ip6(peerIP6, ourIP6, 60), gopacket.Payload{17, 0, 1, 4, 7: 0}, datagram))
	frames := s.frames()
	require.Len(t, frames, 2)
	for _, back := range frames {
		assert.Equal(t, wire.HandBack, dstMAC(back))
		assert.Equal(t, want[12:], back.Data()[12:])
	}
}
