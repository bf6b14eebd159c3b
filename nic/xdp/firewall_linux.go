package xdp

import (
	"encoding/binary"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/internal/system/unixmsg"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver/handover"
	"github.com/duet/duet/nic/wire"
)

// A firewall is the runner's half of the path through the host's firewall, on a link that takes
// only ports. It decides which flows may bypass the kernel. All of the link's queues share it.
// The package comment describes the whole path.
type firewall struct {
	flows     *flowTable
	datagrams [1 << datagramBits]atomic.Uint64 // see [firewall.datagramState]
	senders   rawSockets                       // those of the process that opened the link
	owned     []int
	device    atomic.Pointer[nic.MAC] // its present address
	index     int
	ipAt      int // the offset of an outgoing frame's IP header

	// watching is held from the sending of a watched packet until its report has been read, since queues share sockets.
	watching sync.Mutex

	opened     time.Time
	openedMono time.Duration // the same moment, by the clock of the kernel's programs
}

// firewallDescriptors are what a runner needs of a [capture].
type firewallDescriptors struct {
	flows   int
	senders [2]int
	rings   []int
	anchors []int
}

// list returns the descriptors in the order of a handover.
func (d *firewallDescriptors) list() []int {
	return append(append([]int{d.flows, d.senders[0], d.senders[1]}, d.rings...), d.anchors...)
}

const (
	// firewallFixed counts the descriptors before the rings, and maxAnchors bounds those after them.
	firewallFixed, maxAnchors = 3, 5
)

func firewallDescriptorsIn(list []int, rings int) *firewallDescriptors {
	rest := list[firewallFixed:]
	return &firewallDescriptors{flows: list[0], senders: [2]int(list[1:]), rings: rest[:rings], anchors: rest[rings:]}
}

// startFirewall gives every queue its filter. It leaves the descriptors to the caller.
func (l *running) startFirewall(d *firewallDescriptors, index int) error {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // never fails
	f := &firewall{index: index, ipAt: nic.HeaderLen + l.network.Overhead(), opened: time.Now(), openedMono: time.Duration(now.Nano())}
	f.device.Store(new(l.info.MAC))
	l.firewall = f
	var err error
	f.owned, err = handover.DuplicateAll(append(d.senders[:], d.anchors...))
	if err != nil {
		return err
	}
	f.senders = [2]int(f.owned)
	f.flows, err = openFlowTable(d.flows)
	if err != nil {
		return err
	}
	for i, q := range l.queues {
		q.outbound = &outboundFilter{firewall: f, owners: ownerSockets{}}
		if i < len(d.rings) {
			ring, err := mapRecordRing(d.rings[i], capturedRingSize(l.hook))
			if err != nil {
				return err
			}
			q.captured = &capturedReader{firewall: f, ring: ring, space: make([]byte, 2*longestCaptured)}
		}
	}
	return nil
}

func (f *firewall) close() {
	if f == nil {
		return
	}
	if f.flows != nil {
		f.flows.unmap()
	}
	unixmsg.CloseAll(f.owned)
}

func (f *firewall) mac() nic.MAC { return *f.device.Load() }

// markUnadmitted gives the segments of flows that the table does not admit the source address [wire.Unadmitted].
func (f *firewall) markUnadmitted(frames []nic.Frame) {
	for _, received := range frames {
		frame := wire.Ethernet(received.Data)
		protocol, transport := transportOf(frame)
		if protocol != wire.ProtoTCP || len(transport) < wire.TCPLen {
			continue
		}
		var key flowKey
		packet, segment := frame.Payload(), wire.TCP(transport)
		if frame.Type() == wire.TypeIPv4 {
			key.set(protocol, wire.IPv4(packet).Dst(), wire.IPv4(packet).Src(), segment.DstPort(), segment.SrcPort())
		} else {
			key.set(protocol, wire.IPv6(packet).Dst(), wire.IPv6(packet).Src(), segment.DstPort(), segment.SrcPort())
		}
		if !segment.Flags().Has(wire.RST) && !f.flows.has(f.flows.secret.hash(&key), admitted) {
			frame.Put(frame.Dst(), wire.Unadmitted, frame.Type())
		}
	}
}

func (f *firewall) period() uint64 { return uint64(f.openedMono+time.Since(f.opened)) >> periodShift }

const (
	longestCaptured = nic.HeaderLen + ipv6Len + 1<<16
	// capturedPerRound bounds the captured packets that go before frames which have arrived since.
	capturedPerRound = 256
)

// A capturedReader turns the packets that have passed the firewall into one queue's frames.
type capturedReader struct {
	*firewall
	ring  *recordRing
	space []byte // for one batch
	// A round delivers the frames on the rx ring up to after, and then up to left captured packets.
	after uint32
	left  int
}

func (r *capturedReader) waiting() bool { return r != nil && r.ring.waiting() }

// beforeSleep lets the next packet wake the queue's user.
func (r *capturedReader) beforeSleep() {
	if r != nil {
		r.ring.release()
	}
}

// receiveInOrder keeps a UDP flow's datagrams in order while it moves between the two paths.
func (q *queue) receiveInOrder(batch []nic.Frame) (n int) {
	r := q.captured
	if r.left == 0 {
		r.after, r.left = q.arrived(), capturedPerRound
	}
	if n = q.receiveUpTo(r.after, batch); q.taken() != r.after {
		return n
	}
	for space := r.space; n < len(batch) && r.left > 0 && len(space) >= longestCaptured; r.left-- {
		record := r.ring.peek(capturedPayload)
		if record == nil {
			r.left = 0
			break
		}
		if frame := r.frameOf(record, space); frame != nil {
			// The kernel may have joined segments, or made this packet itself.
			batch[n], space = nic.Frame{Data: frame, Checksum: nic.ChecksumMaybeUnfinished}, space[len(frame):]
			n++
		}
		r.ring.hold(record)
	}
	if !r.ring.waiting() {
		r.left = 0
	}
	return n
}

// frameOf builds a record's frame in space, and learns from it. It returns nil for a packet that the stack must not have.
func (f *firewall) frameOf(record, space []byte) wire.Ethernet {
	ne := binary.NativeEndian
	header, payload := record[capturedHeader:capturedPayload], record[capturedPayload:]
	payload = payload[:min(ne.Uint32(record[capturedLength:]), uint32(len(payload)), 1<<16-1)]
	protocol := wire.Protocol(ne.Uint32(record[capturedProtocol:]))
	src, dst, kind, ipLen := wire.IPv6(header).Src(), wire.IPv6(header).Dst(), wire.TypeIPv6, ipv6Len
	if header[0]>>4 == 4 {
		src, dst, kind, ipLen = wire.IPv4(header).Src(), wire.IPv4(header).Dst(), wire.TypeIPv4, ipv4Len
		if protocol == wire.ProtoICMP {
			payload = payload[min(wire.IPv4(header).HeaderLen(), len(payload)):]
		}
	}
	size := nic.HeaderLen + ipLen + len(payload)
	if len(payload) < wire.UDPLen || size > nic.MaxSuperFrame+ipLen-ipv4Len {
		return nil
	}
	frame := wire.Ethernet(space[:size:size])
	frame.Put(f.mac(), nic.MAC{}, kind)
	packet := frame.Payload()
	transport := packet[ipLen:]
	copy(transport, payload)
	switch protocol {
	case wire.ProtoTCP, wire.ProtoUDP:
		if !f.learn(protocol, src, dst, transport, ne.Uint64(record[capturedPeriod:])) {
			return nil
		}
	default:
		src = blameRemote(src, dst, transport)
	}
	if kind == wire.TypeIPv4 {
		wire.IPv4(packet).Put(src, dst, protocol, len(packet))
		if wire.IPv4(header).Congested() {
			wire.IPv4(packet).SetCongested()
		}
	} else {
		wire.IPv6(packet).Put(src, dst, protocol, len(packet))
		if wire.IPv6(header).Congested() {
			wire.IPv6(packet).SetCongested()
		}
	}
	return frame
}

// blameRemote returns the source for an ICMP error. One that the host's own rules have made comes from the
// host's address, which a stack takes for a forgery, so it gets the address that could not be reached.
func blameRemote(src, dst netip.Addr, message wire.ICMP) netip.Addr {
	switch quoted := message.Payload(); {
	case src != dst:
	case src.Is4() && len(quoted) >= ipv4Len:
		src = wire.IPv4(quoted).Dst()
	case len(quoted) >= ipv6Len:
		src = wire.IPv6(quoted).Dst()
		message.SetChecksum6(src, dst)
	}
	return src
}

// isRerouted is called for the answer to a dial, which may arrive on one queue before another has read the report on its SYN.
func (f *firewall) isRerouted(h flowHash) bool {
	if !f.flows.isRerouted(h) {
		return false
	}
	f.watching.Lock()
	defer f.watching.Unlock()
	return f.flows.isRerouted(h)
}

// learn updates the flow table for a packet that the firewall has accepted, and reports whether
// it could. The period is zero unless the packet is as it was on the wire.
func (f *firewall) learn(protocol wire.Protocol, src, dst netip.Addr, transport []byte, period uint64) bool {
	var key flowKey
	port := wire.UDP(transport).DstPort() // TCP's ports are in the same place
	key.set(protocol, dst, src, port, wire.UDP(transport).SrcPort())
	h, unchanged := f.flows.secret.hash(&key), period != 0
	if protocol == wire.ProtoUDP {
		if unchanged {
			f.flows.put(h, period)
			// A lone answer needs no check. The next shows conntrack that the flow is established.
			if _, known := f.datagramState(h, period); !known {
				f.setDatagramState(h, period, directOnce)
			}
		}
		return true
	}
	if len(transport) < wire.TCPLen {
		return false
	}
	switch flags := wire.TCP(transport).Flags(); {
	case flags.Has(wire.SYN) && unchanged && (!flags.Has(wire.ACK) || !f.isRerouted(h)):
		f.flows.admit(h, port)
	case f.flows.isRouted(h, port):
		f.flows.track(h, flags, receivedFIN, f.period())
	case flags&(wire.SYN|wire.ACK) == wire.SYN:
		// The kernel has redirected this SYN, or has made it as a SYN proxy does, and must see the answers.
		return f.flows.route(h, port, f.period())
	case unchanged:
		f.flows.admit(h, port)
	}
	return true
}
