//go:build dpdk && linux && cgo

package dpdk

import (
	"bytes"
	"encoding/binary"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/dpdk/internal/standin"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
	"github.com/duet/duet/nic/wire"
)

// openWithOffloads opens net_tap with the offloads that Open leaves off, until the test ends.
func openWithOffloads(t *testing.T) (*link, testnet.Device) {
	tap := testrig.Namespace(t).Device("tap0")
	l := testrig.In(t, tap.Namespace, func() (*link, error) {
		return open(tapDevice, options, func(d *device, o driver.Options) (*profile, error) {
			p, err := prepare(d, o)
			p.noOffloads = false
			return p, err
		})
	})
	t.Cleanup(func() { assert.NoError(t, l.Close()) })
	return l, tap
}

func TestENASendsIPv6(t *testing.T) {
	standin.ENA(t)
	l, tap := openWithOffloads(t)
	require.True(t, l.Info().Checksum)
	assert.False(t, l.Info().Segmentation, "the driver would refuse IPv6's super-frames")
	far, q := nictest.PacketWire(t, tap), l.Queues()[0]

	const start = nic.HeaderLen + 40
	from, to := netip.MustParseAddr("2001:2::2"), netip.MustParseAddr("2001:2::1")
	for _, c := range []struct {
		protocol layers.IPProtocol
		header   transportLayer
		field    uint16
	}{
		{layers.IPProtocolTCP, &layers.TCP{SrcPort: 80, DstPort: 1024, ACK: true}, 16},
		{layers.IPProtocolUDP, &layers.UDP{SrcPort: 53, DstPort: 1024}, 6},
	} {
		for _, size := range []int{0, 1, 100, 1439, 1440} {
			ip := &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: c.protocol, SrcIP: from.AsSlice(), DstIP: to.AsSlice()}
			require.NoError(t, c.header.SetNetworkLayerForChecksum(ip))
			buffer := gopacket.NewSerializeBuffer()
			require.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true},
				&layers.Ethernet{SrcMAC: []byte{2, 0, 0, 0, 0, 2}, DstMAC: []byte{2, 0, 0, 0, 0, 1}, EthernetType: layers.EthernetTypeIPv6},
				ip, c.header, gopacket.Payload(bytes.Repeat([]byte{0xa7}, size))))
			want := buffer.Bytes()

			staged := q.Stage(len(want), nic.Offload{ChecksumStart: start, ChecksumOffset: c.field})
			copy(staged, want)
			binary.BigEndian.PutUint16(staged[start+c.field:], wire.PseudoSum(from, to, wire.Protocol(c.protocol), len(want)-start))
			_, err := q.Flush()
			require.NoError(t, err)
			require.Equal(t, want, capture(t, far), "%v with %d bytes", c.protocol, size)
		}
	}
}

func TestENAsWatchdogReportsAReset(t *testing.T) {
	hang := standin.ENA(t)
	l, _ := openWithOffloads(t)
	require.NoError(t, l.err())
	hang()
	require.Eventually(t, func() bool { return l.err() != nil }, patience, time.Millisecond)
	_, err := l.Queues()[0].Receive(make([]nic.Frame, 1))
	assert.ErrorIs(t, err, unix.ENODEV)
}

func TestGVETakesItsNetworksMTU(t *testing.T) {
	standin.GVE(t, 1460)
	for _, device := range []string{tapDevice, tapDevice + ",mtu=1460"} {
		l := openIn(t, testrig.Namespace(t), device, options)
		assert.Equal(t, 1460, l.Info().MTU)
		assert.NoError(t, l.Close())
	}
	assertExplains(t, openError(testrig.Namespace(t), tapDevice+",mtu=1461"), "too much", "at most 1460")
	standin.GVE(t, 8896)
	assertExplains(t, openError(testrig.Namespace(t), tapDevice+",mtu=8896"), "too much", "at most 2032")
}
