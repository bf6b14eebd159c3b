package lease

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// The pause between attempts to take the lease back doubles from the first to the last.
	firstPause, lastPause = 5 * time.Millisecond, time.Second
	// maxWait is how long Enter waits for a writer, which is as long as a device's default timeout.
	maxWait = 30 * time.Second
)

var errOpenElsewhere = fmt.Errorf("another program has the image open for writing: %w; end that program", syscall.ETIMEDOUT)

// A Lease is a lease on a file, which is given up and taken back as other
// programs open and close the file. A nil Lease is never held.
type Lease struct {
	file    syscall.RawConn
	prepare func(admit func())
	// kind is F_RDLCK for a file that is open only for reading, which other readers do not disturb, and otherwise F_WRLCK.
	kind       int
	signals    chan os.Signal
	stop, done chan struct{}
	preparing  sync.WaitGroup

	// calls is held shared from Enter to Leave, and exclusively to change the fields below.
	calls sync.RWMutex
	held  bool
	// term counts how often the lease has been taken.
	term uint64
	// writerGone is not nil while another program has the file open for writing, and is closed after that.
	writerGone chan struct{}
}

// Take starts to keep a lease on a file. It returns nil if the file cannot have
// one: it is not a regular file, or the process is neither its owner nor privileged.
//
// Before a writer is let in, the Lease calls prepare, which may still use the
// file. It must call admit once, and no use of the file begins after that.
func Take(file syscall.RawConn, prepare func(admit func())) *Lease {
	l := &Lease{file: file, prepare: prepare, signals: make(chan os.Signal, 1), stop: make(chan struct{}), done: make(chan struct{})}
	l.kind = unix.F_WRLCK
	if flags, err := l.fcntl(unix.F_GETFL, 0); err == nil && flags&unix.O_ACCMODE == unix.O_RDONLY {
		l.kind = unix.F_RDLCK
	}
	signal.Notify(l.signals, unix.SIGIO)
	if err := l.acquire(); err != nil {
		signal.Stop(l.signals)
		return nil
	}
	go l.watch()
	return l
}

// Enter comes before each use of the file, and Leave after it unless Enter fails.
// Two calls return the same term only if no other program can have written
// between them. Term zero promises nothing.
func (l *Lease) Enter() (term uint64, err error) {
	if l == nil {
		return 0, nil
	}
	for l.calls.RLock(); l.writerGone != nil; l.calls.RLock() {
		gone := l.writerGone
		l.calls.RUnlock()
		select {
		case <-gone:
		case <-time.After(maxWait):
			return 0, errOpenElsewhere
		}
	}
	// The kernel takes the lease away from a process that has been stopped for too long.
	if !l.held || l.state() != l.kind {
		return 0, nil
	}
	return l.term, nil
}

// Leave ends the use that Enter began.
func (l *Lease) Leave() {
	if l != nil {
		l.calls.RUnlock()
	}
}

// Close gives the lease up for good.
func (l *Lease) Close() {
	if l != nil {
		close(l.stop)
		<-l.done
		l.preparing.Wait()
	}
}

func (l *Lease) fcntl(command, arg int) (result int, err error) {
	closed := l.file.Control(func(fd uintptr) { result, err = unix.FcntlInt(fd, command, arg) })
	return result, cmp.Or(closed, err)
}

// state is the kind while the lease is undisturbed, F_RDLCK while a reader waits
// for it, and F_UNLCK while a writer waits or when it is lost.
func (l *Lease) state() int {
	state, err := l.fcntl(unix.F_GETLEASE, 0)
	if err != nil {
		return unix.F_UNLCK
	}
	return state
}

// watch answers the kernel's signal that someone wants the file. No signal says
// that the file is free again, so watch polls while it does not hold the lease.
func (l *Lease) watch() {
	defer close(l.done)
	defer signal.Stop(l.signals)
	defer func() { _, _ = l.fcntl(unix.F_SETLEASE, unix.F_UNLCK) }()
	for pause := firstPause; ; {
		signals, poll := l.signals, (<-chan time.Time)(nil)
		if !l.held {
			signals, poll = nil, time.After(pause)
		}
		select {
		case <-l.stop:
			return
		case <-signals:
			switch l.state() {
			case l.kind: // the signal was about another file
			case unix.F_RDLCK:
				l.yield()
			default:
				l.admitWriter()
			}
			pause = firstPause
		case <-poll:
			if l.acquire() != nil {
				return
			}
			pause = min(2*pause, lastPause)
		}
	}
}

// admitWriter returns as soon as the writer has been let in. The rest of prepare may
// need a lock whose holder waits in Enter, which ends only if watch takes the lease back.
func (l *Lease) admitWriter() {
	admitted := make(chan struct{})
	l.preparing.Go(func() {
		l.prepare(func() {
			l.yield()
			close(admitted)
		})
	})
	<-admitted
}

// acquire takes the lease unless another program has the file open. An error means that it never will.
func (l *Lease) acquire() error {
	// Without an owner, the kernel would signal the calling thread, which may have ended by then.
	_, _ = l.fcntl(unix.F_SETOWN, os.Getpid())
	_, err := l.fcntl(unix.F_SETLEASE, l.kind)
	if errors.Is(err, unix.EAGAIN) {
		return nil
	}
	l.calls.Lock()
	defer l.calls.Unlock()
	l.held = err == nil
	l.term++
	if l.writerGone != nil {
		close(l.writerGone)
		l.writerGone = nil
	}
	return err
}

// yield lets a waiting program in, once the calls in progress have ended.
func (l *Lease) yield() {
	l.calls.Lock()
	defer l.calls.Unlock()
	if l.state() == unix.F_UNLCK {
		l.writerGone = make(chan struct{})
	}
	l.held = false
	_, _ = l.fcntl(unix.F_SETLEASE, unix.F_UNLCK)
}
