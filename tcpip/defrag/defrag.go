package defrag

import (
	"container/list"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/wire"
)

// Bounds. When memory runs short the oldest packet is given up.
const (
	maxBytes    = 4 << 20
	maxPieces   = 128 // enough for the longest packet at the least MTU
	pieceCharge = 256 // for the bookkeeping
	lifetime    = 30 * time.Second
)

type key struct {
	src, dst netip.Addr
	id       uint32
	proto    wire.Protocol // of IPv4 only
}

type piece struct {
	offset int
	data   []byte
	tos    uint8
}

type partial struct {
	key
	began  time.Duration
	pieces []piece // in order
	have   int
	first  wire.Protocol // what the first fragment holds
	total  int           // zero until the last fragment has come
}

// A Table holds the packets that are not yet whole. The zero value is empty.
type Table struct {
	byKey map[key]*list.Element
	byAge list.List
	bytes int
	lost  uint64
}

// Lost counts the fragments that were given up.
func (t *Table) Lost() uint64 { return t.lost }

// Add takes a frame that holds the whole of the fragment packet, at the time
// now. If that completes a packet, it returns a new frame that holds it.
//
// Fragments that overlap lose their packet: hosts disagree on which bytes
// count, and that has been used to get past filters (RFC 1858 section 4; RFC 5722).
func (t *Table) Add(frame wire.Ethernet, packet wire.IPv4, now time.Duration) wire.Ethernet {
	k := key{packet.Src(), packet.Dst(), uint32(packet.ID()), packet.Protocol()}
	p := t.add(k, piece{packet.FragmentOffset(), packet.Payload(), packet.TOS()}, k.proto, !packet.MoreFragments(), now)
	if p == nil {
		return nil
	}
	whole := p.join(frame, wire.TypeIPv4, wire.IPv4Len)
	wire.IPv4(whole.Payload()).Put(k.src, k.dst, k.proto, wire.IPv4Len+p.total)
	wire.IPv4(whole.Payload()).SetTOS(p.tos())
	return whole
}

// Add6 is Add for an IPv6 fragment whose headers come to chain. The new frame
// leaves out the extension headers that came before the fragment header, and
// its hop limit is too low for neighbour discovery (RFC 6980).
func (t *Table) Add6(frame wire.Ethernet, packet wire.IPv6, chain wire.Chain, now time.Duration) wire.Ethernet {
	k, f := key{src: packet.Src(), dst: packet.Dst(), id: chain.Fragment.ID}, chain.Fragment
	p := t.add(k, piece{f.Offset, packet[chain.Start:packet.TotalLen()], packet.TrafficClass()}, chain.Protocol, !f.More, now)
	if p == nil {
		return nil
	}
	whole := p.join(frame, wire.TypeIPv6, wire.IPv6Len)
	joined := wire.IPv6(whole.Payload())
	joined.Put(k.src, k.dst, p.first, wire.IPv6Len+p.total)
	joined.SetTrafficClass(p.tos())
	if inner, _ := joined.Walk(); inner.Fragmented || p.first == wire.ProtoHopByHop {
		t.lost += uint64(len(p.pieces))
		return nil
	}
	return whole
}

// add returns the packet that a fragment completes, if any.
func (t *Table) add(k key, fresh piece, holds wire.Protocol, last bool, now time.Duration) *partial {
	for oldest := t.byAge.Front(); oldest != nil; oldest = t.byAge.Front() {
		if t.bytes < maxBytes && now-oldest.Value.(*partial).began < lifetime {
			break
		}
		t.lost += uint64(len(t.remove(oldest).pieces))
	}
	entry := t.byKey[k]
	if entry == nil {
		if t.byKey == nil {
			t.byKey = map[key]*list.Element{}
		}
		entry = t.byAge.PushBack(&partial{key: k, began: now})
		t.byKey[k] = entry
	}
	p := entry.Value.(*partial)
	before := p.charge()
	ok := p.add(fresh, last)
	t.bytes += p.charge() - before
	if fresh.offset == 0 && p.charge() > before {
		p.first = holds
	}
	if ok && p.have != p.total {
		return nil
	}
	if t.remove(entry); !ok {
		t.lost += uint64(len(p.pieces)) + 1
		return nil
	}
	return p
}

// join returns a frame like the given one, with room for an IP header before the data.
func (p *partial) join(like wire.Ethernet, t wire.EtherType, ipLen int) wire.Ethernet {
	whole := make(wire.Ethernet, nic.HeaderLen+ipLen, nic.HeaderLen+ipLen+p.total)
	whole.Put(like.Dst(), like.Src(), t)
	for _, piece := range p.pieces {
		whole = append(whole, piece.data...)
	}
	return whole
}

func (t *Table) remove(entry *list.Element) *partial {
	p := t.byAge.Remove(entry).(*partial)
	delete(t.byKey, p.key)
	t.bytes -= p.charge()
	return p
}

// tos returns the first fragment's type of service, with a router's mark on any fragment (RFC 3168 section 5.3).
func (p *partial) tos() uint8 {
	const congested = 3
	if slices.ContainsFunc(p.pieces, func(p piece) bool { return p.tos&congested == congested }) {
		return p.pieces[0].tos | congested
	}
	return p.pieces[0].tos
}

// maxPayload is what the length field allows. That of IPv4 counts the header too.
func (p *partial) maxPayload() int {
	if p.src.Is4() {
		return 0xffff - wire.IPv4Len
	}
	return 0xffff
}

func (p *partial) charge() int { return p.have + pieceCharge*len(p.pieces) }

func (p piece) end() int { return p.offset + len(p.data) }

// add reports false if the fragment cannot belong with the others.
func (p *partial) add(fresh piece, last bool) bool {
	i, found := slices.BinarySearchFunc(p.pieces, fresh.offset, func(p piece, offset int) int { return p.offset - offset })
	if found && p.pieces[i].end() == fresh.end() {
		return true // a duplicate
	}
	switch {
	case len(fresh.data) == 0 || fresh.end() > p.maxPayload() || len(p.pieces) == maxPieces:
		return false
	case i > 0 && p.pieces[i-1].end() > fresh.offset, i < len(p.pieces) && (last || p.pieces[i].offset < fresh.end()):
		return false
	case p.total != 0 && (last || fresh.end() > p.total):
		return false
	case last:
		p.total = fresh.end()
	}
	p.pieces = slices.Insert(p.pieces, i, piece{fresh.offset, slices.Clone(fresh.data), fresh.tos})
	p.have += len(fresh.data)
	return true
}
