package engine

import (
	"errors"
	"net"
	"slices"
)

// A Poller is a source of work, such as a storage queue, that a loop polls beside its link. Poll and Arm run
// on the loop's goroutine, without its lock.
type Poller interface {
	Poll() (worked bool)
	// Arm asks that Wait return once Poll has work, or reports false if it has some.
	Arm() bool
	// Wait runs on a goroutine of its own. After an error the loop stops polling.
	Wait() error
}

const maxPollers = 64

var errTooManyPollers = errors.New("the event loop has 64 pollers already; let one poller serve several queues")

// A pollerList holds a loop's pollers. They are called without the loop's lock, so the loop arms them in the
// turn before it sleeps.
type pollerList struct {
	all              []*Poller // replaced, never changed
	shouldArm, armed bool
}

// maySleep reports whether every poller is armed. If not, the next turn arms them.
func (p *pollerList) maySleep() bool {
	p.shouldArm = len(p.all) > 0 && !p.armed
	return !p.shouldArm
}

// AddPoller has the loop call a poller on every turn, until its Wait fails.
func (l *Loop) AddPoller(poller Poller) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.state == stopped:
		return net.ErrClosed
	case len(l.pollers.all) >= maxPollers:
		return errTooManyPollers
	}
	l.pollers.all = append(slices.Clip(l.pollers.all), &poller)
	l.queue(TaskFunc(func() {})) // another turn, so that the loop does not sleep with this one unarmed
	go func() {
		for poller.Wait() == nil {
			l.signal()
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.pollers.all = slices.DeleteFunc(slices.Clone(l.pollers.all), func(p *Poller) bool { return p == &poller })
	}()
	return nil
}

func (l *Loop) runPollers() (worked bool) {
	all, armed := l.pollers.all, l.pollers.shouldArm
	l.watchTasks()
	l.withoutLock(dispatching, func() {
		for _, poller := range all {
			worked = (*poller).Poll() || worked
		}
		for _, poller := range all {
			armed = armed && !worked && (*poller).Arm()
		}
	})
	l.pollers.shouldArm, l.pollers.armed = false, armed
	return worked
}
