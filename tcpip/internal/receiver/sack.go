package receiver

import (
	"slices"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/segment"
)

// reportFirst makes the range that contains at the first SACK block (RFC 2018 section 4).
func (a *reassembly) reportFirst(at segment.Seq) {
	grown, _ := a.around(at)
	i := slices.IndexFunc(a.recent[:len(a.recent)-1], grown.Contains)
	if i < 0 {
		i = len(a.recent) - 1
	}
	copy(a.recent[1:], a.recent[:i])
	a.recent[0] = at
}

// NoteDuplicate has the next ACK report the first part of g that has arrived before (RFC 2883 section 4).
// It reports false if there is none, or the peer has no SACK.
func (r *Receiver) NoteDuplicate(g *segment.Segment) bool {
	got := segment.Range{Start: g.Seq, End: g.End()}
	had := segment.Range{Start: got.Start, End: r.nxt}
	if !got.Start.Before(r.nxt) {
		had, _ = r.outOfOrder.around(got.Start)
	}
	if !r.sack || had.Len() <= 0 {
		return false
	}
	if had.Start.After(got.Start) {
		got.Start = had.Start
	}
	if had.End.Before(got.End) {
		got.End = had.End
	}
	if got.Len() > 0 {
		r.duplicate = got
	}
	return got.Len() > 0
}

// HasSACK reports whether an ACK has anything to report beyond its cumulative acknowledgement.
func (r *Receiver) HasSACK() bool {
	return r.sack && (len(r.outOfOrder.all()) > 0 || r.duplicate.Len() > 0)
}

// AppendSACK adds up to most blocks to an empty option.
func (r *Receiver) AppendSACK(blocks wire.SACK, most int) wire.SACK {
	if d := r.duplicate; d.Len() > 0 && most > 0 {
		blocks = blocks.Append(uint32(d.Start), uint32(d.End))
	}
	a := r.outOfOrder
	if a == nil {
		return blocks
	}
	var told [len(a.recent)]segment.Range
	for i, at := range a.recent {
		if block, ok := a.around(at); ok && blocks.Len() < most && !slices.Contains(told[:i], block) {
			blocks, told[i] = blocks.Append(uint32(block.Start), uint32(block.End)), block
		}
	}
	// Spare room goes to the ranges next to be reached, in case their ACKs were lost.
	for _, block := range a.ranges[:min(len(a.ranges), wire.MaxSACKBlocks)] {
		if blocks.Len() < most && !slices.Contains(told[:], block) {
			blocks = blocks.Append(uint32(block.Start), uint32(block.End))
		}
	}
	return blocks
}

// OnSACKSent says that those blocks have gone out. A duplicate is reported only once.
func (r *Receiver) OnSACKSent() { r.duplicate = segment.Range{} }
