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

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/ip"
)

// recordsPerReport fit the smallest packet of either family.
const recordsPerReport = 60

func (s *script) inIGMPQuery(group netip.Addr, code uint8, v3 bool) {
	m := append([]byte{0x11, code, 0, 0}, group.AsSlice()...)
	if v3 {
		m = append(m, 2, 125, 0, 0)
	}
	sum := ^wire.Sum(m, 0)
	m[2], m[3] = byte(sum>>8), byte(sum)
	header := &layers.IPv4{Version: 4, TTL: 1, Protocol: layers.IPProtocolIGMP, SrcIP: gatewayAddr.AsSlice(), DstIP: wire.AllHosts.AsSlice()}
	s.inFrame(s.frameOf(header, gopacket.Payload(m)))
}

func (s *script) mldQuery(group netip.Addr, milliseconds uint16, v2 bool) (*layers.IPv6, gopacket.Payload, []gopacket.SerializableLayer) {
	var query gopacket.SerializableLayer = &layers.MLDv2MulticastListenerQueryMessage{MaximumResponseCode: milliseconds, MulticastAddress: group.AsSlice()}
	if !v2 {
		query = gopacket.Payload(append(words(uint32(milliseconds)<<16), group.AsSlice()...))
	}
	header, routerAlert := ip6(routerIP6, wire.AllNodes, layers.IPProtocolIPv6HopByHop), gopacket.Payload{58, 0, 5, 2, 0, 0, 1, 0}
	header.HopLimit = 1
	return header, routerAlert, []gopacket.SerializableLayer{routerAlert, icmp6(130, 0), query}
}

func (s *script) inMLDQuery(group netip.Addr, milliseconds uint16, v2 bool) {
	header, _, parts := s.mldQuery(group, milliseconds, v2)
	s.inFrame(s.frameOf(header, parts...))
}

// reportsSent ends the turn, and describes the reports: their records, or the type of an older message.
func (s *script) reportsSent() (lines []string) {
	for _, p := range s.frames() {
		var text string
		switch m := p.Layers()[len(p.Layers())-1].(type) {
		case *layers.IGMP:
			for _, r := range m.GroupRecords {
				text += fmt.Sprint(" ", uint8(r.Type), " ", r.MulticastAddress)
			}
		case *layers.MLDv2MulticastListenerReportMessage:
			for _, r := range m.MulticastAddressRecords {
				text += fmt.Sprint(" ", uint8(r.RecordType), " ", r.MulticastAddress)
			}
		case *layers.IGMPv1or2:
			text = fmt.Sprintf(" %#x %v", uint8(m.Type), m.GroupAddress)
		case *layers.MLDv1MulticastListenerReportMessage:
			text = fmt.Sprint(" report ", m.MulticastAddress)
		case *layers.MLDv1MulticastListenerDoneMessage:
			text = fmt.Sprint(" done ", m.MulticastAddress)
		default:
			continue
		}
		src, dst := endsOf(p)
		if header, ok := p.NetworkLayer().(*layers.IPv4); ok {
			require.True(s.t, header.TTL == 1 && header.Options[0].OptionType == 148 && s.ip.Addrs.Owns(src), p)
		} else {
			header := p.NetworkLayer().(*layers.IPv6)
			require.True(s.t, header.HopLimit == 1 && header.HopByHop.Options[0].OptionType == 5 && src == s.ip.Addrs.LinkLocal(), p)
		}
		lines = append(lines, fmt.Sprint(dst, ":", text))
	}
	return lines
}

func (s *script) reportsWithin(d time.Duration) []string {
	s.wait(d + 5*time.Millisecond)
	return s.reportsSent()
}

// member returns a socket that has joined both groups, on a stack with one solicited-node group.
func member(t *testing.T) (*script, *UDPSocket, *inbox) {
	s := settled(t, Config{Addrs: prefixes("198.18.0.1/16", "2001:2::1/64", "fe80::1/64")})
	u, in := s.bindUDP(netip.AddrPort{})
	require.NoError(t, u.Join(group4))
	require.NoError(t, u.Join(group6))
	return s, u, in
}

// RFC 3376 sections 5.1 and 5.2; RFC 3810 sections 6.1 to 6.3.
func TestJoiningQueryingAndLeaving(t *testing.T) {
	s, u, _ := member(t)
	require.NoError(t, u.Join(wire.AllHosts))
	require.NoError(t, u.Join(wire.AllNodes))
	assert.Equal(t, slices.Repeat([]string{"224.0.0.22: 4 239.129.2.3", "ff02::16: 4 ff05::1:3"}, 2), s.reportsWithin(ip.ReportInterval))
	assert.Equal(t, []netip.Addr{wire.AllHosts, group4, wire.AllNodes, addrOf("ff02::1:ff00:1"), group6}, s.Filter().Groups)

	s.inIGMPQuery(netip.IPv4Unspecified(), 10, true)
	assert.Equal(t, []string{"224.0.0.22: 2 239.129.2.3"}, s.reportsWithin(time.Second))
	s.inMLDQuery(netip.IPv6Unspecified(), 1000, true)
	assert.Equal(t, []string{"ff02::16: 2 ff02::1:ff00:1 2 ff05::1:3"}, s.reportsWithin(time.Second))
	s.inMLDQuery(group6, 0, true)
	s.inMLDQuery(group6.Next(), 0, true)
	s.inIGMPQuery(group4.Next(), 1, true)
	assert.Equal(t, []string{"ff02::16: 2 ff05::1:3"}, s.reportsWithin(time.Minute))

	u.Close()
	assert.Equal(t, slices.Repeat([]string{"224.0.0.22: 3 239.129.2.3", "ff02::16: 3 ff05::1:3"}, 2), s.reportsWithin(time.Minute))
	assert.Equal(t, 1, private(&s.ip.Groups, "all").Len())
	assert.Equal(t, Never, s.NextTimer())
}

// RFC 3376 section 7.2.1; RFC 3810 section 8.2.1.
func TestOlderQueriersAreAnsweredInTheirDialect(t *testing.T) {
	for _, c := range []struct {
		query        func(*script)
		group        netip.Addr
		answer       string
		leave, later string
	}{
		{func(s *script) { s.inIGMPQuery(netip.IPv4Unspecified(), 100, false) }, group4, "239.129.2.3: 0x16 239.129.2.3", "224.0.0.2: 0x17 239.129.2.3", "224.0.0.22: 4 239.129.2.3"},
		{func(s *script) { s.inIGMPQuery(netip.IPv4Unspecified(), 0, false) }, group4, "239.129.2.3: 0x12 239.129.2.3", "", "224.0.0.22: 4 239.129.2.3"},
		{func(s *script) { s.inMLDQuery(group6, 10_000, false) }, group6, "ff05::1:3: report ff05::1:3", "ff02::2: done ff05::1:3", "ff02::16: 4 ff05::1:3"},
	} {
		s, u, _ := member(t)
		s.reportsWithin(time.Minute)
		c.query(s)
		assert.Equal(t, []string{c.answer}, s.reportsWithin(10*time.Second))
		require.NoError(t, u.Leave(c.group))
		assert.Equal(t, c.leave, append(s.reportsWithin(ip.OldQuerierTime), "")[0])
		require.NoError(t, u.Join(c.group))
		assert.Equal(t, c.later, s.reportsWithin(0)[0])
	}
}

// RFC 3810 section 6.2.
func TestInvalidMLDQueriesAreIgnored(t *testing.T) {
	for name, change := range map[string]func(header *layers.IPv6, hopByHop []byte){
		"forwarded":       func(header *layers.IPv6, _ []byte) { header.HopLimit = 2 },
		"global source":   func(header *layers.IPv6, _ []byte) { header.SrcIP = peerIP6.AsSlice() },
		"no router alert": func(_ *layers.IPv6, hopByHop []byte) { hopByHop[2] = 1 },
	} {
		s := overIPv6(t)
		header, hopByHop, parts := s.mldQuery(netip.IPv6Unspecified(), 0, true)
		change(header, hopByHop)
		s.inFrame(s.frameOf(header, parts...))
		assert.Empty(t, s.reportsWithin(time.Second), name)
	}
}

func TestJoinErrors(t *testing.T) {
	s, u, _ := member(t)
	assert.ErrorIs(t, u.Join(group4), syscall.EADDRINUSE)
	assert.ErrorIs(t, u.Join(peerAddr), syscall.EINVAL)
	assert.ErrorIs(t, u.Leave(group4.Next()), syscall.EADDRNOTAVAIL)
	var err error
	for group := group6.Next(); err == nil; group = group.Next() {
		err = u.Join(group)
	}
	assert.ErrorIs(t, err, syscall.ENOBUFS)
	assert.Equal(t, ip.MaxGroups, private(&s.ip.Groups, "all").Len())
	assert.Len(t, s.reportsWithin(time.Minute), 2*(1+ip.MaxGroups/recordsPerReport+1))
	u.Close()
	assert.ErrorIs(t, u.Join(group4), syscall.EBADF)

	u, _ = scriptOf(t, Config{Addrs: dualStack, Role: RoleClient}).bindUDP(netip.AddrPort{})
	assert.NoError(t, u.Join(group4))
}

func TestWhichGroupsASocketHears(t *testing.T) {
	s, _, in := member(t)
	s.reportsWithin(time.Minute)
	var want inbox
	for _, c := range []struct {
		to    string
		heard bool
	}{
		{"239.129.2.3", true}, {"239.1.2.3", false}, {"224.0.0.1", true}, {"255.255.255.255", true}, {"198.18.255.255", true},
		{"198.19.255.255", false}, {"198.18.0.9", false}, {"ff05::1:3", true}, {"ff02::1:3", false}, {"ff02::1", true},
	} {
		s.peer = netip.AddrPortFrom(peerAddr, 5000)
		if addrOf(c.to).Is6() {
			s.peer = netip.AddrPortFrom(peerIP6, 5000)
		}
		for _, s.port = range []uint16{80, 81} {
			s.inFrame(s.datagramTo(addrOf(c.to), c.to))
		}
		if c.heard {
			want = append(want, fmt.Sprint(s.peer, " ", c.to))
		}
	}
	assert.Equal(t, want, *in)
	s.silent() // RFC 1122 section 3.2.2
}

func TestSocketsOfGroupsShareAPort(t *testing.T) {
	s, _, all := member(t)
	s.peer = netip.AddrPortFrom(peerAddr, 5000)
	var own [2]inbox
	for i, group := range []netip.Addr{group4, group4.Next()} {
		u, err := s.BindUDP(netip.AddrPortFrom(group, 80), netip.AddrPort{}, &own[i])
		require.NoError(t, err)
		require.NoError(t, u.Join(group))
		s.inFrame(s.datagramTo(group, fmt.Sprint(i)))
	}
	s.inFrame(s.udpFrame("unicast"))
	assert.Equal(t, inbox{"198.18.0.2:5000 0", "198.18.0.2:5000 unicast"}, *all)
	assert.Equal(t, [2]inbox{{"198.18.0.2:5000 0"}, {"198.18.0.2:5000 1"}}, own)
	_, err := s.BindUDP(netip.AddrPortFrom(group4, 80), netip.AddrPort{}, all)
	assert.ErrorIs(t, err, syscall.EADDRINUSE)
}

// RFC 1112 sections 6.1 to 6.4; RFC 2464 section 7.
func TestSendingToGroups(t *testing.T) {
	for to, want := range map[string]string{
		"239.129.2.3":     "01005e010203 hops 1 [198.18.0.1:80 x]",
		"239.129.2.4":     "01005e010204 hops 1 []",
		"255.255.255.255": "ffffffffffff hops 64 [198.18.0.1:80 x]",
		"198.18.255.255":  "ffffffffffff hops 64 [198.18.0.1:80 x]",
		"ff05::1:3":       "333300010003 hops 1 [[2001:2::1]:80 x]",
		"ff02::1":         "333300000001 hops 1 [[fe80::1]:80 x]",
	} {
		s, u, in := member(t)
		require.NoError(t, u.Send([]byte("x"), netip.AddrPortFrom(addrOf(to), 80)))
		sent := s.oneFrame()
		s.inFrame(sent.Data()) // as some links do
		hops := sent.NetworkLayer().LayerContents()[7]
		if header, ok := sent.NetworkLayer().(*layers.IPv4); ok {
			hops = header.TTL
		}
		assert.Equal(t, want, fmt.Sprintf("%x hops %d %v", sent.Data()[:6], hops, *in))
	}
	s, u, _ := member(t)
	require.NoError(t, u.Send([]byte("x"), netip.MustParseAddrPort("[ff01::7]:80")))
	s.silent()
}

func TestGroupsReachTheSiblingThatJoined(t *testing.T) {
	both, deliver := siblingScripts(t, Config{Addrs: dualStack})
	other, joiner := both[0], both[1]
	other.port, joiner.port = 81, 81
	u, in := joiner.bindUDP(netip.AddrPort{})
	require.NoError(t, u.Join(group6))
	for _, s := range both {
		s.wait(time.Minute)
		s.frames()
	}
	other.inFrame(other.datagramTo(group6, "far"))
	other.inMLDQuery(group6, 0, true)
	sender, err := other.BindUDP(wildcard(80), netip.AddrPort{}, in)
	require.NoError(t, err)
	require.NoError(t, sender.Send([]byte("near"), netip.AddrPortFrom(group6, 81)))
	other.Output()
	deliver()
	assert.Equal(t, inbox{"[2001:2::2]:5000 far", "[2001:2::1]:80 near"}, *in)
	assert.Equal(t, []string{"ff02::16: 2 ff05::1:3"}, joiner.reportsWithin(0))
}

func TestAFloodOfQueriesGetsFewAnswers(t *testing.T) {
	s := overIPv6(t)
	for range time.Second / (5 * time.Millisecond) {
		s.inMLDQuery(netip.IPv6Unspecified(), 0, true)
		s.wait(5 * time.Millisecond)
	}
	assert.InDelta(t, int(time.Second/ip.AnswerInterval), len(s.reportsSent()), 1)
}

func TestAStackThatAwaitsItsLinkLosesNoReport(t *testing.T) {
	s := New(Config{Addrs: prefixes("198.18.0.1/16", "2001:2::1/64")})
	s.Advance(Instant(time.Minute))
	assert.Zero(t, s.Stats().Drops[DropNoLink])
}
