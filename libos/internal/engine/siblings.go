package engine

import (
	"hash/maphash"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/tcpip"
)

// A directory says which loop has each connection. It is consulted when one
// opens or closes, and for frames that land on another loop's queue.
type directory [64]directoryShard

type directoryShard struct {
	mu     sync.Mutex
	owners map[tcpip.Flow]int
}

var shardSeed = maphash.MakeSeed()

func (d *directory) lock(flow tcpip.Flow) *directoryShard {
	shard := &d[maphash.Comparable(shardSeed, flow)%uint64(len(d))]
	shard.mu.Lock()
	return shard
}

// A sibling implements tcpip.Siblings for one loop.
type sibling struct {
	engine *Engine
	flows  *directory
	index  int
}

func (s *sibling) Position() (index, count int) { return s.index, len(s.engine.loops) }

func (s *sibling) Claim(flow tcpip.Flow) int {
	shard := s.flows.lock(flow)
	defer shard.mu.Unlock()
	if owner, found := shard.owners[flow]; found {
		return owner
	}
	if shard.owners == nil {
		shard.owners = map[tcpip.Flow]int{}
	}
	shard.owners[flow] = s.index
	return s.index
}

func (s *sibling) Owner(flow tcpip.Flow) (int, bool) {
	shard := s.flows.lock(flow)
	defer shard.mu.Unlock()
	owner, found := shard.owners[flow]
	return owner, found
}

func (s *sibling) Release(flow tcpip.Flow) {
	shard := s.flows.lock(flow)
	defer shard.mu.Unlock()
	delete(shard.owners, flow)
}

func (s *sibling) Pass(to int, frame nic.Frame) {
	if l := s.engine.loops[to]; l.passed.put(frame) {
		l.signal()
	}
}

// maxPassedBytes bounds the frames that wait for one loop. Those past it are lost.
const maxPassedBytes = 2 << 20

// A mailbox takes frames from any loop for one. It has a lock of its own, so
// that no loop waits for another's turn.
type mailbox struct {
	full           atomic.Bool
	mu             sync.Mutex
	filling, taken frameBatch
}

type frameBatch struct {
	data   []byte
	frames []nic.Frame
}

// put reports whether the mailbox was empty.
func (m *mailbox) put(frame nic.Frame) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	b := &m.filling
	start := len(b.data)
	if start+len(frame.Data) > maxPassedBytes {
		return false
	}
	// If data moves as it grows, earlier frames keep the old array.
	b.data = append(b.data, frame.Data...)
	b.frames = append(b.frames, nic.Frame{Data: b.data[start:], Checksum: frame.Checksum})
	return !m.full.Swap(true)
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
