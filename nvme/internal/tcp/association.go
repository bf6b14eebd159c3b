package tcp

import (
	"context"
	"fmt"
	"net"
	"sync"
	"time"

	"github.com/duet/duet/nvme/internal/spec"
)

const (
	// Every controller takes an admin queue of 32 entries, and 8 KiB in its capsules.
	adminSlots     = 31
	adminInCapsule = 8 << 10
)

// An endpoint is what it takes to reach a subsystem.
type endpoint struct {
	dialer             func(ctx context.Context, network, address string) (net.Conn, error)
	address, subsystem string
	host               hostIdentity
	digests            uint8
	// silenceLimit is how long the target may be silent while it owes an answer.
	silenceLimit time.Duration
	// keepAlive is KATO: how long the target keeps a controller that hears nothing.
	keepAlive time.Duration
}

// An association is one controller on the target, and the connections to it.
type association struct {
	endpoint
	// life ends at the first failure, which is its cause.
	life    context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup

	admin        *connection
	controller   uint16
	capabilities spec.Capabilities
	io           []*connection
}

// begin makes an association with no connection yet. The caller must end it.
func (e endpoint) begin(ctx context.Context) *association {
	a := &association{endpoint: e}
	a.life, a.cancel = context.WithCancelCause(ctx)
	return a
}

// fail has the connections close, and returns the first cause. It does not block.
func (a *association) fail(err error) error {
	a.cancel(err)
	return context.Cause(a.life)
}

func (a *association) failSilent() { a.cancel(errSilent) }

// end closes the connections and waits for their goroutines.
func (a *association) end() {
	a.cancel(net.ErrClosed)
	a.workers.Wait()
}

// enable makes the admin connection and a controller that is ready.
func (a *association) enable() (err error) {
	a.admin, err = a.dial(new(sync.Mutex), adminSlots, adminInCapsule)
	if err != nil {
		return err
	}
	a.controller, err = a.admin.connect(anyController, 0, adminSlots, a.keepAlive)
	if err != nil {
		return err
	}
	capabilities, err := a.admin.property(spec.RegCAP)
	if err != nil {
		return fmt.Errorf("read the capabilities: %w", err)
	}
	a.capabilities = spec.Capabilities(capabilities)
	if err := a.admin.configure(spec.Settings|spec.Enable, spec.State.Ready); err != nil {
		return fmt.Errorf("enable the controller: %w", err)
	}
	if a.keepAlive > 0 {
		a.workers.Go(func() { _ = a.fail(a.sendKeepAlives()) })
	}
	return nil
}

// sendKeepAlives sends Keep Alive, which also finds a silent target while no command is open.
func (a *association) sendKeepAlives() error {
	for {
		if err := sleep(a.life, a.keepAlive/3); err != nil {
			return err
		}
		if _, err := a.admin.call(spec.KeepAlive(), nil); err != nil {
			return fmt.Errorf("keep-alive: %w", err)
		}
	}
}

// connectQueue adds the next I/O connection, whose lock is mu.
func (a *association) connectQueue(mu *sync.Mutex, d *description) error {
	c, err := a.dial(mu, d.slots, adminInCapsule) // Connect's data is in its capsule on any queue
	if err != nil {
		return err
	}
	a.io = append(a.io, c)
	if _, err := c.connect(a.controller, uint16(len(a.io)), d.slots, 0); err != nil {
		return fmt.Errorf("connect I/O queue %d: %w", len(a.io), err)
	}
	mu.Lock()
	defer mu.Unlock()
	if c.stream != nil {
		c.stream.inCapsule = d.inCapsule
	}
	return nil
}

// shutDown tells the controller that we are leaving. The target may close the
// I/O connections in answer, so a failure means nothing.
func (a *association) shutDown() {
	_ = a.admin.configure(spec.Settings|spec.Enable|spec.Shutdown, spec.State.ShutDown)
}

func sleep(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
