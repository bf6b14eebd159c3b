package wire

import (
	"bytes"
	"testing"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// headerOf is gopacket's reading of a header.
func headerOf(tcp *layers.TCP) TCPHeader {
	h := TCPHeader{SrcPort: uint16(tcp.SrcPort), DstPort: uint16(tcp.DstPort), Seq: tcp.Seq, Ack: tcp.Ack, Window: tcp.Window}
	for bit, set := range []bool{tcp.FIN, tcp.SYN, tcp.RST, tcp.PSH, tcp.ACK, tcp.URG, tcp.ECE, tcp.CWR} {
		if set {
			h.Flags |= 1 << bit
		}
	}
	for _, option := range tcp.Options {
		switch kind, value := option.OptionType, option.OptionData; {
		case kind == layers.TCPOptionKindMSS && len(value) == 2:
			h.MSS = be.Uint16(value)
		case kind == layers.TCPOptionKindWindowScale && len(value) == 1:
			h.HasScale, h.Scale = true, value[0]
		case kind == layers.TCPOptionKindSACKPermitted && len(value) == 0:
			h.SACKPermitted = true
		case kind == layers.TCPOptionKindSACK && len(value) > 0 && len(value)%8 == 0:
			h.SACK = value
		case kind == layers.TCPOptionKindTimestamps && len(value) == 8:
			h.HasTimestamp, h.TSVal, h.TSEcr = true, be.Uint32(value), be.Uint32(value[4:])
		}
	}
	return h
}

func segmentWith(options string) TCP {
	segment := TCP("spdpseq.ack.?\x12wnckup" + options + "data")
	segment[12] = byte(TCPLen+len(options)) / 4 << 4
	return segment
}

func TestTCPOptionsBeforeAMalformedOneAreKept(t *testing.T) {
	for _, rest := range []string{"\x03\x00\x07\x01", "\x08\x0a\x00\x00", "\x01\x01\x01\x03", "\x00\x03\x03\x07", "\x03\x04\x07\x07"} {
		assert.Equal(t, TCPOptions{MSS: 1460}, segmentWith("\x02\x04\x05\xb4"+rest).Options(), "%x", rest)
	}
}

func FuzzTCP(f *testing.F) {
	for _, options := range []string{"", "\x01\x01\x05\x12leftrghtLEFTRGHT", "\x01\x01\x08\x0aval.ecr.", "\x02\x04\x05\xb4\x04\x02\x08\x0aval.ecr.\x01\x03\x03\x07"} {
		addWithEveryCut(f, segmentWith(options))
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var want, again layers.TCP
		segment, ok := ViewTCP(b)
		judged := decodes(&want, b) // gopacket refuses malformed options
		if !ok {
			require.False(t, judged)
			return
		}
		h := TCPHeader{segment.SrcPort(), segment.DstPort(), segment.Seq(), segment.Ack(), segment.Flags(), segment.Window(), segment.Options()}
		if judged {
			require.Equal(t, headerOf(&want), h)
			require.Equal(t, want.Payload, segment.Payload())
		}

		if h.Len() > 60 {
			return // the options fitted only without padding
		}
		written := bytes.Repeat([]byte{0xa5}, h.Len())
		h.Put(written, segment.Checksum())
		require.True(t, decodes(&again, written))
		require.Equal(t, h, headerOf(&again))
		require.Equal(t, [2]uint16{be.Uint16(b[16:]), 0}, [2]uint16{again.Checksum, again.Urgent})
	})
}
