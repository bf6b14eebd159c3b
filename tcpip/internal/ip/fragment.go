package ip

import (
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/defrag"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// maxPacket is what the length field of either family can say.
const maxPacket = 0xffff

// outgoing is a finished message on its way out, in fragments if need be. A layer keeps
// one, so that a link with room for only some of the fragments still carries them all in the end.
type outgoing struct {
	path    Path
	proto   wire.Protocol
	toGroup bool
	marks   Marks
	data    []byte
	id      uint32
	sent    int
}

// MessageWaiting reports whether SendMessage has more to stage.
func (l *Layer) MessageWaiting() bool { return l.outgoing.sent < len(l.outgoing.data) }

// StartMessage takes the place of Stage for a packet that may need fragments or is for a group. It returns room
// for the payload, which SendMessage then sends, or nil while the last message waits for the link.
func (l *Layer) StartMessage(p Path, proto wire.Protocol, length int, toGroup bool) []byte {
	if l.SendMessage(); l.MessageWaiting() {
		return nil
	}
	// The identifier is unpredictable (RFC 7739), and differs from those of siblings, which share the seed.
	index, _ := l.siblings.Position()
	id := l.random.Uint32() + uint32(index)
	l.outgoing = outgoing{path: p, proto: proto, toGroup: toGroup, marks: l.marks, id: id, data: slices.Grow(l.outgoing.data[:0], length)[:length]}
	return l.outgoing.data
}

// LoopMessage gives the stack its own copy of a finished message to a group, if there is room
// and the sender has not declined it. It comes before SendMessage.
func (l *Layer) LoopMessage(declined bool) {
	o := &l.outgoing
	if o.path.Remote.IsInterfaceLocalMulticast() {
		o.sent = len(o.data) // it must not reach the link
	}
	if declined {
		return
	}
	if frame := l.Loopback.stage(o.path.TransportStart() + len(o.data)); frame != nil {
		copy(l.PutHeaders(frame, l.Link.info.MAC, &o.path, o.proto, len(o.data), false), o.data)
	}
}

// SendMessage stages as much of the message as the link has room for.
func (l *Layer) SendMessage() {
	defer l.SetMarks(l.marks)
	l.marks = l.outgoing.marks
	for o := &l.outgoing; l.MessageWaiting(); {
		p, proto, piece, extension := &o.path, o.proto, o.data[o.sent:], 0
		room := l.DatagramRoom(p)
		cut := o.sent > 0 || len(piece) > room
		if cut && p.Remote.Is6() {
			proto, extension = wire.ProtoFragment, wire.FragmentLen
		}
		if room -= extension; len(piece) > room {
			piece = piece[:room&^7]
		}
		frame, to := l.stageFragment(p.TransportStart() + extension + len(piece))
		if frame == nil {
			return
		}
		payload := l.PutHeaders(frame, to, p, proto, extension+len(piece), false)
		copy(payload[extension:], piece)
		place := wire.Fragment{ID: o.id, Offset: o.sent, More: o.sent+len(piece) < len(o.data)}
		o.sent += len(piece)
		if extension > 0 {
			place.Put(payload, o.proto)
		} else if cut {
			wire.IPv4(frame.Payload()).SetFragment(place)
		}
		switch { // multicast stays on the link, as by default everywhere (RFC 1112 section 6.1)
		case !p.Remote.IsMulticast() || o.marks.TTL != 0:
		case p.Remote.Is4():
			wire.IPv4(frame.Payload()).SetTTL(1)
		default:
			wire.IPv6(frame.Payload()).SetHopLimit(1)
		}
	}
}

func (l *Layer) stageFragment(size int) (frame wire.Ethernet, to nic.MAC) {
	o := &l.outgoing
	if o.toGroup {
		return l.Link.Stage(size, nic.Offload{}), wire.GroupMAC(o.path.Remote)
	}
	hop := l.nextHop(&o.path)
	if hop == nil {
		return l.Loopback.stage(size), l.Link.info.MAC
	}
	if hop.use(); !hop.resolved {
		return hop.enqueue(size), to
	}
	return l.Link.Stage(size, nic.Offload{}), hop.mac
}

// reassembly holds the fragments that have been received.
type reassembly struct {
	table   defrag.Table
	counted uint64 // of the table's lost fragments, as drops
}

// inputReassembled takes the result of adding a fragment to the table, which is nil until a packet is whole.
func (l *Layer) inputReassembled(whole wire.Ethernet, p *Packet) (forTransport bool) {
	lost := l.fragments.table.Lost()
	l.drops[drop.Fragment] += lost - l.fragments.counted
	l.fragments.counted = lost
	if whole == nil {
		return false
	}
	p.Arrival = sibling.Arrival{Frame: nic.Frame{Data: whole}}
	return l.Input(p)
}
