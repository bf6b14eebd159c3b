package wire

import (
	"bytes"
	"flag"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// slowSum is RFC 1071's definition, a word at a time.
func slowSum(b []byte, initial uint16) uint16 {
	sum := uint32(initial)
	for i, octet := range b {
		sum += uint32(octet) << (8 * (1 - i%2))
		sum = sum&0xffff + sum>>16
	}
	return uint16(sum)
}

func TestSumOfRFC1071sExample(t *testing.T) {
	assert.EqualValues(t, 0xddf2, Sum([]byte{0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7}, 0))
}

func TestSumMatchesItsDefinition(t *testing.T) {
	if seed := flag.Lookup("rapid.seed").Value; seed.String() == "0" {
		require.NoError(t, seed.Set("1"))
	}
	rapid.Check(t, func(t *rapid.T) {
		// Long runs of 0xff are what make carries.
		var b []byte
		for range rapid.IntRange(0, 8).Draw(t, "runs") {
			b = append(b, bytes.Repeat([]byte{0xff}, rapid.IntRange(0, 9000).Draw(t, "ones"))...)
			b = append(b, rapid.SliceOf(rapid.Byte()).Draw(t, "bytes")...)
		}
		initial, cut := rapid.Uint16().Draw(t, "initial"), rapid.IntRange(0, len(b)).Draw(t, "cut")&^1
		require.Equal(t, slowSum(b, initial), Sum(b, initial))
		require.Equal(t, Sum(b, initial), Sum(b[cut:], Sum(b[:cut], initial)))
	})
}

func TestOnlyUDPAvoidsAChecksumOfZero(t *testing.T) {
	for offset, want := range map[int]uint16{UDPChecksumOffset: 0xffff, TCPChecksumOffset: 0} {
		packet := append([]byte{0xff, 0xff}, make([]byte, 18)...)
		Finish(packet, offset)
		assert.Equal(t, want, be.Uint16(packet[offset:]))
	}
}

func FuzzSum(f *testing.F) {
	f.Add(bytes.Repeat([]byte{0xff}, 131), uint16(1))
	f.Fuzz(func(t *testing.T, b []byte, initial uint16) {
		require.Equal(t, slowSum(b, initial), Sum(b, initial))
	})
}
