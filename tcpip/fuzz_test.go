package tcpip

import (
	"math"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/google/gopacket/layers"
	"github.com/stretchr/testify/require"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/segment"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// A tape hands out a fuzzer's bytes, and zeros after them.
type tape []byte

func (t *tape) take(n int) []byte {
	b := make([]byte, n)
	*t = (*t)[copy(b, *t):]
	return b
}

func (t *tape) byte() int { return int(t.take(1)[0]) }

// size is mostly small, and now and then up to 64 KiB.
func (t *tape) size() int {
	b := t.byte()
	return b & 15 << (b >> 4 % 13)
}

// near is mostly close to zero, and now and then half a turn away.
func (t *tape) near() int {
	switch b := t.byte(); b % 8 {
	case 4, 5:
		return t.size()
	case 6:
		return -t.size()
	case 7:
		return math.MinInt32 + b/8 - 16
	}
	return 0
}

// A fuzzRun is a stack under a hostile peer and an erratic application.
type fuzzRun struct {
	*script
	tape
	sockets   []*Conn
	datagrams *UDPSocket
}

func (f *fuzzRun) Stage(size int, offload nic.Offload) []byte {
	if offload.SegmentSize != 0 {
		require.True(f.t, f.ip.Link.Info().Segmentation && size <= nic.MaxSuperFrame)
		require.LessOrEqual(f.t, int(offload.PayloadStart+offload.SegmentSize), nic.HeaderLen+f.ip.Link.Info().MTU)
	} else if size > nic.HeaderLen+f.ip.Link.Info().MTU {
		require.Failf(f.t, "frame exceeds the MTU", "%d bytes", size)
	}
	if f.linkFull {
		return nil
	}
	return make([]byte, size)
}

// aim picks a connection for the next segment or call.
func (f *fuzzRun) aim() *Conn {
	c := f.sockets[f.byte()%len(f.sockets)]
	f.peer, f.port = c.RemoteAddr(), c.localPort
	f.iss, f.irs = c.snd.Flight().Una(), c.rcv.Next()
	return c
}

func (f *fuzzRun) segment() {
	c := f.aim()
	shape := f.byte()
	p := pkt{flags: wire.ACK, seq: f.near(), ack: f.near(), data: filler(f.size()), window: f.near()}
	if shape&1 != 0 {
		p.flags = wire.Flags(f.byte())
	}
	if shape&2 != 0 {
		f.iss = c.snd.Flight().Max()
	}
	if shape&4 != 0 {
		f.irs = *field[segment.Seq](&c.rcv, "edge")
	}
	if shape&8 != 0 {
		p.mss, p.scale = f.size(), f.byte()
	}
	if shape&16 != 0 {
		p.ts, p.echo = c.stamps.Recent()+uint32(f.near()), c.stamps.Value(f.clock.Now())+uint32(f.near())
	}
	extras := f.byte()
	p.sackOK, p.ecn = extras&1 != 0 && shape&8 != 0, uint8(extras>>1&3)
	if shape&8 == 0 { // there is room for blocks, mostly within what is in flight
		for range 2 * (extras >> 3 & 3) {
			p.sack = append(p.sack, c.snd.Flight().Una().Since(f.iss)+c.snd.Flight().Outstanding()*f.byte()/240)
		}
	}
	if extras>>5 > 2 {
		p.window = 0 // wide open, so that a flight builds up
	}
	if shape&32 != 0 {
		f.from(f.byte())
	}
	for range 1 + shape>>6 {
		f.in(p)
	}
}

func (f *fuzzRun) icmpError() {
	c := f.aim()
	frame := make([]byte, c.path.TransportStart()+wire.TCPLen)
	h := wire.TCPHeader{SrcPort: f.port, DstPort: f.peer.Port(), Seq: uint32(f.iss.Add(f.near()))}
	h.Put(f.ip.PutHeaders(frame, peerMAC, &c.path, wire.ProtoTCP, wire.TCPLen, false), 0)
	if quote := frame[nic.HeaderLen:]; c.path.Remote.Is4() {
		f.inICMP(unreachable, uint8(f.byte()%6), uint16(f.size()), quote)
	} else {
		f.inICMP6(uint8(1+f.byte()%4), uint8(f.byte()%8), uint32(f.size()), quote)
	}
}

// rawFrame corrects the IP checksum half of the time, so that the bytes get further.
func (f *fuzzRun) rawFrame() {
	mode := f.byte()
	frame := f.take(f.byte())
	if mode&4 != 0 && len(frame) >= transportStart {
		wire.Ethernet(frame).Put(ourMAC, peerMAC, wire.TypeIPv4)
		packet := wire.IPv4(frame[nic.HeaderLen:])
		packet.Put(packet.Src(), ourAddr, packet.Protocol(), len(packet))
	}
	if mode&12 == 12 && len(frame) >= nic.HeaderLen+wire.IPv6Len {
		wire.Ethernet(frame).Put(ourMAC, peerMAC, wire.TypeIPv6)
		packet := wire.IPv6(frame[nic.HeaderLen:])
		next := []wire.Protocol{wire.ProtoHopByHop, wire.ProtoFragment, wire.ProtoUDP, packet.NextHeader()}[mode>>4&3]
		packet.Put(peerIP6, []netip.Addr{ourIP6, wire.AllNodes}[mode>>6&1], next, len(packet))
	}
	f.Input([]nic.Frame{{Data: frame, Checksum: nic.ChecksumState(mode % 3)}})
}

func pick[T any](t *tape, choices ...T) T { return choices[t.byte()%len(choices)] }

// linkEvent is what neighbours, routers, an operator and a UDP socket may do.
func (f *fuzzRun) linkEvent() {
	t := &f.tape
	network := f.Network()
	own := slices.Concat(network.IPs(), network.Tentative, network.Duplicates)
	addr := pick(t, peerIP6, routerIP6, ourIP6, farIP6, own[t.byte()%len(own)])
	group := pick(t, group4, group6, wire.AllNodes, wire.SolicitedNode(ourIP6))
	switch t.byte() % 8 {
	case 0:
		if addr.Is6() {
			f.inNA(addr, pick(t, peerMAC, nic.MAC{}), uint8(t.byte()))
		}
	case 1:
		f.inNS(pick(t, peerIP6, netip.IPv6Unspecified()), ourIP6, pick(t, peerMAC, nic.MAC{}))
	case 2:
		f.inRA(routerIP6, uint16(t.size()), prefixOption(pick(t, "2001:2::/64", "2001:2:0:7::/64"), uint8(t.byte()), uint32(t.size()), 0),
			mtuOption(uint32(t.size())), layers.ICMPv6Option{Type: pick[layers.ICMPv6Opt](t, 3, 24, 25), Data: t.take(pick(t, 6, 14, 22))})
	case 3:
		f.inMLDQuery(pick(t, group6, netip.IPv6Unspecified()), uint16(t.size()), t.byte()%2 == 0)
	case 4:
		f.inIGMPQuery(pick(t, group4, netip.IPv4Unspecified()), uint8(t.byte()), t.byte()%2 == 0)
	case 5:
		if f.datagrams.Join(group) != nil {
			require.NoError(f.t, f.datagrams.Leave(group))
		}
	case 6:
		_ = f.datagrams.Send(make([]byte, t.size()), netip.AddrPortFrom(pick(t, addr, group, peerAddr, wire.LimitedBroadcast), 80))
	case 7:
		f.SetNetwork(pick(t, dualStack, dualStack, dualStack[:1], dualStack[1:]), pick(t, dualRoutes, dualRoutes[:1], nil))
	}
}

func (f *fuzzRun) call() {
	c := f.aim()
	switch f.byte() % 12 {
	case 0, 1, 2:
		// Zeros show up if send memory leaks into a stream, unless we are the reader too.
		data := make([]byte, f.size())
		if c.path.Loops() {
			data = []byte(filler(len(data)))
		}
		_, _ = c.Write(data)
	case 3, 4:
		b := make([]byte, f.size())
		n, _ := c.Read(b)
		require.Equal(f.t, filler(n), string(b[:n]), "read bytes that never arrived")
	case 5:
		_ = c.CloseWrite()
	case 6:
		c.Close()
	case 7:
		c.Abort()
	case 8:
		c.SetReadBuffer(f.near())
	case 9:
		c.SetWriteBuffer(f.near())
	case 10:
		c.SetNoDelay(f.byte()%2 == 0)
	case 11:
		c.SetKeepAlive(KeepAlive{f.byte()%2 == 0, time.Duration(f.near()) * time.Second, time.Duration(f.near()) * time.Second, f.byte()})
	}
}

func (f *fuzzRun) step() {
	switch op := f.byte(); op % 16 {
	default:
		f.segment()
	case 5:
		f.linkEvent()
	case 6, 7, 8, 9:
		f.call()
	case 10:
		f.Advance(f.clock.Now().Add(time.Duration(f.size()) * time.Millisecond))
	case 11:
		f.Advance(min(f.NextTimer(), f.clock.Now().Add(time.Hour)))
	case 12:
		f.rawFrame()
	case 13:
		f.icmpError()
	case 14:
		if op&16 != 0 {
			f.inARP(uint16(op>>5), peerMAC, peerAddr, ourAddr)
		} else if c, err := f.Dial(netip.AddrPortFrom(pick(&f.tape, peerAddr, ourAddr, farAddr, peerIP6, ourIP6, farIP6), 80)); err == nil {
			f.sockets = append(f.sockets, c)
		}
	case 15:
		f.crowd(op&128 != 0)
		f.linkFull = op&16 != 0
		f.Attach(f, nic.Info{MAC: ourMAC, MTU: []int{1500, 9000, 576}[op%3], Checksum: op&32 != 0, Segmentation: op&96 == 96})
	}
}

// crowd makes the backlog seem full, so that SYNs get cookies, or ends that.
func (f *fuzzRun) crowd(full bool) {
	f.listener.halfOpen %= Backlog
	if full {
		f.listener.halfOpen += Backlog
	}
}

func (f *fuzzRun) endTurn() {
	for turns := 0; f.Output() == Busy; turns++ {
		require.Less(f.t, turns, 10_000, "the stack talks to itself for ever")
	}
	for c := f.listener.Accept(); c != nil; c = f.listener.Accept() {
		f.sockets = append(f.sockets, c)
	}
	requireInvariants(f.t, f.Stack)
}

// drain lets go of everything, after which a silent peer must cost nothing.
func (f *fuzzRun) drain() {
	f.linkFull = false
	f.crowd(false)
	f.listener.Close()
	f.datagrams.Close()
	// A host looks for routers for ever, and what they say may last as long.
	*field[bool](&f.ip.Addrs, "autoconfigure"), *field[Instant](&f.ip, "adverts.solicitAt") = false, Never
	private(&f.ip, "adverts.routes").SetZero()
	private(&f.ip, "adverts.servers").SetZero()
	for _, c := range f.sockets {
		c.Close()
	}
	for turns := 0; f.HasOutput() || f.NextTimer() != Never; turns++ {
		require.Less(f.t, turns, 100_000, "timers run for ever")
		f.endTurn()
		f.Advance(min(f.NextTimer(), f.clock.Now().Add(time.Hour)))
	}
	requireEmpty(f.t, f.Stack)
}

func FuzzFrames(f *testing.F) {
	for i := range 100 {
		f.Add(streamAt(1000*i, 10*i))
	}
	f.Fuzz(func(t *testing.T, program []byte) {
		s := settled(t, Config{Addrs: dualStack, Routes: dualRoutes, Autoconfigure: true})
		peers := []netip.Addr{peerAddr, peerIP6}
		s.peer = netip.AddrPortFrom(peers[len(program)/10%2], 5000)
		s.listen()
		s.handshake(pkt{flags: wire.ECE | wire.CWR, mss: 1460, scale: 7, ts: 1, sackOK: true})
		run := &fuzzRun{script: s, tape: program[:min(len(program), 4096)], sockets: []*Conn{s.conn}}
		run.datagrams, _ = s.bindUDP(netip.AddrPort{})
		s.peer = netip.AddrPortFrom(peers[len(program)/20%2], 5001)
		s.handshake(pkt{})
		s.from(1)
		s.in(pkt{flags: syn})
		run.sockets = append(run.sockets, s.conn, s.conns.byKey[keyOf(sibling.FlowOf(s.conn.LocalAddr(), s.peer))])
		s.Attach(run, *s.ip.Link.Info())
		_, _ = run.sockets[0].Write(make([]byte, 40_000))
		for len(run.tape) > 0 {
			if run.step(); run.byte()%4 != 3 {
				run.endTurn()
			}
		}
		run.drain()
	})
}
