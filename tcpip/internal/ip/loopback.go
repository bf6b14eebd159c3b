//go:build ignore

package ip

import (
	"slices"

	"github.com/duet/duet/nic"
)

// maxLooped bounds the bytes that a stack sends to itself in one turn.
const maxLooped = 512 << 10

// A loopback carries frames from a stack to its own addresses.
type loopback struct {
	filling, draining frameList
}

type frameList struct {
	data []byte
	ends []int
}

func (l *loopback) waiting() bool { return len(l.filling.ends) > 0 }

func (l *loopback) stage(size int) []byte {
	list := &l.filling
	start := len(list.data)
	if start+size > maxLooped {
		return nil
	}
	list.data = slices.Grow(list.data, size)[:start+size]
	list.ends = append(list.ends, start+size)
	return list.data[start:]
}

// deliver inputs the waiting frames.
func (l *loopback) deliver(s *Stack) {
	l.filling, l.draining = frameList{l.draining.data[:0], l.draining.ends[:0]}, l.filling
	start := 0
	for _, end := range l.draining.ends {
		s.inputFrame(arrival{Frame: nic.Frame{Data: l.draining.data[start:end], Checksum: nic.ChecksumGood}, looped: true})
		start = end
	}
}
