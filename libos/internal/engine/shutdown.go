package engine

import (
	"context"
	"maps"
	"slices"
	"time"
)

const drainPoll = 2 * time.Millisecond

// Shutdown closes every socket, waits until peers have acknowledged what was
// written or ctx ends, resets what is left, and closes the link.
func (e *Engine) Shutdown(ctx context.Context) error {
	e.closeSockets()
	err := e.drain(ctx)
	for _, l := range e.loops {
		l.mu.Lock()
		if l.state != stopped {
			l.stack.AbortAll()
			l.flush(clock())
			l.state = stopped
		}
		l.mu.Unlock()
		l.signal()
	}
	e.stop()
	<-e.linkClosed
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
	for _, l := range e.loops {
		l.mu.Lock()
		now := clock()
		l.stack.Advance(now)
		for c := range l.conns {
			c.release()
		}
		l.flushNow(now)
		l.mu.Unlock()
	}
}

func (e *Engine) drain(ctx context.Context) error {
	tick := time.NewTicker(drainPoll)
	defer tick.Stop()
	for !e.drained() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-e.running.Done():
			return nil
		case <-tick.C:
		}
	}
	return nil
}

func (e *Engine) drained() bool {
	// First, because a relay that ends leaves a connection closing.
	relaying := e.relaying.Load()
	for _, l := range e.loops {
		l.mu.Lock()
		l.beforeBlocking()
		closing := l.stack.Stats().Closing
		l.mu.Unlock()
		if closing > 0 {
			return false
		}
	}
	return relaying == 0
}
