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
	"github.com/duet/duet/tcpip/internal/ip"
)

// joined checks that packets are the fragments of one datagram, in order, and returns its payload.
func (s *script) joined(fragments []gopacket.Packet, mtu int) []byte {
	var whole []byte
	ids := map[uint32]bool{}
	for i, p := range fragments {
		var offset uint16
		var more bool
		if header, ok := p.NetworkLayer().(*layers.IPv4); ok {
			offset, more, ids[uint32(header.Id)] = header.FragOffset, header.Flags == layers.IPv4MoreFragments, true
		} else {
			header := p.Layer(layers.LayerTypeIPv6Fragment).(*layers.IPv6Fragment)
			offset, more, ids[header.Identification] = header.FragmentOffset, header.MoreFragments, true
		}
		require.Equal(s.t, fmt.Sprint(len(whole), i < len(fragments)-1), fmt.Sprint(8*int(offset), more))
		if size := len(p.Data()) - nic.HeaderLen; size > mtu || more && size <= mtu-8 {
			require.Failf(s.t, "a fragment of the wrong size", "%d", size)
		}
		whole = append(whole, p.ApplicationLayer().Payload()...)
	}
	require.Len(s.t, ids, 1)
	src, dst := endsOf(fragments[0])
	require.EqualValues(s.t, 0xffff, wire.Sum(whole, wire.PseudoSum(src, dst, wire.ProtoUDP, len(whole))))
	return whole[wire.UDPLen:]
}

// RFC 791 section 3.2; RFC 8200 section 4.5.
func TestLargeDatagramsGoAndComeAsFragments(t *testing.T) {
	for peer, sizes := range map[netip.Addr][2]int{peerAddr: {1473, 65507}, peerIP6: {1453, 65527}, group4: {1473, 65507}, group6: {1453, 65527}} {
		s, to := overIPv6(t), netip.AddrPortFrom(peer, 80)
		u, _ := s.bindUDP(netip.AddrPort{})
		receiver := settled(t, Config{Addrs: prefixes("198.18.0.2/16", "2001:2::2/64")})
		receiver.Expect(peerMAC)
		theirs, in := receiver.bindUDP(netip.AddrPort{})
		require.NoError(t, theirs.Join(group4))
		require.NoError(t, theirs.Join(group6))
		for _, size := range sizes {
			require.NoError(t, u.Send(streamAt(0, size), to))
			fragments := s.frames()
			require.Equal(t, streamAt(0, size), s.joined(fragments, 1500))
			for _, p := range slices.Backward(fragments) {
				receiver.inFrame(p.Data())
			}
			src, _ := endsOf(fragments[0])
			require.Equal(t, inbox{fmt.Sprintf("%v %s", netip.AddrPortFrom(src, 80), streamAt(0, size))}, *in)
			*in = nil
		}
		assert.ErrorIs(t, u.Send(make([]byte, sizes[1]+1), to), syscall.EMSGSIZE)
	}
}

// A narrowLink takes only so many frames more.
type narrowLink struct {
	*script
	room int
}

func (l *narrowLink) Stage(size int, offload nic.Offload) []byte {
	if l.room == 0 {
		return nil
	}
	l.room--
	return l.script.Stage(size, offload)
}

func TestFragmentsWaitForRoomOnTheLink(t *testing.T) {
	s := overIPv6(t)
	u, _ := s.bindUDP(netip.AddrPort{})
	s.SetNeighbour(peerIP6, peerMAC)
	link := &narrowLink{script: s}
	s.Attach(link, *s.ip.Link.Info())
	require.NoError(t, u.Send(streamAt(0, 20_000), s.peer))
	for s.HasOutput() {
		assert.ErrorIs(t, u.Send(nil, s.peer), ErrWouldBlock)
		assert.Equal(t, Blocked, s.Output())
		link.room = 3
		s.Output()
	}
	assert.Equal(t, streamAt(0, 20_000), s.joined(s.frames(), 1500))
}

// RFC 1191 section 3; RFC 8201 section 5.
func TestDatagramsFollowThePathMTU(t *testing.T) {
	for _, far := range []netip.Addr{farAddr, farIP6} {
		s := overIPv6(t)
		s.peer = netip.AddrPortFrom(far, 5000)
		u, _ := s.bindUDP(netip.AddrPort{})
		send := func() []gopacket.Packet {
			require.NoError(t, u.Send(streamAt(0, 1400), s.peer))
			return s.frames()
		}
		if quote := send()[0].Data()[nic.HeaderLen:][:100]; far.Is4() {
			s.inICMP(unreachable, layers.ICMPv4CodeFragmentationNeeded, 1300, quote)
		} else {
			s.inICMP6(layers.ICMPv6TypePacketTooBig, 0, 1300, quote)
		}
		assert.Equal(t, streamAt(0, 1400), s.joined(send(), 1300))
		s.wait(ip.PathMTULifetime)
		assert.Len(t, send(), 1)
		for range 2 * ip.MaxPathMTUs {
			far = far.Next()
			s.ip.LowerPathMTU(far, 1300)
		}
		assert.LessOrEqual(t, private(&s.ip, "mtus.byHost").Len(), ip.MaxPathMTUs)
	}
}

func TestALargeDatagramToItselfStaysWhole(t *testing.T) {
	s := overIPv6(t)
	u, in := s.bindUDP(netip.AddrPort{})
	require.NoError(t, u.Send([]byte(filler(65527)), netip.AddrPortFrom(ourIP6, 80)))
	s.silent()
	assert.Equal(t, inbox{"[2001:2::1]:80 " + filler(65527)}, *in)
}

// inPiece plays the bytes [from, to) of what follows the header of an IPv6 frame.
func (s *script) inPiece(frame []byte, from, to int, ecn uint8) {
	header, rest := ip6(peerIP6, ourIP6, layers.IPProtocolIPv6Fragment), frame[nic.HeaderLen+wire.IPv6Len:]
	header.TrafficClass = ecn
	field := uint32(frame[nic.HeaderLen+6])<<24 | uint32(from)
	if to < len(rest) {
		field |= 1
	}
	place := gopacket.Payload(words(field, 7))
	s.inFrame(s.frameOf(header, place, gopacket.Payload(rest[from:min(to, len(rest))])))
}

// RFC 5722; RFC 6946.
func TestReassemblyOfIPv6(t *testing.T) {
	for name, c := range map[string]struct {
		pieces        [][2]int
		arrived, lost int
	}{
		"repeated":            {[][2]int{{0, 16}, {0, 16}, {16, 48}}, 1, 0},
		"overlapping":         {[][2]int{{0, 16}, {8, 24}, {16, 48}}, 0, 2},
		"atomic among others": {[][2]int{{0, 16}, {0, 48}, {16, 48}}, 2, 0},
	} {
		s := overIPv6(t)
		_, in := s.bindUDP(netip.AddrPort{})
		for _, piece := range c.pieces {
			s.inPiece(s.udpFrame(filler(40)), piece[0], piece[1], 0)
		}
		assert.Len(t, *in, c.arrived, name)
		s.dropped(DropFragment, c.lost)
	}
}

// RFC 6980 section 5; RFC 8200 section 4.5.
func TestWhatMayNotComeInFragments(t *testing.T) {
	s := overIPv6(t)
	_, in := s.bindUDP(netip.AddrPort{})
	for _, frame := range [][]byte{
		s.frameOf(ip6(peerIP6, ourIP6, 58), icmp6(135, 0), &layers.ICMPv6NeighborSolicitation{TargetAddress: ourIP6.AsSlice()}),
		s.frameOf(ip6(peerIP6, ourIP6, 44), gopacket.Payload{17, 7: 0}, &layers.UDP{SrcPort: 5000, DstPort: 80}, gopacket.Payload("nested")),
	} {
		s.inPiece(frame, 0, 16, 0)
		s.inPiece(frame, 16, 99, 0)
	}
	s.silent()
	assert.Empty(t, *in)
}

// RFC 3168 section 5.3.
func TestReassemblyKeepsACongestionMark(t *testing.T) {
	s := overIPv6(t)
	s.listen()
	s.handshake(pkt{flags: wire.ECE | wire.CWR})
	frame := s.tcpFrame(pkt{seq: 1, ack: 1, data: filler(40)})
	s.inPiece(frame, 32, 99, 3)
	s.inPiece(frame, 0, 32, 2)
	s.out(pkt{flags: wire.ACK | wire.ECE, seq: 1, ack: 41})
}

func TestALargeEchoIsAnsweredInFragments(t *testing.T) {
	s := overIPv6(t)
	s.inICMP6(layers.ICMPv6TypeEchoRequest, 0, 7, streamAt(0, 3000))
	assert.Len(t, s.framesWith(layers.LayerTypeIPv6Fragment), 3)
}
