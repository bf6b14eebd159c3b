package wal

import (
	"errors"
	"io/fs"
	"log/slog"
	"time"
)

// A compactor is the committer's state for compaction. Compaction starts a new log, writes a
// snapshot in the background, and then removes the older files.
type compactor struct {
	older       int64 // bytes in the files before the current log
	snapshotDue bool  // the current log has none yet
	compacted   chan compaction
	notBefore   time.Time
	failures    int
}

type compaction struct {
	size int64
	err  error
}

// maxBackoff bounds the pause after failed compactions, in doublings of Retry.
const maxBackoff = 6

// compactionDue reports whether to start a snapshot. After a failure it is due again later, for the same log.
func (l *Log) compactionDue() bool { return l.snapshotDue && time.Now().After(l.notBefore) }

func (l *Log) considerCompaction() {
	if l.compacted != nil || l.rotating || l.closing() {
		return
	}
	if l.compactionDue() {
		l.lendReserve()
		l.compacted = make(chan compaction, 1)
		go func(done chan<- compaction, id fileID) {
			size, err := l.writeSnapshot(id)
			done <- compaction{size, err}
		}(l.compacted, fileID{snapshotFile, l.file.id.generation})
		return
	}
	l.rotating = !l.snapshotDue && l.worthCompacting()
}

// lendReserve gives half of the log's reserved space back to a full volume, if a snapshot would then fit.
func (l *Log) lendReserve() {
	half := l.file.reserved() / 2 &^ (blockSize - 1)
	if l.refusal.Load() != nil && l.End() == l.Durable() && l.state.Used() < l.folder.Free()+half {
		l.file.zeroed -= half
		_ = errors.Join(l.file.Truncate(l.file.zeroed), l.folder.Sync()) // if this fails, so does the snapshot
	}
}

// worthCompacting reports whether the files hold enough garbage. The fuller the volume, the less is enough.
func (l *Log) worthCompacting() bool {
	size, used, little := l.older+l.file.end, l.state.Used(), l.Reserve/8
	switch {
	case l.refusal.Load() != nil:
		return size > 2*used+little || l.file.end > little || l.file.reserved() > 2*l.Reserve
	case l.free.Load() < 2*used+4*l.Reserve:
		return size > 2*used+l.Reserve || l.file.end > used/4+l.Reserve
	}
	return size > 2*used+l.Garbage
}

// rotate starts the next log. It may be tried again.
func (l *Log) rotate() error {
	if err := l.file.seal(); err != nil {
		return err
	}
	if err := l.file.Truncate(l.file.end); err != nil {
		return err
	}
	l.file.zeroed = l.file.end
	if err := l.file.Sync(); err != nil {
		return err
	}
	old := l.file
	if err := l.startLog(old.id.generation + 1); err != nil {
		return err
	}
	_ = old.Close() // it is synced
	l.older += old.end
	l.rotating, l.snapshotDue = false, true
	return nil
}

func (l *Log) startLog(generation uint64) (err error) {
	if l.next == nil {
		l.next, err = create(l.folder, fileID{logFile, generation})
		if err != nil {
			return err
		}
	}
	if err = l.next.publish(l.folder); err == nil {
		l.file, l.next = l.next, nil
	}
	return err
}

// writeSnapshot runs beside the committer.
func (l *Log) writeSnapshot(id fileID) (size int64, _ error) {
	w, err := create(l.folder, id)
	if err != nil {
		return 0, err
	}
	var frame []byte
	err = l.state.Snapshot(func(records []byte) error {
		if l.closing() {
			return fs.ErrClosed
		}
		frame = append(newFrame(frame), records...)
		return w.commit(frame) // each piece is synced, or a commit of the log could wait behind gigabytes
	})
	if err == nil {
		err = w.seal()
	}
	if err == nil {
		err = l.Flush() // the snapshot may hold half of a command that is not durable yet
	}
	if err == nil {
		err = w.publish(l.folder)
	}
	if err != nil {
		w.abandon(l.folder)
		return 0, err
	}
	return w.end, errors.Join(w.Close(), l.removeObsolete())
}

func (l *Log) finishCompaction(result compaction) {
	l.compacted = nil
	l.free.Store(l.folder.Free())
	if result.err == nil {
		l.older, l.snapshotDue, l.failures = result.size, false, 0
		return
	}
	l.notBefore = time.Now().Add(l.Retry << min(l.failures, maxBackoff))
	l.failures++
	if !l.closing() {
		slog.Error("could not compact the log; free space on the volume, or delete keys", "cause", result.err)
	}
}
