package shm

import (
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/internal/system/cpu"
	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/libos/internal/netpoll"
	"github.com/duet/duet/libos/internal/shm/ring"
)

const (
	// The poller polls in vain for a time before it seals every ring that is waited on. Each of those then costs
	// calls to the kernel, and a peer that serves many connections in turn pauses for longer, so the time grows with their number.
	leastIdle, idlePerWatch, mostIdle = 100 * time.Microsecond, 60 * time.Microsecond, 2 * time.Millisecond
	// maxRoundCost is the most that one round adds to that time. A longer round has run other goroutines or processes.
	maxRoundCost = 2 * time.Microsecond
	// yieldAfter is the vain polling after which the poller offers its core to other processes, of which the peer may be one.
	yieldAfter = 2 * time.Microsecond

	// The kernel's sockets are polled at these intervals, while there is work and while there is none.
	busyKernelInterval = 400 * time.Microsecond
	idleKernelInterval = 20 * time.Microsecond

	// crowdedTime is how long nobody spins after the poller has had several watches. It must outlast the turns of the goroutines
	// that were woken, or each would spin for its own answer, and the two programs would never work at the same time.
	crowdedTime = 5 * time.Millisecond
	// prefetchBatch is how many watches' cache misses overlap.
	prefetchBatch = 16
)

// A poller watches the rings that readers and writers wait on. It has at most two watches for each mapping.
type poller struct {
	start sync.Once
	wake  chan struct{}

	crowdedUntil, kernelPolled atomic.Int64
	contention                 cpu.Contention

	mu      sync.Mutex
	watches []*watch
	added   bool // since the last round
	running bool

	// These belong to its goroutine.
	watcher *ring.Watcher
	probe   *netpoll.Probe
	due     []dueWatch
}

type dueWatch struct{ giveUp, ready func() }

var thePoller = poller{wake: make(chan struct{}, 1)}

// allowsSpinning reports whether a goroutine may keep its processor, although the poller may need it.
func (p *poller) allowsSpinning(now time.Duration) bool {
	return int64(now) >= p.crowdedUntil.Load() && now-time.Duration(p.kernelPolled.Load()) < busyKernelInterval
}

// add has ready called once. It reports false, and does not, if the watch has been interrupted.
func (p *poller) add(w *watch, mark ring.Mark, ready func()) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if w.interrupted {
		w.interrupted = false
		return false
	}
	w.mark, w.ready, w.index = mark, ready, len(p.watches)
	p.watches, p.added = append(p.watches, w), true
	if !p.running {
		p.running = true
		p.start.Do(func() { go p.run() })
		notify.Send(p.wake)
	}
	return true
}

func (p *poller) remove(w *watch) (ready func()) {
	last := len(p.watches) - 1
	p.watches[w.index], p.watches[last].index = p.watches[last], w.index
	p.watches[last] = nil
	p.watches = p.watches[:last]
	return w.end()
}

// interrupt ends the watch, or else the next. Afterwards the poller does not look at its mark.
func (p *poller) interrupt(w *watch) {
	ready := func() {}
	p.mu.Lock()
	if w.ready != nil {
		ready = p.remove(w)
	} else {
		w.interrupted = true
	}
	p.mu.Unlock()
	ready()
}

func (p *poller) run() {
	p.watcher = ring.NewWatcher()
	for range p.wake {
		p.pollUntilEmpty()
	}
}

func (p *poller) pollUntilEmpty() {
	var idle time.Duration
	for now, maxIdle := clock(), leastIdle; ; {
		giveUp := !p.pollKernel(now, idle) || idle > maxIdle || p.contention.Holds(now)
		worked, left := p.round(now, giveUp)
		if left == 0 {
			return
		}
		maxIdle = min(max(time.Duration(left)*idlePerWatch, leastIdle), mostIdle)
		if worked {
			idle = 0
		} else if idle >= yieldAfter {
			p.yield()
		}
		runtime.Gosched()
		began := now
		now = clock()
		if !worked {
			idle += min(now-began, maxRoundCost)
		}
	}
}

// round ends the watches whose marks have changed, and with giveUp all the others too.
func (p *poller) round(now time.Duration, giveUp bool) (worked bool, left int) {
	p.mu.Lock()
	if len(p.watches) > 1 && now+crowdedTime/2 > time.Duration(p.crowdedUntil.Load()) { // other cores read it, so it changes seldom
		p.crowdedUntil.Store(int64(now + crowdedTime))
	}
	kept := p.watches[:0]
	for batch := range slices.Chunk(p.watches, prefetchBatch) {
		for _, w := range batch {
			w.mark.Prefetch()
		}
		for _, w := range batch {
			switch {
			case p.watcher.Changed(&w.mark):
				p.due = append(p.due, dueWatch{ready: w.end()})
			case giveUp:
				p.due = append(p.due, dueWatch{w.giveUp, w.end()})
			default:
				w.index, kept = len(kept), append(kept, w)
			}
		}
	}
	clear(p.watches[len(kept):])
	p.watches = kept
	worked, left = p.added || len(p.due) > 0, len(p.watches)
	p.added, p.running = false, left > 0
	p.mu.Unlock()
	for _, due := range p.due {
		if due.giveUp != nil {
			due.giveUp()
		}
		due.ready()
	}
	clear(p.due)
	p.due = p.due[:0]
	return worked, left
}

// pollKernel keeps the program's other sockets, and the carriers, served. It reports false if it has no descriptor to do that with.
func (p *poller) pollKernel(now, idle time.Duration) bool {
	interval := busyKernelInterval
	if idle >= idleKernelInterval {
		interval = idleKernelInterval
	}
	if now-time.Duration(p.kernelPolled.Load()) < interval {
		return true
	}
	if p.probe == nil {
		probe, err := netpoll.NewProbe()
		if err != nil {
			return false
		}
		p.probe = probe
	}
	if !p.probe.Renew() {
		p.probe.Await()
	}
	p.kernelPolled.Store(int64(clock()))
	return true
}

func (p *poller) yield() {
	began := clock()
	cpu.Yield()
	p.contention.Yielded(began, clock())
}
