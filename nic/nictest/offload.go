package nictest

import (
	"bytes"
	"encoding/binary"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
)

var (
	tcpChecksum = nic.Offload{ChecksumStart: transportStart, ChecksumOffset: 16}
	udpChecksum = nic.Offload{ChecksumStart: transportStart, ChecksumOffset: 6}
)

// unfinished returns frame with only its pseudo-header summed (RFC 9293 section 3.1).
func unfinished(frame []byte, offload nic.Offload) []byte {
	const protocol, addresses = nic.HeaderLen + 9, nic.HeaderLen + 12
	sum := int(frame[protocol]) + len(frame) - transportStart
	for i := addresses; i < transportStart; i += 2 {
		sum += int(binary.BigEndian.Uint16(frame[i:]))
	}
	for sum > 0xffff {
		sum = sum>>16 + sum&0xffff
	}
	frame = bytes.Clone(frame)
	binary.BigEndian.PutUint16(frame[offload.ChecksumStart+offload.ChecksumOffset:], uint16(sum))
	return frame
}

func testCorruptFrameIsNotGood(f *fixture) {
	if f.InMemory {
		f.Skip("memory corrupts nothing")
	}
	corrupt := f.inbound(0, 0, 200)
	corrupt[199]++
	// The device may drop the corrupt frame, so a sound one marks the end.
	f.inject(corrupt, f.inbound(0, 1, 200))
	f.until("the sound frame", func() bool {
		got := f.poll(f.queue, 1)
		if len(got) > 0 && numberOf(got[0].Data) == 0 {
			assert.NotEqual(f, nic.ChecksumGood, got[0].Checksum)
			return false
		}
		return len(got) > 0
	})
}

func testChecksumOffload(f *fixture) {
	if !f.Link.Info().Checksum {
		f.Skip("the link does not offer it")
	}
	for _, size := range []int{minFrame, 201, f.maxFrame} {
		for offload, want := range map[nic.Offload][]byte{
			udpChecksum: f.outbound(0, size, size),
			tcpChecksum: f.tcp(1, numbered(size, size-tcpPayload)),
		} {
			staged := unfinished(want, offload)
			f.send(offload, staged)
			if got := f.capture(1)[0]; !f.InMemory || !bytes.Equal(staged, got) {
				assert.Equal(f, want, got)
			}
		}
	}
}

func testSegmentationOffload(f *fixture) {
	if !f.Link.Info().Segmentation {
		f.Skip("the link does not offer it")
	}
	const firstSeq = 1<<32 - 5000 // wraps within a frame
	mss := f.maxFrame - tcpPayload
	for _, c := range []struct{ size, segment int }{
		{100, mss}, {mss, mss}, {mss + 7, mss}, {4 * mss, mss}, {8000, 536}, {nic.MaxSuperFrame - tcpPayload, mss},
	} {
		offload := tcpChecksum
		offload.SegmentSize, offload.PayloadStart = uint16(c.segment), tcpPayload
		payload := numbered(c.size, c.size)
		staged := unfinished(f.tcp(firstSeq, payload), offload)
		f.send(offload, staged)
		got := f.capture(1)
		if f.InMemory && bytes.Equal(staged, got[0]) {
			continue
		}
		segments := (c.size + c.segment - 1) / c.segment
		got = append(got, f.capture(segments-len(got))...)
		require.Len(f, got, segments)
		for i, frame := range got {
			start := i * c.segment
			want := f.tcp(firstSeq+uint32(start), payload[start:min(start+c.segment, c.size)])
			require.Equal(f, want[transportStart:], frame[transportStart:], "segment %d of %v", i, c)
			f.requireSoundIPHeader(frame)
		}
	}
}

// requireSoundIPHeader checks length and checksum. The identification is the device's choice.
func (f *fixture) requireSoundIPHeader(frame []byte) {
	var ip layers.IPv4
	require.NoError(f, ip.DecodeFromBytes(frame[nic.HeaderLen:], gopacket.NilDecodeFeedback))
	require.Equal(f, f.serialize(&ip, gopacket.Payload(frame[transportStart:])), frame[nic.HeaderLen:])
}
