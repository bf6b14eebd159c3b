package relay

import (
	"sync"
	"sync/atomic"
)

// chunkBytes is the most that one system call gives to the kernel.
const chunkBytes = 128 << 10

var chunkMemory = sync.Pool{New: func() any { return new([chunkBytes]byte) }}

// A chunkBudget is the part of the budget for the chunks of writers that wait.
type chunkBudget struct {
	limit int64
	used  atomic.Int64
}

// A chunk holds written bytes that have crossed the hop, and that the kernel has yet to take.
type chunk struct {
	memory  *[chunkBytes]byte // nil between writes
	unsent  []byte
	charged bool // it counts against the chunkBudget
}

// fill returns the room for the next size bytes.
func (c *chunk) fill(size int) []byte {
	if c.memory == nil {
		c.memory = chunkMemory.Get().(*[chunkBytes]byte)
	}
	c.unsent = c.memory[:size]
	return c.unsent
}

// keepIfAllowed is called before a writer waits. If the budget is used up, the writer frees its
// chunk and sends those bytes across the hop again later. Stalled peers thus cost bounded memory.
func (c *chunk) keepIfAllowed(a *chunkBudget) {
	if c.charged {
		return
	}
	c.charged = true
	if a.used.Add(chunkBytes) > a.limit {
		c.release(a)
	}
}

func (c *chunk) release(a *chunkBudget) {
	if c.charged {
		a.used.Add(-chunkBytes)
	}
	if c.memory != nil {
		chunkMemory.Put(c.memory)
	}
	*c = chunk{}
}
