package server

import (
	"container/list"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lingerTime is how long replies count after their connection has closed. gnet does not say
	// when they have left, but Duet gives up on a peer that reads nothing for this long.
	lingerTime = 2 * time.Minute
	// quietTime after the last large buffer was dropped, the heap's free memory goes back to the kernel.
	quietTime = time.Second
	// worthReturning is how many bytes of dropped buffers justify a garbage collection.
	worthReturning = 16 << 20
)

// unreadReplies bounds the sum of the replies that clients have not read. Above
// the bound, the client that has read nothing for longest is disconnected. No
// request runs until its loop has done that, so each loop can exceed the bound by one reply at most.
type unreadReplies struct {
	mu      sync.Mutex
	clients list.List // of *client; the front one has read nothing for longest
	size    atomic.Int64
	victim  atomic.Pointer[client]
	// lingering counts what closed connections may still be sending. It has a bound of its own.
	lingering atomic.Int64
}

// An unreadCharge is a client's part of unreadReplies.
type unreadCharge struct {
	element *list.Element // nil if the client is not counted
	size    int64
	read    int64 // what the client had read when it was last counted
	peak    int64 // of size and shared values, since it was first counted
}

// unreadShare is what a connection's buffer may hold before the client's
// requests wait. The shares leave half of the bound for the replies that overshoot them.
func (s *Server) unreadShare() int {
	return int(min(int64(s.Limits.Unread), s.Limits.AllUnread/2/max(1, s.Service.Open.Load())))
}

// batchReplyBytes is the size of replies that ends a batch. It is small when many are unread.
func (s *Server) batchReplyBytes() int {
	if s.unread.size.Load() > s.Limits.AllUnread/2 {
		return smallOutput / 4
	}
	return batchBytes
}

func (s *Server) chargeUnread(c *client, size int64) {
	u, read := &s.unread, c.sent-int64(c.conn.OutboundBuffered())
	u.mu.Lock()
	defer u.mu.Unlock()
	if c.charge.element == nil {
		c.charge.element = u.clients.PushBack(c)
	} else if read != c.charge.read {
		u.clients.MoveToBack(c.charge.element)
	}
	u.size.Add(size - c.charge.size)
	c.charge.size, c.charge.read, c.charge.peak = size, read, max(c.charge.peak, size+s.Service.Shared.Size())
	s.chooseVictim()
}

func (s *Server) forgetUnread(c *client) {
	u := &s.unread
	u.mu.Lock()
	defer u.mu.Unlock()
	u.clients.Remove(c.charge.element)
	u.size.Add(-c.charge.size)
	s.garbage.add(c.charge.peak)
	c.charge = unreadCharge{}
	u.victim.CompareAndSwap(c, nil)
	s.chooseVictim()
}

// chooseVictim spares the last client, so that one reply of any allowed size can be sent. The caller holds the lock.
func (s *Server) chooseVictim() {
	u := &s.unread
	if u.victim.Load() == nil && u.clients.Len() > 1 && u.size.Load()+s.Service.Shared.Size() > s.Limits.AllUnread {
		c := u.clients.Front().Value.(*client)
		u.victim.Store(c)
		_ = c.conn.Wake(nil) // fails only when the server has stopped
	}
}

// lingerFor counts bytes that a closed connection is to send, and reports whether they are within the bound.
func (s *Server) lingerFor(size int64) bool {
	if s.unread.lingering.Add(size) > s.Limits.AllUnread {
		s.unread.lingering.Add(-size)
		return false
	}
	time.AfterFunc(lingerTime, func() {
		s.unread.lingering.Add(-size)
		s.garbage.add(size)
	})
	return true
}

// A garbageMeter returns memory to the kernel after large buffers have been
// dropped. Items lie outside Go's heap, so the server may otherwise run for minutes without a collection.
type garbageMeter struct {
	mu    sync.Mutex
	size  int64
	timer *time.Timer
}

func (g *garbageMeter) add(size int64) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.size += size
	switch {
	case g.size < worthReturning:
	case g.timer == nil:
		g.timer = time.AfterFunc(quietTime, g.collect)
	default:
		g.timer.Reset(quietTime)
	}
}

func (g *garbageMeter) collect() {
	g.mu.Lock()
	g.size = 0
	g.mu.Unlock()
	runtime.GC() // a sync.Pool gives up its buffers at the second collection
	debug.FreeOSMemory()
}
