package pci

import (
	"errors"
	"fmt"
	"time"

	"github.com/duet/duet/nvme/internal/block"
)

var errChanged = errors.New("the namespace changed its identity, size or format in a reset; open it again")

// recover resets the controller, replays the unflushed writes and sends the open
// commands again. If the reset fails, so do all commands until retryReset succeeds.
func (d *driver) recover() {
	for _, q := range d.queues {
		q.suspend()
	}
	err := d.restart(d.restoreQueues)
	if err == nil {
		err = d.replay()
		if err != nil && d.checkDeadlines() == nil {
			d.needsReset = true // the commands go on waiting, and the next inspection resets again
			return
		}
	}
	if err == nil {
		d.failure = nil
		for _, q := range d.queues {
			q.resume()
		}
		return
	}
	d.disableDMA()
	d.failure, d.failedAt = block.Unavailable(err), d.now()
	for _, q := range d.queues {
		q.fail(d.failure)
	}
}

// retryReset tries to recover a controller whose last reset failed.
func (d *driver) retryReset() {
	if d.state().Gone() {
		// A drive that is back on the bus answers only once the kernel has restored its configuration.
		_ = d.resetFunction()
	}
	d.recover()
}

// restart resets the controller and runs setUp. If the controller does not
// respond, it resets the whole PCI function and tries once more.
func (d *driver) restart(setUp func() error) error {
	attempt := func() error {
		if err := d.disable(); err != nil {
			return err
		}
		for _, q := range d.queues {
			q.reclaim()
		}
		if err := d.enable(); err != nil {
			return err
		}
		return setUp()
	}
	err := attempt()
	if err == nil || !d.needsReset || errors.Is(err, errGone) {
		return err
	}
	d.disableDMA()
	if d.checkDeadlines() != nil {
		return fmt.Errorf("%w; raise the timeout, or cycle the drive's power", err)
	}
	if d.resetFunction() == nil {
		err = attempt()
	}
	if err != nil && d.needsReset && !errors.Is(err, errGone) {
		return fmt.Errorf("%w; cycle the drive's power", err)
	}
	return err
}

// resetFunction resets the PCI function. It expires commands meanwhile, since the kernel may wait a minute for the device.
func (d *driver) resetFunction() error {
	done := make(chan error)
	go func() { done <- d.hw.Reset() }()
	for ticks := time.Tick(d.plan.tick); ; {
		select {
		case err := <-done:
			return err
		case <-ticks:
			d.sweep()
		}
	}
}

func (d *driver) restoreQueues() error {
	namespace, err := d.identifyNamespace(d.namespace.ID, d.adminLimit())
	if err != nil {
		return err
	}
	// To grow, or to become read-only, makes no open command wrong.
	namespace.Blocks, namespace.ReadOnly = min(namespace.Blocks, d.namespace.Blocks), d.namespace.ReadOnly
	if namespace != d.namespace {
		return errChanged
	}
	granted, err := d.requestQueues(len(d.queues), d.adminLimit())
	if err != nil {
		return err
	}
	if granted < len(d.queues) {
		return fmt.Errorf("the controller allows %d of its %d queues after a reset; open it again", granted, len(d.queues))
	}
	return d.createQueues()
}

// disableDMA takes the open commands back at once, by barring the controller from memory.
func (d *driver) disableDMA() {
	for _, q := range d.queues {
		q.suspend()
	}
	_ = d.hw.SetBusMaster(false) // fails only for a device that is no longer there
	d.needsReset = true
	for _, q := range d.queues {
		q.reclaim()
	}
}

// suspend stops using the ring. New commands wait.
func (q *queue) suspend() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.collect()
	q.live = false
}

// reclaim takes back the commands of a controller that can no longer touch them.
func (q *queue) reclaim() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for i := range q.slots {
		if s := &q.slots[i]; s.state == sent {
			s.state = waiting
			if s.tried == aborted {
				s.tried = wasReset
			}
		}
	}
}

// resume sends the waiting commands to a ring that the controller has just been given.
func (q *queue) resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.live, q.failure = true, nil
	if q.open == 0 {
		return
	}
	for i := range q.slots {
		if s := &q.slots[i]; s.state == waiting {
			q.send(s)
		}
	}
	q.ring.ringDoorbell()
	if !q.interrupts {
		q.wake()
	}
}

// fail ends the reclaimed commands, and later ones until resume.
func (q *queue) fail(err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.failure = err
	q.failAll()
}
