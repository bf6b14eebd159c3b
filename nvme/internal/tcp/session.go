package tcp

import (
	"context"
	"fmt"
	"time"
)

// fencePatience is how long AwaitSessionEnd goes on beyond the time in which a controller must expire.
const fencePatience = time.Minute

// A session names an association to another process. It has the controller's ID in its low 16 bits, and the keep-alive time in milliseconds above.
type session uint64

func (s session) controller() uint16       { return uint16(s) }
func (s session) keepAlive() time.Duration { return time.Duration(s>>16) * time.Millisecond }

// beginSession must come before an association's first write.
func (d *driver) beginSession(a *association) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.session = session(a.keepAlive.Milliseconds())<<16 | session(a.controller)
	if d.onSession != nil {
		d.onSession(uint64(d.session))
	}
}

// WatchSession is that of devices.Fencer.
func (d *driver) WatchSession(f func(session uint64)) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.onSession = f
	if f != nil {
		f(uint64(d.session))
	}
}

// AwaitSessionEnd is that of devices.Fencer.
func (d *driver) AwaitSessionEnd(other uint64) error {
	e, f := d.endpoint, fence{controller: session(other).controller()}
	e.keepAlive = session(other).keepAlive()
	ctx, cancel := context.WithTimeout(d.life, e.controllerLifetime()+fencePatience)
	defer cancel()
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		// The target gives an ID out again only when its last controller is gone.
		if own, _ := d.association(); own.controller == f.controller {
			return nil
		}
		err := f.check(ctx, e)
		if err == nil {
			return nil
		}
		if sleep(ctx, pause) != nil {
			return fmt.Errorf("wait for the writes of controller %d: %w", f.controller, err)
		}
	}
}
