package forward

import (
	"net"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/addressing/netconf"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/ring/ringlink"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

const (
	mtu       = 1500
	unlimited = 1 << 30

	transportStart = nic.HeaderLen + wire.IPv4Len
)

var (
	ourMAC, peerMAC = nic.MAC{2, 5: 1}, nic.MAC{2, 5: 2}

	peer     = netip.MustParseAddr("198.18.0.1")
	shared   = netip.MustParseAddr("198.18.0.2")
	private  = netip.MustParseAddr("198.18.0.10")
	stranger = netip.MustParseAddr("198.18.0.66")

	peer6     = netip.MustParseAddr("2001:2::1")
	shared6   = netip.MustParseAddr("2001:2::2")
	private6  = netip.MustParseAddr("2001:2::10")
	stranger6 = netip.MustParseAddr("2001:2::66")

	at = netip.AddrPortFrom
)

// A fakeLink is a link of one queue whose room the test rations.
type fakeLink struct {
	info    nic.Info
	room    int // in frames
	arrived []nic.Frame
	memory  []byte
	staged  []stagedFrame
	onStage func()
	onFrame func(stagedFrame)
}

type stagedFrame struct {
	data    []byte
	offload nic.Offload
}

func (l *fakeLink) Info() nic.Info      { return l.info }
func (l *fakeLink) Queues() []nic.Queue { return []nic.Queue{l} }
func (l *fakeLink) Close() error        { return nil }
func (l *fakeLink) Arm() bool           { return true }
func (l *fakeLink) Wait() error         { return nil }

func (l *fakeLink) Receive(batch []nic.Frame) (int, error) {
	n := copy(batch, l.arrived)
	l.arrived = slices.Delete(l.arrived, 0, n)
	return n, nil
}

func (l *fakeLink) Stage(size int, offload nic.Offload) []byte {
	start := len(l.memory)
	if l.room == 0 || start+size > cap(l.memory) {
		return nil
	}
	l.room--
	if l.onStage != nil {
		l.onStage()
	}
	l.memory = l.memory[:start+size]
	l.staged = append(l.staged, stagedFrame{l.memory[start:], offload})
	return l.memory[start:]
}

func (l *fakeLink) Flush() (bool, error) {
	for _, frame := range l.staged {
		l.onFrame(frame)
	}
	l.memory, l.staged = l.memory[:0], l.staged[:0]
	return false, nil
}

// A rig is a forwarder with the test as its keeper and its wire.
type rig struct {
	testing.TB
	*Forwarder
	link     *fakeLink
	ends     []*end
	wire     []stagedFrame
	time     time.Duration
	settings Config

	ringBytes int // for the programs that attach next
}

func newRig(t testing.TB, offloads bool) *rig {
	r := &rig{TB: t}
	r.link = &fakeLink{
		info: nic.Info{MAC: ourMAC, MTU: mtu, Checksum: offloads, Segmentation: offloads},
		room: unlimited, memory: make([]byte, 0, 1<<20),
		onFrame: func(f stagedFrame) { r.wire = append(r.wire, stagedFrame{slices.Clone(f.data), f.offload}) },
	}
	r.start(new(portmap.Map))
	r.arrive(arp(layers.ARPRequest, peerMAC, peer, shared), solicitation(peerMAC, peer6, shared6))
	r.idle()
	r.TakeCounters()
	return r
}

// start makes a new forwarder, as the keeper does when one dies.
func (r *rig) start(ports *portmap.Map) {
	r.Forwarder = New(r.settings, ports)
	r.SetNetwork(netconf.Network{Addrs: prefixes(shared)})
	for _, e := range r.ends {
		r.admit(e)
	}
	r.Start(driver.State{Info: r.link.info}, r.link.Queues(), r.time)
}

// An end is a program with one queue.
type end struct {
	*ringlink.Queue
	rig    *rig
	app    *App
	addr   netip.Addr
	memory []byte
	rung   int
	batch  [batchSize]nic.Frame
}

func (e *end) Ring()        { e.rig.Wake(e.app.Queues[0]) }
func (e *end) Wait() error  { return nil }
func (e *end) Close() error { return nil }

// attach adds a program that holds the given TCP and UDP ports. Its
// memory is mapped, as in netd, which also hides it from the race detector.
func (r *rig) attach(slot portmap.Slot, addr netip.Addr, ports ...uint16) *end {
	memory, err := syscall.Mmap(-1, 0, ringmem.Size(max(r.ringBytes, ringmem.MinData)), syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_ANON|syscall.MAP_SHARED)
	require.NoError(r, err)
	r.Cleanup(func() { _ = syscall.Munmap(memory) })
	e := &end{rig: r, addr: addr, memory: memory, app: &App{Slot: slot, Generation: r.ports.Generation(slot)}}
	if twin(addr)[0] == private {
		e.app.Addrs = twin(addr)
	}
	e.Queue, err = ringlink.NewQueue(memory, ringlink.Left, e)
	require.NoError(r, err)
	for _, port := range ports {
		r.hold(port, slot)
	}
	r.ends = append(r.ends, e)
	r.state.groups = nil // so that no MLD report is among the frames that a test expects
	r.admit(e)
	return e
}

func (r *rig) admit(e *end) {
	q, err := NewQueue(fetchcache.Wrap(e.memory), func() { e.rung++ })
	require.NoError(r, err)
	e.app = &App{Slot: e.app.Slot, Generation: e.app.Generation, Addrs: e.app.Addrs, Queues: []*Queue{q}}
	r.Add(e.app)
}

func (r *rig) hold(port uint16, slots ...portmap.Slot) {
	r.ports.Set(wire.ProtoTCP, port, portmap.Join(slots...))
	r.ports.Set(wire.ProtoUDP, port, portmap.Join(slots...))
}

func (r *rig) turn() Work {
	work, err := r.Turn(r.time)
	if err != nil {
		r.Fatal(err)
	}
	return work
}

func (r *rig) settle() {
	for range 1000 {
		if r.turn() != Busy {
			return
		}
	}
	r.Fatal("the forwarder is never done")
}

func (r *rig) arrive(frames ...[]byte) {
	for _, frame := range frames {
		r.link.arrived = append(r.link.arrived, nic.Frame{Data: frame})
	}
	r.settle()
}

// sent returns what has reached the wire since the last call.
func (r *rig) sent() (frames [][]byte) {
	for _, f := range r.wire {
		frames = append(frames, f.data)
	}
	r.wire = nil
	return frames
}

// post puts a frame in the ring if there is room, with offload offsets that are all wrong.
func (e *end) post(frame []byte, segmentSize int) bool {
	room := e.Stage(len(frame), nic.Offload{ChecksumStart: 6, ChecksumOffset: 20, PayloadStart: 3, SegmentSize: uint16(segmentSize)})
	copy(room, frame)
	_, _ = e.Flush()
	return room != nil
}

func (e *end) send(frame []byte) {
	require.True(e.rig, e.post(frame, 0))
	e.rig.settle()
}

func (e *end) each(visit func(nic.Frame)) {
	for {
		n, err := e.Receive(e.batch[:])
		if err != nil {
			e.rig.Fatal(err)
		}
		if n == 0 {
			return
		}
		for _, frame := range e.batch[:n] {
			visit(frame)
		}
	}
}

func (e *end) got() (frames [][]byte) {
	e.each(func(f nic.Frame) { frames = append(frames, slices.Clone(f.Data)) })
	return frames
}

func serialize(parts ...gopacket.SerializableLayer) []byte {
	buffer := gopacket.NewSerializeBuffer()
	if err := gopacket.SerializeLayers(buffer, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...); err != nil {
		panic(err)
	}
	return buffer.Bytes()
}

func ethernet(dst, src nic.MAC, t wire.EtherType, payload []byte) []byte {
	return slices.Concat(dst[:], src[:], []byte{byte(t >> 8), byte(t)}, payload)
}

func ipv4(src, dst netip.Addr, proto layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: proto, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
}

// twin returns an address with that of the other family, IPv4 first.
func twin(addr netip.Addr) []netip.Addr {
	pairs := [][]netip.Addr{{peer, peer6}, {shared, shared6}, {private, private6}, {stranger, stranger6}}
	return pairs[slices.IndexFunc(pairs, func(pair []netip.Addr) bool { return slices.Contains(pair, addr) })]
}

// like returns addr or its twin, whichever is of the family of other.
func like(other, addr netip.Addr) netip.Addr { return twin(addr)[other.BitLen()/128] }

func prefixes(addr netip.Addr) []netip.Prefix {
	return []netip.Prefix{netip.PrefixFrom(twin(addr)[0], 24), netip.PrefixFrom(twin(addr)[1], 64)}
}

type ipLayer interface {
	gopacket.NetworkLayer
	gopacket.SerializableLayer
}

func ipOf(src, dst netip.Addr, proto layers.IPProtocol) ipLayer {
	if src.Is4() {
		return ipv4(src, dst, proto)
	}
	return &layers.IPv6{Version: 6, HopLimit: 64, NextHeader: proto, SrcIP: src.AsSlice(), DstIP: dst.AsSlice()}
}

func typeOf(packet []byte) wire.EtherType {
	if packet[0]>>4 == 6 {
		return wire.TypeIPv6
	}
	return wire.TypeIPv4
}

func outward(packet []byte) []byte  { return ethernet(peerMAC, ourMAC, typeOf(packet), packet) }
func inward(packet []byte) []byte   { return ethernet(ourMAC, peerMAC, typeOf(packet), packet) }
func local4(packet []byte) []byte   { return ethernet(ourMAC, ourMAC, typeOf(packet), packet) }
func handBack(packet []byte) []byte { return ethernet(wire.HandBack, ourMAC, typeOf(packet), packet) }

func pattern(n int) []byte {
	b := make([]byte, n)
	for i := range b {
		b[i] = byte(i % 251)
	}
	return b
}

func tcp(from, to netip.AddrPort, flags wire.Flags, payload []byte) []byte {
	ip := ipOf(from.Addr(), to.Addr(), layers.IPProtocolTCP)
	header := &layers.TCP{
		SrcPort: layers.TCPPort(from.Port()), DstPort: layers.TCPPort(to.Port()), Seq: 1<<32 - 2000, Ack: 7, Window: 100,
		SYN: flags.Has(wire.SYN), ACK: flags.Has(wire.ACK), FIN: flags.Has(wire.FIN), PSH: flags.Has(wire.PSH), RST: flags.Has(wire.RST),
	}
	_ = header.SetNetworkLayerForChecksum(ip)
	return serialize(ip, header, gopacket.Payload(payload))
}

func udp(from, to netip.AddrPort, payload []byte, options ...layers.IPv4Option) []byte {
	ip := ipOf(from.Addr(), to.Addr(), layers.IPProtocolUDP)
	if len(options) > 0 {
		ip.(*layers.IPv4).Options = options
	}
	header := &layers.UDP{SrcPort: layers.UDPPort(from.Port()), DstPort: layers.UDPPort(to.Port())}
	_ = header.SetNetworkLayerForChecksum(ip)
	return serialize(ip, header, gopacket.Payload(payload))
}

func icmp(from, to netip.Addr, kind, code uint8, payload []byte) []byte {
	if from.Is6() {
		return icmp6(from, to, 64, kind, code, append(make([]byte, 4), payload...))
	}
	return serialize(ipv4(from, to, layers.IPProtocolICMPv4), &layers.ICMPv4{TypeCode: layers.CreateICMPv4TypeCode(kind, code)}, gopacket.Payload(payload))
}

func icmp6(from, to netip.Addr, hops, kind, code uint8, body []byte) []byte {
	ip, header := ipOf(from, to, layers.IPProtocolICMPv6), &layers.ICMPv6{TypeCode: layers.CreateICMPv6TypeCode(kind, code)}
	ip.(*layers.IPv6).HopLimit = hops
	_ = header.SetNetworkLayerForChecksum(ip)
	return serialize(ip, header, gopacket.Payload(body))
}

func solicitation(mac nic.MAC, from, target netip.Addr) []byte {
	group := wire.SolicitedNode(target)
	body := slices.Concat(make([]byte, 4), target.AsSlice(), []byte{1, 1}, mac[:])
	return ethernet(wire.GroupMAC(group), mac, wire.TypeIPv6, icmp6(from, group, 255, 135, 0, body))
}

// The flags of an advertisement.
const asRouter, solicited, override = 0x80, 0x40, 0x20

func advertisement(mac nic.MAC, from, to, target netip.Addr, flags byte) []byte {
	return icmp6(from, to, 255, 136, 0, slices.Concat([]byte{flags, 0, 0, 0}, target.AsSlice(), []byte{2, 1}, mac[:]))
}

// extended puts an extension header of eight bytes before the rest of an IPv6 packet.
func extended(packet []byte, kind layers.IPProtocol, fields ...byte) []byte {
	header := edited(make([]byte, 8), 0, append([]byte{packet[6], 0}, fields...)...)
	return withPayload(packet, kind, slices.Concat(header, packet[40:]))
}

func withPayload(packet []byte, kind layers.IPProtocol, payload []byte) []byte {
	return edited(slices.Concat(packet[:40], payload), 4, byte(len(payload)>>8), byte(len(payload)), byte(kind))
}

func arp(operation uint16, mac nic.MAC, sender, target netip.Addr) []byte {
	return ethernet(wire.Broadcast, mac, wire.TypeARP, serialize(&layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: mac[:], SourceProtAddress: sender.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: target.AsSlice(),
	}))
}

var sourceRoute = layers.IPv4Option{OptionType: 131, OptionLength: 8, OptionData: []byte{4, 198, 18, 0, 66, 0}}

// fragment returns the bytes [from, to) of a packet's payload as a fragment.
func fragment(packet []byte, from, to int) []byte {
	if packet[0]>>4 == 6 {
		field := from
		if to < len(packet[40:]) {
			field++
		}
		piece := withPayload(packet, layers.IPProtocol(packet[6]), packet[40:][from:to])
		return extended(piece, layers.IPProtocolIPv6Fragment, byte(field>>8), byte(field), 0, 0, 0, 99)
	}
	ip := layerOf[*layers.IPv4](inward(packet))
	ip.Id, ip.FragOffset = 99, uint16(from/8)
	if to < len(ip.Payload) {
		ip.Flags = layers.IPv4MoreFragments
	}
	return serialize(ip, gopacket.Payload(ip.Payload[from:to]))
}

func edited(frame []byte, offset int, values ...byte) []byte {
	frame = slices.Clone(frame)
	copy(frame[offset:], values)
	return frame
}

// layerOf returns nil if gopacket finds no such layer.
func layerOf[L gopacket.Layer](frame []byte) (none L) {
	for _, layer := range gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default).Layers() {
		if found, ok := layer.(L); ok {
			return found
		}
	}
	return none
}

// only returns a layer of the one frame that there must be.
func only[L gopacket.Layer](t testing.TB, frames [][]byte) L {
	t.Helper()
	require.Len(t, frames, 1)
	layer := layerOf[L](frames[0])
	require.NotNil(t, layer)
	return layer
}

func addrOf(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr
}
