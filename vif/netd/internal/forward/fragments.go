package forward

import (
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/defrag"
)

// A fragmentRun is the datagram whose fragments a queue is sending. They must come in
// order and without gaps, so that none can overlap the header that was checked.
type fragmentRun struct {
	src, dst     netip.Addr
	theirID      uint32
	next, length int
	// netd chooses the id, so that a program cannot deliberately spoil another's datagram by using the same one.
	id uint32
}

// after returns the run as it will be once the fragment p has been sent, and whether p is the fragment that must come
// next.
func (t fragmentRun) after(p *checked) (_ fragmentRun, ok bool) {
	if p.fragment.Offset == 0 {
		t = fragmentRun{src: p.src, dst: p.dst, theirID: p.fragment.ID, length: wire.UDP(p.transport).Length(), id: rand.Uint32()}
	}
	size := p.frame.Len() - p.transportStart()
	ok = t.src == p.src && t.dst == p.dst && t.theirID == p.fragment.ID && t.next == p.fragment.Offset && size > 0 &&
		(p.src.Is6() || wire.IPv4Len+t.length <= 0xffff)
	t.next += size
	if p.fragment.More {
		return t, ok && size%8 == 0 && t.next < t.length
	}
	return t, ok && t.next == t.length
}

func (f *Forwarder) sendFragment(q *Queue, p *checked) counter {
	next, ok := q.fragments.after(p)
	if !ok {
		return dropFragment
	}
	p.fragment.ID = next.id
	verdict := f.send(q, p, 0)
	if verdict == forward {
		q.fragments = next
	}
	return verdict
}

// renumber gives the copy of a fragment netd's identifier.
func (p *checked) renumber(out wire.Ethernet) {
	if p.src.Is4() {
		wire.IPv4(out.Payload()).SetFragment(p.fragment)
	} else {
		p.fragment.Put(out.Payload()[wire.IPv6Len:], p.proto)
	}
}

// routeReassembled routes the packet that a fragment has completed, if it has.
func (f *Forwarder) routeReassembled(whole wire.Ethernet, sender *App) {
	var p packet
	switch {
	case whole == nil:
	case len(whole) > nic.MaxSuperFrame: // The program would treat so long a frame as a corrupt ring.
		f.counts[dropSegmentation]++
	case !p.readFrame(whole):
		f.counts[dropMalformed]++
	case !f.isGroup(p.dst):
		f.route(nic.Frame{Data: whole}, &p)
	case p.proto == wire.ProtoUDP:
		f.fanOut(nic.Frame{Data: whole}, &p, sender)
	default:
		f.counts[dropNotForUs]++
	}
}

// join reassembles the datagram that this queue is sending to another program. Each queue has its own table, so that
// no program's fragments are mixed with another's.
func (q *Queue) join(frame wire.Ethernet, p *packet, now time.Duration) wire.Ethernet {
	if p.fragment.Offset == 0 {
		q.unfinished = defrag.Table{}
	}
	return join(&q.unfinished, frame, now)
}

// join takes a fragment that has been read, and returns the frame that it completes, if any.
func join(table *defrag.Table, frame wire.Ethernet, now time.Duration) wire.Ethernet {
	if frame.Type() == wire.TypeIPv4 {
		return table.Add(frame, frame.Payload(), now)
	}
	chain, _ := wire.IPv6(frame.Payload()).Walk()
	return table.Add6(frame, frame.Payload(), chain, now)
}
