package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"slices"
	"syscall"
	"time"
)

const (
	// lazyCommit is how long records wait without Always. It leaves the commit itself part of the promised second.
	lazyCommit = 900 * time.Millisecond
	// maxGather bounds how long a commit waits for more clients to join it.
	maxGather = 2 * time.Millisecond
	// keptFrame is the largest buffer that is kept for the next commit.
	keptFrame = 8 << 20
)

// A committer is the part of a Log that only its goroutine touches.
type committer struct {
	file     *writer
	next     *writer // a log whose name may or may not be durable yet
	rotating bool    // file must get no more records
	frame    []byte  // on its way to the disk, if it has records
	frameEnd uint64
	took     time.Duration // the last commit
	woken    []waiter
	timer    *time.Timer
	closeErr error
	compactor
}

func (l *Log) run() {
	defer close(l.stopped)
	l.timer = time.NewTimer(0)
	for l.waitForWork() {
		l.commitWatched()
	}
	err := l.commit()
	l.setRefusal(&refusal{cause: fs.ErrClosed, commitFailed: true})
	if l.compacted != nil {
		l.finishCompaction(<-l.compacted)
	}
	if err != nil {
		l.closeErr = fmt.Errorf("the last %d bytes of writes did not reach the disk: %w", l.End()-l.Durable(), err)
	} else if err := l.file.seal(); !errors.Is(err, syscall.ENOSPC) { // the records are safe without it
		l.closeErr = err
	}
	l.closeFiles()
}

// commitWatched is one round of the committer. A disk that has gone away fails
// a call only after its timeout, so a timer marks the log as overdue meanwhile.
func (l *Log) commitWatched() {
	if l.Always || l.Overdue == 0 {
		l.prepareNext(l.commit())
		return
	}
	marked := make(chan struct{})
	watchdog := time.AfterFunc(l.Overdue, func() {
		defer close(marked)
		if !l.overdue.Swap(true) {
			slog.Warn("a commit is overdue, so writes are acknowledged only once the disk has them", "after", l.Overdue)
		}
	})
	err := l.commit()
	l.prepareNext(err)
	if !watchdog.Stop() {
		<-marked
	} else if err == nil && l.overdue.Swap(false) {
		slog.Info("commits are on time again")
	}
}

func (l *Log) closeFiles() {
	for _, w := range []*writer{l.file, l.next} {
		if w != nil {
			_ = w.Close() // all that matters has been synced
		}
	}
}

// waitForWork returns when a commit is due, or false when the Log is closing.
func (l *Log) waitForWork() bool {
	var deadline <-chan time.Time
	var limit time.Duration
	for {
		wait, ok := l.commitDelay()
		if ok && wait == 0 {
			return !l.closing()
		}
		if ok && (deadline == nil || wait < limit) {
			l.timer.Reset(wait)
			deadline, limit = l.timer.C, wait
		}
		select {
		case <-l.work:
		case <-deadline:
			return true
		case result := <-l.compacted:
			l.finishCompaction(result)
			return true
		case <-l.stop:
			return false
		}
	}
}

func (l *Log) closing() bool {
	select {
	case <-l.stop:
		return true
	default:
		return false
	}
}

// commitDelay returns how long the committer may wait before its next commit. If ok is false,
// there is nothing to do.
func (l *Log) commitDelay() (_ time.Duration, ok bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t, pending := l.refusal.Load(), uint64(len(l.pending)-frameHeaderSize)
	switch {
	case t != nil && (t.commitFailed || pending == 0):
		return l.Retry, true
	case l.rotating || l.IsOverdue() || pending >= l.Backlog()/2 || len(l.waiters) >= max(1, l.groupSize):
		return 0, true
	case pending == 0:
		return 0, false
	case l.Always:
		// The clients that the last commit released are about to write again. Starting without them would
		// split the clients into two groups that commit alternately.
		return max(1, min(l.took, maxGather)), true
	}
	return lazyCommit, true
}

// commit writes all that is pending, after whatever failed last time.
func (l *Log) commit() error {
	if l.rotating {
		if err := l.rotate(); err != nil {
			return err
		}
	}
	l.mu.Lock()
	if len(l.frame) > frameHeaderSize {
		l.frame = append(l.frame, l.pending[frameHeaderSize:]...)
	} else {
		l.frame, l.pending = l.pending, l.frame
	}
	l.pending, l.frameEnd = newFrame(l.pending), l.End()
	l.mu.Unlock()
	if len(l.frame) == frameHeaderSize {
		return nil
	}
	began := time.Now()
	l.frame = slices.Grow(l.frame, blockSize) // for the padding
	if err := l.file.commit(l.frame); err != nil {
		return err
	}
	l.took = time.Since(began)
	l.frame = l.frame[:0]
	if cap(l.frame) > keptFrame {
		l.frame = nil
	}
	l.release()
	return nil
}

// release marks the frame as durable, and wakes the waiters that needed no more than that.
func (l *Log) release() {
	l.mu.Lock()
	l.durable.Store(l.frameEnd)
	if l.Always {
		l.groupSize = len(l.waiters)
	}
	l.waiters = slices.DeleteFunc(l.waiters, func(w waiter) bool {
		if w.position <= l.frameEnd {
			l.woken = append(l.woken, w)
		}
		return w.position <= l.frameEnd
	})
	l.mu.Unlock()
	for _, w := range l.woken {
		w.wake()
	}
	clear(l.woken)
	l.woken = l.woken[:0]
}

// prepareNext makes room for the next commits, and decides whether writers are refused.
func (l *Log) prepareNext(commitErr error) {
	if commitErr != nil {
		l.setRefusal(&refusal{cause: forClients(commitErr), commitFailed: true})
		return
	}
	if err := l.makeRoom(); err == nil {
		l.setRefusal(nil)
	} else {
		l.setRefusal(&refusal{cause: forClients(err), acceptsDeletes: l.file.reserved() > l.Reserve/8})
	}
	l.considerCompaction()
}

// errNoRoom is returned before the volume is quite full, because the log can shrink only if a snapshot still fits.
var errNoRoom = fmt.Errorf("%w; delete keys, or enlarge the volume", syscall.ENOSPC)

func (l *Log) makeRoom() (err error) {
	t, compacting := l.refusal.Load(), l.compacted != nil || l.compactionDue()
	switch {
	case t == nil && l.file.reserved() >= l.Reserve && l.free.Load() > 0:
		return nil
	case t != nil && !t.commitFailed && compacting:
		return t.cause // the snapshot needs what room there is
	case l.file.reserved() < l.Reserve:
		err = l.file.reserve(l.Reserve + l.Reserve/4)
	}
	l.free.Store(l.folder.Free())
	switch {
	case errors.Is(err, syscall.ENOSPC), !compacting && l.free.Load() < l.state.Used()+l.Reserve:
		return errNoRoom
	default:
		return err
	}
}

func (l *Log) setRefusal(now *refusal) {
	before := l.refusal.Load()
	if before == nil && now == nil {
		return
	}
	l.mu.Lock()
	l.refusal.Store(now)
	var failed []waiter
	if now != nil && now.commitFailed {
		failed, l.waiters = l.waiters, nil
	}
	l.mu.Unlock()
	for _, w := range failed {
		w.wake()
	}
	switch {
	case now == nil:
		slog.Info("the disk takes writes again")
	case before == nil && !l.closing():
		slog.Error("refusing writes until the disk takes them", "cause", now.cause)
	}
}
