package connmem

import (
	"math/bits"
	"os"
	"sync"
)

const (
	// pageSize is the smallest block. The machine's pages may be larger.
	pageShift = 12
	pageSize  = 1 << pageShift
	// allowStep is how much more of a file is made accessible at a time.
	allowStep = 4 << 20
)

// A space is a buddy allocator for a range of a file. Each block is aligned to its
// size, and a free one holds no memory. Its bookkeeping is private, so that no other
// holder of the file can mislead it.
type space struct {
	file *file
	end  int

	mu      sync.Mutex
	free    [bits.UintSize]offsetSet // by the exponent of their size
	allowed int                      // the end of what can be touched
}

func newSpace(f *file, from, to int) *space {
	s := &space{file: f, end: to, allowed: from}
	for from < to {
		shift := min(bits.TrailingZeros(uint(from)), bits.Len(uint(to-from))-1)
		s.free[shift].add(from)
		from += 1 << shift
	}
	return s
}

func blockShift(size int) int { return max(ceilShift(size), pageShift) }

// get returns a block of at least size bytes.
func (s *space) get(size int) (offset int, ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	wanted := blockShift(size)
	shift := wanted
	for shift < len(s.free) && len(s.free[shift].list) == 0 {
		shift++
	}
	if shift == len(s.free) {
		return 0, false
	}
	offset = s.free[shift].last()
	if end := offset + 1<<wanted; end > s.allowed {
		end = min((end+allowStep-1)&^(allowStep-1), s.end)
		if s.file.allow(s.allowed, end) != nil {
			return 0, false
		}
		s.allowed = end
	}
	s.free[shift].remove(offset)
	for ; shift > wanted; shift-- {
		s.free[shift-1].add(offset + 1<<(shift-1))
	}
	return offset, true
}

// put frees a block, and gives its pages back.
func (s *space) put(offset, size int) {
	shift, page := blockShift(size), os.Getpagesize()
	wholePages := 1<<shift >= page
	if wholePages {
		s.file.release(offset, 1<<shift) // it can be slow, so not under the lock
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.free[shift].remove(offset ^ 1<<shift) {
		offset &^= 1 << shift
		shift++
		if 1<<shift == page && !wholePages {
			s.file.release(offset, page)
		}
	}
	s.free[shift].add(offset)
}

// An offsetSet adds, removes and picks in constant time.
type offsetSet struct {
	list  []int
	index map[int]int
}

func (s *offsetSet) last() int { return s.list[len(s.list)-1] }

func (s *offsetSet) add(offset int) {
	if s.index == nil {
		s.index = map[int]int{}
	}
	s.index[offset], s.list = len(s.list), append(s.list, offset)
}

func (s *offsetSet) remove(offset int) (found bool) {
	i, found := s.index[offset]
	if found {
		moved := s.last()
		s.list[i], s.index[moved] = moved, i
		s.list = s.list[:len(s.list)-1]
		delete(s.index, offset)
	}
	return found
}
