package nfs

import (
	"sync"
	"time"

	"github.com/duet/duet/ext4/internal/volume"
)

// For a client that waits for each large READ, the volume fetches the next while the network carries the last.

const (
	// maxAhead bounds the buffers, on all connections, that hold what nobody has asked for yet.
	maxAhead = 32
	// aheadLife is how long one is kept for a client that has stopped.
	aheadLife = time.Second
)

// An extent is what a READ covers, in one version of a file.
type extent struct {
	node   volume.Node
	ctime  int64
	offset int64
	size   int
}

// readAhead is a connection's guess at its next READ.
type readAhead struct {
	mu      sync.Mutex
	node    volume.Node // of the last READ,
	end     int64       // and where that ended
	pending *prefetch
}

type prefetch struct {
	extent
	buffer *[]byte
	err    error
	done   chan struct{}
	expiry *time.Timer
}

// fetch reads into the call's tail, and returns how much.
func (c *call) fetch(attr *volume.Attr, offset int64, size int) (n int, err error) {
	want := extent{attr.Node, attr.Ctime.UnixNano(), offset, size}
	room := c.reserveTail(padded(size))
	if size < streamingSize {
		return c.server.volume.ReadAt(attr.Node, room[:size], offset)
	}
	r := &c.connection.ahead
	r.mu.Lock()
	p, sequential := r.pending, r.node == attr.Node && r.end == offset
	r.pending, r.node, r.end = nil, attr.Node, offset+int64(size)
	r.mu.Unlock()

	if p != nil {
		<-p.done
		if p.extent == want && p.err == nil && len(*p.buffer) == len(*c.buffer) {
			c.buffer, p.buffer, n = p.buffer, c.buffer, size
		}
		c.server.discard(p)
	}
	if n == 0 {
		n, err = c.server.volume.ReadAt(attr.Node, room[:size], offset)
	}
	// The time of the last change tells versions apart, unless the inode keeps only its seconds.
	if err == nil && sequential && attr.Ctime.Nanosecond() != 0 && c.connection.alone() {
		want.offset += int64(size)
		want.size = int(min(int64(size), attr.Size-want.offset))
		c.connection.prefetch(want)
	}
	return n, err
}

func (c *connection) prefetch(next extent) {
	r, s := &c.ahead, c.server
	r.mu.Lock()
	defer r.mu.Unlock()
	if next.size < streamingSize || r.pending != nil || !s.ahead.TryAcquire(1) {
		return
	}
	p := &prefetch{extent: next, buffer: getBuffer(classOf(headroom + next.size)), done: make(chan struct{})}
	r.pending, p.expiry = p, time.AfterFunc(aheadLife, c.forgetAhead)
	go func() {
		_, p.err = s.volume.ReadAt(p.node, (*p.buffer)[headroom:][:p.size], p.offset)
		close(p.done)
	}()
}

func (c *connection) forgetAhead() {
	c.ahead.mu.Lock()
	defer c.ahead.mu.Unlock()
	if p := c.ahead.pending; p != nil {
		<-p.done
		c.ahead.pending = nil
		c.server.discard(p)
	}
}

func (s *server) discard(p *prefetch) {
	p.expiry.Stop()
	putBuffer(p.buffer)
	s.ahead.Release(1)
}
