package engine

import (
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/duet/duet/libos/internal/nonblock"
)

// An Adopted is a connection that is not the engine's own, such as a kernel
// socket, with the methods that a task uses on a [Conn]. The task reads and
// writes that connection itself, and goroutines only wait for it to be ready.
type Adopted struct {
	loop         *Loop
	conn         net.Conn
	stream       nonblock.Stream
	notifier     nonblock.Notifier // nil unless the stream is one
	onReadable   func()
	postedWrites atomic.Int32
	writer       sync.WaitGroup // the goroutine in AwaitWrite
	done         chan struct{}  // closed when conn is

	lingering     sync.Mutex // is taken before the loop's lock
	appliedLinger int

	// The loop's lock guards the rest.
	events                      subscription
	awaitingRead, awaitingWrite bool
	hasUnsent                   bool // the task holds data that there was no room for
	inTryWrite                  bool // the task is in TryWrite, which may leave it with such data
	closeRequested, closed      bool
	linger                      int
}

// Adopt takes c over for one of the loops. On failure it closes it.
func (e *Engine) Adopt(c net.Conn) (*Adopted, error) {
	_ = c.SetDeadline(time.Time{}) // a task has no deadlines
	a := &Adopted{loop: e.pickLoop(), conn: c, stream: nonblock.Of(c), done: make(chan struct{}), linger: -1, appliedLinger: -1}
	a.notifier, _ = a.stream.(nonblock.Notifier)
	a.onReadable = func() { a.update(func() { a.awaitingRead = false }) }
	e.backgroundWriters.Add(1)
	if err := e.track((*shutdownCloser)(a)); err != nil {
		_ = a.Close()
		return nil, err
	}
	return a, nil
}

// Loop returns the loop that runs the connection's task.
func (a *Adopted) Loop() *Loop { return a.loop }

// update changes the state under the lock, and has the task run.
func (a *Adopted) update(change func()) {
	a.loop.mu.Lock()
	defer a.loop.mu.Unlock()
	change()
	a.events.fire(a.loop)
}

// Subscribe is that of a [Conn].
func (a *Adopted) Subscribe(task Task) (err error) {
	a.update(func() {
		if a.closed || a.closeRequested {
			err = net.ErrClosed
		} else {
			a.events = subscription{task: task}
		}
	})
	return err
}

// Reschedule has the subscribed task run again.
func (a *Adopted) Reschedule() { a.update(func() {}) }

// AddPostedWrites is that of a [Conn].
func (a *Adopted) AddPostedWrites(writes int32) { a.postedWrites.Add(writes) }

// TryRead is that of a [Conn].
func (a *Adopted) TryRead(p []byte) (int, error) {
	a.loop.mu.Lock()
	a.events.queued = false
	ended, waiting := a.closed || a.closeRequested, a.awaitingRead
	a.awaitingRead = true
	a.loop.mu.Unlock()
	switch {
	case ended:
		return 0, net.ErrClosed
	case waiting:
		return 0, nil
	}
	n, err := a.stream.TryRead(p)
	if err != nil || n == len(p) {
		a.onReadable()
		return n, bare(err)
	}
	if a.notifier == nil || !a.notifier.NotifyRead(a.onReadable) {
		go func() {
			a.stream.AwaitRead()
			a.onReadable()
		}()
	}
	return n, nil
}

// TryWrite is that of a [Conn]. The bytes that it counts have reached the adopted connection.
func (a *Adopted) TryWrite(p []byte) (int, error) {
	a.loop.mu.Lock()
	closed, waiting := a.closed, a.awaitingWrite
	a.inTryWrite = !closed && !waiting
	a.loop.mu.Unlock()
	switch {
	case closed:
		return 0, net.ErrClosed
	case waiting:
		return 0, nil
	}
	n, err := a.stream.TryWrite(p)
	changed, err := a.endWrite(n < len(p), err)
	if changed {
		_ = a.applyLinger() // the next call reports a closed connection
	}
	return n, err
}

// endWrite reports whether it has changed hasUnsent.
func (a *Adopted) endWrite(short bool, err error) (changed bool, _ error) {
	a.loop.mu.Lock()
	defer a.loop.mu.Unlock()
	a.inTryWrite = false
	if a.closed {
		return false, net.ErrClosed
	}
	if err != nil {
		return false, bare(err)
	}
	changed, a.hasUnsent = a.hasUnsent != short, short
	if short {
		a.awaitingWrite = true
		a.writer.Go(func() {
			a.stream.AwaitWrite()
			a.update(func() { a.awaitingWrite = false })
		})
	}
	return changed, nil
}

// Close is that of a [Conn] with a subscribed task, and so does not wait.
func (a *Adopted) Close() error {
	if !a.finish(nil) {
		return net.ErrClosed
	}
	return nil
}

// Finish is that of a [Conn].
func (a *Adopted) Finish(rest []byte) { a.finish(rest) }

// finish reports false if the connection was closed already. The task still hears of it, in case it is not the caller.
func (a *Adopted) finish(rest []byte) (wasOpen bool) {
	a.update(func() {
		wasOpen = !a.closed
		if a.linger == 0 {
			rest = nil
		}
		if wasOpen && len(rest) > 0 {
			a.hasUnsent = true
		}
		a.closed = true
	})
	if wasOpen {
		_ = a.applyLinger()
		go a.closeAfter(rest)
	}
	return wasOpen
}

func (a *Adopted) closeAfter(rest []byte) {
	if len(rest) > 0 && a.writeAll(rest) {
		a.update(func() { a.hasUnsent = false })
		_ = a.applyLinger()
	}
	_ = a.conn.Close()
	close(a.done)
	a.loop.engine.forget((*shutdownCloser)(a))
	a.loop.engine.backgroundWriters.Add(-1)
}

// writeAll gives up if the peer takes nothing for finishTimeout.
func (a *Adopted) writeAll(rest []byte) bool {
	_ = a.conn.SetWriteDeadline(time.Now().Add(finishTimeout))
	a.writer.Wait()
	for {
		n, err := a.stream.TryWrite(rest)
		if rest = rest[n:]; err != nil || len(rest) == 0 {
			return err == nil
		}
		if n > 0 {
			_ = a.conn.SetWriteDeadline(time.Now().Add(finishTimeout))
		}
		a.stream.AwaitWrite()
	}
}

// An eviction is how Shutdown closes an Adopted. It takes the steps that it takes for a [Conn] with a task.
type shutdownCloser Adopted

func (e *shutdownCloser) Close() error {
	a := (*Adopted)(e)
	// This runs as a task, so that it comes after the writes that are already posted.
	requestClose := TaskFunc(func() { a.update(func() { a.closeRequested = true }) })
	if a.loop.Post(requestClose) != nil {
		requestClose()
	}
	go a.enforceClose()
	return nil
}

func (a *Adopted) enforceClose() {
	grace, lastGrace := time.After(closeGrace), time.After(finishTimeout)
	for {
		select {
		case <-a.done:
			return
		case <-grace:
			a.release(false)
		case <-lastGrace:
			a.release(true)
		case <-a.loop.engine.running.Done():
			a.release(true)
			_ = a.conn.Close() // which also stops writeAll
			return
		}
	}
}

// release closes a connection that its task has not.
func (a *Adopted) release(evenIfUnsent bool) {
	var hasUnsent bool
	a.update(func() {
		hasUnsent = a.hasUnsent || a.inTryWrite || a.postedWrites.Load() > 0
		if evenIfUnsent && !a.closed {
			a.hasUnsent = hasUnsent
		}
	})
	if evenIfUnsent || !hasUnsent {
		_ = a.Close()
	}
}
