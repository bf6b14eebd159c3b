package pci

import (
	"fmt"
	"os"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
)

// ticksBetweenResets spaces the attempts to reset a controller that has failed.
const ticksBetweenResets = 4

// supervise owns the controller from the end of start until Close.
func (d *driver) supervise() {
	defer close(d.stopped)
	timer := time.NewTimer(d.plan.tick)
	defer timer.Stop()
	for ticking := true; ; {
		select {
		case <-d.closing:
			return
		case <-d.busy:
		case reply := <-d.healthRequests:
			reply <- d.readHealth()
		case <-timer.C:
			ticking = false
			if !d.inspect() {
				continue
			}
		}
		if !ticking {
			ticking = true
			timer.Reset(d.plan.tick)
		}
	}
}

// inspect does what the open commands need, and reports whether there are any.
func (d *driver) inspect() bool {
	f := d.sweep()
	if d.failure != nil {
		// A command has just been refused, so someone still wants the drive.
		if d.now()-d.failedAt >= ticksBetweenResets*d.plan.tick {
			d.retryReset()
		}
		return false
	}
	// Reading a register is slow, so it is done only when a command is late.
	f.reset = f.reset || f.stalled && d.unresponsive()
	for _, slow := range f.aborts {
		if !f.reset && slow.queue.markAborted(slow.id) {
			// What counts is whether the command ends, not what Abort answers.
			_, _ = d.execute("abort a command", spec.Abort(slow.queue.ring.id, slow.id), d.plan.reset-d.plan.abort)
		}
	}
	if f.reset || d.needsReset {
		d.recover()
	}
	return f.open
}

// unresponsive reports whether the controller has crashed, has reset itself or is gone.
func (d *driver) unresponsive() bool {
	state := d.state()
	return state.Gone() || state.Fatal() || !state.Ready()
}

// sweep surveys the queues and fails what has expired. It never waits for the controller.
func (d *driver) sweep() findings {
	d.swept = d.now()
	var f findings
	for _, q := range d.queues {
		q.survey(d.swept, d.plan, &f)
	}
	if f.overdue {
		d.disableDMA()
		return d.sweep()
	}
	return f
}

// now is never zero.
func (d *driver) now() time.Duration { return time.Since(d.began) + 1 }

// checkDeadlines runs during every wait for the controller, so that commands expire
// on time however long that takes.
func (d *driver) checkDeadlines() error {
	if d.now()-d.swept >= d.plan.tick {
		d.sweep()
	}
	if deadline := time.Duration(d.deadline.Load()); deadline != 0 && d.now() > deadline {
		return os.ErrDeadlineExceeded
	}
	return nil
}

type healthReply struct {
	health block.Health
	err    error
}

func (d *driver) readHealth() (r healthReply) {
	if d.failure == nil && d.needsReset {
		d.recover()
	}
	r.err = d.failure
	if r.err == nil {
		r.health, r.err = d.health(d.plan.abort)
	}
	return r
}

func (d *driver) Health() (block.Health, error) {
	timeout := time.NewTimer(d.timeout)
	defer timeout.Stop()
	reply := make(chan healthReply, 1)
	for requests := d.healthRequests; ; {
		select {
		case requests <- reply:
			requests = nil
		case r := <-reply:
			return r.health, r.err
		case <-d.stopped:
			return block.Health{}, os.ErrClosed
		case <-timeout.C:
			return block.Health{}, fmt.Errorf("read the SMART log: %w", block.StatusTimeout)
		}
	}
}
