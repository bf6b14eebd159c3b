package forward

import (
	"errors"
	"net/netip"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/nic/ring/ringmem"
	"github.com/duet/duet/tcpip/defrag"
	"github.com/duet/duet/vif/netd/internal/portmap"
)

// An App is an attached program, with the queues that one forwarder serves.
type App struct {
	Slot       portmap.Slot
	Generation uint32
	// Addrs are its own addresses. With none it uses the shared ones.
	Addrs  []netip.Addr
	Queues []*Queue
	// Owner is whose frames the host's rules should take these for. Nil is netd.
	Owner *driver.Owner

	requests requestLimiter
	drops    tally
}

func (a *App) isDedicated() bool { return len(a.Addrs) > 0 }

// A Queue is netd's end of a ring pair. Its own indices are private, and those
// in the rings are only copies for the program and for the next forwarder.
type Queue struct {
	app    *App
	ring   func() // It wakes the program, and never blocks.
	tx, rx fetchcache.Memory
	size   uint32

	read, released uint32
	sentOfFrame    int // It is how much of the payload of the frame at read the link has taken.
	fragments      fragmentRun
	unfinished     defrag.Table // It has the fragments so far, if they are for another program.
	active         bool
	idle           int
	lent           bool   // The link has yet to read payloads from the ring.
	onReturn       func() // It is called once the link has, if it is set.

	written, published, freeUntil uint32
	skipEnd, skipLen              uint32        // These describe the last skip.
	burstyUntil                   time.Duration // Until then the whole ring is used, and not only its short lap.
}

const (
	// A program that is behind by burstBytes gets the whole of its ring, for burstMemory.
	burstBytes  = ringmem.ShortLap / 4
	burstMemory = 10 * time.Second
)

// NewQueue makes netd's end in memory that the program also maps.
func NewQueue(memory fetchcache.Memory, ring func()) (*Queue, error) {
	size, ok := ringmem.DataLen(memory.Len())
	if !ok {
		return nil, errors.New("the rings' memory has the wrong size")
	}
	q := &Queue{ring: ring, size: uint32(size)}
	q.tx, _ = memory.Slice(0, memory.Len()/2)
	q.rx, _ = memory.Slice(memory.Len()/2, memory.Len()/2)
	return q, nil
}

// The control words are at fixed, aligned offsets, so these cannot fail.

func load(c *fetchcache.Cache, half fetchcache.Memory, word int) uint32 {
	value, _ := c.LoadUint32(half, word)
	c.End()
	return value
}

// loadIndex rounds down, so that whatever the program wrote, a descriptor there is within the ring.
func loadIndex(c *fetchcache.Cache, half fetchcache.Memory, word int) uint32 {
	return load(c, half, word) &^ (ringmem.Align - 1)
}

func store(c *fetchcache.Cache, half fetchcache.Memory, word int, value uint32) {
	_ = c.StoreUint32(half, word, value)
}

// place returns where an index is in a half, and the room from there to its end.
func (q *Queue) place(index uint32) (offset int, room uint32) {
	index &= q.size - 1
	return ringmem.Data + int(index), q.size - index
}

// resume picks up where the last forwarder stopped. A program that has
// changed these indices garbles only its own traffic.
func (q *Queue) resume(c *fetchcache.Cache) {
	q.read, q.written = loadIndex(c, q.tx, ringmem.Tail), loadIndex(c, q.rx, ringmem.Head)
	q.released, q.published, q.freeUntil = q.read, q.written, q.written
	q.ring() // The last forwarder may have died after writing a frame and before ringing the doorbell.
}

// arm asks the program to ring the doorbell when it next sends. It reports false if the program has sent already.
func (q *Queue) arm(c *fetchcache.Cache) bool {
	store(c, q.tx, ringmem.Sleeping, 1)
	q.active = loadIndex(c, q.tx, ringmem.Head) != q.read
	return !q.active
}

func (q *Queue) release(c *fetchcache.Cache) {
	if q.released != q.read {
		store(c, q.tx, ringmem.Tail, q.read)
		q.released = q.read
	}
}

// put writes a frame to the program's ring, and reports false if that is full.
func (q *Queue) put(c *fetchcache.Cache, frame nic.Frame, now time.Duration) bool {
	lap := uint32(ringmem.ShortLap)
	if now < q.burstyUntil {
		lap = q.size
	}
	offset, room := q.place(q.written)
	need := ringmem.RecordLen(len(frame.Data))
	skipped := ringmem.Skipped(q.size-room, need, lap, q.size)
	if skipped+need > q.freeUntil-q.written {
		used := q.written - loadIndex(c, q.rx, ringmem.Tail)
		if used > q.size || skipped+need > q.size-used {
			return false
		}
		q.freeUntil = q.written + q.size - used
	}
	var descriptor [ringmem.DescriptorLen]byte
	if skipped > 0 {
		(&ringmem.Descriptor{Length: ringmem.Skip}).Put(&descriptor)
		_ = c.Write(q.rx, offset, descriptor[:])
		offset, q.skipEnd, q.skipLen = ringmem.Data, q.written+skipped, skipped
	}
	(&ringmem.Descriptor{Length: uint32(len(frame.Data)), Checksum: frame.Checksum}).Put(&descriptor)
	_ = c.Write(q.rx, offset, descriptor[:])
	_ = c.Write(q.rx, offset+ringmem.DescriptorLen, frame.Data)
	q.written += skipped + need
	return true
}

// publish shows the program the frames that were put, and reports whether it is now far behind.
func (q *Queue) publish(c *fetchcache.Cache, now time.Duration) (behind bool) {
	store(c, q.rx, ringmem.Head, q.written)
	q.published = q.written
	if load(c, q.rx, ringmem.Sleeping) != 0 {
		store(c, q.rx, ringmem.Sleeping, 0)
		q.ring()
	}
	unread := q.written - loadIndex(c, q.rx, ringmem.Tail)
	if unread > q.written-q.skipEnd {
		unread -= min(unread, q.skipLen)
	}
	if unread >= burstBytes {
		q.burstyUntil = now + burstMemory
	}
	return unread >= burstBytes
}
