package tcpip

import (
	"cmp"
	"math/bits"
	"time"
)

const (
	minBufferShift = 10
	sizeClasses    = 17 // up to 64 MiB, above all that a window can hold
	trimInterval   = 5 * time.Second
)

// A pool lends buffers whose sizes are powers of two. It keeps those that come
// back, and lets go of the ones that a whole trimInterval had no use for.
type pool struct {
	stack   *Stack
	classes [sizeClasses]struct {
		free   [][]byte
		unused int // the fewest that free has held since the last trim
	}
	lent        int // bytes
	spare       int // bytes in the free lists
	budget      int
	spareLoans  []*loanList
	spareBoards []*scoreboard
	trim        timer
}

func (p *pool) init(s *Stack) {
	p.stack, p.trim.owner, p.budget = s, p, cmp.Or(s.config.Budget, DefaultBudget)
}

func classOf(size int) int { return max(bits.Len(uint(size-1))-minBufferShift, 0) }

// ringSize returns the size of the buffer that is lent for size bytes.
func ringSize(size int) int { return 1 << (classOf(size) + minBufferShift) }

func (p *pool) get(size int) []byte {
	index := classOf(size)
	size = 1 << (index + minBufferShift)
	p.lent += size
	class := &p.classes[index]
	last := len(class.free) - 1
	if last < 0 {
		if p.spare > 0 && p.lent+p.spare > p.budget {
			p.dropSpares()
		}
		return make([]byte, size)
	}
	p.spare -= size
	b := class.free[last]
	class.free[last] = nil
	class.free, class.unused = class.free[:last], min(class.unused, last)
	return b
}

func (p *pool) put(b []byte) {
	p.lent, p.spare = p.lent-len(b), p.spare+len(b)
	class := &p.classes[classOf(len(b))]
	class.free = append(class.free, b)
	if !p.trim.running() {
		p.trimLater()
	}
}

// dropSpares keeps buffers of sizes that are no longer wanted from adding to the budget.
func (p *pool) dropSpares() {
	for i := range p.classes {
		p.classes[i].free, p.classes[i].unused = nil, 0
	}
	p.spare = 0
}

func (p *pool) trimLater() { p.stack.timers.fireBy(&p.trim, p.stack.now.add(trimInterval)) }

func (p *pool) expire() {
	for i := range p.classes {
		class := &p.classes[i]
		p.spare -= class.unused << (i + minBufferShift)
		kept := copy(class.free, class.free[class.unused:])
		clear(class.free[kept:])
		class.free, class.unused = class.free[:kept], kept
		if kept > 0 {
			p.trimLater()
		}
	}
}
