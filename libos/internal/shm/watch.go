package shm

import (
	"sync"
	"time"

	"github.com/duet/duet/internal/system/notify"
	"github.com/duet/duet/libos/internal/shm/ring"
)

const (
	// spinTime is how long a goroutine polls for itself before it leaves that to the poller.
	spinTime = 4 * time.Microsecond
	// maxSpinPause bounds the waits that go straight to the poller after spinning has failed.
	maxSpinPause = 255
	// crowdedSkips is how many do so, without reading the clock, after the poller has forbidden spinning.
	crowdedSkips = 3
)

// A watch is the wait of a stream's reader or writer for the peer to act.
type watch struct {
	// giveUp seals the ring. It is called without any lock.
	giveUp func()
	woken  chan struct{}
	wake   func()

	// The lock of the stream's direction guards these.
	watcher              *ring.Watcher
	spinPause, spinSkips int

	// The poller's lock guards these.
	mark        ring.Mark
	ready       func() // nil unless the poller has the watch
	index       int
	interrupted bool
}

func (w *watch) init(giveUp func()) {
	w.giveUp, w.woken, w.watcher = giveUp, make(chan struct{}, 1), ring.NewWatcher()
	w.wake = func() { notify.Send(w.woken) }
}

// end needs the poller's lock.
func (w *watch) end() (ready func()) {
	ready, w.ready = w.ready, nil
	return ready
}

// await returns once the mark has changed, the wait is interrupted, or the poller has given up.
// It releases held, which keeps the memory mapped until the poller has the watch.
func (w *watch) await(mark ring.Mark, held *sync.Mutex) {
	watching := !w.spin(&mark) && thePoller.add(w, mark, w.wake)
	held.Unlock()
	if watching {
		<-w.woken
	}
}

// spin spares the only waiting goroutine two trips through Go's scheduler, which may each wake a thread.
func (w *watch) spin(mark *ring.Mark) (changed bool) {
	if w.spinSkips > 0 {
		w.spinSkips--
		return false
	}
	began := clock()
	if !thePoller.allowsSpinning(began) {
		w.spinSkips = crowdedSkips
		return false
	}
	const looksPerClock = 16
	for looks := 1; !w.watcher.Changed(mark); looks++ {
		if looks%looksPerClock == 0 && clock()-began > spinTime {
			w.spinPause = min(2*w.spinPause+1, maxSpinPause)
			w.spinSkips = w.spinPause
			return false
		}
	}
	w.spinPause /= 2
	return true
}
