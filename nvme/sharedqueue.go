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
	maxSteps = 256
	// spinLimit is how long a lone caller polls before it sleeps, if the device
	// has lately been that quick. It covers a read from flash.
	spinLimit = 150 * time.Microsecond
)

// A lane is the one queue that all calls of the easy form share. It has no
// goroutine: one of the waiting callers polls for all, and passes that job on
// when its own command ends. So a lone caller is woken by the device itself.
type lane struct {
	info        Info
	newSplitter func() (*splitter, error)
	// stalls counts the commands that ended because the device stopped answering.
	stalls atomic.Uint64

	// turn lines up the callers that want room, so that a release wakes only the first.
	turn sync.Mutex

	mu       sync.Mutex
	splitter *splitter // nil from lend until it is needed after restore
	lent     bool
	staging  *pool
	steps    []step // by tag
	unused   []*step
	room     sync.Cond
	wanted   bool // the holder of turn waits for room

	polling  bool
	sleepers []*step
	done     []Completion
	maySpin  bool
	quick    bool // the last wait was within spinLimit
}

// A step is the right to one open command, and a buffer for it.
type step struct {
	tag   uint64
	data  []byte
	cache *fetchcache.Cache

	ended bool
	err   error
	wake  sync.Cond
}

func newLane(info Info, staging []byte, newSplitter func() (*splitter, error)) (*lane, error) {
	s, err := newSplitter()
	if err != nil {
		return nil, err
	}
	steps := min(info.Depth, maxSteps)
	l := &lane{
		info: info, newSplitter: newSplitter, splitter: s,
		staging: newPool(staging), steps: make([]step, steps), done: make([]Completion, steps),
		// Spinning must not keep the CPU from the goroutines that carry the answer.
		maySpin: runtime.GOMAXPROCS(0) > 1 && info.Transport != "tcp",
	}
	l.room.L = &l.mu
	for i := range l.steps {
		s := &l.steps[i]
		s.tag, s.wake.L, s.cache = uint64(i), &l.mu, fetchcache.New(fetchcache.Options{})
		l.unused = append(l.unused, s)
	}
	return l, nil
}

// acquire waits for a step with a buffer of size bytes. The caller must hold no
// other. It fails if stalls has passed since, the count at the start of the
// call: those queued behind a dead device must not each wait a timeout more.
func (l *lane) acquire(size int, since uint64) (*step, error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		if l.stalls.Load() != since {
			return nil, block.StatusTimeout
		}
		if err := l.ensureSplitter(); err != nil {
			return nil, err
		}
		if s := l.take(size); s != nil {
			return s, nil
		}
		l.awaitRoom()
	}
}

// tryAcquire is for a caller that holds a step already. It may return nil.
func (l *lane) tryAcquire(size int) *step {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted {
		return nil
	}
	return l.take(size)
}

func (l *lane) awaitRoom() {
	l.wanted = true
	l.room.Wait()
	l.wanted = false
}

func (l *lane) take(size int) *step {
	if len(l.unused) == 0 {
		return nil
	}
	s := l.unused[len(l.unused)-1]
	if size > 0 {
		s.data = l.staging.take(size)
		if s.data == nil {
			return nil
		}
	}
	l.unused = l.unused[:len(l.unused)-1]
	return s
}

func (l *lane) release(s *step) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.staging.give(s.data)
	s.data = nil
	l.unused = append(l.unused, s)
	l.room.Signal()
}

// start submits c, with the buffer of s as its data.
func (l *lane) start(s *step, c Command) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c.Tag, c.Data = s.tag, s.data
	s.ended = false
	l.splitter.add(&c)
	l.splitter.send()
}

// await returns the outcome of the command of s.
func (l *lane) await(s *step) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for !s.ended && l.polling {
		l.sleepers = append(l.sleepers, s)
		s.wake.Wait()
		i := slices.Index(l.sleepers, s)
		l.sleepers = slices.Delete(l.sleepers, i, i+1)
	}
	if !s.ended {
		l.polling = true
		l.pollUntil(s)
		l.polling = false
	}
	if !l.polling && len(l.sleepers) > 0 {
		// The newest is likely to end last, so the job changes hands least often.
		l.sleepers[len(l.sleepers)-1].wake.Signal()
	}
	return s.err
}

func (l *lane) pollUntil(s *step) {
	began := time.Now()
	for l.reap(); !s.ended; l.reap() {
		alone := len(l.unused) == len(l.steps)-1
		spin := l.maySpin && l.quick && alone && time.Since(began) < spinLimit
		sleep := !spin && l.splitter.arm()
		l.mu.Unlock()
		if sleep {
			_ = l.splitter.transport.Wait() // the queue is open while a step is held
		}
		l.mu.Lock()
	}
	l.quick = time.Since(began) < spinLimit
}

func (l *lane) reap() {
	for _, c := range l.done[:l.splitter.poll(l.done)] {
		s := &l.steps[c.Tag]
		s.ended, s.err = true, c.Err
		s.wake.Signal()
		if c.Err != nil && stalled(c.Err) {
			l.stalls.Add(1)
		}
	}
}

func (l *lane) ensureSplitter() (err error) {
	if l.lent {
		return errNoQueue(l.info)
	}
	if l.splitter == nil {
		l.splitter, err = l.newSplitter()
		if err != nil {
			l.stalls.Add(1)
		}
	}
	return err
}

// lend gives the lane's queue away, once the commands in it have ended.
func (l *lane) lend() (*splitter, error) {
	l.turn.Lock()
	defer l.turn.Unlock()
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(l.unused) < len(l.steps) {
		l.awaitRoom()
	}
	if err := l.ensureSplitter(); err != nil {
		return nil, err
	}
	s := l.splitter
	l.splitter, l.lent = nil, true
	return s, nil
}

// restore says that the device has a queue to spare.
func (l *lane) restore() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lent = false
}

// close follows the last call.
func (l *lane) close() error {
	if l.splitter == nil {
		return nil
	}
	return l.splitter.transport.Close()
}
