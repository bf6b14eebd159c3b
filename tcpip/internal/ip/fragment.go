//go:build ignore

package ip

import (
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// maxPacket is what the length field of either family can say.
const maxPacket = 0xffff

// An outgoing is a finished message on its way out, in fragments if need be. A
// stack has one, so that a link with less room than it takes still carries it all.
type outgoing struct {
	path    path
	proto   wire.Protocol
	toGroup bool
	data    []byte
	id      uint32
	sent    int
}

func (o *outgoing) waiting() bool { return o.sent < len(o.data) }

// maxPayload returns the most that a packet on the path can hold, in fragments.
func (p *path) maxPayload() int {
	if p.remote.Is4() {
		return maxPacket - wire.IPv4Len
	}
	return maxPacket
}

// startMessage returns room for a message that sendMessage then sends, or nil while the last one waits.
func (s *Stack) startMessage(p path, proto wire.Protocol, length int, toGroup bool) []byte {
	if s.sendMessage(); s.outgoing.waiting() {
		return nil
	}
	// Unpredictable (RFC 7739), and different from those of siblings, which share the seed.
	index, _ := s.position()
	id := s.random.Uint32() + uint32(index)
	s.outgoing = outgoing{path: p, proto: proto, toGroup: toGroup, id: id, data: slices.Grow(s.outgoing.data[:0], length)[:length]}
	return s.outgoing.data
}

// sendMessage stages as much of the message as the link has room for.
func (s *Stack) sendMessage() {
	for o := &s.outgoing; o.waiting(); {
		p, proto, piece, extension := &o.path, o.proto, o.data[o.sent:], 0
		room := s.pathMTU(p) - p.ipLen()
		cut := o.sent > 0 || len(piece) > room
		if cut && p.remote.Is6() {
			proto, extension = wire.ProtoFragment, wire.FragmentLen
		}
		if room -= extension; len(piece) > room {
			piece = piece[:room&^7]
		}
		frame, to := s.stageMessageFrame(p.transportStart() + extension + len(piece))
		if frame == nil {
			return
		}
		payload := s.putHeaders(frame, to, p, proto, extension+len(piece), false)
		copy(payload[extension:], piece)
		place := wire.Fragment{ID: o.id, Offset: o.sent, More: o.sent+len(piece) < len(o.data)}
		o.sent += len(piece)
		if extension > 0 {
			place.Put(payload, o.proto)
		} else if cut {
			wire.IPv4(frame.Payload()).SetFragment(place)
		}
		switch { // multicast stays on the link, as by default everywhere (RFC 1112 section 6.1)
		case !p.remote.IsMulticast():
		case p.remote.Is4():
			wire.IPv4(frame.Payload()).SetTTL(1)
		default:
			wire.IPv6(frame.Payload()).SetHopLimit(1)
		}
	}
}

func (s *Stack) stageMessageFrame(size int) (frame wire.Ethernet, to nic.MAC) {
	o := &s.outgoing
	if o.toGroup {
		return s.stageFrame(size, nic.Offload{}), wire.GroupMAC(o.path.remote)
	}
	hop := s.nextHop(&o.path)
	if hop == nil {
		return s.looped.stage(size), s.link.MAC
	}
	if hop.use(); !hop.resolved {
		return hop.park(size), to
	}
	return s.stageFrame(size, nic.Offload{}), hop.mac
}

// inputReassembled takes the result of adding a fragment to the table.
func (s *Stack) inputReassembled(whole wire.Ethernet) {
	s.stats.Drops[DropFragment] += s.fragments.Lost() - s.fragmentsLost
	s.fragmentsLost = s.fragments.Lost()
	if whole != nil {
		s.inputFrame(arrival{Frame: nic.Frame{Data: whole}})
	}
}
