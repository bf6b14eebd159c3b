package engine

import (
	"bytes"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

// An attachment is a link whose queues have been given to the loops.
type attachment struct {
	link      nic.Link
	isPrimary bool
	tx        []nic.Queue // by loop
	failures  chan error  // holds the first error
	unfilter  func()
	lastFrame atomic.Int64 // when it last received while the stack sent on another

	state     atomic.Pointer[driver.State]
	outdated  <-chan struct{} // closed when the first state is out of date; nil if the link reports no changes
	unfollow  func()
	following sync.WaitGroup
}

// isAddressee reports whether a frame was sent to this link's own hardware address. Broadcasts do not count,
// since they arrive whether or not peers still use the link.
func (a *attachment) isAddressee(frame nic.Frame) bool {
	return bytes.HasPrefix(frame.Data, a.state.Load().MAC[:])
}

// An rxQueue is a queue from which a loop receives.
type rxQueue struct {
	nic.Queue
	attachment *attachment
	armed      chan struct{} // closed when the loop lets go of the queue
}

// attach divides a link's queues among the loops. Each loop will send on the first queue that it gets.
func (e *Engine) attach(link nic.Link, isPrimary bool) *attachment {
	queues := shareQueues(link.Queues(), len(e.loops))
	a := &attachment{link: link, isPrimary: isPrimary, tx: queues[:len(e.loops)], failures: make(chan error, 1), unfollow: func() {}}
	state, outdated := driver.StateOf(link)
	a.state.Store(&state)
	a.outdated = outdated
	a.unfilter = e.keepFiltered(link)
	for index, l := range e.loops {
		l.mu.Lock()
		for i := index; i < len(link.Queues()); i += len(e.loops) {
			p := rxQueue{queues[i], a, make(chan struct{}, 1)}
			l.rxQueues = append(l.rxQueues, p)
			go p.watch(l)
		}
		if l.sending != nil {
			l.stack.Expect(state.MAC)
		}
		l.mu.Unlock()
		l.signal()
	}
	return a
}

// detach undoes attach, after which the link may be closed.
func (e *Engine) detach(a *attachment) {
	a.unfollow()
	a.following.Wait()
	e.eachLoop(func(l *Loop) { l.detach(a) })
	a.unfilter()
}

// watch turns the queue's readiness into a signal, so that a loop can sleep on several things.
func (p rxQueue) watch(l *Loop) {
	for range p.armed {
		if err := p.Wait(); err != nil {
			l.waitFailed(p, err)
			return
		}
		l.signal()
	}
}

// waitFailed reports a queue that can no longer wake the loop, unless the loop has let go of it.
func (l *Loop) waitFailed(p rxQueue, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.rxQueues, func(held rxQueue) bool { return held.armed == p.armed }) {
		l.linkFailed(p.attachment, err)
	}
}

// sendOn changes the link that the loop sends on. With none, what it sends is lost.
func (l *Loop) sendOn(a *attachment) {
	l.sending = a
	if a == nil {
		l.tx = nil
		l.stack.Attach(nil, nic.Info{})
		return
	}
	index := slices.Index(l.engine.loops, l)
	l.tx = l.txQueue(a.tx[index])
	state := l.engine.sendingState(a)
	l.stack.Attach(l.tx, state.Info)
	l.stack.SetLinkState(state)
	l.stack.Announce()
	l.signal()
}

// detach stops the loop using a link. If the loop was sending on it, it goes back to the primary link.
func (l *Loop) detach(a *attachment) {
	l.stack.ReleaseHeld() // the link's memory may go with it
	l.rxQueues = slices.DeleteFunc(l.rxQueues, func(p rxQueue) bool {
		if p.attachment == a {
			close(p.armed)
		}
		return p.attachment == a
	})
	if l.primary == a {
		l.primary = nil
	}
	if l.sending == a {
		l.sendOn(l.primary)
	}
}

func (l *Loop) linkFailed(a *attachment, err error) {
	l.detach(a)
	select {
	case a.failures <- err:
	default:
	}
}
