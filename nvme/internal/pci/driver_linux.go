package pci

import (
	"cmp"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/writelog"
)

// minAdminLimit is the least that an admin command of a reset, or a shutdown, is
// given. A short timeout is meant to fail commands, not to give the controller up.
const minAdminLimit = 10 * time.Second

// A driver is one namespace of an open controller.
type driver struct {
	info         block.Info
	namespace    spec.Namespace
	data         []byte
	queues       []*queue
	eventfds     []eventfd
	timeout      time.Duration
	shutdownTime time.Duration
	plan         schedule
	began        time.Time
	retryDelays  spec.RetryDelays
	// log is nil if the drive has no write cache.
	log *writelog.Log

	busy             chan struct{}
	healthRequests   chan chan<- healthReply
	closing, stopped chan struct{}
	closed           atomic.Bool
	// deadline, unless zero, ends every wait for the controller. It is a value of now.
	deadline atomic.Int64

	// Only the supervisor uses the rest while it runs.
	controller
	swept time.Duration
	// failure says why the last reset failed, at failedAt. It is nil while the controller works.
	failure  error
	failedAt time.Duration
	// replayLimit is how long a replayed command may take.
	replayLimit  time.Duration
	replayBuffer region
}

func (d *driver) Info() block.Info { return d.info }

func (d *driver) Memory() []byte { return d.data }

func (d *driver) adminLimit() time.Duration { return max(d.timeout, minAdminLimit) }

// Close shuts the controller down, so that its cache is written.
func (d *driver) Close() error {
	if d.closed.Swap(true) {
		return os.ErrClosed
	}
	d.deadline.Store(int64(d.now() + d.timeout)) // for a reset that is under way
	close(d.closing)
	<-d.stopped
	if d.failure != nil && !d.log.Empty() {
		d.retryReset()
	}
	for d.failure == nil && (d.needsReset || d.unresponsive()) {
		d.recover()
	}
	if d.failure != nil {
		return cmp.Or(d.release(), d.failure)
	}
	return errors.Join(d.stop(), d.release())
}

// stop follows "Memory-based Controller Shutdown".
func (d *driver) stop() error {
	for _, q := range d.queues {
		q.suspend()
		_ = d.deleteQueue(&q.ring, d.timeout) // the shutdown matters more, and works without
	}
	d.deadline.Store(0)
	return d.shutDown(max(d.shutdownTime, minAdminLimit))
}

func (d *driver) release() error {
	_ = d.hw.SetBusMaster(false) // as closing does, only sooner
	err := d.hw.Close()
	for _, b := range d.eventfds {
		b.close()
	}
	return err
}
