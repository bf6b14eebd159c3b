package xdp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/cilium/ebpf"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/ethtool"
	"github.com/duet/duet/internal/testkit/testnet"
	"github.com/duet/duet/internal/testkit/testnet/testrig"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/driver/multicast"
	"github.com/duet/duet/nic/nictest"
	"github.com/duet/duet/nic/wire"
)

var (
	addr = netip.MustParseAddr
	be   = binary.BigEndian

	own4, own6     = testnet.DuetAddr.Addr(), addr("2001:2::2")
	other4, other6 = addr("198.18.0.77"), addr("2001:2::77")
	peer4, peer6   = testnet.ClientAddr.Addr(), addr("2001:2::1")
	group4, group6 = addr("239.1.2.3"), addr("ff02::fb")
	peerMAC        = nic.MAC{2, 'p', 'e', 'e', 'r', 0}
)

// The frames here have only the fields that the program reads.
func ethernet(kind uint16, body []byte) []byte {
	return slices.Concat([]byte{2, 0, 0, 0, 0, 2}, peerMAC[:], be.AppendUint16(nil, kind), body)
}

func toEveryone(frame []byte) []byte { return append(bytes.Repeat([]byte{0xff}, 6), frame[6:]...) }

// A piece makes a packet a fragment.
type piece struct {
	id, offset uint16
	more       bool
}

func packet(to netip.Addr, protocol byte, p piece, options int, body []byte) []byte {
	if to.Is4() {
		h := make([]byte, ipv4Len+options)
		h[0], h[ipv4Protocol] = 0x40|byte(len(h)/4), protocol
		be.PutUint16(h[ipv4ID:], p.id)
		if be.PutUint16(h[ipv4Fragment:], p.offset/8); p.more {
			h[ipv4Fragment] |= 0x20
		}
		copy(h[ipv4Source:], append(peer4.AsSlice(), to.AsSlice()...))
		return append(h, body...)
	}
	if p != (piece{}) {
		h := []byte{protocol, 0, 0, 0, 0, 0, byte(p.id >> 8), byte(p.id)}
		if be.PutUint16(h[2:], p.offset); p.more {
			h[3] |= 1
		}
		protocol, body = unix.IPPROTO_FRAGMENT, append(h, body...)
	}
	return slices.Concat([]byte{0x60, 0, 0, 0, 0, 0, protocol, 255}, peer6.AsSlice(), to.AsSlice(), body)
}

func framed(packet []byte) []byte {
	return ethernet(map[byte]uint16{4: unix.ETH_P_IP, 6: unix.ETH_P_IPV6}[packet[0]>>4], packet)
}

func ip(to netip.Addr, protocol byte, body []byte) []byte {
	return framed(packet(to, protocol, piece{}, 0, body))
}

func ports(from, to uint16) []byte {
	return append(be.AppendUint16(be.AppendUint16(nil, from), to), 0, 0, 0, 0)
}

func udp(to netip.Addr, port uint16) []byte { return ip(to, unix.IPPROTO_UDP, ports(1, port)) }
func tcp(to netip.Addr, port uint16) []byte { return ip(to, unix.IPPROTO_TCP, ports(1, port)) }

func icmp(to netip.Addr, kind byte, body []byte) []byte {
	protocol := map[bool]byte{true: unix.IPPROTO_ICMP, false: unix.IPPROTO_ICMPV6}[to.Is4()]
	return ip(to, protocol, append([]byte{kind, 7: 0}, body...))
}

func arp(sender, target netip.Addr) []byte {
	return ethernet(unix.ETH_P_ARP, slices.Concat([]byte{0, 1, 8, 0, 6, 4, 0, 1}, peerMAC[:], sender.AsSlice(), peerMAC[:], target.AsSlice()))
}

func solicit(target netip.Addr) []byte {
	return icmp(wire.SolicitedNode(target), 135, target.AsSlice())
}

func tagged(tag uint16, frame []byte) []byte {
	return slices.Concat(frame[:etherType], []byte{0x81, 0}, be.AppendUint16(nil, tag), frame[etherType:])
}

// A bench sees where the program sends frames.
type bench struct {
	*testing.T
	*link
	rig  *testnet.Veth
	wire nictest.Wire
	host hostView
}

func newBench(t *testing.T, h hook, o driver.Options) bench {
	rig := testrig.Veth(t, testnet.VethOptions{KernelAddr: true})
	if o.VLAN != 0 && h != tcHook {
		keepTagsInFrames(t, rig)
	}
	return bench{t, mustOpen(t, on(h, rig.Server), o), rig, nictest.PacketWire(t, rig.Client), newHostView(t, rig.Server)}
}

const markerType = 0x88b5

// A hostView captures the frames that have passed every hook, as the host's protocols get them. Markers come after all else.
type hostView []int

func newHostView(t *testing.T, d testnet.Device) (v hostView) {
	attrs, err := d.Attrs()
	require.NoError(t, err)
	for _, kind := range []uint16{unix.ETH_P_IP, unix.ETH_P_IPV6, unix.ETH_P_ARP, markerType} {
		fd := testrig.In(t, d.Namespace, func() (int, error) {
			return unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		})
		t.Cleanup(func() { go unix.Close(fd) }) // which takes a grace period
		require.NoError(t, unix.Bind(fd, &unix.SockaddrLinklayer{Protocol: nl.Swap16(kind), Ifindex: attrs.Index}))
		v = append(v, fd)
	}
	return v
}

func (v hostView) Capture() ([]byte, error) {
	ready := make([]unix.PollFd, len(v))
	for i := range v { // the marker's socket is asked first, so that no frame can arrive unseen before it
		ready[i] = unix.PollFd{Fd: int32(v[len(v)-1-i]), Events: unix.POLLIN}
	}
	if _, err := unix.Poll(ready, 0); err != nil && !errors.Is(err, unix.EINTR) {
		return nil, err
	}
	for _, socket := range slices.Backward(ready) {
		if socket.Revents != 0 {
			frame := make([]byte, 4096)
			n, err := unix.Read(int(socket.Fd), frame)
			return frame[:max(n, 0)], err
		}
	}
	return nil, nil
}

func keepTagsInFrames(t *testing.T, rig *testnet.Veth) {
	for _, d := range []testnet.Device{rig.Client, rig.Server} {
		require.NoError(t, d.Namespace.Do(func() error { return ethtool.DisableTagOffloads(d.Name) }))
	}
}

// fateOf follows the frame with one that is the host's. The device has one queue, so that marks the end.
func (b bench) fateOf(frame []byte) label { return b.fateAs(frame, frame) }

// fateAs is fateOf for a frame that the program changes.
func (b bench) fateAs(frame, delivered []byte) label {
	marker, sent := ethernet(markerType, []byte("marker")), frame
	if b.network.ID != 0 && be.Uint16(frame[etherType:]) != unix.ETH_P_8021Q {
		sent = tagged(0xe000|b.network.ID, frame)
	}
	var hostGot bool
	require.NoError(b, b.wire.Inject(sent))
	require.NoError(b, b.wire.Inject(marker))
	until(b.T, "the marker", func() bool {
		got, err := b.host.Capture()
		require.NoError(b, err)
		hostGot = hostGot || got != nil && !bytes.Equal(got, marker)
		return bytes.Equal(got, marker)
	})
	// A copy is made before the host gets the frame, but a redirect ends only with the device's round.
	var got []nic.Frame
	until(b.T, "the frame to reach one side", func() bool {
		late, _ := b.host.Capture() // on the tc hook, a marker that another processor sent can overtake the frame
		hostGot = hostGot || late != nil
		got = received(b.T, b.link)
		return hostGot || len(got) > 0
	})
	if len(got) == 0 {
		return toHost
	}
	require.Len(b, got, 1)
	require.Equal(b, delivered, got[0].Data)
	return map[bool]label{true: toBoth, false: toStack}[hostGot]
}

func (b bench) expect(fate label, frames ...[]byte) {
	b.Helper()
	for i, frame := range frames {
		assert.Equal(b, fate, b.fateOf(frame), "frame %d: %x", i, frame)
	}
}

func withAndWithoutVLAN(t *testing.T, o driver.Options, test func(bench)) {
	for name, id := range map[string]uint16{"untagged": 0, "VLAN": 100} {
		t.Run(name, func(t *testing.T) {
			o.VLAN = id
			onHooks(t, func(t *testing.T, h hook) { test(newBench(t, h, o)) })
		})
	}
}

func TestFilterDividesFrames(t *testing.T) {
	withAndWithoutVLAN(t, driver.Options{}, func(b bench) {
		allNodes, subnet := netip.IPv6LinkLocalAllNodes(), addr("198.18.0.255")
		later := framed(packet(subnet, unix.IPPROTO_UDP, piece{offset: 8}, 0, ports(1, 1)))
		stacks := [][]byte{tcp(own4, 1), tcp(own6, 1), arp(peer4, own4), solicit(own6), icmp(own6, 136, peer6.AsSlice())}
		shared := [][]byte{
			udp(group4, 1), udp(group6, 1), ip(addr("224.0.0.1"), unix.IPPROTO_IGMP, ports(0, 0)),
			icmp(allNodes, 134, nil), icmp(allNodes, 136, own6.AsSlice()), ip(wire.SolicitedNode(own6), unix.IPPROTO_HOPOPTS, make([]byte, 32)),
			toEveryone(udp(subnet, 5000)), toEveryone(udp(broadcast, 5000)), toEveryone(later),
			toEveryone(framed(packet(subnet, unix.IPPROTO_UDP, piece{}, 40, ports(1, 5000)))),
			udp(other4, 68), udp(testnet.KernelAddr.Addr(), 68), toEveryone(udp(broadcast, 68)),
			append(udp(group4, 1), bytes.Repeat([]byte{7}, 1472)...),
		}
		b.expect(toHost, slices.Concat(stacks, shared)...)

		require.NoError(b, b.SetFilter(nic.Filter{
			Addrs: []netip.Addr{own4, own6}, Groups: []netip.Addr{group4, group6}, BroadcastPorts: []uint16{5000}, DHCP: true,
		}))
		b.expect(toStack, stacks...)
		b.expect(toBoth, shared...)
		b.expect(toBoth, arp(peer4, peer4), arp(own4, netip.IPv4Unspecified()))
		b.expect(toHost,
			tcp(other4, 68), tcp(other6, 1), arp(own4, other4), solicit(other6), udp(group4.Next(), 1), udp(group6.Next(), 1),
			solicit(addr("2001:2:0:1::2")), // in the same solicited-node group
			toEveryone(udp(subnet, 5001)), udp(other4, 5000), later, tcp(own6, 1)[:nic.HeaderLen+ipv6Len-1], tagged(101, tcp(own4, 1)),
		)

		require.NoError(b, b.SetFilter(nic.Filter{}))
		b.expect(toHost, slices.Concat(stacks, shared)...)
	})
}

func TestFilterRefusals(t *testing.T) {
	b := newBench(t, tcHook, options)
	require.NoError(t, b.rig.Server.Namespace.Device("lo").AddAddr(netip.PrefixFrom(other4, 32)))
	assert.ErrorIs(t, b.SetFilter(nic.Filter{Addrs: []netip.Addr{other4}}), unix.EADDRINUSE)
	assert.ErrorIs(t, b.SetFilter(nic.Filter{Groups: []netip.Addr{other4}}), unix.EINVAL)
	assert.ErrorIs(t, b.SetFilter(nic.Filter{Addrs: run(own6, maxAddrs+1)}), unix.EINVAL)
	assert.ErrorIs(t, b.SetFilter(nic.Filter{Groups: run(group4, maxGroups+1)}), unix.ENOBUFS)
	assert.ErrorIs(t, b.TakePorts(driver.PortRange{First: 1, Count: 1}), errors.ErrUnsupported)
	b.expect(toStack, tcp(own4, 1))
	require.NoError(t, b.Close())
	assert.ErrorIs(t, b.SetFilter(nic.Filter{}), net.ErrClosed)
	assert.ErrorIs(t, b.TakePorts(driver.PortRange{First: 1, Count: 1}), net.ErrClosed)

	b = newBench(t, tcHook, driver.Options{PortsOnly: true})
	for _, r := range []driver.PortRange{{Count: 1}, {First: 1, Count: -1}, {First: 65535, Count: 2}} {
		assert.ErrorIs(t, b.TakePorts(r), unix.EINVAL)
	}
}

func run(first netip.Addr, count int) (addrs []netip.Addr) {
	for a := first; len(addrs) < count; a = a.Next() {
		addrs = append(addrs, a)
	}
	return addrs
}

func TestLargestFilterAndTheDevicesGroups(t *testing.T) {
	b := newBench(t, tcHook, options)
	listed := func() string {
		return string(testrig.In(t, b.rig.Server.Namespace, func() ([]byte, error) { return os.ReadFile("/proc/thread-self/net/dev_mcast") }))
	}
	addrs := run(own6, maxAddrs)
	require.NoError(t, b.SetFilter(nic.Filter{Addrs: addrs, Groups: run(group4, maxGroups)}))
	b.expect(toStack, tcp(addrs[0], 1), solicit(addrs[maxAddrs-1]))

	require.NoError(t, b.SetFilter(nic.Filter{Addrs: addrs[:1], Groups: []netip.Addr{addr("239.129.2.3")}}))
	assert.Subset(t, strings.Fields(listed()), []string{"3333ff000002", "01005e010203"})
	require.NoError(t, b.SetFilter(nic.Filter{}))
	assert.NotContains(t, listed(), "3333ff000002")
}

// A macvlan drops the groups that nobody has asked it for, as a NIC does.
func TestDeviceThatFiltersMulticast(t *testing.T) {
	rig := testrig.Veth(t, testnet.VethOptions{})
	parent, err := rig.Server.Attrs()
	require.NoError(t, err)
	device := rig.Server.Namespace.Device("macvlan0")
	require.NoError(t, device.Namespace.Netlink().LinkAdd(&netlink.Macvlan{LinkAttrs: netlink.LinkAttrs{Name: device.Name, ParentIndex: parent.Index}}))
	require.NoError(t, device.SetUp(true))
	l, far := mustOpen(t, device, driver.Options{}), nictest.PacketWire(t, rig.Client)
	for _, groups := range [][]netip.Addr{{group4}, {group6}, run(group4.Next(), multicast.MaxListed+1)} {
		require.NoError(t, l.SetFilter(nic.Filter{Groups: groups}))
		mac := multicast.MACs(groups[0])[0]
		frame := append(mac[:], udp(groups[0], 1)[len(mac):]...)
		until(t, "the group's frame", func() bool {
			require.NoError(t, far.Inject(frame))
			return slices.ContainsFunc(received(t, l), func(f nic.Frame) bool { return bytes.Equal(f.Data, frame) })
		})
	}
	nictest.RequireRefusal(t, unix.EINVAL, "the interface beneath it", opener(on(genericHook, device), driver.Options{VLAN: 1}))
}

func TestChangingTheFilterLosesNothing(t *testing.T) {
	b := newBench(t, tcHook, options)
	done := make(chan struct{})
	var changer sync.WaitGroup
	defer changer.Wait()
	defer close(done)
	changer.Go(func() {
		for i := 0; ; i++ {
			select {
			case <-done:
				return
			default:
				assert.NoError(t, b.SetFilter(nic.Filter{Addrs: append(run(own6, i%20), own4)}))
			}
		}
	})
	for range 30 {
		const burst = 100
		for range burst {
			require.NoError(t, b.wire.Inject(tcp(own4, 1)))
		}
		got := 0
		until(t, "the burst", func() bool {
			got += len(received(t, b.link))
			return got == burst
		})
	}
}

// Kernels before 5.18 get a program that copies in a loop.
func TestBytewiseCopy(t *testing.T) {
	b := newBench(t, nativeHook, driver.Options{Addrs: []netip.Addr{own6}})
	old, err := loadProgram(classifier{tables: b.program.tables, bytewise: true}, 1500)
	require.NoError(t, err)
	defer old.Close()
	require.NoError(t, b.program.attachment.Update(old))
	for _, size := range []int{0, 1, 1500 - ipv6Len - 8} {
		b.expect(toBoth, append(udp(netip.IPv6LinkLocalAllNodes(), 1), bytes.Repeat([]byte{9}, size)...))
	}
}

// FuzzClassifier runs the program on any frame: one that names no address of the stack's stays the host's.
func FuzzClassifier(f *testing.F) {
	rig := testrig.Veth(f, testnet.VethOptions{})
	l, err := opener(on(nativeHook, rig.Server), driver.Options{Addrs: []netip.Addr{own4, own6}, PortsOnly: true})()
	require.NoError(f, err)
	defer l.Close()
	require.NoError(f, l.(driver.PortFilterer).TakePorts(driver.PortRange{First: 1, Count: 1000}))
	var programs []*ebpf.Program
	for _, portsOnly := range []bool{false, true} {
		p, err := loadProgram(classifier{tables: l.(*link).program.tables, portsOnly: portsOnly}, 1500)
		require.NoError(f, err)
		defer p.Close()
		programs = append(programs, p)
	}
	for _, frame := range [][]byte{tcp(other4, 80), tcp(other6, 80), arp(peer4, other4), solicit(other6), icmp(other4, 3, tcp(peer4, 80)[nic.HeaderLen:])} {
		f.Add(frame)
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if len(frame) < nic.HeaderLen || len(frame) > 1500 || bytes.Contains(frame, own4.AsSlice()) || bytes.Contains(frame, own6.AsSlice()) {
			return
		}
		for _, p := range programs {
			const pass = 2
			action, err := p.Run(&ebpf.RunOptions{Data: frame})
			if !errors.Is(err, unix.EINVAL) { // some kernels will not try a frame that is short for its type
				require.NoError(t, err)
				require.EqualValues(t, pass, action)
			}
		}
	})
}

func BenchmarkProgram(b *testing.B) {
	rig := testrig.Veth(b, testnet.VethOptions{})
	l, err := opener(rig.Server, driver.Options{Addrs: append(run(own6, 1000), run(addr("198.19.0.1"), 1000)...)})()
	require.NoError(b, err)
	defer l.Close()
	c := classifier{tables: l.(*link).program.tables}
	b.Run("Load", func(b *testing.B) {
		for b.Loop() {
			program, err := loadProgram(c, 1500)
			require.NoError(b, err)
			require.NoError(b, program.Close())
		}
	})
	program, err := loadProgram(c, 1500)
	require.NoError(b, err)
	defer program.Close()
	for name, frame := range map[string][]byte{"IPv4": tcp(addr("198.19.0.1"), 80), "IPv6": tcp(own6, 80), "Hosts": tcp(other4, 22)} {
		b.Run(name, func(b *testing.B) {
			_, err := program.Run(&ebpf.RunOptions{Data: frame, Repeat: uint32(b.N)})
			require.NoError(b, err)
		})
	}
}
