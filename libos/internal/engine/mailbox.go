package engine

import (
	"sync"
	"sync/atomic"

	"golang.org/x/sys/cpu"

	"github.com/duet/duet/nic"
)

// maxPassedBytes bounds the frames that wait for one loop. Those past it are lost.
const maxPassedBytes = 2 << 20

// A mailbox holds frames that arrived on another loop's queue, until the loop that owns their connections
// takes them. It has its own lock and cache lines, so that no loop waits for another's turn.
type mailbox struct {
	_              cpu.CacheLinePad
	full           atomic.Bool
	mu             sync.Mutex
	filling, taken frameBatch
	accepted       uint64
	_              cpu.CacheLinePad
}

type frameBatch struct {
	data   []byte
	frames []nic.Frame
}

// put returns how many frames found no room, and whether the mailbox was empty.
func (m *mailbox) put(frames []nic.Frame) (lost int, first bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := &m.filling
	for _, frame := range frames {
		start := len(b.data)
		if start+len(frame.Data) > maxPassedBytes {
			lost++
			continue
		}
		// If data moves as it grows, earlier frames keep the old array.
		b.data = append(b.data, frame.Data...)
		b.frames = append(b.frames, nic.Frame{Data: b.data[start:], Checksum: frame.Checksum})
		m.accepted++
	}
	return lost, !m.full.Swap(true)
}

// take returns what is waiting, which is valid until the next take.
func (m *mailbox) take() []nic.Frame {
	if !m.full.Load() {
		return nil
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.full.Store(false)
	m.filling, m.taken = frameBatch{m.taken.data[:0], m.taken.frames[:0]}, m.filling
	return m.taken.frames
}

// PassedFrames counts the frames that one loop has passed to another.
func (e *Engine) PassedFrames() (frames uint64) {
	for _, l := range e.loops {
		l.mailbox.mu.Lock()
		frames += l.mailbox.accepted
		l.mailbox.mu.Unlock()
	}
	return frames
}
