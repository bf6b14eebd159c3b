package tcpip

import (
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
	budget      int
	spareLoans  []*loanList
	spareBoards []*scoreboard
	trim        timer
}

func (p *pool) init(s *Stack) { p.stack, p.trim.owner, p.budget = s, p, memoryBudget }

func classOf(size int) int { return max(bits.Len(uint(size-1))-minBufferShift, 0) }

func (p *pool) get(size int) []byte {
	index := classOf(size)
	size = 1 << (index + minBufferShift)
	p.lent += size
	class := &p.classes[index]
	last := len(class.free) - 1
	if last < 0 {
		return make([]byte, size)
	}
	b := class.free[last]
	class.free[last] = nil
	class.free, class.unused = class.free[:last], min(class.unused, last)
	return b
}

func (p *pool) put(b []byte) {
	p.lent -= len(b)
	class := &p.classes[classOf(len(b))]
	class.free = append(class.free, b)
	if !p.trim.running() {
		p.trimLater()
	}
}

func (p *pool) trimLater() { p.stack.timers.fireBy(&p.trim, p.stack.now.add(trimInterval)) }

func (p *pool) expire() {
	for i := range p.classes {
		class := &p.classes[i]
		kept := copy(class.free, class.free[class.unused:])
		clear(class.free[kept:])
		class.free, class.unused = class.free[:kept], kept
		if kept > 0 {
			p.trimLater()
		}
	}
}
