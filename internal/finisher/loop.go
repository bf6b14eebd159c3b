package finisher

import (
	"cmp"
	"context"
	"log/slog"
	"net/netip"
	"time"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
	"github.com/duet/duet/tcpip"
)

const (
	batchSize = 64
	// maxBatches bounds what a turn takes from one queue, so that a flood does not keep it from sending.
	maxBatches = 16
	// fullLinkPause is how long the loop waits before it tries a full link again.
	fullLinkPause = 200 * time.Microsecond
)

// A loop drives the stack. It receives on every queue, and sends on the first.
type loop struct {
	config Config
	link   nic.Link
	queues []nic.Queue
	stack  *tcpip.Stack
	epoch  time.Time
	batch  [batchSize]nic.Frame
	ended  endedStreams

	waiters     *waiters
	timer       *time.Timer
	filterStale bool
	linkErr     error
	linkChanged <-chan struct{}
}

// NetworkChanged implements tcpip.Observer.
func (l *loop) NetworkChanged() { l.filterStale = true }

// Solicit implements tcpip.Observer.
func (l *loop) Solicit(addr netip.Addr) {
	if l.config.Solicit != nil {
		l.config.Solicit(addr)
	}
}

func (l *loop) now() tcpip.Instant { return tcpip.Instant(time.Since(l.epoch)) }

// linkState returns the link's present state, and renews linkChanged.
func (l *loop) linkState() (state driver.State) {
	state, l.linkChanged = driver.StateOf(l.link)
	// This stack takes no router advertisements, so it keeps both families to the MTU that the program was told.
	state.MTU = min(state.MTU, cmp.Or(l.config.Network.MTU6, state.MTU))
	return state
}

func (l *loop) start() {
	l.waiters, l.timer = newWaiters(l.queues), time.NewTimer(time.Hour)
	l.setFilter()
	for _, q := range l.queues {
		_, _ = q.Flush() // this sends what the link's last user staged; the first turn meets any error again
	}
	l.stack.Advance(l.now())
	l.stack.Announce()
}

func (l *loop) stop() {
	l.waiters.stop()
	l.timer.Stop()
}

func (l *loop) setFilter() {
	l.filterStale = false
	if filterer, ok := l.link.(nic.Filterer); ok {
		if err := filterer.SetFilter(l.stack.Filter()); err != nil {
			cmp.Or(l.config.Logger, slog.Default()).Warn("duet: the link refused the finisher's filter, so some streams may not be finished", "error", err)
		}
	}
}

// runUntil returns nil once done holds and all is flushed, and else the link's error or the cause of ctx's end.
func (l *loop) runUntil(ctx context.Context, done func() bool) error {
	for {
		work, err := l.turn()
		switch {
		case err != nil:
			l.linkErr = err
			return err
		case work == tcpip.Idle && done():
			return nil
		case ctx.Err() != nil:
			return context.Cause(ctx)
		}
		l.pause(ctx, work)
		if l.linkErr != nil {
			return l.linkErr
		}
	}
}

// turn receives and sends once. It returns Busy while frames arrive, and Blocked until all that is due has been flushed.
func (l *loop) turn() (tcpip.Work, error) {
	l.stack.SetTime(l.now())
	select {
	case <-l.linkChanged:
		l.stack.SetLinkState(l.linkState())
	default:
	}
	more, err := l.receive()
	if err != nil {
		return tcpip.Idle, err
	}
	l.stack.Advance(l.now())
	if l.filterStale {
		l.setFilter()
	}
	sent := l.stack.Stats().SentFrames
	work := l.stack.Output()
	pending, err := l.queues[0].Flush()
	switch {
	case err != nil:
		return tcpip.Idle, err
	case !pending:
		l.stack.Flushed()
		if work == tcpip.Idle { // until then a stream's last ACK may still be waiting
			l.ended.report(l.config.Ended)
		}
	case work == tcpip.Idle:
		work = tcpip.Blocked
	}
	if more || work == tcpip.Blocked && l.stack.Stats().SentFrames != sent {
		work = tcpip.Busy
	}
	return work, nil
}

// receive reports whether it left frames waiting.
func (l *loop) receive() (more bool, err error) {
	for _, q := range l.queues {
		n := batchSize
		for i := 0; i < maxBatches && n > 0; i++ {
			if n, err = q.Receive(l.batch[:]); err != nil {
				return false, err
			}
			l.stack.Input(l.batch[:n])
		}
		more = more || n > 0
	}
	return more, nil
}

// pause waits until there may be something to do, and runs at most one change.
func (l *loop) pause(ctx context.Context, work tcpip.Work) {
	delay := time.Duration(l.stack.NextTimer() - l.now())
	if work == tcpip.Blocked {
		delay = fullLinkPause
	}
	if work == tcpip.Busy || delay <= 0 || !l.waiters.arm() {
		select {
		case change, open := <-l.config.Changes:
			l.apply(change, open)
		default:
		}
		return
	}
	l.timer.Reset(delay)
	select {
	case change, open := <-l.config.Changes:
		l.apply(change, open)
	case <-l.waiters.woken:
	case <-l.linkChanged:
	case l.linkErr = <-l.waiters.failed:
	case <-l.timer.C:
	case <-ctx.Done():
	}
}

func (l *loop) apply(change func(*tcpip.Stack), open bool) {
	if !open {
		l.config.Changes = nil
		return
	}
	l.stack.SetTime(l.now())
	change(l.stack)
}
