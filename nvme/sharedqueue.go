package nvme

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/fetchcache"
	"github.com/duet/duet/nvme/internal/block"
)

const (
	maxSlots = 256
	// spinLimit is how long a caller polls in vain before it sleeps, if the device
	// has lately been that quick. It covers a read from flash, of up to maxSpinBytes.
	spinLimit, maxSpinBytes = 150 * time.Microsecond, 64 << 10
)

// A sharedQueue is the one queue that all of a device's blocking calls use. It
// has no goroutine. One of the waiting callers polls for all of them, and passes
// that job on when its own command ends, so a lone caller is woken by the device itself.
//
// The lock order is acquiring, then mu. The polling caller releases mu while it sleeps, and the sending caller while it submits.
type sharedQueue struct {
	info        Info
	newSplitter func() (*splitter, error)
	// stalls counts the commands that ended because the device stopped answering.
	stalls atomic.Uint64

	// acquiring queues the callers that wait for a slot, so that a release wakes only the first.
	acquiring sync.Mutex

	mu         sync.Mutex
	splitter   *splitter // nil from handOver until it is needed after reclaim
	handedOver bool      // a Queue has the device's last queue
	staging    *pool
	slots      []slot // by tag
	unused     []*slot
	room       sync.Cond
	wanted     bool // the holder of acquiring waits for a slot or a buffer

	sending bool      // a caller uses the splitter without mu
	unsent  []Command // what that caller will send next
	sent    sync.Cond

	polling  bool
	sleepers []*slot
	done     []Completion
	maySpin  bool
	quick    bool // the last wait was within spinLimit
}

// A slot holds one open command, and a staging buffer for it.
type slot struct {
	tag   uint64
	data  []byte
	cache *fetchcache.Cache

	ended bool
	err   error
	wake  sync.Cond
}

func newSharedQueue(info Info, staging []byte, newSplitter func() (*splitter, error)) (*sharedQueue, error) {
	s, err := newSplitter()
	if err != nil {
		return nil, err
	}
	slots := min(info.Depth, maxSlots)
	q := &sharedQueue{
		info: info, newSplitter: newSplitter, splitter: s,
		staging: newPool(staging), slots: make([]slot, slots), done: make([]Completion, slots),
		// Spinning must not keep the CPU from the goroutines that carry the answer.
		maySpin: runtime.GOMAXPROCS(0) > 1 && info.Transport != "tcp",
	}
	q.room.L, q.sent.L = &q.mu, &q.mu
	for i := range q.slots {
		s := &q.slots[i]
		s.tag, s.wake.L, s.cache = uint64(i), &q.mu, fetchcache.New(fetchcache.Options{})
		q.unused = append(q.unused, s)
	}
	return q, nil
}

// acquire waits for a slot with a buffer of size bytes. The caller must hold no
// other slot. The argument since is the value of stalls when the call began. If
// that has changed, acquire fails, so that the callers queued behind a dead
// device do not each wait for a timeout of their own.
func (q *sharedQueue) acquire(size int, since uint64) (*slot, error) {
	q.acquiring.Lock()
	defer q.acquiring.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	for {
		if q.stalls.Load() != since {
			return nil, block.StatusTimeout
		}
		if err := q.ensureSplitter(); err != nil {
			return nil, err
		}
		if s := q.take(size); s != nil {
			return s, nil
		}
		q.awaitRoom()
	}
}

// tryAcquire is for a caller that holds a slot already. It may return nil.
func (q *sharedQueue) tryAcquire(size int) *slot {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.wanted {
		return nil
	}
	return q.take(size)
}

func (q *sharedQueue) awaitRoom() {
	q.wanted = true
	q.room.Wait()
	q.wanted = false
}

func (q *sharedQueue) take(size int) *slot {
	if len(q.unused) == 0 {
		return nil
	}
	s := q.unused[len(q.unused)-1]
	if size > 0 {
		s.data = q.staging.take(size)
		if s.data == nil {
			return nil
		}
	}
	q.unused = q.unused[:len(q.unused)-1]
	return s
}

func (q *sharedQueue) release(s *slot) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.staging.give(s.data)
	s.data = nil
	q.unused = append(q.unused, s)
	q.room.Signal()
}

// start submits c, with the buffer of s as its data. A submission rings the device's doorbell, which can take
// longer than all the rest of a read. So the commands that come meanwhile are left to the same caller, and share the next.
func (q *sharedQueue) start(s *slot, c Command) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c.Tag, c.Data = s.tag, s.data
	s.ended = false
	q.unsent = append(q.unsent, c)
	if q.sending {
		return
	}
	q.sending = true
	for len(q.unsent) > 0 {
		for i := range q.unsent {
			q.splitter.add(&q.unsent[i])
		}
		q.unsent = q.unsent[:0]
		q.mu.Unlock()
		q.splitter.send()
		q.mu.Lock()
	}
	q.sending = false
	q.sent.Signal()
}

// await returns the outcome of the command of s.
func (q *sharedQueue) await(s *slot) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	for !s.ended && q.polling {
		q.sleepers = append(q.sleepers, s)
		s.wake.Wait()
		i := slices.Index(q.sleepers, s)
		q.sleepers = slices.Delete(q.sleepers, i, i+1)
	}
	if !s.ended {
		q.polling = true
		q.pollUntil(s)
		q.polling = false
	}
	if !q.polling && len(q.sleepers) > 0 {
		// The newest is likely to end last, so the job changes hands least often.
		q.sleepers[len(q.sleepers)-1].wake.Signal()
	}
	return s.err
}

func (q *sharedQueue) pollUntil(s *slot) {
	for lastEnd := time.Now(); ; {
		spin := q.maySpin && q.quick && len(s.data) <= maxSpinBytes && time.Since(lastEnd) < spinLimit
		for q.sending && !spin {
			q.sent.Wait()
		}
		if !q.sending && q.reap() > 0 {
			now := time.Now()
			q.quick, lastEnd = now.Sub(lastEnd) < spinLimit, now
		}
		if s.ended {
			return
		}
		alone := len(q.unused) == len(q.slots)-1
		sleep := !spin && q.splitter.arm()
		q.mu.Unlock()
		if sleep {
			_ = q.splitter.transport.Wait() // the queue is open while a slot is held
		} else if !alone {
			runtime.Gosched() // to the callers whose commands have ended
		}
		q.mu.Lock()
	}
}

func (q *sharedQueue) reap() (ended int) {
	ended = q.splitter.poll(q.done)
	for _, c := range q.done[:ended] {
		s := &q.slots[c.Tag]
		s.ended, s.err = true, c.Err
		s.wake.Signal()
		if c.Err != nil && stalled(c.Err) {
			q.stalls.Add(1)
		}
	}
	return ended
}

func (q *sharedQueue) ensureSplitter() (err error) {
	if q.handedOver {
		return errNoQueue(q.info)
	}
	if q.splitter == nil {
		q.splitter, err = q.newSplitter()
		if err != nil {
			q.stalls.Add(1)
		}
	}
	return err
}

// handOver gives the transport's queue to NewQueue, once the commands in it have ended.
func (q *sharedQueue) handOver() (*splitter, error) {
	q.acquiring.Lock()
	defer q.acquiring.Unlock()
	q.mu.Lock()
	defer q.mu.Unlock()
	for len(q.unused) < len(q.slots) {
		q.awaitRoom()
	}
	if err := q.ensureSplitter(); err != nil {
		return nil, err
	}
	s := q.splitter
	q.splitter, q.handedOver = nil, true
	return s, nil
}

// reclaim lets the next call open a queue again, because a Queue has been closed.
func (q *sharedQueue) reclaim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.handedOver = false
}

// close must be called after the last blocking call has returned.
func (q *sharedQueue) close() error {
	if q.splitter == nil {
		return nil
	}
	return q.splitter.transport.Close()
}

// refusedDiscard reports that the device has turned out to lack the command, for which the splitter would send a Flush.
func (q *sharedQueue) refusedDiscard() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.splitter != nil && !q.splitter.info.Discard
}
