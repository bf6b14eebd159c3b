package xdp

import (
	"net"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
)

var host4 = testnet.KernelAddr.Addr()

// segment is from the peer's port 1. The bench's kernel takes no such frame, since it is not addressed to its device.
func segment(to netip.Addr, port uint16, flags wire.Flags) []byte {
	header := append(ports(1, port), make([]byte, wire.TCPLen-8)...)
	header[tcpFlags] = byte(flags)
	return ip(to, unix.IPPROTO_TCP, header)
}

func keyTo(protocol wire.Protocol, to netip.Addr, port uint16) (key flowKey) {
	from := peer6
	if to.Is4() {
		from = peer4
	}
	key.set(protocol, to, from, port, 1)
	return key
}

func (b bench) hashOf(protocol wire.Protocol, to netip.Addr, port uint16) flowHash {
	key := keyTo(protocol, to, port)
	return b.firewall.flows.secret.hash(&key)
}

func withPorts(t *testing.T, test func(b bench, to netip.Addr)) {
	withAndWithoutVLAN(t, driver.Options{Addrs: []netip.Addr{host4, own6}, PortsOnly: true}, func(b bench) {
		require.NoError(b, b.TakePorts(driver.PortRange{First: 60, Count: 70}))
		require.NoError(b, b.TakePorts(driver.PortRange{UDP: true, First: 65535, Count: 1}))
		test(b, host4)
		test(b, own6)
	})
}

func TestPortsOnly(t *testing.T) {
	withPorts(t, func(b bench, to netip.Addr) {
		admit := func(port uint16) []byte {
			b.firewall.flows.put(b.hashOf(wire.ProtoTCP, to, port), admitted)
			return segment(to, port, wire.ACK)
		}
		about := func(protocol byte, p piece, from, port uint16) []byte {
			return packet(to, protocol, p, 8, ports(from, port))
		}
		for _, port := range []uint16{60, 64, 129} {
			b.expect(toStack, admit(port))
		}
		b.expect(toHost, admit(59), admit(130), udp(to, 60), admit(65535), ip(to, unix.IPPROTO_SCTP, ports(1, 60)))
		for _, kind := range map[netip.Addr][]byte{host4: {3, 11, 12}, own6: {1, 2, 3, 4}}[to] {
			b.expect(toBoth, icmp(to, kind, about(unix.IPPROTO_TCP, piece{}, 80, 1)))
			b.expect(toHost,
				icmp(to, kind, about(unix.IPPROTO_UDP, piece{}, 65535, 1)),
				icmp(to, kind, about(unix.IPPROTO_TCP, piece{}, 22, 80)), icmp(to, kind, about(unix.IPPROTO_TCP, piece{offset: 8}, 80, 1)),
			)
		}
		b.expect(toHost, icmp(to, 8, about(unix.IPPROTO_TCP, piece{}, 80, 1)), icmp(to, 128, about(unix.IPPROTO_TCP, piece{}, 80, 1)))
		b.expect(toHost, segment(other4, 80, wire.ACK), segment(other6, 80, wire.ACK), arp(peer4, host4), arp(peer4, peer4), solicit(own6))

		require.NoError(b, b.SetFilter(nic.Filter{Addrs: []netip.Addr{to}, Groups: []netip.Addr{group4, group6}, BroadcastPorts: []uint16{65535}}))
		b.expect(toHost, udp(group4, 65535), udp(group6, 65535), toEveryone(udp(broadcast, 65535)), icmp(group6, 130, nil))
		require.NoError(b, b.ReturnPorts(driver.PortRange{First: 80, Count: 1}))
		b.expect(toHost, admit(80))
		b.expect(toStack, admit(79))
		b.expect(toStack, admit(81))
		require.NoError(b, b.SetFilter(nic.Filter{}))
		b.expect(toHost, admit(81))
		require.NoError(b, b.SetFilter(nic.Filter{Addrs: []netip.Addr{host4, own6}}))
		require.NoError(b, b.TakePorts(driver.PortRange{First: 80, Count: 1}))
	})
}

// requireUnadmitted requires that the stack gets the frame, marked so that it cannot open a connection.
func (b bench) requireUnadmitted(frame []byte) {
	b.Helper()
	assert.Equal(b, toStack, b.fateAs(frame, slices.Concat(frame[:6], wire.Unadmitted[:], frame[12:])))
}

func TestSegmentsFollowTheirFlowsVerdict(t *testing.T) {
	withPorts(t, func(b bench, to netip.Addr) {
		ack, key := segment(to, 80, wire.ACK), keyTo(wire.ProtoTCP, to, 80)
		b.requireUnadmitted(ack)
		b.expect(toBoth, segment(to, 80, wire.RST))
		assert.Equal(b, nowhere, b.firewall.segmentPath(&key, wire.RST), "the stack has no connection, but the kernel may have")
		b.expect(toHost, ack, segment(to, 80, wire.RST))

		b.expect(toHost, segment(to, 81, wire.SYN), segment(to, 81, wire.ACK), segment(to, 82, wire.SYN|wire.ACK), segment(to, 82, wire.ACK))

		b.firewall.flows.admit(b.hashOf(wire.ProtoTCP, to, 80), 80)
		b.expect(toStack, ack, segment(to, 80, wire.RST))
		assert.Equal(b, direct, b.firewall.segmentPath(&key, wire.RST))

		// A SYN-ACK may be a repeated one of the stack's dial, or the answer to a later dial of the kernel's.
		b.requireUnadmitted(segment(to, 80, wire.SYN|wire.ACK))
		b.requireUnadmitted(segment(to, 80, wire.SYN|wire.ACK))
		assert.Equal(b, nowhere, b.firewall.segmentPath(&key, wire.RST))
		b.expect(toHost, segment(to, 80, wire.SYN|wire.ACK))
		b.firewall.flows.admit(b.hashOf(wire.ProtoTCP, to, 80), 80)

		// A SYN that the firewall drops must not end a connection that is open.
		b.expect(toHost, segment(to, 80, wire.SYN))
		b.requireUnadmitted(ack)
		b.expect(toHost, segment(to, 80, wire.SYN), ack)
		assert.Equal(b, direct, b.firewall.segmentPath(&key, wire.ACK))
		b.expect(toStack, ack)
	})
}

// The stack would answer a segment without an ACK with a reset that the link cannot tell from a connection's.
func TestSegmentThatContinuesNothingPassesTheFirewall(t *testing.T) {
	withPorts(t, func(b bench, to netip.Addr) {
		b.expect(toHost, segment(to, 80, 0), segment(to, 80, wire.FIN|wire.PSH))
		b.requireUnadmitted(segment(to, 80, wire.ACK))
	})
}

// A raw socket would give each of these fragments an identifier of its own.
func TestFragmentsWithIdentifierZeroStayOneDatagram(t *testing.T) {
	b := newBench(t, tcHook, driver.Options{Addrs: []netip.Addr{host4}, PortsOnly: true})
	peer := testrig.In(t, b.rig.Client.Namespace, func() (net.PacketConn, error) { return net.ListenPacket("udp4", ":7") })
	defer peer.Close()
	datagram := append(ports(1, 7), "12345678"...)
	be.PutUint16(datagram[4:], uint16(len(datagram)))
	q := b.Queues()[0]
	for offset := 0; offset < len(datagram); offset += 8 {
		frame := wire.Ethernet(q.Stage(nic.HeaderLen+ipv4Len+8, nic.Offload{}))
		frame.Put(wire.Broadcast, b.info.MAC, wire.TypeIPv4)
		wire.IPv4(frame.Payload()).Put(host4, peer4, wire.ProtoUDP, ipv4Len+8)
		wire.IPv4(frame.Payload()).SetFragment(wire.Fragment{Offset: offset, More: offset == 0})
		copy(frame.Payload()[ipv4Len:], datagram[offset:])
	}
	_, err := q.Flush()
	require.NoError(t, err)
	require.NoError(t, peer.SetDeadline(time.Now().Add(5*time.Second)))
	got := make([]byte, 100)
	n, _, err := peer.ReadFrom(got)
	require.NoError(t, err)
	assert.Equal(t, "12345678", string(got[:n]))
}

func TestDatagramsBypassTheKernelOnlyWholeAndWithinTheirPeriod(t *testing.T) {
	withPorts(t, func(b bench, to netip.Addr) {
		h, datagram := b.hashOf(wire.ProtoUDP, to, 65535), udp(to, 65535)
		b.expect(toHost, datagram, datagram)
		until(b.T, "a datagram to arrive in the period of its admission", func() bool {
			b.firewall.flows.put(h, b.firewall.period())
			for _, p := range []piece{{id: 1, more: true}, {id: 1, offset: 8}} {
				b.expect(toHost, framed(packet(to, unix.IPPROTO_UDP, p, 0, ports(1, 65535))))
			}
			return b.fateOf(datagram) == toStack
		})
		b.firewall.flows.put(h, b.firewall.period()-1)
		b.expect(toHost, datagram)
	})
}

func newFlowTable(t testing.TB) (table *flowTable, fd int) {
	testrig.Namespace(t) // which skips the test without privilege
	memory, err := newFlowMemory()
	require.NoError(t, err)
	t.Cleanup(func() { _ = memory.Close() })
	table, err = openFlowTable(memory.FD())
	require.NoError(t, err)
	t.Cleanup(table.unmap)
	return table, memory.FD()
}

func TestAFullSetOfRoutedFlowsEvictsNoneThatIsOpen(t *testing.T) {
	table, fd := newFlowTable(t)
	const now, late = 100, 100_000
	for h := flowHash(1); h <= routedWays; h++ {
		require.True(t, table.route(h, 80, now))
		table.track(h, wire.ACK, sentFIN, now)
	}
	assert.False(t, table.route(50, 80, late))
	table.track(1, wire.FIN|wire.ACK, receivedFIN, now)
	table.track(2, wire.RST, receivedFIN, now)
	table.track(2, wire.ACK, sentFIN, now)
	assert.False(t, table.route(50, 80, late), "a half-closed flow is open, and so is one that outlives a reset")
	table.track(1, wire.FIN|wire.ACK, sentFIN, now)
	assert.True(t, table.route(50, 81, late))
	assert.False(t, table.route(51, 81, late), "a dial keeps its slot for a while")
	assert.True(t, table.route(51, 81, late+openingLife))

	next, err := openFlowTable(fd)
	require.NoError(t, err)
	defer next.unmap()
	for h := flowHash(1); h <= routedWays; h++ {
		assert.Equal(t, h != 1, next.isRouted(h, 80), "flow %d, for the next runner", h)
	}
	next.admit(51, 81)
	assert.False(t, next.isRouted(51, 81))
	assert.Zero(t, next.routedOn[81].Load())
}

// FuzzFirewallParsers gives any bytes to the code that reads captured and outgoing packets.
func FuzzFirewallParsers(f *testing.F) {
	table, _ := newFlowTable(f)
	fw, space := &firewall{flows: table}, make([]byte, longestCaptured)
	fw.device.Store(&peerMAC)
	for _, protocol := range []byte{unix.IPPROTO_TCP, unix.IPPROTO_UDP, unix.IPPROTO_ICMP, unix.IPPROTO_ICMPV6} {
		for _, to := range []netip.Addr{own4, own6} {
			f.Add(slices.Concat([]byte{0: 60, 4: protocol, capturedHeader - 1: 0}, packet(to, protocol, piece{}, 0, make([]byte, 100))))
		}
	}
	f.Fuzz(func(t *testing.T, record []byte) {
		if len(record) < capturedPayload {
			return
		}
		for _, kind := range []wire.EtherType{wire.TypeIPv4, wire.TypeIPv6} {
			key, packet := new(flowKey), slices.Clip(slices.Clone(record))
			if protocol, _ := flowOfOutgoing(key, kind, packet); protocol == unix.IPPROTO_FRAGMENT {
				(&outboundFilter{firewall: fw}).fragmentPath(key, kind, packet)
			}
		}
		if frame := fw.frameOf(record, space); frame != nil && frame.Type() == wire.TypeIPv4 {
			packet, ok := wire.ViewIPv4(frame.Payload())
			require.True(t, ok && packet.ChecksumOK())
			require.Len(t, packet, packet.TotalLen())
		}
	})
}

func BenchmarkSegmentPath(b *testing.B) {
	table, _ := newFlowTable(b)
	fw, packet := &firewall{flows: table}, segment(own4, 80, wire.ACK)[nic.HeaderLen:]
	for b.Loop() {
		var key flowKey
		flowOfOutgoing(&key, wire.TypeIPv4, packet)
		fw.segmentPath(&key, wire.ACK)
	}
}
