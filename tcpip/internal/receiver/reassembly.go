package receiver

import (
	"slices"
	"sort"

	"github.com/duet/duet/nic/wire"
	"github.com/duet/duet/tcpip/internal/buffer"
	"github.com/duet/duet/tcpip/internal/drop"
	"github.com/duet/duet/tcpip/internal/segment"
)

// maxRanges bounds the holes in a window.
const maxRanges = 4096

// MostRanges keeps the record of holes to a fraction of the ring that they are in. Past
// it, a segment that would make another is dropped, and one that touches a range is still kept.
func MostRanges(ringSize int) int { return min(64+ringSize/128, maxRanges) }

// A reassembly records what has arrived beyond a hole. The bytes themselves
// wait at their place in the receive queue, so the window bounds their memory.
type reassembly struct {
	ranges []segment.Range                 // in order, none touching
	recent [wire.MaxSACKBlocks]segment.Seq // a byte in each of the ranges that grew last, the latest first
	fin    segment.Seq
	hasFIN bool
}

func (a *reassembly) all() []segment.Range {
	if a == nil {
		return nil
	}
	return a.ranges
}

// around returns the first range that ends after at, and whether that contains it.
func (a *reassembly) around(at segment.Seq) (segment.Range, bool) {
	ranges := a.all()
	i := sort.Search(len(ranges), func(i int) bool { return ranges[i].End.After(at) })
	if i == len(ranges) {
		return segment.Range{}, false
	}
	return ranges[i], ranges[i].Contains(at)
}

// add reports false if r would make more than most ranges.
func (a *reassembly) add(r segment.Range, most int) bool {
	first := sort.Search(len(a.ranges), func(i int) bool { return !a.ranges[i].End.Before(r.Start) })
	last := first
	for ; last < len(a.ranges) && !a.ranges[last].Start.After(r.End); last++ {
		r = r.Union(a.ranges[last])
	}
	if first == last && len(a.ranges) >= most {
		return false
	}
	a.ranges = slices.Replace(a.ranges, first, last, r)
	return true
}

// reassembly returns the record, for something that is about to go in.
func (r *Receiver) reassembly() *reassembly {
	if r.outOfOrder == nil {
		r.outOfOrder = new(reassembly)
	}
	return r.outOfOrder
}

func (r *Receiver) keepOutOfOrder(start segment.Seq, data []byte, fin bool, p *buffer.Pool, drops *drop.Counts) {
	end := start.Add(len(data))
	if len(data) > 0 {
		// While memory is short, a few bytes far ahead must not take a large ring.
		if p.Short() && r.queue.Len()+end.Since(r.nxt) > max(r.queue.Cap(), r.share(p)) {
			drops.Add(drop.NoMemory)
			return
		}
		if !r.reassembly().add(segment.Range{Start: start, End: end}, MostRanges(r.queue.Cap())) {
			drops.Add(drop.TableFull)
			return
		}
		r.queue.Place(p, r.queue.Len()+start.Since(r.nxt), data)
		r.outOfOrder.reportFirst(start)
	}
	if fin {
		a := r.reassembly()
		a.fin, a.hasFIN = end, true
	}
}

// joinOutOfOrder is told that the stream is whole up to end. It returns how far it is
// whole with the ranges that this reaches, and whether it ends there.
func (r *Receiver) joinOutOfOrder(end segment.Seq) (_ segment.Seq, fin bool) {
	a := r.outOfOrder
	for ; len(a.ranges) > 0 && !a.ranges[0].Start.After(end); a.ranges = a.ranges[1:] {
		if a.ranges[0].End.After(end) {
			end = a.ranges[0].End
		}
	}
	if a.hasFIN && a.fin.Before(end) {
		a.hasFIN = false // data went past it, so it was false
	}
	if len(a.ranges) == 0 && !a.hasFIN {
		r.outOfOrder = nil
	}
	return end, a.hasFIN && a.fin == end
}
