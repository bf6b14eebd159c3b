package fetchcache

import "math/bits"

// A Profile sums up the fetches of a Cache since New, in the terms of §5.
// Fetches that are empty or out of range are left out, as are calls with none.
type Profile struct {
	Calls         uint64 // that have ended
	Fetches       uint64 // of bytes, words and vector elements
	DoubleFetches uint64 // fetches that met bytes fetched earlier in their call
	Changes       uint64 // double fetches that found a change; checking mode only
	Refusals      uint64 // fetches and writes that failed with ErrLimit

	RangesPerCall Histogram // as cached at End, so after merging
	BytesPerCall  Histogram // as asked for, so with repeats
	BytesPerFetch Histogram
}

// A Histogram counts values by powers of two. Element 0 counts zeros, and
// element i the values in [1<<(i-1), 1<<i). The last also counts all above.
type Histogram [32]uint64

func (h *Histogram) add(value uint64) { h[min(bits.Len64(value), len(h)-1)]++ }

// Profile returns the counters, which are zero unless Options turned them on.
func (c *Cache) Profile() Profile {
	if c.profiler == nil {
		return Profile{}
	}
	return c.profiler.Profile
}

// A profiler looks at each fetch before it happens, which keeps all counting
// and checking off the ordinary path.
type profiler struct {
	Profile
	callBytes uint64
	onChange  func(Change)
}

// observeBytes counts a fetch of origin, which lies at off in the caller's
// Memory and now holds live.
func (p *profiler) observeBytes(ranges *index, origin Memory, live []byte, off int) {
	met := ranges.first(origin.start(), origin.end())
	p.countFetch(origin.size, met != nil)
	if p.onChange == nil {
		return
	}
	if first, n := changedBytes(ranges, origin, live); n > 0 {
		p.report(off+first, n)
	}
}

// observeElement counts a fetch of the header of element i, cached in met or nil.
func (p *profiler) observeElement(met *span, header Memory, i int) {
	p.countFetch(header.size, met != nil)
	if p.onChange != nil && met != nil && met.cached != elementAt(header) {
		p.report(i, header.size)
	}
}

func (p *profiler) countFetch(size int, double bool) {
	p.Fetches++
	if double {
		p.DoubleFetches++
	}
	p.BytesPerFetch.add(uint64(size))
	p.callBytes += uint64(size)
}

func (p *profiler) endCall(ranges int) {
	if p.callBytes == 0 {
		return
	}
	p.Calls++
	p.RangesPerCall.add(uint64(ranges))
	p.BytesPerCall.add(p.callBytes)
	p.callBytes = 0
}
