//go:build ignore

package buffer

import (
	"cmp"
	"math/bits"
	"slices"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
)

const (
	minBufferShift = 10
	sizeClasses    = 17 // up to 64 MiB, above all that a window can hold
	trimInterval   = 5 * time.Second
	// Giving shared memory back takes system calls, so a trim frees about this much at a time.
	// A buffer counts for at least minTrimCost.
	trimStep    = 4 << 20
	minTrimCost = 16 << 10
)

// A pool lends buffers whose sizes are powers of two. It keeps those that come
// back, and lets go of the ones that a whole trimInterval had no use for.
type pool struct {
	stack       *Stack
	arena       *connmem.Arena // nil unless send queues outlive the process
	classes     [sizeClasses]sizeClass
	shared      [sizeClasses]sizeClass // of the arena
	lent        int                    // bytes
	spare       int                    // bytes in the free lists
	budget      int
	spareLoans  []*loanList
	spareBoards []*scoreboard
	trim        timer
}

type sizeClass struct {
	free   [][]byte
	unused int // the fewest that free has held since the last trim
}

func (p *pool) init(s *Stack) {
	p.stack, p.trim.owner, p.budget = s, p, cmp.Or(s.config.Budget, DefaultBudget)
	p.arena = s.config.Memory.NewArena()
}

func classOf(size int) int { return max(bits.Len(uint(size-1))-minBufferShift, 0) }

// ringSize returns the size of the buffer that is lent for size bytes.
func ringSize(size int) int { return 1 << (classOf(size) + minBufferShift) }

func (p *pool) get(size int) []byte {
	if class := &p.classes[classOf(size)]; len(class.free) > 0 {
		b := p.pop(class)
		p.lent += len(b)
		return b
	}
	p.makeRoom(ringSize(size))
	return make([]byte, ringSize(size))
}

// getShared is get for memory that outlives the process, if there is any to be had.
func (p *pool) getShared(size int) []byte {
	if class := &p.shared[classOf(size)]; len(class.free) > 0 {
		b := p.pop(class)
		p.lent += len(b)
		return b
	}
	if p.arena != nil {
		if b := p.arena.NewBuffer(ringSize(size)); b != nil {
			p.makeRoom(len(b))
			return b
		}
	}
	return p.get(size)
}

func (p *pool) pop(class *sizeClass) []byte {
	last := len(class.free) - 1
	b := class.free[last]
	class.free[last] = nil
	class.free, class.unused = class.free[:last], min(class.unused, last)
	p.spare -= len(b)
	return b
}

// makeRoom counts a new buffer, and keeps those of sizes that are no longer wanted from adding to the budget.
func (p *pool) makeRoom(size int) {
	p.lent += size
	if excess := p.lent + p.spare - p.budget; excess > 0 && p.spare > 0 {
		p.dropSpares(excess)
	}
}

// put takes a buffer back. Its bytes stay as they are until the next call of another method.
func (p *pool) put(b []byte) {
	p.lent, p.spare = p.lent-len(b), p.spare+len(b)
	classes := &p.classes
	if p.arena.Holds(b) {
		classes = &p.shared
	}
	class := &classes[classOf(len(b))]
	class.free = append(class.free, b)
	if !p.trim.running() {
		p.trimLater()
	}
}

// dropSpares lets go of at least some bytes if it can, the largest buffers first.
func (p *pool) dropSpares(bytes int) {
	for i := sizeClasses - 1; i >= 0; i-- {
		for class := &p.classes[i]; bytes > 0 && len(class.free) > 0; {
			bytes -= len(p.pop(class))
		}
		for class := &p.shared[i]; bytes > 0 && len(class.free) > 0; {
			b := p.pop(class)
			p.arena.FreeBuffer(b)
			bytes -= len(b)
		}
	}
}

func (p *pool) trimLater() { p.stack.timers.fireBy(&p.trim, p.stack.now.add(trimInterval)) }

func (p *pool) expire() {
	if !p.trimShared() {
		p.stack.timers.fireBy(&p.trim, p.stack.now)
		return
	}
	for i := range sizeClasses {
		class := &p.classes[i]
		p.spare -= class.unused << (i + minBufferShift)
		class.free = slices.Delete(class.free, 0, class.unused)
		class.unused, p.shared[i].unused = len(class.free), len(p.shared[i].free)
	}
	if p.spare > 0 {
		p.trimLater()
	}
}

// trimShared takes one step, and reports whether that was the last.
func (p *pool) trimShared() (done bool) {
	cost := 0
	for i := range sizeClasses {
		for class := &p.shared[i]; class.unused > 0; class.unused-- {
			if cost >= trimStep {
				return false
			}
			b := class.free[0]
			class.free[0], class.free = nil, class.free[1:]
			p.arena.FreeBuffer(b)
			p.spare, cost = p.spare-len(b), cost+max(len(b), minTrimCost)
		}
	}
	return true
}
