package wire

import (
	"net"
	"net/netip"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var here6, there6 = netip.MustParseAddr("2001:2::1"), netip.MustParseAddr("2001:2:0:ffff::ab:cdef")

func header6(next layers.IPProtocol) *layers.IPv6 {
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: next, SrcIP: here6.AsSlice(), DstIP: there6.AsSlice()}
}

func TestPutIPv6(t *testing.T) {
	want, got := header6(layers.IPProtocolUDP), IPv6(make([]byte, IPv6Len+3))
	got.Put(here6, there6, ProtoUDP, len(got))
	for _, mark := range []func(){func() {}, got.SetECNCapable, got.SetCongested} {
		mark()
		assert.EqualValues(t, encode(t, want, gopacket.Payload{0, 0, 0}), got)
		assert.Equal(t, want.TrafficClass == 3, got.Congested())
		want.TrafficClass = max(2, want.TrafficClass+1)
	}
}

func TestGroupAddresses(t *testing.T) {
	assert.Equal(t, "ff02::1:ffab:cdef", SolicitedNode(there6).String())
	assert.True(t, IsSolicitedNode(SolicitedNode(there6)))
	assert.False(t, IsSolicitedNode(AllNodes) || IsSolicitedNode(AllHosts) || IsSolicitedNode(netip.Addr{}))
	assert.False(t, IsUnicast(netip.MustParseAddr("::ffff:198.18.0.1")))
	assert.False(t, IsBroadcastOf(netip.MustParsePrefix("2001::/16"), netip.MustParseAddr("2001:ffff:ffff:ffff:ffff:ffff:ffff:ffff")))
}

func FuzzIPv6(f *testing.F) {
	extensions := gopacket.Payload{60, 0, 5, 2, 0, 0, 1, 0, 43, 0, 0, 0x1e, 3, 0, 0, 0, 44, 0, 0, 0, 0, 0, 0, 0, 17, 0, 0, 1, 0, 0, 0, 7}
	addWithEveryCut(f, encode(f, header6(layers.IPProtocolIPv6HopByHop), extensions, gopacket.Payload("12345678")))
	addWithEveryCut(f, encode(f, header6(layers.IPProtocolTCP), gopacket.Payload("12345678")))
	f.Fuzz(func(t *testing.T, b []byte) {
		p, ok := ViewIPv6(b)
		if !ok {
			return
		}
		var want layers.IPv6
		if decodes(&want, b) {
			require.Equal(t,
				[]any{want.SrcIP.To16(), want.DstIP.To16(), int(want.Length), uint8(want.NextHeader), want.HopLimit},
				[]any{net.IP(p.Src().AsSlice()), net.IP(p.Dst().AsSlice()), p.TotalLen() - IPv6Len, uint8(p.NextHeader()), p.HopLimit()})
		}
		chain, ok := p.Walk()
		require.LessOrEqual(t, max(chain.Start, chain.Problem.Pointer), IPv6Len+len(p.Payload()))
		require.EqualValues(t, chain.Protocol, p[chain.NamedAt])
		require.True(t, !ok || chain.IsFragment() || !chain.Protocol.isExtension())
		if quote, _, ok := ViewQuote6(p); ok {
			require.Equal(t, be.Uint32(b[chain.Start+4:]), quote.Seq())
		}
	})
}
