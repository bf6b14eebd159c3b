package disk

import (
	"errors"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// The pause before a call is repeated doubles from the first to the last.
const firstPause, lastPause = 10 * time.Millisecond, time.Second

// An outage is the policy for a device that is away, which is what an error
// that matches ETIMEDOUT means. Repeating a call is safe, because such a device
// keeps every write that it has acknowledged, or else fails its next flush with
// another error.
type outage struct {
	// limit is how long one call is repeated, as a time.Duration.
	limit   atomic.Int64
	ended   chan struct{}
	endOnce sync.Once
}

// A final error is not a reason to repeat a call, whatever it wraps.
type final struct{ error }

// WaitForDevice makes each call wait up to limit for a device that is away.
func (d *Disk) WaitForDevice(limit time.Duration) { d.outage.limit.Store(int64(limit)) }

// StopWaiting makes calls fail from now on when the device is away, those that are waiting too.
func (d *Disk) StopWaiting() { d.outage.endOnce.Do(func() { close(d.outage.ended) }) }

// call runs an operation on the device, and repeats it while the device is
// away. The operation is given the term of the lease. A failure stops all writing.
func (d *Disk) call(operation func(term uint64) error) error {
	var began time.Time
	for pause := firstPause; ; pause = min(2*pause, lastPause) {
		term, err := d.guard.lease.Enter()
		if err == nil {
			err = operation(term)
			d.guard.lease.Leave()
		}
		if err == nil {
			return nil
		}
		if f, ok := errors.AsType[final](err); ok {
			return f.error
		}
		if began.IsZero() {
			began = time.Now()
		}
		if !errors.Is(err, syscall.ETIMEDOUT) || !d.outage.sleep(began, pause) {
			return d.Stop(err)
		}
		d.guard.expire() // another machine may have taken the volume meanwhile
	}
}

// sleep pauses, and reports whether a call that first failed at began is to be repeated.
func (o *outage) sleep(began time.Time, pause time.Duration) bool {
	if time.Since(began) >= time.Duration(o.limit.Load()) {
		return false
	}
	select {
	case <-o.ended:
		return false
	case <-time.After(pause):
		return true
	}
}
