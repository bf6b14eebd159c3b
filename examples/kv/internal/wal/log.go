package wal

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A State is what the records describe.
type State interface {
	// Replay applies records as Open reads them.
	Replay(records []byte) error
	// Snapshot writes records that, with all those appended since it began, rebuild the state.
	Snapshot(write func(records []byte) error) error
	// Used estimates the size of a snapshot.
	Used() int64
}

// A Config describes a Log.
type Config struct {
	// Always commits as soon as there is a record. Otherwise records wait up to a second.
	Always bool
	// Reserve is the room that is kept written ahead of the log. It bounds Backlog.
	Reserve int64
	// Garbage is how far the files may outgrow twice the state before they are compacted.
	Garbage int64
	// Retry is the pause after the disk has failed.
	Retry time.Duration
	// Overdue is how long a commit may take before [Log.IsOverdue] says so. It is unused with Always, or if it is 0.
	Overdue time.Duration
	// Approve, if set, is called when existing files have been replayed and nothing has
	// been written yet. An error fails Open. If crashed, the last process did not close the log.
	Approve func(crashed bool) error
}

// A Log makes records durable in the order in which they were appended. Places
// in it count the bytes of records since Open.
type Log struct {
	Config
	folder Folder
	state  State

	end, durable atomic.Uint64
	free         atomic.Int64 // on the volume, when the log last grew
	trouble      atomic.Pointer[trouble]
	overdue      atomic.Bool

	mu      sync.Mutex
	pending []byte // a frame
	waiters []waiter
	quorum  int // how many waiters the committer would like before it starts

	kick      chan struct{}
	stop      chan struct{}
	stopped   chan struct{}
	closeOnce sync.Once
	committer
}

// A waiter is one per connection at most.
type waiter struct {
	place uint64
	wake  func()
}

// A trouble is why writers are refused.
type trouble struct {
	cause       error
	stalled     bool // a commit has failed, and not just the making of room
	roomToClean bool
}

// Open replays a folder into state, and continues its log.
func (c Config) Open(folder Folder, state State) (*Log, error) {
	l := &Log{
		Config: c, folder: folder, state: state, pending: newFrame(nil),
		kick: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := l.recover(); err != nil {
		l.closeFiles()
		return nil, err
	}
	l.assess(nil)
	go l.run()
	return l, nil
}

// Append copies records that stand or fall together, and returns their end. To
// keep the backlog bounded, a writer must then Await a place within Backlog of that.
func (l *Log) Append(records []byte) uint64 {
	l.mu.Lock()
	before := len(l.pending) - frameHeaderSize
	l.pending = append(l.pending, records...)
	end := l.end.Add(uint64(len(records)))
	l.mu.Unlock()
	if eager := int(l.Backlog() / 2); before == 0 || before < eager && before+len(records) >= eager {
		l.nudge()
	}
	return end
}

func (l *Log) nudge() {
	select {
	case l.kick <- struct{}{}:
	default:
	}
}

// End returns the end of what has been appended.
func (l *Log) End() uint64 { return l.end.Load() }

// Durable returns the end of what would survive a power cut.
func (l *Log) Durable() uint64 { return l.durable.Load() }

// Backlog is how many bytes may be acknowledged ahead of the disk, with room for them assured.
// Writers may add as much again before they hear that the reserve could not be refilled.
func (l *Log) Backlog() uint64 { return uint64(l.Reserve * 3 / 8) }

// IsOverdue reports whether the disk is so late that no write may be acknowledged before it is durable.
func (l *Log) IsOverdue() bool { return l.overdue.Load() }

// Refusal says why no write should start now. Those that delete are taken for as long as they fit.
func (l *Log) Refusal(deleting bool) error {
	if t := l.trouble.Load(); t != nil && (!deleting || !t.roomToClean) {
		return t.cause
	}
	return nil
}

// maxPending bounds the records that wait in memory while the disk is away.
const maxPending = 512 << 20

var errFarBehind = errors.New("512 MiB of writes are waiting for the disk; try again when it has caught up")

// Takes says why records of this size would not fit. Small ones always do, until they fill the reserve.
func (l *Log) Takes(size int) error {
	durable := l.Durable() // first, or it could have passed End
	pending := l.End() - durable
	if pending > maxPending {
		return errFarBehind
	}
	if (int64(size) > l.Reserve/8 || pending > 2*l.Backlog()) && int64(size)+int64(pending) > l.free.Load() {
		return errNoRoom
	}
	return nil
}

// Await reports that place is durable, or why it cannot be made so at present.
// Failing both, it has wake called once, on another goroutine, when that changes.
func (l *Log) Await(place uint64, wake func()) (durable bool, _ error) {
	if place <= l.durable.Load() {
		return true, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if place <= l.durable.Load() {
		return true, nil
	}
	if t := l.trouble.Load(); t != nil && t.stalled {
		return false, t.cause
	}
	l.waiters = append(l.waiters, waiter{place, wake})
	if len(l.waiters) == max(1, l.quorum) {
		l.nudge()
	}
	return false, nil
}

// Flush waits until what has been appended is durable.
func (l *Log) Flush() error {
	woken := make(chan struct{}, 1)
	for place := l.End(); ; <-woken {
		if durable, err := l.Await(place, func() { woken <- struct{}{} }); durable || err != nil {
			return err
		}
	}
}

// Close commits what is left. Nothing may be appended meanwhile.
func (l *Log) Close() error {
	l.closeOnce.Do(func() { close(l.stop) })
	<-l.stopped
	return l.closeErr
}

// briefly makes a cause fit to show a client: one line, with no file name.
func briefly(err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	if strings.ContainsAny(err.Error(), "\r\n") {
		return fmt.Errorf("%s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return err
}
