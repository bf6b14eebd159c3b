package ip

import (
	"slices"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip/internal/sibling"
)

// maxLooped bounds the bytes that a stack sends to itself in one turn.
const maxLooped = 512 << 10

// A Loopback carries frames from a stack to its own addresses.
type Loopback struct {
	filling, draining frameList
}

type frameList struct {
	data []byte
	ends []int
}

// Waiting reports whether Drain has frames to yield.
func (l *Loopback) Waiting() bool { return len(l.filling.ends) > 0 }

func (l *Loopback) stage(size int) []byte {
	frames := &l.filling
	start := len(frames.data)
	if start+size > maxLooped {
		return nil
	}
	frames.data = slices.Grow(frames.data, size)[:start+size]
	frames.ends = append(frames.ends, start+size)
	return frames.data[start:]
}

// Drain yields the waiting frames. Those that are sent meanwhile wait for the next call.
func (l *Loopback) Drain(yield func(sibling.Arrival) bool) {
	l.filling, l.draining = frameList{l.draining.data[:0], l.draining.ends[:0]}, l.filling
	start := 0
	for _, end := range l.draining.ends {
		if !yield(sibling.Arrival{Frame: nic.Frame{Data: l.draining.data[start:end], Checksum: nic.ChecksumGood}, Looped: true}) {
			return
		}
		start = end
	}
}
