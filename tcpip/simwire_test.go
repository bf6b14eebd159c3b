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

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// impairments are what a simulated wire does to frames. The rates are chances per frame.
type impairments struct {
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
	impairments
	t          *testing.T
	random     *rand.Rand
	now        Instant
	hosts      []*simHost
	ipv6       bool     // hosts have an address of each family
	flying     []flight // in order of arrival
	faults     []fault
	agenda     []appointment
	lossless   bool // see patience
	tally      tally
	carried    int
	dataFrames int
	trace      uint32 // a digest of every frame's headers and its time
}

type flight struct {
	at    Instant
	to    *simHost
	frame nic.Frame
}

// A simHost is an address, served by one stack or by several siblings.
type simHost struct {
	addr, addr6 netip.Addr
	link        nic.Info
	other       nic.Info // while it switches
	released    nic.MAC
	netd        *simNetd // if its stacks are netd's clients
	deaf, mute  bool
	veth        bool // offloaded work is left undone
	holdsFrames bool // its stacks may read frames until the application has had its turn
	ring        int  // frames that a queue takes in one turn; zero is no bound
	queues      []*simQueue
	owners      map[Flow]int
	members     map[netip.Addr]int
	freeAt      Instant // of its bottleneck
}

// A simQueue is a stack with its Sink and its Siblings.
type simQueue struct {
	tails []func() // each reads the tail of a staged frame, which is left as late as a link may leave it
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
	return &simWire{t: t, random: rand.New(rand.NewPCG(seed, 0)), impairments: impairments{delay: 50 * time.Microsecond}}
}

func (w *simWire) addHost(link nic.Info, stacks int) *simHost {
	return w.addInRole(link, stacks, RoleOwner)
}

func (w *simWire) addInRole(link nic.Info, stacks int, role Role) *simHost {
	number := byte(len(w.hosts) + 1)
	link.MAC = nic.MAC{2, 0, 0, 0, 0, number}
	h := &simHost{addr: netip.AddrFrom4([4]byte{198, 18, 0, number}), link: link, owners: map[Flow]int{}}
	config := Config{Addrs: []netip.Prefix{netip.PrefixFrom(h.addr, 24)}, Role: role}
	if w.ipv6 {
		h.addr6 = netip.AddrFrom16([16]byte{0x20, 0x01, 0, 0x02, 15: number})
		config.Addrs = append(config.Addrs, netip.PrefixFrom(h.addr6, 64))
	}
	binary.BigEndian.PutUint64(config.Seed[:], w.random.Uint64())
	if role == RoleClient {
		own := config
		own.Role = RoleServer
		h.netd = &simNetd{own: &simQueue{Stack: New(own), host: h}}
		h.netd.own.Attach(h.netd.own, link)
	}
	for index := range stacks {
		h.queues = append(h.queues, &simQueue{host: h, index: index})
	}
	for _, q := range h.queues {
		if stacks > 1 {
			config.Siblings = q
		}
		q.Stack = New(config)
		if role == RoleClient {
			q.SetEphemeral([]PortBlock{{First: 40_000, Count: 4096}})
		}
		q.Attach(q, link)
	}
	w.hosts = append(w.hosts, h)
	return h
}

func (h *simHost) forwarderAway() bool { return h.netd != nil && h.netd.away }

// staleBytes stand for a link's memory, which is not clean.
var staleBytes = bytes.Repeat([]byte{0xa5}, 2*nic.MaxSuperFrame)

func (q *simQueue) Stage(size int, offload nic.Offload) []byte {
	if h := q.host; h.ring > 0 && len(q.staged) >= h.ring || h.forwarderAway() && len(q.staged) >= netdRing {
		return nil
	}
	data := bytes.Clone(staleBytes[:size])[:size:size]
	q.staged = append(q.staged, stagedFrame{data, offload})
	return data
}

func (q *simQueue) StageHead(size int, tail []byte, offload nic.Offload) []byte {
	frame := q.Stage(size+len(tail), offload)
	if frame == nil {
		return nil
	}
	q.tails = append(q.tails, func() { copy(frame[size:], tail) })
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

func (q *simQueue) CountMembers(group netip.Addr, change int) int {
	if q.host.members == nil {
		q.host.members = map[netip.Addr]int{}
	}
	q.host.members[group] += change
	return q.host.members[group]
}

func (q *simQueue) Pass(to int, frame nic.Frame) {
	frame.Data = bytes.Clone(frame.Data)
	q.host.queues[to].passed = append(q.host.queues[to].passed, frame)
}

// simSteering gives each flow a home, as a loop does where the device cannot.
type simSteering struct{ *simQueue }

func (q simSteering) Home(flow Flow) int {
	return int(flow.LocalPort+flow.RemotePort) % len(q.host.queues)
}

func (q simSteering) Suits(local, remote netip.AddrPort) bool {
	return q.Home(sibling.FlowOf(local, remote)) == q.index
}

func (q simSteering) PassAll(to int, frames []nic.Frame) {
	for _, frame := range frames {
		q.Pass(to, frame)
	}
}

// turn gives every stack a turn, and returns when the next one is due.
func (w *simWire) turn(application func(*simQueue)) Instant {
	next := w.strike()
	w.lossless = w.lossless && w.anyStruggles()
	for ; len(w.flying) > 0 && w.flying[0].at <= w.now; w.flying = w.flying[1:] {
		if f := w.flying[0]; f.to.netd != nil {
			w.hold(f.to.netd, f.frame, true)
		} else {
			w.enqueue(f.to, f.frame)
		}
	}
	for _, h := range w.hosts {
		if h.netd != nil && !h.netd.away {
			w.forward(h)
			next = min(next, w.runQueue(h.netd.own, func(*simQueue) {}))
		}
		for _, q := range h.queues {
			next = min(next, w.runQueue(q, application))
		}
		if slices.ContainsFunc(h.queues, func(q *simQueue) bool { return len(q.passed) > 0 }) {
			next = w.now
		}
		if h.netd != nil && len(h.netd.held) > 0 {
			next = min(next, h.netd.held[0].until)
		}
	}
	if len(w.flying) > 0 {
		next = min(next, w.flying[0].at)
	}
	return next
}

func (w *simWire) anyStruggles() bool {
	for _, h := range w.hosts {
		for _, q := range h.queues {
			for _, c := range q.conns.byKey {
				if struggles(c) {
					return true
				}
			}
		}
	}
	return false
}

func (w *simWire) enqueue(h *simHost, frame nic.Frame) {
	q := h.queues[w.random.IntN(len(h.queues))]
	q.arrived = append(q.arrived, frame)
	w.log("came", frame.Data)
}

// runQueue is one turn of a loop.
func (w *simWire) runQueue(q *simQueue, application func(*simQueue)) Instant {
	timers := q.NextTimer() <= w.now
	stirred := timers || len(q.arrived)+len(q.passed) > 0
	q.Advance(w.now)
	if timers && !w.lossless {
		w.lossless = w.anyStruggles()
	}
	w.tally[framePassed] += len(q.passed)
	if q.host.holdsFrames {
		for i := range q.arrived {
			q.arrived[i].Data = bytes.Clone(q.arrived[i].Data) // a duplicate shares it
		}
		q.InputHeld(q.arrived)
	} else {
		q.Input(q.arrived)
	}
	q.InputPassed(q.passed)
	application(q)
	if q.host.holdsFrames {
		q.ReleaseHeld()
		for _, frame := range q.arrived {
			clear(frame.Data)
		}
	}
	q.arrived, q.passed = q.arrived[:0], q.passed[:0]
	if stirred || q.HasOutput() {
		requireInvariants(w.t, q.Stack)
	}
	work := q.Output()
	if q.host.forwarderAway() {
		return q.NextTimer()
	}
	for _, read := range q.tails {
		read()
	}
	for _, frame := range q.staged {
		w.transmit(q.host, frame)
	}
	q.staged, q.tails = q.staged[:0], q.tails[:0]
	q.Flushed()
	if work != Idle {
		return min(q.NextTimer(), w.now.Add(10*time.Microsecond))
	}
	return q.NextTimer()
}

// transmit does the work of a device.
func (w *simWire) transmit(from *simHost, f stagedFrame) {
	onWire := len(f.data)
	if f.offload.SegmentSize != 0 {
		onWire = int(f.offload.PayloadStart + f.offload.SegmentSize)
	}
	switch {
	case wire.Ethernet(f.data).Dst() == wire.HandBack: // as long as it came
		w.emit(from, nic.Frame{Data: f.data})
	case onWire > nic.HeaderLen+from.link.MTU || len(f.data) > nic.MaxSuperFrame:
		require.Failf(w.t, "frame exceeds the MTU", "%d bytes, %+v", len(f.data), f.offload)
	case f.offload.SegmentSize != 0 && !from.link.Segmentation, f.offload.ChecksumStart != 0 && !from.link.Checksum:
		require.Failf(w.t, "the link lacks this offload", "%+v", f.offload)
	case f.offload.ChecksumStart == 0:
		w.emit(from, nic.Frame{Data: f.data})
	case from.veth:
		w.emit(from, nic.Frame{Data: f.data, Checksum: nic.ChecksumMaybeUnfinished})
	case f.offload.SegmentSize == 0:
		wire.Finish(f.data[f.offload.ChecksumStart:], int(f.offload.ChecksumOffset))
		w.emit(from, nic.Frame{Data: f.data})
	default:
		for _, data := range cutSuperFrame(f) {
			w.emit(from, nic.Frame{Data: data})
		}
	}
}

func (w *simWire) emit(from *simHost, frame nic.Frame) {
	if from.netd != nil {
		w.hold(from.netd, frame, false)
	} else {
		w.carry(from, frame)
	}
}

func (w *simWire) chance(p float64) bool { return p > 0 && w.random.Float64() < p }

func (w *simWire) happens(h happening, p float64) bool {
	if !w.chance(p) {
		return false
	}
	w.tally[h]++
	return true
}

func (w *simWire) carry(from *simHost, frame nic.Frame) {
	w.carried++
	w.log("sent", frame.Data)
	w.trace = crc32.Update(w.trace^uint32(w.now), crc32.IEEETable, frame.Data[:min(len(frame.Data), 128)])
	w.meddle(frame)
	dst, packetLen := wire.Ethernet(frame.Data).Dst(), len(frame.Data)-nic.HeaderLen
	for _, to := range w.hosts {
		mtu := to.link.MTU
		if dst == to.other.MAC {
			mtu = max(mtu, to.other.MTU)
		}
		switch {
		case to == from:
		case dst != to.link.MAC && dst != to.other.MAC && !wire.IsGroup(dst):
			if dst == to.released {
				w.tally[frameForOldLink]++
			}
		case w.mtu > 0 && packetLen > w.mtu, packetLen > mtu && !from.veth:
			w.tally[frameTooBig]++
		case from.mute || to.deaf:
			w.tally[framePartitioned]++
		case w.lossless || !w.happens(frameLost, w.loss):
			if w.launch(to, frame); w.happens(frameDuplicated, w.duplication) {
				w.launch(to, frame)
			}
		}
	}
}

func (w *simWire) launch(to *simHost, frame nic.Frame) {
	// One bit only, since the Internet checksum misses some pairs. ARP and
	// unfinished frames have no checksum to notice even that.
	if wire.Ethernet(frame.Data).Type() != wire.TypeARP && frame.Checksum == nic.ChecksumUnknown && !w.lossless && w.happens(frameCorrupted, w.bitFlips) {
		frame.Data = bytes.Clone(frame.Data)
		frame.Data[w.random.IntN(len(frame.Data))] ^= 1 << w.random.IntN(8)
	}
	at := w.now.Add(w.delay)
	if w.megabits > 0 {
		if to.freeAt.Since(w.now) > w.queue {
			w.tally[frameLost]++
			return
		}
		to.freeAt = max(to.freeAt, w.now).Add(time.Duration(len(frame.Data)) * 8 * time.Microsecond / time.Duration(w.megabits))
		at = to.freeAt.Add(w.delay)
	}
	if w.happens(frameReordered, w.late) {
		at += Instant(w.random.Int64N(int64(w.lateBy)))
	}
	if w.lateEvery > 0 && len(frame.Data) > 100 {
		w.dataFrames++
		if w.dataFrames%w.lateEvery == 0 {
			at = at.Add(w.lateBy)
		}
	}
	place := sort.Search(len(w.flying), func(i int) bool { return w.flying[i].at > at })
	w.flying = slices.Insert(w.flying, place, flight{at, to, frame})
}
