//go:build ignore

package receiver

import (
	"slices"
	"sort"

	"github.com/duet/duet/nic/wire"
)

// maxEarlyRuns bounds the holes in a window.
const maxEarlyRuns = 4096

// mostRuns keeps the record of holes to a fraction of the ring that they are in. Past
// it, a segment that would make another is dropped, and one that touches a run is still kept.
func mostRuns(ring int) int { return min(64+ring/128, maxEarlyRuns) }

type run struct{ start, end seq }

func (r run) len() int { return r.end.since(r.start) }

// A reassembly records what has arrived beyond a hole. The bytes themselves
// wait at their place in the receive buffer, so the window bounds their memory.
type reassembly struct {
	runs   []run                   // in order, none touching
	recent [wire.MaxSACKBlocks]seq // a byte in each of the runs that grew last, the latest first
	fin    seq
	hasFin bool
}

func (a *reassembly) empty() bool { return a == nil }

func (a *reassembly) all() []run {
	if a == nil {
		return nil
	}
	return a.runs
}

// holes returns the record, for something that is about to go in.
func (r *receiver) holes() *reassembly {
	if r.early == nil {
		r.early = new(reassembly)
	}
	return r.early
}

func (c *Conn) keepEarly(start seq, data []byte, fin bool) {
	r, end := &c.rcv, start.add(len(data))
	if len(data) > 0 {
		if !c.mayHoldEarly(r.data.length + end.since(r.nxt)) {
			c.stack.drop(DropNoMemory)
			return
		}
		if !r.holes().add(run{start, end}, mostRuns(len(r.data.ring))) {
			c.stack.drop(DropTableFull)
			return
		}
		r.data.place(&c.stack.pool, r.data.length+start.since(r.nxt), data)
		r.noteEarly(start)
	}
	if fin {
		a := r.holes()
		a.fin, a.hasFin = end, true
	}
}

func (a *reassembly) add(r run, most int) bool {
	first := sort.Search(len(a.runs), func(i int) bool { return !a.runs[i].end.before(r.start) })
	last := first
	for ; last < len(a.runs) && !a.runs[last].start.after(r.end); last++ {
		r = r.union(a.runs[last])
	}
	if first == last && len(a.runs) >= most {
		return false
	}
	a.runs = slices.Replace(a.runs, first, last, r)
	return true
}

func (r run) union(other run) run {
	if other.start.before(r.start) {
		r.start = other.start
	}
	if other.end.after(r.end) {
		r.end = other.end
	}
	return r
}

// joinEarly is told that the stream is whole up to end. It returns how far it is
// whole with the runs that this reaches, and whether it ends there.
func (r *receiver) joinEarly(end seq) (_ seq, fin bool) {
	a := r.early
	for len(a.runs) > 0 && !a.runs[0].start.after(end) {
		end, a.runs = a.runs[0].union(run{end, end}).end, a.runs[1:]
	}
	if a.hasFin && a.fin.before(end) {
		a.hasFin = false // data went past it, so it was false
	}
	if len(a.runs) == 0 && !a.hasFin {
		r.early = nil
	}
	return end, a.hasFin && a.fin == end
}
