package buffer

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"time"

	"github.com/duet/duet/internal/finisher/connmem"
	"github.com/duet/duet/tcpip/internal/clock"
)

const (
	minBufferShift = 10
	sizeClasses    = 17 // up to 64 MiB, above all that a window can hold
	// TrimInterval is how often a pool frees the buffers that it has not needed.
	TrimInterval = 5 * time.Second
	// Giving shared memory back takes system calls, so a trim frees about this much at a time.
	// A buffer counts for at least minTrimCost.
	trimStep    = 4 << 20
	minTrimCost = 16 << 10
)

// A Pool hands out buffers whose sizes are powers of two. It keeps those that come
// back, and lets go of any that stay unused for a whole TrimInterval.
type Pool struct {
	clock      *clock.Clock
	arena      *connmem.Arena // nil unless send queues outlive the process
	classes    [sizeClasses]sizeClass
	shared     [sizeClasses]sizeClass // of the arena
	inUse      int                    // bytes
	spare      int                    // bytes in the free lists
	budget     int
	minRing    int // holds a packet of the link's MTU
	spareLists []*blobList
	trim       clock.Timer
	held       heldData
	lending    bool     // a link may have yet to read from some send queues
	onLoan     [][]byte // the buffers that came back meanwhile, which still count as in use
}

type sizeClass struct {
	free   [][]byte
	unused int // the fewest that free has held since the last trim
}

// Init prepares a pool. The arena may be nil. The budget is in bytes, and zero means [DefaultBudget].
func (p *Pool) Init(c *clock.Clock, arena *connmem.Arena, budget int) {
	p.clock, p.arena, p.budget = c, arena, cmp.Or(budget, DefaultBudget)
	p.trim.Init(p)
}

// Arena returns the memory that outlives the process, or nil if there is none.
func (p *Pool) Arena() *connmem.Arena { return p.arena }

// InUse returns the bytes that count against the budget.
func (p *Pool) InUse() int { return p.inUse }

// Charge counts memory that was allocated elsewhere against the budget. A negative amount gives it back.
func (p *Pool) Charge(bytes int) { p.inUse += bytes }

// ReleaseSpares lets go of every buffer that is not in use.
func (p *Pool) ReleaseSpares() { p.dropSpares(math.MaxInt) }

func classOf(size int) int { return max(bits.Len(uint(size-1))-minBufferShift, 0) }

// ringSize returns the size of the buffer that holds size bytes.
func ringSize(size int) int { return 1 << (classOf(size) + minBufferShift) }

func (p *Pool) get(size int) []byte {
	if class := &p.classes[classOf(size)]; len(class.free) > 0 {
		b := p.pop(class)
		p.inUse += len(b)
		return b
	}
	p.makeRoom(ringSize(size))
	return make([]byte, ringSize(size))
}

// getShared is get for memory that outlives the process, if there is any to be had.
func (p *Pool) getShared(size int) []byte {
	if class := &p.shared[classOf(size)]; len(class.free) > 0 {
		b := p.pop(class)
		p.inUse += len(b)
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

func (p *Pool) pop(class *sizeClass) []byte {
	last := len(class.free) - 1
	b := class.free[last]
	class.free[last] = nil
	class.free, class.unused = class.free[:last], min(class.unused, last)
	p.spare -= len(b)
	return b
}

// makeRoom counts a new buffer. If spare buffers of other sizes would take the total past the budget, it frees them.
func (p *Pool) makeRoom(size int) {
	p.inUse += size
	if excess := p.inUse + p.spare - p.budget; excess > 0 && p.spare > 0 {
		p.dropSpares(excess)
	}
}

// put takes a buffer back. Its bytes stay as they are until the next call of another method.
func (p *Pool) put(b []byte) {
	if p.lending {
		p.onLoan = append(p.onLoan, b)
		return
	}
	p.inUse, p.spare = p.inUse-len(b), p.spare+len(b)
	classes := &p.classes
	if p.arena.Holds(b) {
		classes = &p.shared
	}
	class := &classes[classOf(len(b))]
	class.free = append(class.free, b)
	if !p.trim.Running() {
		p.trimLater()
	}
}

// EndLoans says that the link has read all that [SendQueue.Tail] has returned.
func (p *Pool) EndLoans() {
	p.lending = false
	for i, b := range p.onLoan {
		p.put(b)
		p.onLoan[i] = nil
	}
	p.onLoan = p.onLoan[:0]
}

// dropSpares lets go of at least some bytes if it can, the largest buffers first.
func (p *Pool) dropSpares(bytes int) {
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

func (p *Pool) trimLater() { p.clock.FireBy(&p.trim, p.clock.Now().Add(TrimInterval)) }

// Expire implements [clock.Owner]. It frees the buffers that were not needed since it last ran.
func (p *Pool) Expire() {
	if !p.trimShared() {
		p.clock.FireBy(&p.trim, p.clock.Now())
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
func (p *Pool) trimShared() (done bool) {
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
