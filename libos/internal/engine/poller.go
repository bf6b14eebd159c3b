package engine

import (
	"errors"
	"net"
	"slices"
)

// A Guest is a source of work, such as a storage queue, that a loop polls
// beside its link. Poll and Arm run as tasks do.
type Guest interface {
	Poll() (worked bool)
	// Arm asks that Wait return once Poll has work, or reports false if it has some.
	Arm() bool
	// Wait runs on a goroutine of its own. An error ends the visit.
	Wait() error
}

const maxGuests = 64

var errTooManyGuests = errors.New("the event loop has 64 pollers already; let one poller serve several queues")

// A guestList is what a loop knows of its guests. They are called without the
// loop's lock, so the loop arms them in the turn before it sleeps.
type guestList struct {
	all           []*Guest // replaced, never changed
	drowsy, armed bool
}

// maySleep is asked by a loop that has nothing to do.
func (g *guestList) maySleep() bool {
	g.drowsy = len(g.all) > 0 && !g.armed
	return !g.drowsy
}

// Host polls a guest on every turn, until its Wait fails.
func (l *Loop) Host(guest Guest) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.state == stopped:
		return net.ErrClosed
	case len(l.guests.all) >= maxGuests:
		return errTooManyGuests
	}
	l.guests.all = append(slices.Clip(l.guests.all), &guest)
	l.queue(TaskFunc(func() {})) // another turn, so that the loop does not sleep with this one unarmed
	go func() {
		for guest.Wait() == nil {
			l.signal()
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.guests.all = slices.DeleteFunc(slices.Clone(l.guests.all), func(g *Guest) bool { return g == &guest })
	}()
	return nil
}

func (l *Loop) pollGuests() (worked bool) {
	all, armed := l.guests.all, l.guests.drowsy
	l.watchTasks()
	l.away(dispatching, func() {
		for _, guest := range all {
			worked = (*guest).Poll() || worked
		}
		for _, guest := range all {
			armed = armed && !worked && (*guest).Arm()
		}
	})
	l.guests.drowsy, l.guests.armed = false, armed
	return worked
}
