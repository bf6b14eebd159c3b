//go:build ignore

package receiver

import (
	"slices"
	"sort"

	"github.com/duet/duet/nic/wire"
)

// A sackReport is what the receiver has to tell of beyond its cumulative ACK.
type sackReport struct {
	duplicate run // empty once it is told
}

// noteEarly puts the run that holds at first in the report (RFC 2018 section 4).
func (r *receiver) noteEarly(at seq) {
	recent := &r.early.recent
	grown, _ := r.early.around(at)
	i := slices.IndexFunc(recent[:len(recent)-1], grown.holds)
	if i < 0 {
		i = len(recent) - 1
	}
	copy(recent[1:], recent[:i])
	recent[0] = at
}

func (r run) holds(at seq) bool { return !at.before(r.start) && at.before(r.end) }

// around returns the first run that ends after at, and whether that holds it.
func (a *reassembly) around(at seq) (run, bool) {
	runs := a.all()
	i := sort.Search(len(runs), func(i int) bool { return runs[i].end.after(at) })
	if i == len(runs) {
		return run{}, false
	}
	return runs[i], runs[i].holds(at)
}

// noteDuplicate finds the first part of g that has come before (RFC 2883 section 4), and reports whether there is one.
func (c *Conn) noteDuplicate(g *segment) bool {
	r, got := &c.rcv, run{g.seq, g.end()}
	had := run{got.start, r.nxt}
	if !got.start.before(r.nxt) {
		had, _ = r.early.around(got.start)
	}
	if !c.recovery.sack || had.len() <= 0 {
		return false
	}
	if had.start.after(got.start) {
		got.start = had.start
	}
	if had.end.before(got.end) {
		got.end = had.end
	}
	if got.len() > 0 {
		r.report.duplicate = got
	}
	return got.len() > 0
}

// sackBlocks returns the blocks that fit beside a payload. So a full segment
// or a super-frame has none: what they report is acknowledged at once anyway.
func (c *Conn) sackBlocks(payload int) wire.SACK {
	r, most := &c.rcv, wire.MaxSACKBlocks
	if c.stamps.enabled {
		most--
	}
	most = min(most, (c.mss()-payload-wire.SACKOverhead)/wire.SACKBlockLen)
	blocks := wire.SACK(c.stack.sackOption[:0])
	if d := r.report.duplicate; d.len() > 0 && most > 0 {
		blocks = blocks.Append(uint32(d.start), uint32(d.end))
	}
	if r.early.empty() {
		return blocks
	}
	var told [len(r.early.recent)]run
	for i, at := range r.early.recent {
		if block, ok := r.early.around(at); ok && blocks.Len() < most && !slices.Contains(told[:i], block) {
			blocks, told[i] = blocks.Append(uint32(block.start), uint32(block.end)), block
		}
	}
	// Spare room goes to the runs next to be reached, in case their ACKs were lost.
	runs := r.early.all()
	for _, block := range runs[:min(len(runs), wire.MaxSACKBlocks)] {
		if blocks.Len() < most && !slices.Contains(told[:], block) {
			blocks = blocks.Append(uint32(block.start), uint32(block.end))
		}
	}
	return blocks
}

func blockAt(g *segment, i int) run {
	start, end := g.options.SACK.Block(i)
	return run{seq(start), seq(end)}
}

// duplicateIn returns the D-SACK block of an ACK, if it has a believable one (RFC 2883 section 5).
func (c *Conn) duplicateIn(g *segment) (run, bool) {
	count := g.options.SACK.Len()
	if count == 0 {
		return run{}, false
	}
	first := blockAt(g, 0)
	if first.len() <= 0 || first.len() > int(c.snd.maxWindow) || first.end.after(c.snd.max) {
		return run{}, false
	}
	if !first.end.after(g.ack) || count > 1 && blockAt(g, 1).union(first) == blockAt(g, 1) {
		return first, true
	}
	return run{}, false
}
