package xdp

import (
	"bytes"
	"crypto/rand"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/nictest"
	"github.com/duet/duet/nic/wire"
)

const udpPayload = nic.HeaderLen + 20 + 8

func until(t *testing.T, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !done(); time.Sleep(time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "gave up waiting for %s", what)
	}
}

// received returns copies of the frames that wait on any queue.
func received(t *testing.T, l *link) (frames []nic.Frame) {
	batch := make([]nic.Frame, 64)
	for _, q := range l.queues {
		for n := 1; n > 0; {
			var err error
			n, err = q.Receive(batch)
			require.NoError(t, err)
			for _, frame := range batch[:n] {
				frames = append(frames, nic.Frame{Data: bytes.Clone(frame.Data), Checksum: frame.Checksum})
			}
		}
	}
	return frames
}

// dial returns a UDP socket of the client's kernel that reaches l without ARP.
func dial(t *testing.T, client testnet.Device, l *link, to netip.Addr) *net.UDPConn {
	attrs, err := client.Attrs()
	require.NoError(t, err)
	require.NoError(t, client.Namespace.Netlink().NeighSet(&netlink.Neigh{
		LinkIndex: attrs.Index, IP: to.AsSlice(), HardwareAddr: l.info.MAC[:], State: netlink.NUD_PERMANENT,
	}))
	c := testrig.In(t, client.Namespace, func() (*net.UDPConn, error) {
		return net.DialUDP("udp4", nil, net.UDPAddrFromAddrPort(netip.AddrPortFrom(to, 9)))
	})
	t.Cleanup(func() { _ = c.Close() })
	return c
}

func sendAndReceive(t *testing.T, client testnet.Device, l *link, to netip.Addr) nic.Frame {
	t.Helper()
	_, err := dial(t, client, l, to).Write([]byte("hello"))
	require.NoError(t, err)
	var frames []nic.Frame
	until(t, "a frame", func() bool {
		frames = received(t, l)
		return len(frames) > 0
	})
	require.Len(t, frames, 1)
	require.Equal(t, "hello", string(frames[0].Data[udpPayload:]))
	return frames[0]
}

func TestHostKeepsItsTraffic(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
	high := netip.MustParseAddr("198.18.0.200") // sets the sign bit of the program's constant
	l := mustOpen(t, rig.Server, driver.Options{Addrs: []netip.Addr{testnet.DuetAddr.Addr(), high}})

	address := testnet.KernelAddr.Addr().String() + ":22"
	ln := testrig.In(t, rig.Server.Namespace, func() (net.Listener, error) { return net.Listen("tcp", address) })
	defer ln.Close()
	c := testrig.In(t, rig.Client.Namespace, func() (net.Conn, error) { return net.DialTimeout("tcp", address, 10*time.Second) })
	require.NoError(t, c.Close())
	assert.Empty(t, received(t, l))

	sendAndReceive(t, rig.Client, l, testnet.DuetAddr.Addr())
	sendAndReceive(t, rig.Client, l, high)
}

func TestFilterTakesOnlyItsOwn(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	l, wire := mustOpen(t, rig.Server, options), nictest.PacketWire(t, rig.Client)
	ours, other := testnet.DuetAddr.Addr().AsSlice(), testnet.KernelAddr.Addr().AsSlice()
	mac := l.info.MAC[:]
	frame := func(kind layers.EthernetType, body gopacket.SerializableLayer) []byte {
		buffer := gopacket.NewSerializeBuffer()
		require.NoError(t, gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true},
			&layers.Ethernet{SrcMAC: mac, DstMAC: mac, EthernetType: kind}, body))
		return buffer.Bytes()
	}
	arp := func(protocol layers.EthernetType, sender, target []byte) []byte {
		return frame(layers.EthernetTypeARP, &layers.ARP{
			AddrType: layers.LinkTypeEthernet, Protocol: protocol, Operation: layers.ARPRequest,
			SourceHwAddress: mac, SourceProtAddress: sender, DstHwAddress: mac, DstProtAddress: target,
		})
	}
	toUs := &layers.IPv4{Version: 4, SrcIP: other, DstIP: ours}
	want := arp(layers.EthernetTypeIPv4, other, ours)
	for _, f := range [][]byte{
		frame(layers.EthernetTypeIPv4, &layers.IPv4{Version: 4, SrcIP: ours, DstIP: other}),
		frame(layers.EthernetTypeIPv6, toUs),
		frame(layers.EthernetTypeIPv4, toUs)[:33],
		arp(layers.EthernetTypeIPv4, ours, other),
		arp(layers.EthernetTypeIPv6, other, ours),
		want[:41],
		want,
	} {
		require.NoError(t, wire.Inject(f))
	}
	var got []nic.Frame
	until(t, "the last frame", func() bool {
		got = received(t, l)
		return len(got) > 0
	})
	require.Len(t, got, 1)
	assert.Equal(t, want, got[0].Data)
}

func TestChecksumStates(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	frame := sendAndReceive(t, rig.Client, mustOpen(t, on(nativeHook, rig.Server), options), testnet.DuetAddr.Addr())
	assert.Equal(t, nic.ChecksumMaybeUnfinished, frame.Checksum)
	rig = testrig.Veth(t, testnet.VethOptions{})
	frame = sendAndReceive(t, rig.Client, mustOpen(t, rig.Server, options), testnet.DuetAddr.Addr())
	assert.Equal(t, nic.ChecksumGood, frame.Checksum)
	assert.Equal(t, nic.ChecksumUnknown, device{kind: "ixgbe", hardware: true}.checksumState(nativeHook))
	assert.Equal(t, nic.ChecksumUnknown, device{kind: "e1000", hardware: true}.checksumState(genericHook))
}

// The peer keeps its default offloads and hands its device 63,000 bytes at once.
func TestPeersSuperFrameArrives(t *testing.T) {
	const segment, size = 1400, 45 * 1400
	for h, frames := range map[hook]int{tcHook: size / segment, nativeHook: size / segment, genericHook: 1} {
		t.Run(h.String(), func(t *testing.T) {
			rig := testrig.Veth(t, testnet.VethOptions{})
			l := mustOpen(t, on(h, rig.Server), options)
			c := dial(t, rig.Client, l, testnet.DuetAddr.Addr())
			raw, err := c.SyscallConn()
			require.NoError(t, err)
			require.NoError(t, raw.Control(func(fd uintptr) {
				require.NoError(t, unix.SetsockoptInt(int(fd), unix.SOL_UDP, unix.UDP_SEGMENT, segment))
			}))
			want := make([]byte, size)
			_, _ = rand.Read(want)
			const writes = 6 // more than one batch can join
			for range writes {
				_, err = c.Write(want)
				require.NoError(t, err)
			}
			var got []byte
			count := 0
			until(t, "every byte", func() bool {
				for _, frame := range received(t, l) {
					got = append(got, frame.Data[udpPayload:]...)
					count++
					if packet := wire.IPv4(frame.Data[nic.HeaderLen:]); h != genericHook {
						require.True(t, packet.ChecksumOK())
						require.Equal(t, len(packet), packet.TotalLen())
						require.Equal(t, wire.UDPLen+segment, wire.UDP(packet.Payload()).Length())
					}
				}
				return len(got) >= writes*size
			})
			assert.True(t, bytes.Equal(bytes.Repeat(want, writes), got))
			assert.Equal(t, writes*frames, count)
		})
	}
}

func TestReceptionResumesAfterTheFillRingRanDry(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	l := mustOpen(t, on(nativeHook, rig.Server), options)
	c := dial(t, rig.Client, l, testnet.DuetAddr.Addr())
	q := l.queues[0]
	for round := range uint32(3) {
		until(t, "the fill ring to run dry", func() bool {
			for range 200 {
				_, _ = c.Write([]byte("burst")) // the kernel may report its drops
			}
			return q.rx.producer.Load() == (round+1)*maxReceiveChunks
		})
		time.Sleep(20 * time.Millisecond) // lets the burst's tail be dropped
		require.Len(t, received(t, l), maxReceiveChunks)
	}
}

func TestOneFlushEmptiesTheRingInCopyMode(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	q := mustOpen(t, rig.Server, options).queues[0]
	const count = 500
	for range count {
		clear(q.Stage(60, nic.Offload{}))
	}
	pending, err := q.Flush()
	require.NoError(t, err)
	assert.False(t, pending)
	attrs, err := rig.Server.Attrs()
	require.NoError(t, err)
	assert.EqualValues(t, count, attrs.Statistics.TxPackets)
}

func TestTransmitReusesTheWarmestChunk(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	q := mustOpen(t, rig.Server, options).queues[0]
	first := q.Stage(60, nic.Offload{})
	clear(first)
	_, err := q.Flush()
	require.NoError(t, err)
	until(t, "the chunk to come back", func() bool {
		q.reclaim()
		return len(q.free) == cap(q.free)
	})
	assert.Same(t, &first[0], &q.Stage(60, nic.Offload{})[0])
}

func TestStageRefusesImpossibleSizes(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	q := mustOpen(t, rig.Server, options).queues[0]
	for _, size := range []int{-1, 0, nic.HeaderLen - 1, nic.HeaderLen + 1501} {
		assert.Nil(t, q.Stage(size, nic.Offload{}), "size %d", size)
	}
}

// A sender neither stalls nor is asked to spin while its frames have nowhere to go.
func TestFramesAreLostWithoutAWire(t *testing.T) {
	for _, side := range []string{"own end down", "no carrier"} {
		t.Run(side, func(t *testing.T) {
			rig := testrig.Veth(t, testnet.VethOptions{})
			q := mustOpen(t, rig.Server, options).queues[0]
			require.NoError(t, map[string]testnet.Device{"own end down": rig.Server, "no carrier": rig.Client}[side].SetUp(false))
			for range 100 {
				for range 50 {
					require.NotNil(t, q.Stage(60, nic.Offload{}))
				}
				pending, err := q.Flush()
				require.NoError(t, err)
				require.False(t, pending)
			}
		})
	}
}
