// Package defrag puts IPv4 fragments together (RFC 791 section 3.2).
package defrag

import (
	"container/list"
	"net/netip"
	"slices"
	"time"

	"github.com/duet/duet/internal/wire"
	"github.com/duet/duet/nic"
)

// Bounds. When memory runs short the oldest packet is given up.
const (
	maxBytes     = 4 << 20
	maxPieces    = 128 // enough for the longest packet at the least MTU
	pieceCharge  = 256 // for the bookkeeping
	maxPayload   = 0xffff - wire.IPv4Len
	lifetime     = 30 * time.Second
	headerLength = nic.HeaderLen + wire.IPv4Len
)

type key struct {
	src, dst netip.Addr
	id       uint16
	proto    wire.Protocol
}

type piece struct {
	offset int
	data   []byte
}

type partial struct {
	key
	began  time.Duration
	pieces []piece // in order
	have   int
	total  int // zero until the last fragment has come
}

// A Table holds the packets that are not yet whole. The zero value is empty.
type Table struct {
	byKey map[key]*list.Element
	byAge list.List
	bytes int
}

// Add takes a frame that holds the whole of the fragment packet, at the time
// now. If that completes a packet, it returns a new frame that holds it.
//
// Fragments that overlap lose their packet: hosts disagree on which bytes
// count, and that has been used to get past filters (RFC 1858 section 4).
func (t *Table) Add(frame wire.Ethernet, packet wire.IPv4, now time.Duration) wire.Ethernet {
	for oldest := t.byAge.Front(); oldest != nil; oldest = t.byAge.Front() {
		if t.bytes < maxBytes && now-oldest.Value.(*partial).began < lifetime {
			break
		}
		t.remove(oldest)
	}
	k := key{packet.Src(), packet.Dst(), packet.ID(), packet.Protocol()}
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
	ok := p.add(piece{packet.FragmentOffset(), packet.Payload()}, !packet.MoreFragments())
	t.bytes += p.charge() - before
	if ok && p.have != p.total {
		return nil
	}
	if t.remove(entry); !ok {
		return nil
	}
	whole := make(wire.Ethernet, headerLength, headerLength+p.total)
	whole.Put(frame.Dst(), frame.Src(), wire.TypeIPv4)
	wire.IPv4(whole.Payload()).Put(k.src, k.dst, k.proto, wire.IPv4Len+p.total)
	for _, piece := range p.pieces {
		whole = append(whole, piece.data...)
	}
	return whole
}

func (t *Table) remove(entry *list.Element) {
	p := t.byAge.Remove(entry).(*partial)
	delete(t.byKey, p.key)
	t.bytes -= p.charge()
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
	case len(fresh.data) == 0 || fresh.end() > maxPayload || len(p.pieces) == maxPieces:
		return false
	case i > 0 && p.pieces[i-1].end() > fresh.offset, i < len(p.pieces) && (last || p.pieces[i].offset < fresh.end()):
		return false
	case p.total != 0 && (last || fresh.end() > p.total):
		return false
	case last:
		p.total = fresh.end()
	}
	p.pieces = slices.Insert(p.pieces, i, piece{fresh.offset, slices.Clone(fresh.data)})
	p.have += len(fresh.data)
	return true
}
