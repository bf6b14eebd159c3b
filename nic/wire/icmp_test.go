package wire

import (
	"testing"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"
)

func FuzzICMP(f *testing.F) {
	addWithEveryCut(f, []byte("\x03\x04ck\x00\x00\x05\xdcquote"))
	f.Fuzz(func(t *testing.T, b []byte) {
		var want layers.ICMPv4
		m, ok := ViewICMP(b)
		require.Equal(t, decodes(&want, b), ok)
		if !ok {
			return
		}
		require.EqualValues(t, want.Seq, m.NextHopMTU())
		again := make(ICMP, len(m))
		again.Put(m.Type(), m.Code(), m.Rest(), m.Payload())
		require.EqualValues(t, encode(t, &want, gopacket.Payload(want.Payload)), again)
	})
}
