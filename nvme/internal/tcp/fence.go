package tcp

import (
	"context"
	"errors"
	"sync"
	"time"
)

// leastTargetKeepAlive is what SPDK raises a shorter KATO to.
const leastTargetKeepAlive = 10 * time.Second

var errFenced = errors.New("the target's old controller may still be writing")

// A fence holds back a new association while the old controller has writes
// that it never answered: one of them could land on top of a newer write.
//
// The specification has a host wait for the keep-alive timer, which takes
// seconds. But Linux and SPDK forget a controller only once its last command
// has ended, and say so to a Connect that names it. So we ask, and wait out the
// timer only if the target will not tell, or has given the ID to another host.
type fence struct {
	controller uint16
	// since is when the target first answered without saying that the controller is gone.
	// It starts again whenever the target cannot be reached.
	since time.Time
}

// controllerLifetime is the longest that a target keeps a controller which hears nothing.
func (e endpoint) controllerLifetime() time.Duration {
	return 2 * max(e.keepAlive, leastTargetKeepAlive)
}

// check returns nil once the old controller is gone.
func (f *fence) check(ctx context.Context, e endpoint) error {
	const noSuchQueue = 0xffff // so that the Connect cannot join anyone's controller
	a := e.begin(ctx)
	defer a.end()
	c, err := a.dial(new(sync.Mutex), 1, adminInCapsule)
	if err != nil {
		f.since = time.Time{} // a frozen target's timers do not run either
		return err
	}
	_, err = c.connect(f.controller, noSuchQueue, 1, 0)
	switch {
	case errors.Is(err, errNoController):
		return nil
	case errors.Is(err, errNoSubsystem):
		return err
	case f.since.IsZero():
		f.since = time.Now()
	case time.Since(f.since) > e.controllerLifetime():
		return nil
	}
	return errFenced
}
