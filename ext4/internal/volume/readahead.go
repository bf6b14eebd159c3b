package volume

import (
	"math/bits"
	"slices"
	"sync"

	"github.com/duet/duet/ext4/internal/inode"
)

// Misses that each start where the last ended show a sequential reader, and start prefetches of what follows.
// As in Linux, the first page of each prefetch carries a mark, and the reader who meets it starts the next ones. So a
// reader that hits the cache records nothing. A mark is the logarithm of how far to read ahead, which doubles each time.

const (
	minReadAhead, maxReadAhead = 64 << 10, 4 << 20
	// A reader is ahead by at most one part in readAheadDivisor of the cache, or its pages would be evicted unread.
	readAheadDivisor = 8
	// maxPrefetches bounds those of all of a volume's readers.
	maxPrefetches = 32
	// The volume remembers streamCount streams. One of minStream bytes counts as sequential.
	streamCount, minStream = 251, 16 << 10
)

// readAhead is a volume's prefetches in progress, and its guesses at which readers are sequential.
type readAhead struct {
	prefetches []*prefetch
	streams    [streamCount]stream
}

// A stream is a range of a file that misses have gone through in order.
type stream struct {
	ino      uint32
	from, to int64
}

func (r *readAhead) streamEnding(ino uint32, to int64) *stream {
	return &r.streams[(uint64(ino)<<32+uint64(to/pageSize))%streamCount]
}

// recordMiss reports whether a miss continues a stream, which is then too long to have come about by chance.
func (r *readAhead) recordMiss(ino uint32, from, to int64) (sequential bool) {
	s := stream{ino, from, to}
	if last := r.streamEnding(ino, from); last.ino == ino && last.to == from {
		s.from = last.from
	}
	*r.streamEnding(ino, to) = s
	return s.from < from && to-s.from >= minStream
}

// A prefetch is a fill that nobody has asked for yet. It locks no range, so that it delays
// neither a write nor a deletion. Those cancel it instead.
type prefetch struct {
	ino      uint32
	from, to int64
	done     chan struct{}

	mu        sync.Mutex // held while the contents enter the cache
	cancelled bool
}

func (p *prefetch) wait() error {
	<-p.done
	return nil
}

// covering returns the prefetch that will bring the page at off, or nil.
func (r *readAhead) covering(ino uint32, off int64) *prefetch {
	for _, p := range r.prefetches {
		if p.ino == ino && p.from <= off && off < p.to && !p.cancelled {
			return p
		}
	}
	return nil
}

// cancel keeps the prefetches that overlap a range of pages from adding to the cache any more.
func (r *readAhead) cancel(ino uint32, from, to uint64) {
	for _, p := range r.prefetches {
		if p.ino == ino && uint64(p.from/pageSize) < to && from <= uint64((p.to-1)/pageSize) {
			p.mu.Lock()
			p.cancelled = true
			p.mu.Unlock()
		}
	}
}

// readAheadOfMiss follows a miss of the pages between from and to, by a read that ends at readEnd.
func (v *Volume) readAheadOfMiss(in inode.Inode, from, to, readEnd int64) {
	switch {
	case v.ahead.recordMiss(in.Ino, from, max(to, roundUp(readEnd, pageSize))) || readEnd-from > maxReadAhead:
		v.startReadAhead(in, to, max(4*(readEnd-from), minReadAhead), true)
	case readEnd > to:
		v.startReadAhead(in, to, readEnd-to, false)
	}
}

// continueReadAhead follows a read that has come as far as off, and met a mark unless that is zero.
func (v *Volume) continueReadAhead(in inode.Inode, off int64, mark uint8) {
	if mark != 0 {
		v.startReadAhead(in, off/pageSize*pageSize, 1<<mark, true)
	}
}

// startReadAhead prefetches what is missing of about length bytes. If the reader is sequential, it marks them.
func (v *Volume) startReadAhead(in inode.Inode, from, length int64, sequential bool) {
	most := min(maxReadAhead, max(minReadAhead, int64(1)<<(bits.Len64(uint64(v.warm.Limit()/readAheadDivisor))-1)))
	length = min(length, most)
	size, end, unit := in.Size(), from+length, int64(maxFill)
	var mark uint8
	if sequential {
		// Whole units keep a reader who takes small steps from making small requests.
		mark = uint8(bits.Len64(uint64(length)))
		unit = min(maxFill, most/2, 1<<(mark-1))
		end = roundUp(end, unit)
	}
	for end = min(end, size); from < end && len(v.ahead.prefetches) < maxPrefetches; {
		to := min(from/unit*unit+unit, end)
		if v.isMissing(in.Ino, (to-1)/pageSize*pageSize, size) {
			for from+pageSize < to && !v.isMissing(in.Ino, from, size) {
				from += pageSize
			}
			v.startPrefetch(in, from, min(roundUp(to, pageSize), size), mark)
		}
		from = to
	}
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }

// startPrefetch ignores errors. A reader who needs the pages will meet them again.
func (v *Volume) startPrefetch(in inode.Inode, from, to int64, mark uint8) {
	if v.closed || v.open.changing(in.Ino, v.geo.BlockOf(from), v.geo.BlocksFor(to)) {
		return
	}
	f, err := v.planFill(in, from, to)
	if err != nil {
		return
	}
	p := &prefetch{ino: in.Ino, from: from, to: to, done: make(chan struct{})}
	v.ahead.prefetches = append(v.ahead.prefetches, p)
	v.calls++ // so that Close waits
	go v.runPrefetch(p, f, mark)
}

func (v *Volume) runPrefetch(p *prefetch, f *fill, mark uint8) {
	err := f.read(v.data)
	p.mu.Lock()
	if err == nil && !p.cancelled {
		v.warm.Fill(p.ino, f.contents, p.from, 0, mark)
	}
	p.mu.Unlock()
	f.free()

	v.mu.Lock()
	defer v.unlockAfterCall()
	v.ahead.prefetches = slices.DeleteFunc(v.ahead.prefetches, func(other *prefetch) bool { return other == p })
	close(p.done)
}
