package ring

import (
	"unsafe"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/internal/system/prefetch"
)

// These bound what is prefetched of a message, and of the room for its answer. The processor finds the rest by itself.
const messageBytes, answerBytes = 256, 192

// cacheLines locates what one end touches to read a message and answer it. The peer's core has had all of those lines
// since, so each would stall this core in turn. Prefetching makes them come together, while it serves other connections.
type cacheLines struct {
	incomingState, incomingData, outgoingState, outgoingData uintptr
	outgoingControl                                          fetchcache.Memory
}

func newCacheLines(memory []byte, side Side) cacheLines {
	address := func(b []byte) uintptr { return uintptr(unsafe.Pointer(&b[0])) }
	return cacheLines{
		incomingState: address(controlOf(memory, 1-side)) + stateAt, incomingData: address(dataOf(memory, 1-side)),
		outgoingState: address(controlOf(memory, side)) + stateAt, outgoingData: address(dataOf(memory, side)),
		outgoingControl: fetchcache.Wrap(controlOf(memory, side)),
	}
}

func (c *cacheLines) prefetchMessage(head, tail cursor) {
	start := head.following(tail).offset()
	prefetch.ToRead(c.incomingData+uintptr(start), min(tail.since(head), messageBytes, Size-start))
}

// prefetchAnswer expects the writer to find its ring empty.
func (c *cacheLines) prefetchAnswer(tail cursor) {
	start := tail.offset()
	if start >= rewindAfter {
		start = 0
	}
	prefetch.ToWrite(c.outgoingData+uintptr(start), answerBytes)
}
