package tcpip

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"io"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/gopacket"
	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/rtt"
	"github.com/duet/duet/tcpip/internal/segment"
)

var (
	ourAddr     = netip.MustParseAddr("198.18.0.1")
	peerAddr    = netip.MustParseAddr("198.18.0.2")
	gatewayAddr = netip.MustParseAddr("198.18.0.254")
	farAddr     = netip.MustParseAddr("203.0.113.9")
	ourMAC      = nic.MAC{2, 0, 0, 0, 0, 1}
	peerMAC     = nic.MAC{2, 0, 0, 0, 0, 2}
)

const (
	syn    = wire.SYN
	synAck = wire.SYN | wire.ACK
	fin    = wire.FIN | wire.ACK
	rst    = wire.RST
	rstAck = wire.RST | wire.ACK

	// transportStart is where TCP, UDP or ICMP begins in an IPv4 frame without options.
	transportStart = nic.HeaderLen + wire.IPv4Len

	shut = -1 // a window of zero
	// rto is the timeout on a script's link, which has no delay.
	rto = rtt.MinVariance
)

// A pkt is a segment in a script. Both streams start at 1.
type pkt struct {
	flags    wire.Flags // ACK if none
	seq, ack int
	data     string

	// These are not compared.
	window     int // 65535 if zero
	mss, scale int // absent if zero
	ts, echo   uint32
	sackOK     bool
	sack       []int // the edges of its blocks
	ecn        uint8 // the field of the IP header
}

// A script plays the peer of one stack, with gopacket to write and read its frames.
type script struct {
	*Stack
	t         *testing.T
	staged    []stagedFrame
	sent      []gopacket.Packet // and not yet looked at
	linkFull  bool
	manualARP bool // the test sees ARP frames and solicitations, and answers them or not

	peer     netip.AddrPort
	port     uint16
	iss, irs segment.Seq
	listener *Listener
	conn     *Conn
	events   Events
}

func newScript(t *testing.T) *script {
	return scriptOf(t, Config{Addrs: []netip.Prefix{netip.PrefixFrom(ourAddr, 16)}, Gateway: gatewayAddr})
}

func scriptOf(t *testing.T, config Config) *script {
	s := &script{t: t, peer: netip.AddrPortFrom(peerAddr, 5000), port: 80, irs: 1e9}
	s.Stack = New(config)
	s.Attach(s, nic.Info{MAC: ourMAC, MTU: 1500})
	s.Advance(Instant(time.Minute))
	return s
}

func listening(t *testing.T) *script {
	s := newScript(t)
	s.listen()
	return s
}

func established(t *testing.T) *script { return establishedBy(t, pkt{mss: 1000}) }

func establishedBy(t *testing.T, options pkt) *script {
	s := listening(t)
	s.handshake(options)
	return s
}

// withSACK is a connection with SACK whose handshake took rtt.
func withSACK(t *testing.T, rtt time.Duration) *script {
	s := listening(t)
	s.in(pkt{flags: syn, mss: 1000, sackOK: true})
	s.out(pkt{flags: synAck, ack: 1})
	s.wait(rtt)
	s.in(pkt{seq: 1, ack: 1})
	s.accept()
	return s
}

// acks plays an ACK. Its numbers count segments as full does: all before upTo, and then the edges of blocks.
func (s *script) acks(upTo int, edges ...int) {
	p := pkt{seq: 1, ack: 1 + 1000*upTo}
	for _, edge := range edges {
		p.sack = append(p.sack, 1+1000*edge)
	}
	s.in(p)
}

// sends writes segments first to last, and expects them to go at once.
func (s *script) sends(first, last int) {
	s.t.Helper()
	s.write(filler(1000 * (last - first + 1)))
	s.out(full(first, last)...)
}

func dialling(t *testing.T) *script {
	s := newScript(t)
	s.dial()
	s.out(pkt{flags: syn})
	return s
}

func (s *script) listen() {
	var err error
	s.listener, err = s.Listen(wildcard(s.port), s)
	require.NoError(s.t, err)
}

func (s *script) dial() {
	var err error
	s.conn, err = s.Dial(s.peer)
	require.NoError(s.t, err)
	s.conn.Watch(s)
	s.port = s.conn.LocalAddr().Port()
}

func (s *script) handshake(options pkt) {
	s.t.Helper()
	options.flags |= syn
	s.in(options)
	answer := s.out(pkt{flags: synAck | options.flags&wire.ECE, ack: 1})
	s.in(pkt{seq: 1, ack: 1, window: options.window, ts: options.ts, echo: answer.ts})
	s.accept()
}

func (s *script) accept() {
	s.t.Helper()
	s.conn, s.events = s.listener.Accept(), 0
	require.NotNil(s.t, s.conn)
	s.conn.Watch(s)
}

func (s *script) Ready(events Events) { s.events |= events }

func (s *script) Stage(size int, offload nic.Offload) []byte {
	if s.linkFull {
		return nil
	}
	s.staged = append(s.staged, stagedFrame{bytes.Repeat([]byte{0xa5}, size), offload})
	return s.staged[len(s.staged)-1].data
}

func serialize(t testing.TB, parts ...gopacket.SerializableLayer) []byte {
	b := gopacket.NewSerializeBuffer()
	require.NoError(t, gopacket.SerializeLayers(b, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, parts...))
	return b.Bytes()
}

func ethernetToUs(t layers.EthernetType) *layers.Ethernet {
	return &layers.Ethernet{SrcMAC: peerMAC[:], DstMAC: ourMAC[:], EthernetType: t}
}

func (s *script) ipToUs(proto layers.IPProtocol) *layers.IPv4 {
	return &layers.IPv4{Version: 4, TTL: 64, Protocol: proto, SrcIP: s.peer.Addr().AsSlice(), DstIP: ourAddr.AsSlice()}
}

func (s *script) ipFrame(parts ...gopacket.SerializableLayer) []byte {
	return serialize(s.t, append([]gopacket.SerializableLayer{ethernetToUs(layers.EthernetTypeIPv4)}, parts...)...)
}

func (s *script) tcpFrame(p pkt) []byte {
	flags := cmp.Or(p.flags, wire.ACK)
	tcp := &layers.TCP{
		SrcPort: layers.TCPPort(s.peer.Port()), DstPort: layers.TCPPort(s.port),
		Seq: uint32(s.irs.Add(p.seq)), Ack: uint32(s.iss.Add(p.ack)), Window: uint16(max(cmp.Or(p.window, 0xffff), 0)),
		SYN: flags.Has(wire.SYN), ACK: flags.Has(wire.ACK), FIN: flags.Has(wire.FIN), RST: flags.Has(wire.RST),
	}
	tcp.ECE, tcp.CWR = flags.Has(wire.ECE), flags.Has(wire.CWR)
	option := func(kind layers.TCPOptionKind, present bool, value []byte) {
		if present {
			tcp.Options = append(tcp.Options, layers.TCPOption{OptionType: kind, OptionData: value})
		}
	}
	option(layers.TCPOptionKindMSS, p.mss != 0, binary.BigEndian.AppendUint16(nil, uint16(p.mss)))
	option(layers.TCPOptionKindWindowScale, p.scale != 0, []byte{byte(p.scale)})
	option(layers.TCPOptionKindTimestamps, p.ts != 0, binary.BigEndian.AppendUint64(nil, uint64(p.ts)<<32|uint64(p.echo)))
	option(layers.TCPOptionKindSACKPermitted, p.sackOK, nil)
	var blocks []byte
	for _, edge := range p.sack {
		blocks = binary.BigEndian.AppendUint32(blocks, uint32(s.iss.Add(edge)))
	}
	option(layers.TCPOptionKindSACK, blocks != nil, blocks)
	if s.peer.Addr().Is6() {
		ip := ip6(s.peer.Addr(), ourIP6, layers.IPProtocolTCP)
		ip.TrafficClass = p.ecn
		return s.frameOf(ip, tcp, gopacket.Payload(p.data))
	}
	ip := s.ipToUs(layers.IPProtocolTCP)
	ip.TOS = p.ecn
	require.NoError(s.t, tcp.SetNetworkLayerForChecksum(ip))
	return s.ipFrame(ip, tcp, gopacket.Payload(p.data))
}

func (s *script) inFrame(frame []byte) { s.Input([]nic.Frame{{Data: frame}}) }

func (s *script) in(segments ...pkt) {
	for _, p := range segments {
		s.inFrame(s.tcpFrame(p))
	}
}

func (s *script) inARP(operation uint16, mac nic.MAC, sender, target netip.Addr) {
	s.inFrame(serialize(s.t, ethernetToUs(layers.EthernetTypeARP), &layers.ARP{
		AddrType: layers.LinkTypeEthernet, Protocol: layers.EthernetTypeIPv4, Operation: operation,
		SourceHwAddress: mac[:], SourceProtAddress: sender.AsSlice(), DstHwAddress: make([]byte, 6), DstProtAddress: target.AsSlice(),
	}))
}

// flush ends the turn.
func (s *script) flush() {
	s.t.Helper()
	for s.Output(); len(s.staged) > 0; s.staged = s.staged[1:] {
		packet := s.decode(s.staged[0].data)
		if arp, ok := packet.Layer(layers.LayerTypeARP).(*layers.ARP); ok && !s.manualARP {
			s.inARP(layers.ARPReply, peerMAC, netip.AddrFrom4([4]byte(arp.DstProtAddress)), ourAddr)
		} else if target := solicited(packet); target.IsValid() && !s.manualARP {
			s.inNA(target, peerMAC, naRouter|naSolicited|naOverride)
		} else {
			s.sent = append(s.sent, packet)
		}
	}
	requireInvariants(s.t, s.Stack)
}

// decode checks a frame's lengths and checksums by having gopacket write it again.
func (s *script) decode(frame []byte) gopacket.Packet {
	s.t.Helper()
	require.LessOrEqual(s.t, len(frame), nic.HeaderLen+s.ip.Link.Info().MTU)
	packet := gopacket.NewPacket(frame, layers.LayerTypeEthernet, gopacket.Default)
	var parts []gopacket.SerializableLayer
	for _, layer := range packet.Layers() {
		part, ok := layer.(gopacket.SerializableLayer)
		if !ok { // gopacket only reads these
			require.Contains(s.t, []gopacket.LayerType{layers.LayerTypeIGMP, layers.LayerTypeIPv6Fragment}, layer.LayerType(), packet)
			rest := packet.NetworkLayer().LayerPayload()
			require.True(s.t, layer.LayerType() != layers.LayerTypeIGMP || wire.Sum(rest, 0) == 0xffff)
			parts = append(parts, gopacket.Payload(rest))
			break
		}
		parts = append(parts, part)
		if transport, ok := layer.(interface {
			SetNetworkLayerForChecksum(gopacket.NetworkLayer) error
		}); ok {
			require.NoError(s.t, transport.SetNetworkLayerForChecksum(packet.NetworkLayer()))
			parts = append(parts, gopacket.Payload(layer.LayerPayload()))
			break
		}
	}
	require.Equal(s.t, serialize(s.t, parts...)[:len(frame)], frame)
	return packet
}

func (s *script) frames() []gopacket.Packet {
	s.t.Helper()
	s.flush()
	sent := s.sent
	s.sent = nil
	return sent
}

func (s *script) oneFrame() gopacket.Packet {
	s.t.Helper()
	frames := s.frames()
	require.Len(s.t, frames, 1)
	return frames[0]
}

func (s *script) segments() (segments []pkt) {
	s.t.Helper()
	for _, packet := range s.frames() {
		tcp, ok := packet.TransportLayer().(*layers.TCP)
		require.True(s.t, ok, packet)
		p := pkt{data: string(tcp.Payload), window: int(tcp.Window)}
		switch ip := packet.NetworkLayer().(type) {
		case *layers.IPv4:
			p.ecn = ip.TOS
		case *layers.IPv6:
			p.ecn = ip.TrafficClass
		}
		for flag, set := range map[wire.Flags]bool{wire.SYN: tcp.SYN, wire.ACK: tcp.ACK, wire.FIN: tcp.FIN, wire.RST: tcp.RST, wire.ECE: tcp.ECE, wire.CWR: tcp.CWR} {
			if set {
				p.flags |= flag
			}
		}
		if tcp.SYN {
			s.iss = segment.Seq(tcp.Seq)
		}
		p.seq = segment.Seq(tcp.Seq).Since(s.iss)
		if tcp.ACK {
			p.ack = segment.Seq(tcp.Ack).Since(s.irs)
		}
		for _, option := range tcp.Options {
			switch value := option.OptionData; option.OptionType {
			case layers.TCPOptionKindMSS:
				p.mss = int(binary.BigEndian.Uint16(value))
			case layers.TCPOptionKindWindowScale:
				p.scale = int(value[0])
			case layers.TCPOptionKindSACKPermitted:
				p.sackOK = true
			case layers.TCPOptionKindSACK:
				for edge := range slices.Chunk(value, 4) {
					p.sack = append(p.sack, segment.Seq(binary.BigEndian.Uint32(edge)).Since(s.irs))
				}
			case layers.TCPOptionKindTimestamps:
				p.ts, p.echo = binary.BigEndian.Uint32(value), binary.BigEndian.Uint32(value[4:])
			}
		}
		segments = append(segments, p)
	}
	return segments
}

// out expects exactly these segments, and returns the last of them in full.
func (s *script) out(want ...pkt) (last pkt) {
	s.t.Helper()
	var got []pkt
	for _, last = range s.segments() {
		p := pkt{flags: last.flags, seq: last.seq, ack: last.ack, data: last.data}
		if p.flags == wire.ACK {
			p.flags = 0
		}
		got = append(got, p)
	}
	require.Equal(s.t, want, got)
	return last
}

func (s *script) silent() {
	s.t.Helper()
	require.Empty(s.t, s.frames())
}

// runUntil runs timers until done says so or limit has passed, and returns how long that took.
func (s *script) runUntil(limit time.Duration, done func() bool) time.Duration {
	s.t.Helper()
	start := s.clock.Now()
	for s.flush(); !done() && s.clock.Now() < start.Add(limit); s.flush() {
		s.Advance(min(s.NextTimer(), start.Add(limit)))
	}
	return s.clock.Now().Since(start)
}

func (s *script) wait(d time.Duration) { s.runUntil(d, func() bool { return false }) }

// sendsAfter expects d of silence, and then a frame.
func (s *script) sendsAfter(d time.Duration) {
	s.t.Helper()
	require.InDelta(s.t, d, s.runUntil(time.Hour, func() bool { return len(s.sent) > 0 }), float64(3*time.Millisecond))
}

func (s *script) outAfter(d time.Duration, want ...pkt) pkt {
	s.t.Helper()
	s.sendsAfter(d)
	return s.out(want...)
}

// endsAfter expects the stack's last connection to go after about d.
func (s *script) endsAfter(d time.Duration) {
	s.t.Helper()
	require.InEpsilon(s.t, d, s.runUntil(time.Hour, func() bool { return s.Stats().Conns == 0 }), 0.01)
}

func (s *script) inState(want State) {
	s.t.Helper()
	require.Equal(s.t, want.String(), s.conn.State().String())
}

func (s *script) write(data string) {
	s.t.Helper()
	_, err := s.conn.Write([]byte(data))
	require.NoError(s.t, err)
}

func (s *script) readUntil(want string, end error) {
	s.t.Helper()
	got, err := io.ReadAll(s.conn)
	require.ErrorIs(s.t, cmp.Or(err, io.EOF), end)
	require.Equal(s.t, want, string(got))
}

func (s *script) read(want string) {
	s.t.Helper()
	s.readUntil(want, ErrWouldBlock)
}

func (s *script) dropped(reason DropReason, count int) {
	s.t.Helper()
	require.Equal(s.t, uint64(count), s.Stats().Drops[reason], reason.String())
}

func filler(n int) string { return strings.Repeat("x", n) }

// full returns segments first to last, counted from zero, of filler at an MSS of 1000.
func full(first, last int) (segments []pkt) {
	for i := first; i <= last; i++ {
		segments = append(segments, pkt{seq: 1 + 1000*i, ack: 1, data: filler(1000)})
	}
	return segments
}
