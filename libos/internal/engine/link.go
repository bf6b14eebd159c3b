package engine

import (
	"log/slog"
	"slices"
	"time"

	"github.com/duet/duet/nic"
)

const (
	firstReopenDelay = 10 * time.Millisecond
	maxReopenDelay   = time.Second
)

// A port is a queue that a loop serves.
type port struct {
	nic.Queue
	armed chan struct{} // closed when the loop lets go of the queue
}

// watch turns the queue's readiness into a signal, so that a loop can sleep on several things.
func (p port) watch(l *Loop) {
	for range p.armed {
		if err := p.Wait(); err != nil {
			l.waitFailed(p, err)
			return
		}
		l.signal()
	}
}

// waitFailed reports a queue that can no longer wake the loop, unless the loop has let go of it.
func (l *Loop) waitFailed(p port, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if slices.ContainsFunc(l.ports, func(held port) bool { return held.armed == p.armed }) {
		l.linkFailed(err)
	}
}

// attach deals the link's queues out to the loops. Each sends on its first.
func (e *Engine) attach(link nic.Link) {
	queues := link.Queues()
	for index, l := range e.loops {
		l.mu.Lock()
		for i := index; i < len(queues); i += len(e.loops) {
			p := port{queues[i], make(chan struct{}, 1)}
			l.ports = append(l.ports, p)
			go p.watch(l)
		}
		l.link = link.Info()
		l.stack.Attach(queues[index], l.link)
		if index == 0 {
			l.stack.Announce()
		}
		l.mu.Unlock()
		l.signal()
	}
}

// detach lets go of the link. The stack carries on, and loses what it sends.
func (l *Loop) detach() {
	for _, p := range l.ports {
		close(p.armed)
	}
	l.ports = nil
	l.stack.Attach(nil, l.link)
}

func (l *Loop) linkFailed(err error) {
	l.detach()
	select {
	case l.engine.failures <- err:
	default:
	}
}

// supervise replaces a link that fails, and closes the last one. Stacks outlive links.
func (e *Engine) supervise(link nic.Link) {
	defer close(e.linkClosed)
	for link != nil {
		select {
		case err := <-e.failures:
			slog.Warn("duet: the link failed; connections wait while it is opened again", "link", e.config.Name, "error", err)
		case <-e.running.Done():
		}
		e.eachLoop((*Loop).detach)
		_ = link.Close()
		select {
		case <-e.failures: // another queue's word on the same failure
		default:
		}
		link = e.reopen()
	}
}

// reopen tries until it succeeds, or returns nil once the engine has stopped.
func (e *Engine) reopen() nic.Link {
	var reported string
	for delay := firstReopenDelay; ; delay = min(2*delay, maxReopenDelay) {
		select {
		case <-e.running.Done():
			return nil
		case <-time.After(delay):
		}
		link, err := e.config.Open()
		if err == nil && len(link.Queues()) >= len(e.loops) {
			e.attach(link)
			slog.Info("duet: the link is back", "link", e.config.Name)
			return link
		}
		cause := "it has fewer queues than before"
		if err != nil {
			cause = err.Error()
		} else {
			_ = link.Close()
		}
		if cause != reported {
			slog.Warn("duet: the link cannot be opened yet", "link", e.config.Name, "error", cause)
			reported = cause
		}
	}
}
