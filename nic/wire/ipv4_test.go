package wire

import (
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestIPv4Put(t *testing.T) {
	for _, size := range []int{0, 1480, 65515} {
		got := make(IPv4, IPv4Len)
		got.Put(src, dst, ProtoUDP, IPv4Len+size)
		assert.EqualValues(t, encode(t, ipHeader(layers.IPProtocolUDP), gopacket.Payload(make([]byte, size)))[:IPv4Len], got)
		assert.True(t, got.ChecksumOK())
	}
}

func TestIPv4Options(t *testing.T) {
	for options, want := range map[string]bool{
		"\x01\x01\x00\xff": true, "\x94\x04\x00\x00": true,
		"\x83\x03\x04\x00": false, "\x01\x89\x03\x04": false, "\x94\x05\x00\x00": false, "\x94\x00\x00\x00": false, "\x01\x01\x01\x94": false,
	} {
		p := append(make(IPv4, IPv4Len), options...)
		p[0] = 0x46
		assert.Equal(t, want, p.OptionsOK(), "%x", options)
	}
}

func FuzzIPv4(f *testing.F) {
	ip := ipHeader(layers.IPProtocolUDP)
	addWithEveryCut(f, append(encode(f, ip, gopacket.Payload("eight or more")), "padding"...))
	ip.Options, ip.FragOffset = []layers.IPv4Option{{OptionType: 148, OptionLength: 4, OptionData: []byte{0, 0}}}, 3
	addWithEveryCut(f, encode(f, ip, gopacket.Payload("eight or more")))
	f.Fuzz(func(t *testing.T, b []byte) {
		var want layers.IPv4
		p, ok := ViewIPv4(b)
		if ok {
			p.OptionsOK() // must not panic, even where gopacket has no view
		}
		if !decodes(&want, b) {
			return
		}
		// gopacket takes any version, and a length of zero to mean "all of it".
		require.Equal(t, want.Version == 4 && be.Uint16(b[2:]) != 0, ok)
		if !ok {
			return
		}
		require.Equal(t, []byte(want.SrcIP), p.Src().AsSlice())
		require.Equal(t, []byte(want.DstIP), p.Dst().AsSlice())
		require.EqualValues(t, want.Protocol, p.Protocol())
		require.Equal(t, want.Id, p.ID())
		require.Equal(t, want.FragOffset != 0 || want.Flags&layers.IPv4MoreFragments != 0, p.IsFragment())
		require.Equal(t, want.Payload, p.Payload())
		require.Equal(t, slowSum(want.Contents, 0) == 0xffff, p.ChecksumOK())

		quote, ok := ViewQuote(p)
		require.Equal(t, len(want.Payload) >= 8 && want.FragOffset == 0, ok)
		if ok {
			require.Equal(t, be.Uint64(want.Payload), uint64(quote.SrcPort())<<48|uint64(quote.DstPort())<<32|uint64(quote.Seq()))
		}
	})
}
