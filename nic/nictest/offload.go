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

// The offsets of the checksum fields.
const tcpField, udpField = 16, 6

func (f *fixture) checksumOffload(field uint16) nic.Offload {
	return nic.Offload{ChecksumStart: uint16(f.transportStart()), ChecksumOffset: field}
}

// unfinished returns frame with only its pseudo-header summed (RFC 9293 section 3.1).
func (f *fixture) unfinished(frame []byte, offload nic.Offload) []byte {
	protocol := map[uint16]layers.IPProtocol{tcpField: layers.IPProtocolTCP, udpField: layers.IPProtocolUDP}[offload.ChecksumOffset]
	start := f.transportStart()
	sum := int(protocol) + len(frame) - start
	for i := start - 2*f.near.addr.BitLen()/8; i < start; i += 2 {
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
	tcpPayload := f.transportStart() + tcpLen
	for _, size := range []int{tcpPayload + 6, 201, f.maxFrame} {
		for offload, want := range map[nic.Offload][]byte{
			f.checksumOffload(udpField): f.outbound(0, size, size),
			f.checksumOffload(tcpField): f.tcp(1, numbered(size, size-tcpPayload)),
		} {
			staged := f.unfinished(want, offload)
			f.send(offload, staged)
			if got := f.capture(1)[0]; !f.InMemory || !bytes.Equal(staged, got) {
				assert.Equal(f, want, got)
			}
		}
	}
}

// A link may hand a run of one flow's datagrams to the kernel as one frame. The wire must not show it.
func testRunsOfDatagrams(f *fixture) {
	if !f.Link.Info().Checksum || f.InMemory {
		f.Skip("the link does not finish checksums")
	}
	type run struct{ flow, size, count int }
	runs := []run{
		{0, 1200, 3}, {0, 700, 1}, {0, 1200, 2}, {1, 1200, 1}, {0, 1200, 1}, {0, 1201, 2}, {0, 100, 3},
		{1, 400, nic.MaxSegments + 2}, {0, f.maxFrame, nic.MaxSuperFrame/f.maxFrame + 2},
	}
	offload := f.checksumOffload(udpField)
	offload.MayJoin = true
	var want, staged [][]byte
	for _, r := range runs {
		for range r.count {
			frame := f.outbound(r.flow, len(want), r.size)
			want, staged = append(want, frame), append(staged, f.unfinished(frame, offload))
		}
	}
	f.send(offload, staged...)
	got := f.capture(len(want))
	require.Len(f, got, len(want))
	for i, frame := range got {
		f.requireSameButForID(want[i], frame)
	}
}

// requireSameButForID allows for the IPv4 identifier, which the kernel counts up as it cuts a frame.
func (f *fixture) requireSameButForID(want, got []byte) {
	start := f.transportStart()
	require.Equal(f, want[start:], got[start:])
	if f.near.addr.Is6() {
		require.Equal(f, want[:start], got[:start])
	} else {
		f.requireSoundIPHeader(got)
	}
}

func testSegmentationOffload(f *fixture) {
	if !f.Link.Info().Segmentation {
		f.Skip("the link does not offer it")
	}
	const firstSeq = 1<<32 - 5000 // wraps within a frame
	transportStart := f.transportStart()
	tcpPayload := transportStart + tcpLen
	mss := f.maxFrame - tcpPayload
	for _, c := range []struct{ size, segment int }{
		{100, mss}, {mss, mss}, {mss + 7, mss}, {4 * mss, mss}, {8000, 536}, {nic.MaxSuperFrame - tcpPayload, mss},
	} {
		offload := f.checksumOffload(tcpField)
		offload.SegmentSize, offload.PayloadStart = uint16(c.segment), uint16(tcpPayload)
		payload := numbered(c.size, c.size)
		staged := f.unfinished(f.tcp(firstSeq, payload), offload)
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
			f.requireSameButForID(f.tcp(firstSeq+uint32(start), payload[start:min(start+c.segment, c.size)]), frame)
		}
	}
}

// requireSoundIPHeader checks length and checksum. The identification is the device's choice.
func (f *fixture) requireSoundIPHeader(frame []byte) {
	var ip layers.IPv4
	require.NoError(f, ip.DecodeFromBytes(frame[nic.HeaderLen:], gopacket.NilDecodeFeedback))
	require.Equal(f, f.serialize(&ip, gopacket.Payload(frame[f.transportStart():])), frame[nic.HeaderLen:])
}
