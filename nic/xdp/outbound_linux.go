package xdp

import (
	"encoding/binary"
	"net/netip"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/wire"
)

// An outboundFilter sends through the kernel those of a queue's frames that the firewall must see.
type outboundFilter struct {
	*firewall
	sender    kernelSender
	owner     *driver.Owner // nil for the process that opened the link
	owners    ownerSockets
	portRules portRules
	refusals  refusalQueue
	// The last frame staged, which can be read only once the user has filled it.
	head, tail []byte
	offload    nic.Offload
	// fragmented is a cache of the paths that the later fragments of recent datagrams take.
	fragmented [64]fragmentedDatagram
}

// A fragmentedDatagram is one whose first fragment has been given to the kernel.
type fragmentedDatagram struct {
	hash flowHash
	rest path
}

// SetOwner implements [driver.OwnerSetter].
func (l *running) SetOwner(queue int, owner *driver.Owner) {
	if q := l.queues[queue]; q.outbound != nil {
		q.finishStaged()
		q.outbound.owner = owner
	}
}

// A path is the way that an outgoing frame takes.
type path uint8

const (
	direct          path = iota // straight to the device
	throughKernel               // through the kernel's rules, routes and translation
	watchedInKernel             // the same, to see whether it comes out as it would have gone directly
	directOnce                  // as direct, and the flow's next datagram is watched
	nowhere
)

// filterStaged takes the last frame staged back, unless it may go straight to the device.
func (q *queue) filterStaged() {
	o := q.outbound
	head, tail := o.head, o.tail
	o.head, o.tail = nil, nil
	if len(head) < o.ipAt {
		return
	}
	packet := head[o.ipAt:]
	var key flowKey
	kind := wire.EtherType(binary.BigEndian.Uint16(head[o.ipAt-2:]))
	protocol, transport := flowOfOutgoing(&key, kind, packet)
	var way path
	switch protocol {
	case wire.ProtoTCP:
		way = o.segmentPath(&key, wire.TCP(transport).Flags())
	case wire.ProtoUDP:
		way = o.datagramPath(&key)
	case unix.IPPROTO_FRAGMENT:
		way = o.fragmentPath(&key, kind, packet)
	}
	if way == direct {
		return
	}
	q.unstage(head)
	if way == nowhere {
		return
	}
	if protocol != wire.ProtoTCP {
		_, _ = q.Flush() // so that this datagram overtakes none; the user's Flush meets any error again
	}
	if o.offload.SegmentSize == 0 && o.offload.ChecksumStart != 0 {
		wire.Finish(head[o.offload.ChecksumStart:], int(o.offload.ChecksumOffset))
	}
	p := outgoing{key: key, protocol: protocol, nextHop: wire.Ethernet(head).Dst(), head: packet, tail: tail, transport: transport}
	if !o.sendThroughKernel(&p, way == watchedInKernel) {
		q.unsent.Add(1)
		if protocol == unix.IPPROTO_FRAGMENT && way == watchedInKernel {
			h := o.flows.secret.hash(&key)
			*o.fragmentedSlot(h) = fragmentedDatagram{h, nowhere}
		}
	}
}

// An outgoing packet is one that has been taken back from the device. Only a super-frame has a tail.
type outgoing struct {
	key        flowKey
	protocol   wire.Protocol
	nextHop    nic.MAC
	head, tail []byte
	transport  []byte // the end of head
}

func (o *outboundFilter) sendThroughKernel(p *outgoing, watched bool) (sent bool) {
	sockets := o.senders
	if o.owner != nil {
		var err error
		if sockets, err = o.owners.of(*o.owner); err != nil {
			return false
		}
	}
	// The packets that open a flow are told of a lack of routes. Like Linux, an open connection waits for a route to return.
	opens := p.protocol != wire.ProtoTCP || watched
	if opens && o.portRules.divert(p, o.owner, o.period()) {
		o.refusals.add(o.mac(), p, unix.EACCES, 0)
		return false
	}
	errno, mtu := o.transmit(sockets, p, watched)
	if errno != 0 && (opens || errno == unix.EMSGSIZE) {
		o.refusals.add(o.mac(), p, errno, mtu)
	}
	return errno == 0
}

// transmit sends a packet. With EMSGSIZE it returns the MTU of the device that the kernel chose.
func (o *outboundFilter) transmit(sockets rawSockets, p *outgoing, watched bool) (errno unix.Errno, mtu int) {
	o.sender.address(sockets, o.index, p.key.local(), p.key.remote(), watched)
	if watched {
		o.watching.Lock()
		defer o.watching.Unlock()
	}
	if o.offload.SegmentSize != 0 {
		errno = o.sender.sendInSegments(p.head, p.tail, len(p.head)-len(p.transport), int(o.offload.SegmentSize))
	} else {
		errno = o.sender.send(p.head)
	}
	if errno == unix.EMSGSIZE {
		if !watched {
			o.watching.Lock()
			defer o.watching.Unlock()
		}
		return errno, o.sender.exceededMTU()
	}
	if watched {
		// A dropped packet may have left a report too, which must not wait for the next.
		o.noteOutcome(p, o.sender.leftUnchanged(o.mac(), p) && errno == 0)
	}
	return errno, 0
}

// noteOutcome sets the path of the packets that follow a watched one.
func (o *outboundFilter) noteOutcome(p *outgoing, leftUnchanged bool) {
	switch h := o.flows.secret.hash(&p.key); {
	case p.protocol == unix.IPPROTO_FRAGMENT && leftUnchanged:
		*o.fragmentedSlot(h) = fragmentedDatagram{h, direct}
	case p.protocol == unix.IPPROTO_FRAGMENT:
		*o.fragmentedSlot(h) = fragmentedDatagram{h, throughKernel}
	case !leftUnchanged:
	case p.protocol == wire.ProtoTCP:
		o.flows.setRerouted(h, false)
	default:
		o.setDatagramState(h, o.period(), direct)
	}
}

func (o *outboundFilter) fragmentedSlot(h flowHash) *fragmentedDatagram {
	return &o.fragmented[uint64(h>>32)%uint64(len(o.fragmented))]
}

// fragmentPath lets the rules judge a datagram whole. Where conntrack is in use, the kernel keeps the fragments until
// it has them all. Otherwise the rules see them one by one, so the others share the fate of the first, which has the ports.
func (o *outboundFilter) fragmentPath(key *flowKey, kind wire.EtherType, packet []byte) path {
	place := placeOfFragment(kind, packet)
	// A raw socket would replace the identifier zero, and differently in each fragment.
	if kind == wire.TypeIPv4 && place.ID == 0 && wire.IPv4(packet).HeaderLen() <= len(packet) {
		place.ID = 1 << 15
		wire.IPv4(packet).SetFragment(place)
		flowOfOutgoing(key, kind, packet)
	}
	if place.Offset == 0 {
		return watchedInKernel
	}
	if h := o.flows.secret.hash(key); o.fragmentedSlot(h).hash == h {
		return o.fragmentedSlot(h).rest
	}
	return throughKernel
}

// placeOfFragment reads a packet that [flowOfOutgoing] has found to be a fragment.
func placeOfFragment(kind wire.EtherType, packet []byte) wire.Fragment {
	if ip := wire.IPv4(packet); kind == wire.TypeIPv4 {
		return wire.Fragment{ID: uint32(ip.ID()), Offset: ip.FragmentOffset(), More: ip.MoreFragments()}
	}
	var header [wire.FragmentLen]byte // RFC 8200 section 4.5
	copy(header[:], packet[ipv6Len:])
	field := binary.BigEndian.Uint16(header[2:])
	return wire.Fragment{ID: binary.BigEndian.Uint32(header[4:]), Offset: int(field &^ 7), More: field&1 != 0}
}

// flowOfOutgoing fills in the key of a TCP or UDP packet. For a fragment it returns
// IPPROTO_FRAGMENT and puts the identifier in place of the ports. For anything else it returns zero.
func flowOfOutgoing(key *flowKey, kind wire.EtherType, packet []byte) (protocol wire.Protocol, transport []byte) {
	var src, dst netip.Addr
	switch {
	case kind == wire.TypeIPv4 && len(packet) >= ipv4Len:
		ip := wire.IPv4(packet)
		src, dst, protocol, transport = ip.Src(), ip.Dst(), ip.Protocol(), packet[min(ip.HeaderLen(), len(packet)):]
		if ip.IsFragment() {
			protocol = unix.IPPROTO_FRAGMENT
		}
	case kind == wire.TypeIPv6 && len(packet) >= ipv6Len:
		ip := wire.IPv6(packet)
		src, dst, protocol, transport = ip.Src(), ip.Dst(), ip.NextHeader(), packet[ipv6Len:]
	}
	switch {
	case protocol == wire.ProtoTCP && len(transport) >= wire.TCPLen, protocol == wire.ProtoUDP && len(transport) >= wire.UDPLen:
		key.set(protocol, src, dst, wire.UDP(transport).SrcPort(), wire.UDP(transport).DstPort())
	case protocol == unix.IPPROTO_FRAGMENT:
		id := placeOfFragment(kind, packet).ID
		key.set(protocol, src, dst, uint16(id>>16), uint16(id))
	default:
		return 0, nil
	}
	return protocol, transport
}

func (f *firewall) segmentPath(key *flowKey, flags wire.Flags) path {
	h, port := f.flows.secret.hash(key), key.localPort()
	switch {
	case flags&(wire.SYN|wire.ACK) == wire.SYN:
		if !f.flows.route(h, port, f.period()) {
			return nowhere // the stack sends it again
		}
		f.flows.put(h, kernels)
		f.flows.setRerouted(h, true)
		return watchedInKernel
	case f.flows.isRouted(h, port):
		f.flows.track(h, flags, sentFIN, f.period())
		return throughKernel
	case flags&(wire.RST|wire.ACK) == wire.RST && !f.flows.has(h, admitted):
		// The stack has no such connection (RFC 9293 section 3.10.7.1), but the kernel may have,
		// or its rules may want silence. The peer's next segment goes there.
		f.flows.put(h, kernels)
		return nowhere
	case f.flows.has(h, kernels) && !flags.Has(wire.RST):
		// A forged SYN has taken an open connection from the stack.
		f.flows.put(h, admitted)
	}
	return direct
}

// datagramBits sizes the cache of the paths that UDP flows take. A flow that loses its slot goes through the kernel again.
const datagramBits = 14

// A slot of that cache holds the top of the flow's hash, the low bits of a period, and the path for that period.
const datagramStateBits, pathBits = 24, 3

func (f *firewall) datagramSlot(h flowHash) int { return int(h >> (64 - datagramBits)) }

func packDatagramState(h flowHash, period uint64, way path) uint64 {
	const mask = 1<<datagramStateBits - 1
	return uint64(h)&^mask | (period<<pathBits|uint64(way))&mask
}

// datagramState returns the path of a flow's next datagram in this period, or nowhere
// if there is none yet. It also reports whether the flow has had one in any period.
func (f *firewall) datagramState(h flowHash, period uint64) (way path, known bool) {
	difference := f.datagrams[f.datagramSlot(h)].Load() ^ packDatagramState(h, period, 0)
	return path(min(difference, uint64(nowhere))), difference>>datagramStateBits == 0
}

func (f *firewall) setDatagramState(h flowHash, period uint64, way path) {
	f.datagrams[f.datagramSlot(h)].Store(packDatagramState(h, period, way))
}

// datagramPath sends a flow's first datagram of each period through the kernel. It watches the
// second, a cost that a lone query is spared. If that one leaves unchanged, the rest go direct.
func (f *firewall) datagramPath(key *flowKey) path {
	h, period := f.flows.secret.hash(key), f.period()
	way, _ := f.datagramState(h, period)
	switch way {
	case nowhere:
		f.setDatagramState(h, period, watchedInKernel)
		return throughKernel
	case directOnce:
		f.setDatagramState(h, period, watchedInKernel)
		return direct
	case watchedInKernel:
		f.setDatagramState(h, period, throughKernel)
	default:
	}
	return way
}
