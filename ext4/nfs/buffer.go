package nfs

import (
	"context"
	"math/bits"
	"sync"
)

const (
	// maxTransfer is the most data in one READ, WRITE or listing.
	maxTransfer = 1 << 20
	// headroom holds what comes before the data in a call or a reply. It is a
	// page, so that data behind it is aligned for the drive.
	headroom  = 4 << 10
	maxRecord = headroom + maxTransfer

	// Buffers hold the headroom and a power of two, from 4 KiB to maxTransfer.
	smallestShift = 12
	sizeClasses   = 9
)

var pools [sizeClasses]sync.Pool

func classOf(size int) int { return bits.Len(uint(max(size-headroom, 1)-1) >> smallestShift) }

func capacityOf(class int) int { return headroom + 1<<(smallestShift+class) }

func getBuffer(class int) *[]byte {
	if buffer, ok := pools[class].Get().(*[]byte); ok {
		return buffer
	}
	return new(make([]byte, capacityOf(class)))
}

func putBuffer(buffer *[]byte) { pools[classOf(len(*buffer))].Put(buffer) }

// reserve replaces the call's buffer with one of size bytes, up to maxRecord,
// whose contents are stale. A call never waits for memory while it holds some,
// so the wait ends.
func (c *call) reserve(size int) []byte {
	class := classOf(size)
	if c.buffer == nil || classOf(len(*c.buffer)) < class {
		c.release()
		capacity := capacityOf(class)
		_ = c.connection.memory.Acquire(context.Background(), int64(capacity))
		_ = c.server.memory.Acquire(context.Background(), int64(capacity))
		c.buffer = getBuffer(class)
	}
	return (*c.buffer)[:size]
}

func (c *call) release() {
	if c.buffer == nil {
		return
	}
	if c.behind != nil {
		<-c.behind
		c.behind = nil
	}
	capacity := len(*c.buffer)
	putBuffer(c.buffer)
	c.buffer, c.args.Data, c.tail = nil, nil, nil
	c.server.memory.Release(int64(capacity))
	c.connection.memory.Release(int64(capacity))
}

// reserveTail returns room for the long end of a reply, which is then sent
// from where it lies. The arguments are gone afterwards.
func (c *call) reserveTail(size int) []byte { return c.reserve(headroom + size)[headroom:] }

// assemble puts the start of the reply in front of its tail.
func (c *call) assemble() []byte {
	head := c.reply.written()
	if c.tail == nil {
		return head
	}
	whole := (*c.buffer)[headroom-len(head) : headroom+len(c.tail)]
	copy(whole, head)
	return whole
}
