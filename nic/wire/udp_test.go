package wire

import (
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestUDPPut(t *testing.T) {
	want := &layers.UDP{SrcPort: 1, DstPort: 2}
	require.NoError(t, want.SetNetworkLayerForChecksum(ipHeader(layers.IPProtocolUDP)))
	got := UDP("(header)odd")
	got.Put(1, 2, PseudoSum(src, dst, ProtoUDP, len(got)))
	Finish(got, UDPChecksumOffset)
	assert.EqualValues(t, encode(t, want, gopacket.Payload("odd")), got)
}

func FuzzUDP(f *testing.F) {
	addWithEveryCut(f, []byte("\x00\x01\x00\x02\x00\x0bckoddpadding"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var want layers.UDP
		u, ok := ViewUDP(b)
		// gopacket also takes jumbograms and datagrams that were cut short.
		require.Equal(t, decodes(&want, b) && want.Length != 0 && int(want.Length) <= len(b), ok)
		if ok {
			require.Equal(t, [3]uint16{uint16(want.SrcPort), uint16(want.DstPort), want.Checksum}, [3]uint16{u.SrcPort(), u.DstPort(), u.Checksum()})
			require.Equal(t, want.Payload, u.Payload())
		}
	})
}
