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
	// Reserve is how many bytes of zeros are kept written ahead of the log's end. It bounds Backlog.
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

// A Log makes records durable in the order in which they were appended. A position in it counts
// the bytes of records since Open.
type Log struct {
	Config
	folder Folder
	state  State

	end, durable atomic.Uint64
	free         atomic.Int64 // on the volume, when the log last grew
	refusal      atomic.Pointer[refusal]
	overdue      atomic.Bool

	mu        sync.Mutex
	pending   []byte // a frame
	waiters   []waiter
	groupSize int // how many waiters the committer would like before it starts

	work      chan struct{}
	stop      chan struct{}
	stopped   chan struct{}
	closeOnce sync.Once
	committer
}

// A waiter is woken when its position is durable. Each connection has one at most.
type waiter struct {
	position uint64
	wake     func()
}

// A refusal is the reason why writes are refused.
type refusal struct {
	cause          error
	commitFailed   bool // if false, only the reserve could not be refilled
	acceptsDeletes bool
}

// Open replays a folder into state, and continues its log.
func (c Config) Open(folder Folder, state State) (*Log, error) {
	l := &Log{
		Config: c, folder: folder, state: state, pending: newFrame(nil),
		work: make(chan struct{}, 1), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := l.recover(); err != nil {
		l.closeFiles()
		return nil, err
	}
	l.prepareNext(nil)
	go l.run()
	return l, nil
}

// Append copies records that must survive a crash together or not at all, and returns their end.
// To keep the backlog bounded, a writer must then Await a position within Backlog of that end.
func (l *Log) Append(records []byte) uint64 {
	l.mu.Lock()
	before := len(l.pending) - frameHeaderSize
	l.pending = append(l.pending, records...)
	end := l.end.Add(uint64(len(records)))
	l.mu.Unlock()
	if eager := int(l.Backlog() / 2); before == 0 || before < eager && before+len(records) >= eager {
		l.wakeCommitter()
	}
	return end
}

func (l *Log) wakeCommitter() {
	select {
	case l.work <- struct{}{}:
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

// Refusal returns why no write should start now, or nil. Writes that delete are accepted as long
// as their records fit.
func (l *Log) Refusal(deleting bool) error {
	if t := l.refusal.Load(); t != nil && (!deleting || !t.acceptsDeletes) {
		return t.cause
	}
	return nil
}

// maxPending bounds the records that wait in memory while the disk is away.
const maxPending = 512 << 20

var errFarBehind = errors.New("512 MiB of writes are waiting for the disk; try again when it has caught up")

// CheckRoom returns an error if records of this size would not fit. Small ones fit until they have
// filled the reserve.
func (l *Log) CheckRoom(size int) error {
	durable := l.Durable() // read first, or it could have passed End
	pending := l.End() - durable
	if pending > maxPending {
		return errFarBehind
	}
	if (int64(size) > l.Reserve/8 || pending > 2*l.Backlog()) && int64(size)+int64(pending) > l.free.Load() {
		return errNoRoom
	}
	return nil
}

// Await reports that a position is durable, or returns why it cannot become so at present.
// Otherwise it arranges for wake to be called once, on another goroutine, when one of the two is
// the case.
func (l *Log) Await(position uint64, wake func()) (durable bool, _ error) {
	if position <= l.durable.Load() {
		return true, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if position <= l.durable.Load() {
		return true, nil
	}
	if t := l.refusal.Load(); t != nil && t.commitFailed {
		return false, t.cause
	}
	l.waiters = append(l.waiters, waiter{position, wake})
	if len(l.waiters) == max(1, l.groupSize) {
		l.wakeCommitter()
	}
	return false, nil
}

// Flush waits until what has been appended is durable.
func (l *Log) Flush() error {
	woken := make(chan struct{}, 1)
	for position := l.End(); ; <-woken {
		if durable, err := l.Await(position, func() { woken <- struct{}{} }); durable || err != nil {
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

// forClients shortens an error to one line with no file name, so that it can go into a reply.
func forClients(err error) error {
	if path, ok := errors.AsType[*fs.PathError](err); ok {
		err = path.Err
	}
	if strings.ContainsAny(err.Error(), "\r\n") {
		return fmt.Errorf("%s", strings.Join(strings.Fields(err.Error()), " "))
	}
	return err
}
