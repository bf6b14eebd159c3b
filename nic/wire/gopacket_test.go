package wire

import (
	"net/netip"
	"slices"
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"
)

// encode has gopacket write a packet, with its lengths and checksums.
func encode(t testing.TB, parts ...gopacket.SerializableLayer) []byte {
	b := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
	return b.Bytes()
}

// decodes reports whether gopacket takes b. It panics on some short options.
func decodes(layer gopacket.DecodingLayer, b []byte) (ok bool) {
	defer func() { ok = recover() == nil && ok }()
	return layer.DecodeFromBytes(slices.Clip(b), gopacket.NilDecodeFeedback) == nil
}

// addWithEveryCut seeds a fuzzer with b and all its prefixes.
func addWithEveryCut(f *testing.F, b []byte) {
	for n := range len(b) + 1 {
		f.Add(b[:n])
	}
}

var src, dst = netip.MustParseAddr("198.18.0.1"), netip.MustParseAddr("203.0.113.200")

func ipHeader(proto layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Flags: layers.IPv4DontFragment, Protocol: proto, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
}
