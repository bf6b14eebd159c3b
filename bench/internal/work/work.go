// Package work is what a busy handler does: computing and allocating, in a
// fixed amount, so that a handler that is preempted still has it all to do.
package work

import (
	"hash/fnv"
	"math"
	"time"
)

const (
	blockBytes     = 256
	passesPerBlock = 16
)

// A Block is what one step allocates. Its pointer gives the collector something to follow.
type Block struct {
	previous *Block
	data     [blockBytes]byte
}

// Do runs the given number of steps and returns all that they allocated.
func Do(steps int) *Block {
	var last *Block
	hash := fnv.New64a()
	for range steps {
		last = &Block{previous: last}
		for range passesPerBlock {
			hash.Write(last.data[:])
			hash.Sum(last.data[:0])
		}
	}
	return last
}

// StepsFor returns how many steps take d on this machine, when nothing interrupts them.
func StepsFor(d time.Duration) int {
	const tries, steps = 50, 100
	fastest := time.Duration(math.MaxInt64)
	for range tries {
		start := time.Now()
		Do(steps)
		fastest = min(fastest, time.Since(start))
	}
	return max(1, int(d*steps/max(fastest, 1)))
}
