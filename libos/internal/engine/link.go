package engine

import (
	"log/slog"
	"time"

	"github.com/duet/duet/nic"
)

const (
	firstReopenDelay = 10 * time.Millisecond
	maxReopenDelay   = time.Second
)

// attachHome makes link the one that the stack sends on unless it is told otherwise.
func (e *Engine) attachHome(link nic.Link) *attachment {
	home := e.attach(link)
	e.eachLoop(func(l *Loop) {
		l.home = home
		if l.sending == nil {
			l.sendOn(home)
		}
		l.signal()
	})
	return home
}

// supervise replaces a home link that fails, and closes the last one. Stacks outlive links.
func (e *Engine) supervise(home *attachment) {
	defer close(e.linkClosed)
	if e.config.Stopped != nil {
		defer e.config.Stopped()
	}
	for home != nil {
		select {
		case err := <-home.failures:
			slog.Warn("duet: the link failed; connections wait while it is opened again", "link", e.config.Name, "error", err)
		case <-e.running.Done():
		}
		e.letGo(home)
		e.closeHome(home.link)
		home = e.reopen()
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
			slog.Info("duet: the link is back", "link", e.config.Name)
			e.leases.setMAC(link.Info().MAC)
			defer e.shareLink(link)
			return e.attachHome(link)
		}
		if cause := err.Error(); cause != reported {
			slog.Warn("duet: the link cannot be opened yet", "link", e.config.Name, "error", cause)
			reported = cause
		}
	}
}
