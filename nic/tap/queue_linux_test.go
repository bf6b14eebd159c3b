package tap

import (
	"bytes"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
)

// nextSegment waits for a TCP segment that satisfies match.
func nextSegment(t *testing.T, q nic.Queue, match func(*layers.TCP) bool) (*layers.TCP, nic.ChecksumState) {
	var batch [1]nic.Frame
	for deadline := time.Now().Add(10 * time.Second); ; time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for a segment")
		n, err := q.Receive(batch[:])
		require.NoError(t, err)
		if n == 0 {
			continue
		}
		packet := gopacket.NewPacket(batch[0].Data, layers.LayerTypeEthernet, gopacket.Default)
		if segment, ok := packet.TransportLayer().(*layers.TCP); ok && match(segment) {
			return segment, batch[0].Checksum
		}
	}
}

func TestKernelSendsUncutAndUnsummed(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	l := mustOpen(t, device, 1)
	q, mac := l.Queues()[0], l.Info().MAC
	server := netip.AddrPortFrom(testnet.DuetAddr.Addr(), 9)
	attrs, err := device.Attrs()
	require.NoError(t, err)
	require.NoError(t, device.AddAddr(testnet.ClientAddr))
	require.NoError(t, device.Namespace.Netlink().NeighSet(&netlink.Neigh{
		LinkIndex: attrs.Index, IP: server.Addr().AsSlice(), HardwareAddr: mac[:], State: netlink.NUD_PERMANENT,
	}))

	data := bytes.Repeat([]byte("uncut "), 2000)
	written := make(chan error, 1)
	go func() {
		written <- device.Namespace.Do(func() error {
			c, err := net.DialTimeout("tcp", server.String(), 10*time.Second)
			if err != nil {
				return err
			}
			defer c.Close()
			_, err = c.Write(data)
			return err
		})
	}()
	syn, _ := nextSegment(t, q, func(s *layers.TCP) bool { return s.SYN })
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: server.Addr().AsSlice(), DstIP: testnet.ClientAddr.Addr().AsSlice()}
	synAck := &layers.TCP{SrcPort: syn.DstPort, DstPort: syn.SrcPort, SYN: true, ACK: true, Ack: syn.Seq + 1, Window: 65535,
		Options: []layers.TCPOption{{OptionType: layers.TCPOptionKindMSS, OptionData: []byte{1460 >> 8, 1460 & 0xff}}}}
	require.NoError(t, synAck.SetNetworkLayerForChecksum(ip))
	frame := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(frame, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
		&layers.Ethernet{SrcMAC: mac[:], DstMAC: attrs.HardwareAddr, EthernetType: layers.EthernetTypeIPv4}, ip, synAck))
	copy(q.Stage(len(frame.Bytes()), nic.Offload{}), frame.Bytes())
	_, err = q.Flush()
	require.NoError(t, err)
	require.NoError(t, <-written)

	segment, checksum := nextSegment(t, q, func(s *layers.TCP) bool { return len(s.Payload) > 0 })
	assert.Greater(t, len(segment.Payload), l.Info().MTU)
	assert.True(t, bytes.HasPrefix(data, segment.Payload))
	assert.Equal(t, nic.ChecksumGood, checksum)
}

func TestBadFramesCostOnlyThemselves(t *testing.T) {
	device := testrig.Namespace(t).Device(deviceName)
	q := mustOpen(t, device, 1).Queues()[0]
	for _, size := range []int{-1, 0, nic.HeaderLen - 1, nic.MaxSuperFrame + 1} {
		assert.Nil(t, q.Stage(size, nic.Offload{}), "size %d", size)
	}
	clear(q.Stage(60, nic.Offload{ChecksumStart: 1000, ChecksumOffset: 16}))
	clear(q.Stage(60, nic.Offload{}))
	pending, err := q.Flush()
	require.NoError(t, err)
	assert.False(t, pending)
	attrs, err := device.Attrs()
	require.NoError(t, err)
	assert.EqualValues(t, 1, attrs.Statistics.RxPackets)
}
