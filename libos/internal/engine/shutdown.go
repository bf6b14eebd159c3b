package engine

import (
	"context"
	"maps"
	"slices"
	"time"
)

const (
	drainPoll = 2 * time.Millisecond
	// closeGrace is how long tasks have to close their connections. It runs
	// out only if one blocks, as when it is the caller of Shutdown. A connection
	// whose task holds data for it is then given finishTimeout, and is reset after that.
	closeGrace = 2 * time.Second
)

// Shutdown closes every socket, waits until peers have acknowledged what was
// written or ctx ends, resets what is left, and closes the link. Inherited streams go on in the finisher, if there is one.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.closeSockets()
	err := e.drain(ctx)
	leaving := e.leavesInherited()
	e.network.stopDHCP(!leaving)
	e.eachLoop(func(l *Loop) {
		if l.state != stopped {
			if leaving {
				l.stack.AbortOwn()
			} else {
				l.stack.AbortAll()
			}
			l.releaseAll(true)
			l.state = stopped
			l.signal()
		}
	})
	if e.BeforeDetach != nil {
		within(releaseTimeout, e.BeforeDetach)
	}
	e.stop()
	<-e.linkClosed
	return err
}

// Drain is the first half of Shutdown, for a process that is about to exit. If ctx
// ends first it resets nothing, so that a finisher can still deliver the rest.
func (e *Engine) Drain(ctx context.Context) error {
	e.closeSockets()
	err := e.drain(ctx)
	// A datagram may be waiting for its neighbour's hardware address.
	for resolving := true; resolving && err == nil; err = ctx.Err() {
		resolving = false
		e.eachLoop(func(l *Loop) { resolving = resolving || l.stack.Resolving() })
		if resolving {
			time.Sleep(drainPoll)
		}
	}
	return err
}

func (e *Engine) closeSockets() {
	e.close()
	e.mu.Lock()
	sockets := slices.Collect(maps.Keys(e.sockets))
	e.mu.Unlock()
	for _, socket := range sockets {
		_ = socket.Close()
	}
	e.eachLoop(func(l *Loop) {
		now := clock()
		l.stack.Advance(now)
		l.stack.Drain()
		for c := range l.conns.each {
			if c.events.task == nil {
				c.release()
			}
		}
		if len(l.conns) > 0 {
			l.queue(TaskFunc(l.requestClose))
		}
		l.flushNow(now)
	})
}

// evict asks tasks to close their connections, since they may hold data that
// the stack has not seen. It is a task itself, to follow the writes already posted.
func (l *Loop) requestClose() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for c := range l.conns.each {
		c.closeRequested = true
		c.events.fire(l)
	}
}

// releaseAll closes the connections that tasks have not. One that is owed data must not end cleanly.
func (l *Loop) releaseAll(evenIfUnsent bool) {
	now := clock()
	l.stack.Advance(now)
	for c := range l.conns.each {
		if c.hasUnsent || c.postedWrites.Load() > 0 {
			if !evenIfUnsent {
				continue
			}
			c.linger = 0
		}
		c.release()
	}
	l.flushNow(now)
}

func (e *Engine) drain(ctx context.Context) error {
	tick := time.NewTicker(drainPoll)
	defer tick.Stop()
	grace, lastGrace := time.After(closeGrace), time.After(finishTimeout)
	for !e.drained() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-e.running.Done():
			return nil
		case <-grace:
			e.eachLoop(func(l *Loop) { l.releaseAll(false) })
		case <-lastGrace:
			e.eachLoop(func(l *Loop) { l.releaseAll(true) })
		case <-tick.C:
		}
	}
	return nil
}

// drained looks where data can be in the order that data moves, so that it misses none.
func (e *Engine) drained() bool {
	var left int64
	e.eachLoop(func(l *Loop) { left += int64(len(l.conns)) })
	left += e.backgroundWriters.Load()
	closing := false
	e.eachLoop(func(l *Loop) {
		if e.config.Finisher != nil {
			closing = closing || l.stack.OwnClosing()
		} else {
			closing = closing || l.stack.Stats().Closing > 0
		}
	})
	return left == 0 && !closing
}
