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
	loop     *Loop
	conn     net.Conn
	stream   nonblock.Stream
	promised atomic.Int32
	writer   sync.WaitGroup // the goroutine in AwaitWrite
	done     chan struct{}  // closed when conn is

	// The loop's lock guards the rest.
	events                      subscription
	awaitingRead, awaitingWrite bool
	owed                        bool // the task holds data that there was no room for
	offering                    bool // the task is in Offer, and so may be about to
	evicted, closed             bool
	linger                      int
}

// Adopt takes c over for one of the loops. On failure it closes it.
func (e *Engine) Adopt(c net.Conn) (*Adopted, error) {
	_ = c.SetDeadline(time.Time{}) // tasks have none
	a := &Adopted{loop: e.pickLoop(), conn: c, stream: nonblock.Of(c), done: make(chan struct{}), linger: -1}
	e.relaying.Add(1)
	if err := e.track((*eviction)(a)); err != nil {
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
		if a.closed || a.evicted {
			err = net.ErrClosed
		} else {
			a.events = subscription{task: task}
		}
	})
	return err
}

// Poke has the subscribed task run again.
func (a *Adopted) Poke() { a.update(func() {}) }

// Promise is that of a [Conn].
func (a *Adopted) Promise(writes int32) { a.promised.Add(writes) }

// Poll is that of a [Conn].
func (a *Adopted) Poll(p []byte) (int, error) {
	a.loop.mu.Lock()
	a.events.queued = false
	ended, waiting := a.closed || a.evicted, a.awaitingRead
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
		a.update(func() { a.awaitingRead = false })
		return n, bare(err)
	}
	go func() {
		a.stream.AwaitRead()
		a.update(func() { a.awaitingRead = false })
	}()
	return n, nil
}

// Offer is that of a [Conn]. The bytes that it counts have reached the adopted connection.
func (a *Adopted) Offer(p []byte) (int, error) {
	a.loop.mu.Lock()
	closed, waiting := a.closed, a.awaitingWrite
	a.offering = !closed && !waiting
	a.loop.mu.Unlock()
	switch {
	case closed:
		return 0, net.ErrClosed
	case waiting:
		return 0, nil
	}
	n, err := a.stream.TryWrite(p)
	a.loop.mu.Lock()
	defer a.loop.mu.Unlock()
	a.offering = false
	if a.closed {
		return n, net.ErrClosed
	}
	if err != nil {
		return n, bare(err)
	}
	if a.setOwed(n < len(p)); a.owed {
		a.awaitingWrite = true
		a.writer.Go(func() {
			a.stream.AwaitWrite()
			a.update(func() { a.awaitingWrite = false })
		})
	}
	return n, nil
}

// setOwed sees to it that a stream with bytes missing is reset, even if the process is killed.
func (a *Adopted) setOwed(owed bool) {
	if a.owed != owed {
		a.owed = owed
		_ = a.applyLinger()
	}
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
			a.setOwed(true)
		}
		a.closed = true
	})
	if wasOpen {
		go a.closeAfter(rest)
	}
	return wasOpen
}

func (a *Adopted) closeAfter(rest []byte) {
	if len(rest) > 0 && a.writeAll(rest) {
		a.update(func() { a.setOwed(false) })
	}
	_ = a.conn.Close()
	close(a.done)
	a.loop.engine.forget((*eviction)(a))
	a.loop.engine.relaying.Add(-1)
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
type eviction Adopted

func (e *eviction) Close() error {
	a := (*Adopted)(e)
	// It is a task, to follow the writes already posted.
	evict := TaskFunc(func() { a.update(func() { a.evicted = true }) })
	if a.loop.Post(evict) != nil {
		evict()
	}
	go a.superviseEviction()
	return nil
}

func (a *Adopted) superviseEviction() {
	grace, lastGrace := time.After(evictionGrace), time.After(finishTimeout)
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
func (a *Adopted) release(owedToo bool) {
	var owed bool
	a.update(func() {
		owed = a.owed || a.offering || a.promised.Load() > 0
		if owedToo && !a.closed {
			a.setOwed(owed)
		}
	})
	if owedToo || !owed {
		_ = a.Close()
	}
}
