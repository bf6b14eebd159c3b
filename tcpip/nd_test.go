package tcpip

import (
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

// discovery ends the turn, and describes the solicitations and advertisements that were sent.
func (s *script) discovery() (lines []string) {
	for _, p := range s.frames() {
		var text string
		var options layers.ICMPv6Options
		switch m := p.Layers()[len(p.Layers())-1].(type) {
		case *layers.ICMPv6NeighborSolicitation:
			text, options = fmt.Sprint("who has ", m.TargetAddress), m.Options
		case *layers.ICMPv6NeighborAdvertisement:
			text, options = fmt.Sprintf("here is %v flags %#x", m.TargetAddress, m.Flags), m.Options
		case *layers.ICMPv6RouterSolicitation:
			text, options = "any router", m.Options
		default:
			continue
		}
		require.EqualValues(s.t, 255, p.NetworkLayer().(*layers.IPv6).HopLimit)
		for _, option := range options {
			require.Equal(s.t, ourMAC[:], option.Data)
			text += fmt.Sprint(" option ", uint8(option.Type))
		}
		src, dst := endsOf(p)
		mac := dstMAC(p)
		lines = append(lines, fmt.Sprintf("%v > %v %x: %s", src, dst, mac[:], text))
	}
	return lines
}

func withManualND(t *testing.T) *script {
	s := overIPv6(t)
	s.manualARP = true
	return s
}

const askForPeer = "2001:2::1 > ff02::1:ff00:2 3333ff000002: who has 2001:2::2 option 1"

// RFC 4861 sections 7.2.3 and 7.2.4.
func TestSolicitationIsAnsweredAndLearnt(t *testing.T) {
	s := withManualND(t)
	s.inNS(peerIP6, ourIP6, peerMAC)
	s.inNS(netip.IPv6Unspecified(), ourIP6, nic.MAC{})
	assert.Equal(t, []string{
		"2001:2::1 > 2001:2::2 020000000002: here is 2001:2::1 flags 0x60 option 2",
		"2001:2::1 > ff02::1 333300000001: here is 2001:2::1 flags 0x20 option 2",
	}, s.discovery())
	s.dial()
	assert.Equal(t, peerMAC, dstMAC(s.oneFrame()))
}

// RFC 4861 section 7.1.1; RFC 6980.
func TestInvalidSolicitationsAreIgnored(t *testing.T) {
	type message struct {
		*layers.IPv6
		*layers.ICMPv6
		before, target, options []byte
	}
	for name, change := range map[string]func(*message){
		"":                   func(*message) {},
		"forwarded":          func(m *message) { m.HopLimit = 254 },
		"code":               func(m *message) { m.TypeCode++ },
		"short":              func(m *message) { m.target, m.options = m.target[:15], nil },
		"for a group":        func(m *message) { m.target = wire.AllNodes.AsSlice() },
		"for another host":   func(m *message) { m.target = farIP6.AsSlice() },
		"empty option":       func(m *message) { m.options[1] = 0 },
		"overlong option":    func(m *message) { m.options[1] = 2 },
		"from a group's MAC": func(m *message) { m.options[2] = 1 },
		"a check with a MAC": func(m *message) { m.SrcIP, m.DstIP = make([]byte, 16), solicitedNodeOf(ourIP6).AsSlice() },
		"a check by unicast": func(m *message) { m.SrcIP, m.options = make([]byte, 16), nil },
		"an atomic fragment": func(m *message) { m.NextHeader, m.before = 44, []byte{58, 7: 0} },
	} {
		s := withManualND(t)
		m := message{ip6(peerIP6, ourIP6, 58), icmp6(135, 0), nil, ourIP6.AsSlice(), append([]byte{1, 1}, peerMAC[:]...)}
		change(&m)
		s.inFrame(s.frameOf(m.IPv6, gopacket.Payload(m.before), m.ICMPv6, gopacket.Payload(slices.Concat(words(0), m.target, m.options))))
		assert.Equal(t, name == "", len(s.frames()) > 0, name)
		assert.Equal(t, name == "", neighbourCount(s.Stack) > 0, name)
	}
}

// RFC 4861 section 7.2.2.
func TestDeadIPv6NeighbourFailsADial(t *testing.T) {
	s := withManualND(t)
	s.dial()
	s.endsAfter(ip.MaxProbes * ip.ProbeInterval)
	assert.Equal(t, slices.Repeat([]string{askForPeer}, ip.MaxProbes), s.discovery())
	assert.ErrorIs(t, s.conn.Err(), syscall.EHOSTUNREACH)
}

// RFC 4861 sections 7.2.5 and 7.3.3.
func TestAdvertisementsMoveANeighbour(t *testing.T) {
	s, moved := withManualND(t), nic.MAC{2, 5: 99}
	u, _ := s.bindUDP(netip.AddrPort{})
	send := func() { require.NoError(t, u.Send([]byte("x"), s.peer)) }
	s.inNA(peerIP6, peerMAC, naOverride)
	assert.Empty(t, neighboursOf(s.Stack), "nobody asked")
	send()
	s.inNA(peerIP6, nic.MAC{}, naSolicited)
	assert.Equal(t, []string{askForPeer}, s.discovery())
	s.inNA(peerIP6, peerMAC, naSolicited)
	assert.Equal(t, peerMAC, dstMAC(s.oneFrame()))
	for _, c := range []struct {
		flags uint8
		want  nic.MAC
	}{{naSolicited, peerMAC}, {naOverride, moved}} {
		s.inNA(peerIP6, moved, c.flags)
		send()
		assert.Equal(t, c.want, dstMAC(s.oneFrame()))
	}
	s.wait(2 * ip.TrustFor)
	send()
	assert.Equal(t, []string{"2001:2::1 > 2001:2::2 020000000063: who has 2001:2::2 option 1"}, s.discovery())
}

// RFC 4862 section 5.4.
func TestAnAddressIsCheckedBeforeUse(t *testing.T) {
	s := scriptOf(t, Config{Addrs: prefixes("2001:2::1/64", "fe80::1/64")})
	s.peer = netip.AddrPortFrom(peerIP6, 5000)
	assert.Equal(t, []string{
		":: > ff02::1:ff00:1 3333ff000001: who has 2001:2::1",
		":: > ff02::1:ff00:1 3333ff000001: who has fe80::1",
	}, s.discovery())
	assert.Equal(t, Network{Tentative: []netip.Addr{ourIP6, addrOf("fe80::1")}}, s.Network())
	_, err := s.Dial(s.peer)
	assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
	s.listener, err = s.Listen(netip.AddrPortFrom(ourIP6, 80), s)
	require.NoError(t, err)
	s.inNS(peerIP6, ourIP6, peerMAC)
	s.in(pkt{flags: syn})
	s.silent()

	assert.InDelta(t, ip.CheckTime, s.runUntil(time.Minute, func() bool { return s.ip.Addrs.Owns(ourIP6) }), float64(3*time.Millisecond))
	s.wait(2 * time.Second)
	s.frames()
	s.handshake(pkt{})
}

func TestTheCheckWaitsForALinkAndIgnoresItsOwnEcho(t *testing.T) {
	s := scriptOf(t, Config{Addrs: prefixes("fe80::1/64")})
	s.frames()
	s.Attach(nil, nic.Info{})
	s.SetNetwork(prefixes("fe80::1/64", "2001:2::1/64"), nil)
	s.wait(time.Minute)
	assert.Equal(t, []netip.Addr{ourIP6}, s.Network().Tentative)
	s.Attach(s, *s.ip.Link.Info())
	s.wait(ip.CheckTime / 2)
	s.inFrame(s.framesWith(layers.LayerTypeICMPv6NeighborSolicitation)[0].Data())
	s.wait(ip.CheckTime)
	assert.True(t, s.ip.Addrs.Owns(ourIP6))
}

// RFC 4862 sections 5.4.3 to 5.4.5; RFC 7217 section 6.
func TestDuplicates(t *testing.T) {
	for name, object := range map[string]func(*script, netip.Addr){
		"a holder": func(s *script, addr netip.Addr) { s.inNA(addr, peerMAC, naOverride) },
		"a rival":  func(s *script, addr netip.Addr) { s.inNS(netip.IPv6Unspecified(), addr, nic.MAC{}) },
	} {
		s := scriptOf(t, Config{Addrs: dualStack})
		object(s, ourIP6)
		tried := map[netip.Addr]bool{}
		for len(s.Network().Tentative) > 0 {
			linkLocal := s.Network().Tentative[0]
			require.False(t, tried[linkLocal])
			tried[linkLocal] = true
			object(s, linkLocal)
		}
		s.wait(time.Minute)
		assert.Len(t, tried, 1+ip.MaxIdentifierRetries, name)
		assert.Equal(t, dualStack[:1], s.Network().Addrs, name)
		assert.Contains(t, s.Network().Duplicates, ourIP6, name)
		assert.Equal(t, nic.Filter{Addrs: []netip.Addr{ourAddr}}, s.Filter(), name)
		_, err := s.Listen(netip.AddrPortFrom(ourIP6, 80), nil)
		assert.ErrorIs(t, err, syscall.EADDRNOTAVAIL)
	}
}

func TestOfSiblingsOneSpeaksAndAllLearn(t *testing.T) {
	both, deliver := siblingScripts(t, Config{Addrs: prefixes("2001:2::1/64", "2001:2::7/64"), Autoconfigure: true})
	both[1].inNA(addrOf("2001:2::7"), peerMAC, naOverride)
	deliver()
	for index, s := range both {
		s.wait(3 * time.Second)
		s.Announce()
		assert.Equal(t, index == 0, len(s.frames()) > 0)
	}
	both[1].inRA(routerIP6, 1800, prefixOption("2001:2:0:5::/64", autonomous, 600, 600))
	both[1].inNS(peerIP6, ourIP6, peerMAC)
	deliver()
	assert.Empty(t, both[0].discovery())
	assert.Len(t, both[1].discovery(), 1)
	for _, s := range both {
		s.wait(3 * time.Second)
		_, resolved := s.ip.Neighbours.Lookup(peerIP6)
		assert.True(t, resolved)
		assert.Len(t, s.Network().Addrs, 3)
	}
	assert.Equal(t, both[0].Network(), both[1].Network())
}

func TestStacksThatAnotherSpeaksFor(t *testing.T) {
	for name, c := range map[string]struct {
		Config
		answers bool
	}{
		"client":    {Config{Role: RoleClient}, false},
		"kernel":    {Config{Role: RoleKernelServer}, false},
		"dedicated": {Config{Role: RoleDedicated}, true},
	} {
		c.Addrs, c.Autoconfigure = dualStack[1:], true
		s := scriptOf(t, c.Config)
		s.manualARP = true
		s.inRA(routerIP6, 1800, prefixOption("2001:2:0:5::/64", autonomous, 600, 600))
		assert.Equal(t, Network{Addrs: dualStack[1:]}, s.Network(), name)
		s.wait(time.Minute)
		assert.Empty(t, s.discovery(), name)
		s.inNS(peerIP6, ourIP6, peerMAC)
		assert.Equal(t, c.answers, len(s.frames()) > 0, name)
		s.Announce()
		assert.Equal(t, c.answers, len(s.frames()) > 0, name)
	}
}

// RFC 4861 section 7.2.6.
func TestAnnounceAdvertisesAndReports(t *testing.T) {
	s := settled(t, Config{Addrs: dualStack[1:], Role: RoleDedicated})
	s.Announce()
	assert.Equal(t, []string{"2001:2::1 > ff02::1 333300000001: here is 2001:2::1 flags 0x20 option 2"}, s.discovery())
	s.wait(2 * time.Second)
	assert.Equal(t, []string{"ff02::16: 4 ff02::1:ff00:1"}, s.reportsSent())
}

func TestSiblingsAgreeOnADuplicateThatIsFoundLate(t *testing.T) {
	for landsOn := range 2 {
		both, deliver := siblingScripts(t, Config{})
		both[0].Attach(nil, nic.Info{})
		for _, s := range both {
			s.SetNetwork(prefixes("2001:2::1/64", "fe80::1/64"), nil)
			s.wait(3 * time.Second)
		}
		require.True(t, !both[0].ip.Addrs.Owns(ourIP6) && both[1].ip.Addrs.Owns(ourIP6))
		both[landsOn].inNA(ourIP6, peerMAC, naOverride)
		deliver()
		for _, s := range both {
			assert.Equal(t, []netip.Addr{ourIP6}, s.Network().Duplicates)
		}
	}
}

func TestSiblingsKeepAnAddressThatTheLeaderHasChecked(t *testing.T) {
	both, deliver := siblingScripts(t, Config{Addrs: prefixes("2001:2::1/64", "fe80::1/64")})
	both[0].wait(3 * time.Second)
	both[0].frames()
	both[1].inNS(netip.IPv6Unspecified(), ourIP6, nic.MAC{})
	deliver()
	assert.Equal(t, []string{"2001:2::1 > ff02::1 333300000001: here is 2001:2::1 flags 0x20 option 2"}, both[0].discovery())
	both[1].wait(3 * time.Second)
	assert.True(t, both[1].ip.Addrs.Owns(ourIP6))
}
