package engine

import (
	"time"

	"github.com/duet/duet/nic"
)

const (
	firstReopenDelay = 10 * time.Millisecond
	maxReopenDelay   = time.Second
)

// attachPrimary makes link the one that the stack sends on unless it is told otherwise.
func (e *Engine) attachPrimary(link nic.Link) *attachment {
	primary := e.attach(link)
	e.eachLoop(func(l *Loop) {
		l.primary = primary
		if l.sending == nil {
			l.sendOn(primary)
		}
		l.signal()
	})
	e.network.setLink(link)
	return primary
}

// supervise replaces a primary link that fails, and closes the last one. Stacks outlive links.
func (e *Engine) supervise(primary *attachment) {
	defer close(e.linkClosed)
	if e.config.Stopped != nil {
		defer e.config.Stopped()
	}
	for primary != nil {
		select {
		case err := <-primary.failures:
			e.log().Warn("duet: the link failed; connections wait while it is opened again", "link", e.config.Name, "error", err)
		case <-e.running.Done():
		}
		e.detach(primary)
		e.closePrimary(primary.link)
		primary = e.reopen()
	}
}

// reopen tries until it succeeds, or returns nil once the engine has stopped.
func (e *Engine) reopen() *attachment {
	var reported string
	for delay := firstReopenDelay; ; delay = min(2*delay, maxReopenDelay) {
		select {
		case <-e.running.Done():
			return nil
		case <-time.After(delay):
		}
		link, err := e.config.Open()
		if err == nil {
			primary := e.attachPrimary(link)
			e.shareLink(link)
			e.log().Info("duet: the link is back", "link", e.config.Name)
			return primary
		}
		if cause := err.Error(); cause != reported {
			e.log().Warn("duet: the link cannot be opened yet", "link", e.config.Name, "error", cause)
			reported = cause
		}
	}
}
