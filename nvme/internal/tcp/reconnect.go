package tcp

import (
	"context"
	"time"
)

// The pause before an attempt to reconnect doubles from the first to the last.
const firstPause, lastPause = 5 * time.Millisecond, time.Second

// supervise replaces each association that fails, until Close. It goes on even
// when every command has timed out, as the target may come back at any time.
func (d *driver) supervise() {
	a, _ := d.association()
	var pending *fence
	for pause := firstPause; ; pause = min(2*pause, lastPause, d.config.Timeout/8) {
		if a != nil {
			began := time.Now()
			<-a.life.Done()
			if d.detach(context.Cause(a.life)) {
				pending = &fence{controller: a.controller}
			}
			a.end()
			if time.Since(began) > lastPause { // or a target that fails at once would have us spin
				pause = firstPause
			}
		}
		if d.leaving.Load() || sleep(d.life, pause) != nil {
			return
		}
		var err error
		if a, pending, err = d.reconnect(pending); err != nil {
			d.detach(err)
			continue
		}
		d.attach(a)
	}
}

// reconnect makes an association that is ready for the queues. If it fails, it returns the fence of the next attempt.
func (d *driver) reconnect(pending *fence) (*association, *fence, error) {
	if pending != nil {
		if err := pending.check(d.life, d.endpoint); err != nil {
			return nil, pending, err
		}
	}
	a := d.endpoint.begin(d.life)
	if err := d.resume(a); err != nil {
		a.end()
		return nil, nil, err
	}
	d.beginSession(a)
	if err := a.io[0].replay(d.log, d.first, d.config.Timeout); err != nil {
		a.end()
		return nil, &fence{controller: a.controller}, err
	}
	return a, nil, nil
}

func (d *driver) resume(a *association) error {
	if err := a.enable(); err != nil {
		return err
	}
	found, err := a.describe(d.first.namespace.ID, len(d.queues), d.first.info.Depth)
	if err != nil {
		return err
	}
	if err := found.continues(d.first); err != nil {
		return err
	}
	return d.connectQueues(a, found)
}

func (d *driver) attach(a *association) {
	for i, q := range d.queues {
		q.attach(a.io[i])
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	close(d.replaced)
	d.current, d.replaced = a, make(chan struct{})
}

// detach reports whether any queue left a change unanswered.
func (d *driver) detach(cause error) (unanswered bool) {
	for _, q := range d.queues {
		unanswered = q.detach(cause) || unanswered
	}
	return unanswered
}
