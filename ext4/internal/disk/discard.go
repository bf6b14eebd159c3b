package disk

import (
	"sync"
	"time"

	"github.com/duet/duet/ext4/internal/blockset"
	"github.com/duet/duet/ext4/internal/layout"
)

const (
	// discardDelay lets freed blocks gather into long runs, and spares those that are used again at once.
	discardDelay = 2 * time.Second
	// maxDiscardBytes keeps each discard short, because a write to the same blocks, or to the same image, waits for it.
	maxDiscardBytes = 32 << 20
)

type discarder interface{ Discard(off, n int64) error }

// A discardQueue holds the blocks that were freed and have not been written
// since. Nothing depends on what such a block holds, even if a file has it again,
// so the allocator need not know: a write takes its blocks out of the queue, and
// waits if they are being discarded at that moment.
type discardQueue struct {
	// device is nil if it cannot discard.
	device discarder
	// draining lets one goroutine at a time discard.
	draining sync.Mutex

	mu      sync.Mutex
	pending blockset.Set
	timer   *time.Timer // nil unless a drain is due
	// current is being discarded, and currentDone is closed after that.
	current     layout.Run
	currentDone chan struct{}
}

// Freed lets the device forget blocks soon, unless they are written first. The commit that freed them must be durable.
func (d *Disk) Freed(r layout.Run) {
	q := &d.discards
	if q.device == nil {
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.pending.Add(r)
	d.scheduleDiscards()
}

// scheduleDiscards needs the queue's lock.
func (d *Disk) scheduleDiscards() {
	if q := &d.discards; q.timer == nil && !q.pending.Empty() && d.Fault() == nil {
		q.timer = time.AfterFunc(discardDelay, func() { d.drainDiscards(false) })
	}
}

// FinishDiscards discards what is due now, and leaves nothing for later.
func (d *Disk) FinishDiscards() { d.drainDiscards(true) }

func (d *Disk) drainDiscards(last bool) {
	q := &d.discards
	q.draining.Lock()
	defer q.draining.Unlock()
	q.mu.Lock()
	regions := q.pending.Regions()
	q.mu.Unlock()
	for more := true; more && len(regions) > 0; {
		var done layout.Run
		done, more = d.discardFirst(regions[0])
		if done.Count == 0 {
			regions = regions[1:]
		} else {
			regions[0] = layout.Run{Start: done.End(), Count: regions[0].End() - done.End()}
		}
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.timer != nil {
		q.timer.Stop()
		q.timer = nil
	}
	if last {
		q.pending = blockset.Set{}
	}
	d.scheduleDiscards()
}

// discardFirst discards the first pending run in a region, if there is one, and reports whether to go on.
// A discard is only a hint, so the device's error is no fault of the volume.
func (d *Disk) discardFirst(region layout.Run) (r layout.Run, more bool) {
	q := &d.discards
	_ = d.call(func(term uint64) error {
		// The writes that will wait for this discard hold these locks, so it takes them before it picks a run.
		d.writing.RLock()
		defer d.writing.RUnlock()
		if err := d.Fault(); err != nil {
			return final{err}
		}
		if err := d.checkBeforeWrite(term); err != nil {
			return err
		}
		if r, more = d.pickDiscard(region); r.Count == 0 {
			return nil
		}
		more = q.device.Discard(int64(r.Start)*int64(d.blockSize), int64(r.Count)*int64(d.blockSize)) == nil
		q.mu.Lock()
		defer q.mu.Unlock()
		q.current = layout.Run{}
		close(q.currentDone)
		return nil
	})
	return r, more
}

// pickDiscard picks nothing while there is a snapshot, in which the blocks may still belong to a file.
func (d *Disk) pickDiscard(region layout.Run) (r layout.Run, more bool) {
	q := &d.discards
	q.mu.Lock()
	defer q.mu.Unlock()
	if d.Snapshots.Active() {
		return r, false
	}
	for r = range q.pending.Present(region) {
		r.Count = min(r.Count, uint64(maxDiscardBytes/d.blockSize))
		q.pending.Remove(r)
		q.current, q.currentDone = r, make(chan struct{})
		break
	}
	return r, true
}

// cancel returns when no discard can touch blocks that are about to be written.
func (q *discardQueue) cancel(r layout.Run) {
	if q.device == nil {
		return
	}
	q.mu.Lock()
	q.pending.Remove(r)
	current, done := q.current, q.currentDone
	q.mu.Unlock()
	if current.Start < r.End() && r.Start < current.End() {
		<-done
	}
}
