//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

const tapDevice = "net_tap0,iface=tap0"

func TestTAPConforms(t *testing.T) {
	harness := func(t *testing.T, c nictest.Config) nictest.Harness {
		tap := testrig.Namespace(t).Device("tap0")
		var l nic.Link
		err := tap.Namespace.Do(func() (err error) {
			l, err = Open(fmt.Sprintf("%s,mtu=%d", tapDevice, c.MTU), c.Options)
			return err
		})
		if err != nil && strings.Contains(err.Error(), "give at most 1504") {
			t.Skip("net_tap has jumbo frames only in later versions of DPDK")
		}
		require.NoError(t, err)
		return nictest.Harness{Link: l, Wire: nictest.PacketWire(t, tap), SetUp: tap.SetUp, Remove: tap.Remove}
	}
	nictest.Run(t, harness)
	t.Run("VLAN", func(t *testing.T) { nictest.RunVLAN(t, harness) })
}

func TestTAPTalksToItsKernel(t *testing.T) {
	tap := testrig.Namespace(t).Device("tap0")
	l := keepOpen(t, tap.Namespace, tapDevice, options)
	assert.Equal(t, wakeByDescriptor, l.(*link).queues[0].sleeper.source)
	attrs, err := tap.Attrs()
	require.NoError(t, err)
	assert.NotEqual(t, nic.MAC(attrs.HardwareAddr), l.Info().MAC)

	require.NoError(t, tap.AddAddr(testnet.ClientAddr))
	require.NoError(t, tap.AwaitCarrier())
	write(t, dialUDP(t, tap, options.Addrs[0], l.Info().MAC), []byte("hello"))
	frame := nextFrame(t, l.Queues()[0])
	assert.Equal(t, "hello", string(frame.Data[udpPayload:]))
	assert.Equal(t, nic.ChecksumGood, frame.Checksum)
}

type transportLayer interface {
	gopacket.SerializableLayer
	SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
}

func tcpFrame(t *testing.T, id uint16, seq int, payload []byte) []byte {
	return ipFrame(t, id, layers.IPProtocolTCP, &layers.TCP{SrcPort: 80, DstPort: 1024, Seq: uint32(seq), ACK: true}, payload)
}

func ipFrame(t *testing.T, id uint16, protocol layers.IPProtocol, transport transportLayer, payload []byte) []byte {
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Id: id, Protocol: protocol,
		SrcIP: options.Addrs[0].AsSlice(), DstIP: testnet.ClientAddr.Addr().AsSlice(),
	}
	require.NoError(t, transport.SetNetworkLayerForChecksum(ip))
	ethernet := &layers.Ethernet{
		SrcMAC: []byte{2, 0, 0, 0, 0, 2}, DstMAC: []byte{2, 0, 0, 0, 0, 1}, EthernetType: layers.EthernetTypeIPv4,
	}
	buffer := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		ethernet, ip, transport, gopacket.Payload(payload)))
	return buffer.Bytes()
}

// net_tap's offloads, which Open leaves off, stand in for a NIC's. They work
// for segments well below the MTU, and ignore what the checksum field holds.
func TestOffloadsReachTheDriver(t *testing.T) {
	l, tap := openWithOffloads(t)
	require.True(t, l.Info().Segmentation)
	wire, q := nictest.PacketWire(t, tap), l.Queues()[0]

	const segment, headers, idField = 1200, 54, 18
	offload := nic.Offload{ChecksumStart: 34, ChecksumOffset: 16, SegmentSize: segment, PayloadStart: headers}
	var payloads [][]byte
	for i, size := range []int{100, 5000, nic.MaxSuperFrame - headers, 20001, 300} {
		payload := bytes.Repeat([]byte{byte(i), 1, 2, 3, 4, 5, 6}, size)[:size]
		payloads = append(payloads, payload)
		require.Equal(t, headers+size, copy(q.Stage(headers+size, offload), tcpFrame(t, 0, 0, payload)))
	}
	pending, err := q.Flush()
	require.NoError(t, err)
	require.False(t, pending)

	for _, payload := range payloads {
		for seq := 0; seq < len(payload); seq += segment {
			got := capture(t, wire)
			want := tcpFrame(t, binary.BigEndian.Uint16(got[idField:]), seq, payload[seq:min(seq+segment, len(payload))])
			require.Equal(t, want, got, "byte %d of %d", seq, len(payload))
		}
	}

	const udpChecksumField = 40
	want := ipFrame(t, 0, layers.IPProtocolUDP, &layers.UDP{SrcPort: 53, DstPort: 1024}, payloads[0])
	staged := q.Stage(len(want), nic.Offload{ChecksumStart: 34, ChecksumOffset: 6})
	copy(staged, want)
	staged[udpChecksumField]++
	_, err = q.Flush()
	require.NoError(t, err)
	assert.Equal(t, want, capture(t, wire))
}

func capture(t *testing.T, wire nictest.Wire) (frame []byte) {
	for start := time.Now(); frame == nil; time.Sleep(100 * time.Microsecond) {
		require.Less(t, time.Since(start), patience, "no frame came")
		var err error
		frame, err = wire.Capture()
		require.NoError(t, err)
	}
	return frame
}
