package tcpip

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sort"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// weather is what a simulated wire does to frames. The rates are chances per frame.
type weather struct {
	delay, lateBy                     time.Duration
	loss, duplication, late, bitFlips float64
	lateEvery                         int           // also delays every nth frame with data
	marks                             float64       // if set, dials ask for ECN, and packets that allow it are marked
	hidesSACK                         bool          // as some middleboxes do
	mtu                               int           // if set, longer packets vanish
	megabits                          int           // if set, the rate of a bottleneck before each host
	queue                             time.Duration // the longest wait at it
}

// A simWire joins hosts under a virtual clock.
type simWire struct {
	weather
	t          *testing.T
	random     *rand.Rand
	now        Instant
	hosts      []*simHost
	flying     []flight // in order of arrival
	dataFrames int
	trace      uint32 // a digest of every frame and its time
}

type flight struct {
	at    Instant
	to    *simQueue
	frame nic.Frame
}

// A simHost is an address, served by one stack or by several siblings.
type simHost struct {
	addr   netip.Addr
	link   nic.Info
	veth   bool // offloaded work is left undone
	ring   int  // frames that a queue takes in one turn; zero is no bound
	queues []*simQueue
	owners map[Flow]int
	freeAt Instant // of its bottleneck
}

// A simQueue is a stack with its Sink and its Siblings.
type simQueue struct {
	*Stack
	host            *simHost
	index           int
	staged          []stagedFrame
	arrived, passed []nic.Frame
}

type stagedFrame struct {
	data    []byte
	offload nic.Offload
}

func newSimWire(t *testing.T, seed uint64) *simWire {
	return &simWire{t: t, random: rand.New(rand.NewPCG(seed, 0)), weather: weather{delay: 50 * time.Microsecond}}
}

func (w *simWire) addHost(link nic.Info, stacks int) *simHost {
	number := byte(len(w.hosts) + 1)
	link.MAC = nic.MAC{2, 0, 0, 0, 0, number}
	h := &simHost{addr: netip.AddrFrom4([4]byte{198, 18, 0, number}), link: link, owners: map[Flow]int{}}
	config := Config{Addrs: []netip.Prefix{netip.PrefixFrom(h.addr, 24)}}
	binary.BigEndian.PutUint64(config.Seed[:], w.random.Uint64())
	for index := range stacks {
		q := &simQueue{host: h, index: index}
		if h.queues = append(h.queues, q); stacks > 1 {
			config.Siblings = q
		}
		q.Stack = New(config)
		q.Attach(q, link)
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (q *simQueue) Stage(size int, offload nic.Offload) []byte {
	if q.host.ring > 0 && len(q.staged) == q.host.ring {
		return nil
	}
	data := bytes.Repeat([]byte{0xa5}, size) // a link's memory is not clean
	q.staged = append(q.staged, stagedFrame{data, offload})
	return data
}

func (q *simQueue) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	frame := q.Stage(size+len(tail), offload)
	if frame == nil {
		return nil
	}
	copy(frame[size:], tail)
	return frame[:size:size]
}

func (q *simQueue) Position() (index, count int) { return q.index, len(q.host.queues) }
func (q *simQueue) Release(flow Flow)            { delete(q.host.owners, flow) }

func (q *simQueue) Owner(flow Flow) (int, bool) {
	owner, found := q.host.owners[flow]
	return owner, found
}

func (q *simQueue) Claim(flow Flow) int {
	if _, found := q.host.owners[flow]; !found {
		q.host.owners[flow] = q.index
	}
	return q.host.owners[flow]
}

func (q *simQueue) Pass(to int, frame nic.Frame) {
	frame.Data = bytes.Clone(frame.Data)
	q.host.queues[to].passed = append(q.host.queues[to].passed, frame)
}

// turn gives every stack a turn, and returns when the next one is due.
func (w *simWire) turn(application func(*simQueue)) Instant {
	for ; len(w.flying) > 0 && w.flying[0].at <= w.now; w.flying = w.flying[1:] {
		f := w.flying[0]
		f.to.arrived = append(f.to.arrived, f.frame)
	}
	next := Never
	for _, h := range w.hosts {
		for _, q := range h.queues {
			q.Advance(w.now)
			q.Input(q.arrived)
			q.InputPassed(q.passed)
			q.arrived, q.passed = nil, nil
			application(q)
			if q.Output() != Idle {
				next = min(next, w.now.add(10*time.Microsecond))
			}
			for _, frame := range q.staged {
				w.transmit(h, frame)
			}
			q.staged = nil
			next = min(next, q.NextTimer())
		}
		if slices.ContainsFunc(h.queues, func(q *simQueue) bool { return q.passed != nil }) {
			next = w.now
		}
	}
	if len(w.flying) > 0 {
		next = min(next, w.flying[0].at)
	}
	return next
}

// transmit does the work of a device.
func (w *simWire) transmit(from *simHost, f stagedFrame) {
	onWire := len(f.data)
	if f.offload.SegmentSize != 0 {
		onWire = int(f.offload.PayloadStart + f.offload.SegmentSize)
	}
	switch {
	case onWire > nic.HeaderLen+from.link.MTU || len(f.data) > nic.MaxSuperFrame:
		require.Failf(w.t, "frame exceeds the MTU", "%d bytes, %+v", len(f.data), f.offload)
	case f.offload.SegmentSize != 0 && !from.link.Segmentation, f.offload.ChecksumStart != 0 && !from.link.Checksum:
		require.Failf(w.t, "the link lacks this offload", "%+v", f.offload)
	case f.offload.ChecksumStart == 0:
		w.carry(from, nic.Frame{Data: f.data})
	case from.veth:
		w.carry(from, nic.Frame{Data: f.data, Checksum: nic.ChecksumMaybeUnfinished})
	case f.offload.SegmentSize == 0:
		wire.Finish(f.data[f.offload.ChecksumStart:], int(f.offload.ChecksumOffset))
		w.carry(from, nic.Frame{Data: f.data})
	default:
		for _, data := range cutSuperFrame(f) {
			w.carry(from, nic.Frame{Data: data})
		}
	}
}

func cutSuperFrame(f stagedFrame) (frames [][]byte) {
	headers, rest := f.data[:f.offload.PayloadStart], f.data[f.offload.PayloadStart:]
	packet, start := wire.IPv4(headers[nic.HeaderLen:]), wire.TCP(headers[transportStart:]).Seq()
	for piece := range slices.Chunk(rest, int(f.offload.SegmentSize)) {
		frame := slices.Concat(headers, piece)
		segment := frame[transportStart:]
		wire.IPv4(frame[nic.HeaderLen:]).Put(packet.Src(), packet.Dst(), wire.ProtoTCP, len(frame)-nic.HeaderLen)
		if packet[1] != 0 {
			wire.IPv4(frame[nic.HeaderLen:]).SetECNCapable()
		}
		binary.BigEndian.PutUint32(segment[4:], start)
		if rest = rest[len(piece):]; len(rest) > 0 {
			segment[13] &^= byte(wire.FIN | wire.PSH)
		}
		binary.BigEndian.PutUint16(segment[wire.TCPChecksumOffset:], wire.PseudoSum(packet.Src(), packet.Dst(), wire.ProtoTCP, len(segment)))
		wire.Finish(segment, wire.TCPChecksumOffset)
		frames, start = append(frames, frame), start+uint32(len(piece))
	}
	return frames
}

func (w *simWire) chance(p float64) bool { return w.random.Float64() < p }

func (w *simWire) carry(from *simHost, frame nic.Frame) {
	w.trace = crc32.Update(w.trace^uint32(w.now), crc32.IEEETable, frame.Data)
	if w.mtu > 0 && len(frame.Data) > nic.HeaderLen+w.mtu {
		return
	}
	w.meddle(frame)
	dst := wire.Ethernet(frame.Data).Dst()
	for _, to := range w.hosts {
		if to == from || dst != to.link.MAC && dst != wire.Broadcast || w.chance(w.loss) {
			continue
		}
		w.launch(to, frame)
		if w.chance(w.duplication) {
			w.launch(to, frame)
		}
	}
}

// meddle does the work of routers and middleboxes.
func (w *simWire) meddle(frame nic.Frame) {
	packet := wire.IPv4(frame.Data[nic.HeaderLen:])
	if wire.Ethernet(frame.Data).Type() != wire.TypeIPv4 || packet.Protocol() != wire.ProtoTCP {
		return
	}
	if packet[1] != 0 && w.chance(w.marks) {
		packet[1], packet[10], packet[11] = congestionMark, 0, 0
		binary.BigEndian.PutUint16(packet[10:], ^wire.Sum(packet[:wire.IPv4Len], 0))
	}
	segment := wire.TCP(packet.Payload())
	if segment.Flags() != wire.SYN {
		return
	}
	if w.marks > 0 {
		segment[13] |= byte(wire.ECE | wire.CWR)
	}
	if w.hidesSACK {
		copy(segment[len(segment)-2:], "\x01\x01") // it is the last option
	}
	binary.BigEndian.PutUint16(segment[wire.TCPChecksumOffset:], wire.PseudoSum(packet.Src(), packet.Dst(), wire.ProtoTCP, len(segment)))
	wire.Finish(segment, wire.TCPChecksumOffset)
}

func (w *simWire) launch(to *simHost, frame nic.Frame) {
	// One bit only, since the Internet checksum misses some pairs. ARP and
	// unfinished frames have no checksum to notice even that.
	if wire.Ethernet(frame.Data).Type() == wire.TypeIPv4 && frame.Checksum == nic.ChecksumUnknown && w.chance(w.bitFlips) {
		frame.Data = bytes.Clone(frame.Data)
		frame.Data[w.random.IntN(len(frame.Data))] ^= 1 << w.random.IntN(8)
	}
	at := w.now.add(w.delay)
	if w.megabits > 0 {
		if to.freeAt.since(w.now) > w.queue {
			return
		}
		to.freeAt = max(to.freeAt, w.now).add(time.Duration(len(frame.Data)) * 8 * time.Microsecond / time.Duration(w.megabits))
		at = to.freeAt.add(w.delay)
	}
	if w.chance(w.late) {
		at += Instant(w.random.Int64N(int64(w.lateBy)))
	}
	if w.lateEvery > 0 && len(frame.Data) > 100 {
		if w.dataFrames++; w.dataFrames%w.lateEvery == 0 {
			at = at.add(w.lateBy)
		}
	}
	place := sort.Search(len(w.flying), func(i int) bool { return w.flying[i].at > at })
	w.flying = slices.Insert(w.flying, place, flight{at, to.queues[w.random.IntN(len(to.queues))], frame})
}
