package engine

import (
	"context"

	"github.com/duet/duet/internal/addressing"
	"github.com/duet/duet/nic/driver"
)

// followLink passes each change of an attached link on, until the link is detached.
func (e *Engine) followLink(a *attachment) {
	if a.outdated == nil {
		return
	}
	ctx, cancel := context.WithCancel(e.running)
	a.unfollow = cancel
	a.following.Go(func() {
		for outdated := a.outdated; ; {
			select {
			case <-ctx.Done():
				return
			case <-outdated:
			}
			var state driver.State
			state, outdated = driver.StateOf(a.link)
			a.state.Store(&state)
			e.applyState(a)
		}
	})
}

// applyState tells the stacks and the addressing machine the state of a link.
func (e *Engine) applyState(a *attachment) {
	state := *a.state.Load()
	if a.isPrimary {
		e.primaryMTU.Store(int32(state.MTU))
	}
	e.eachLoop(func(l *Loop) {
		if now := clock(); l.state != stopped && l.sending != nil {
			l.stack.Advance(now)
			l.stack.SetLinkState(e.sendingState(l.sending))
			l.signal()
		}
	})
	if a.isPrimary {
		e.network.locked(func(m *addressing.Machine) {
			addressing.LogLinkChange(e.log(), e.config.Name, e.network.link, state)
			e.network.link = state
			m.SetLink(state)
		})
	}
}

// sendingState is the state of a link as the stacks use it. They keep to the primary link's MTU on any link, because
// they may have to return to that, and peers go on sending the segments that they were promised.
func (e *Engine) sendingState(a *attachment) driver.State {
	state := *a.state.Load()
	if !a.isPrimary {
		state.MTU = min(state.MTU, int(e.primaryMTU.Load()))
	}
	return state
}
