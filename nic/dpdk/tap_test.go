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

	"github.com/duet/duet/internal/testnet"
	"github.com/duet/duet/internal/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/nictest"
)

const tapDevice = "net_tap0,iface=tap0"

func TestTAPConforms(t *testing.T) {
	nictest.Run(t, func(t *testing.T, c nictest.Config) nictest.Harness {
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
	})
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

func tcpFrame(t *testing.T, id uint16, seq int, payload []byte) []byte {
	ip := &layers.IPv4{
		Version: 4, TTL: 64, Id: id, Protocol: layers.IPProtocolTCP,
		SrcIP: options.Addrs[0].AsSlice(), DstIP: testnet.ClientAddr.Addr().AsSlice(),
	}
	tcp := &layers.TCP{SrcPort: 80, DstPort: 1024, Seq: uint32(seq), ACK: true}
	require.NoError(t, tcp.SetNetworkLayerForChecksum(ip))
	ethernet := &layers.Ethernet{
		SrcMAC: []byte{2, 0, 0, 0, 0, 2}, DstMAC: []byte{2, 0, 0, 0, 0, 1}, EthernetType: layers.EthernetTypeIPv4,
	}
	buffer := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		ethernet, ip, tcp, gopacket.Payload(payload)))
	return buffer.Bytes()
}

// net_tap's segmentation, which Open leaves off, stands in for a NIC's. It
// works for segments well below the MTU, and ignores the checksum field.
func TestSuperFramesBecomeChainsThatTheDriverCutsUp(t *testing.T) {
	tap := testrig.Namespace(t).Device("tap0")
	l := testrig.In(t, tap.Namespace, func() (*link, error) {
		return open(tapDevice, options, func(d *device, o nic.Options) (*profile, error) {
			p, err := prepare(d, o)
			p.noSegmentation = false
			return p, err
		})
	})
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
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
			var got []byte
			for start := time.Now(); got == nil && time.Since(start) < patience; {
				got, err = wire.Capture()
				require.NoError(t, err)
			}
			require.NotNil(t, got)
			want := tcpFrame(t, binary.BigEndian.Uint16(got[idField:]), seq, payload[seq:min(seq+segment, len(payload))])
			require.Equal(t, want, got, "byte %d of %d", seq, len(payload))
		}
	}
}
