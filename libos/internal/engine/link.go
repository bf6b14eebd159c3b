package engine

import (
	"errors"
	"time"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/nic"
	"github.com/duet/duet/nic/driver"
)

const (
	firstReopenDelay = 10 * time.Millisecond
	maxReopenDelay   = time.Second
)

// attachPrimary makes link the one that the stack sends on unless it is told otherwise.
func (e *Engine) attachPrimary(link nic.Link) *attachment {
	addressing.LogLinkMode(e.log(), e.config.Name, link)
	primary := e.attach(link, true)
	e.eachLoop(func(l *Loop) {
		l.primary = primary
		if l.sending == nil {
			l.sendOn(primary)
		}
		l.signal()
	})
	e.applyState(primary)
	e.followLink(primary)
	return primary
}

// supervise replaces a primary link that fails, and closes the last one. Stacks outlive links.
func (e *Engine) supervise(primary *attachment) {
	defer close(e.linkClosed)
	if e.config.Stopped != nil {
		defer e.config.Stopped()
	}
	for primary != nil {
		var cause error
		select {
		case cause = <-primary.failures:
		case <-e.running.Done():
		}
		e.detach(primary)
		delay := firstReopenDelay
		if errors.Is(cause, driver.ErrReconfigured) {
			e.log().Info("duet: the link is opened again for new settings", "link", e.config.Name, "cause", cause)
			delay = 0
			if e.config.KeepClaim != nil {
				e.config.KeepClaim(primary.link)
			}
		} else if cause != nil {
			e.log().Warn("duet: the link failed; connections wait while it is opened again", "link", e.config.Name, "error", cause)
		}
		e.closePrimary(primary.link)
		primary = e.reopen(delay)
	}
}

// nextReopenDelay grows by a quarter. Connections wait for the link, and if the delay doubled they could wait twice
// as long as the link was away.
func nextReopenDelay(delay time.Duration) time.Duration {
	return min(max(delay+delay/4, firstReopenDelay), maxReopenDelay)
}

// reopen tries until it succeeds, or returns nil once the engine has stopped.
func (e *Engine) reopen(delay time.Duration) *attachment {
	var reported string
	for ; ; delay = nextReopenDelay(delay) {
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
