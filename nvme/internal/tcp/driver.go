package tcp

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/spec"
	"github.com/duet/duet/nvme/internal/writelog"
)

// A driver is an open namespace.
type driver struct {
	endpoint endpoint
	config   block.Config
	// first is what the first association found. Later ones must find the same.
	first        *description
	memory       []byte
	log          *writelog.Log
	queues       []*queue
	spare        chan *queue
	releaseClaim func()

	// life ends at Close, and takes the association with it.
	life       context.Context
	stop       context.CancelCauseFunc
	supervisor sync.WaitGroup
	// leaving keeps the supervisor from answering our own shutdown with a reconnect.
	leaving atomic.Bool

	mu sync.Mutex
	// current is the latest association that was complete, and replaced is closed at the next.
	current  *association
	replaced chan struct{}
	// session is the latest that may have written, and onSession, if not nil, is told of the next.
	session   session
	onSession func(uint64)
}

// Open connects to target, which is "HOST[:PORT][/NQN]".
func Open(target string, options url.Values, config block.Config) (block.Driver, error) {
	e, namespace, err := parse(target, options, config)
	if err != nil {
		return nil, err
	}
	d := &driver{endpoint: e, config: config, replaced: make(chan struct{})}
	d.life, d.stop = context.WithCancelCause(context.Background())
	watchdog := time.AfterFunc(config.Timeout, func() { d.stop(errSilent) })
	err = d.open(namespace)
	if !watchdog.Stop() && err == nil {
		err = errSilent
	}
	if err != nil {
		_ = d.release()
		return nil, err
	}
	d.beginSession(d.current)
	d.attach(d.current)
	d.supervisor.Go(d.supervise)
	return d, nil
}

func (d *driver) open(namespace uint32) error {
	if err := d.reach(); err != nil {
		return err
	}
	a := d.current
	first, err := a.describe(namespace, d.config.Queues, d.config.Depth)
	if err != nil {
		return err
	}
	d.first = first
	first.info.ReadOnly = first.info.ReadOnly || d.config.ReadOnly
	if !d.config.Unclaimed {
		d.releaseClaim, err = claimWhole(d.claimName())
		if err != nil {
			return err
		}
	}
	d.memory, err = unix.Mmap(-1, 0, d.config.Memory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return fmt.Errorf("map %d bytes for buffers: %w; ask for less memory", d.config.Memory, err)
	}
	d.log = writelog.For(first.info)
	d.spare = make(chan *queue, first.info.Queues)
	for range first.info.Queues {
		q := newQueue(first, d.log, first.info.Depth, d.config.Timeout)
		d.queues = append(d.queues, q)
		d.spare <- q
	}
	return d.connectQueues(a, first)
}

// reach makes the first controller, with the help of discovery where the URL is not enough.
func (d *driver) reach() (err error) {
	e := &d.endpoint
	if e.subsystem == "" {
		e.subsystem, err = e.choose(d.life)
		if err != nil {
			return err
		}
	}
	d.current = e.begin(d.life)
	if err = d.current.enable(); !errors.Is(err, errNoSubsystem) {
		return err
	}
	d.current.end()
	e.address, err = e.redirect(d.life)
	if err != nil {
		return err
	}
	d.current = e.begin(d.life)
	return d.current.enable()
}

func (d *driver) connectQueues(a *association, found *description) error {
	for _, q := range d.queues {
		if err := a.connectQueue(&q.mu, found); err != nil {
			return err
		}
	}
	return nil
}

func (d *driver) Info() block.Info { return d.first.info }
func (d *driver) Memory() []byte   { return d.memory }

func (d *driver) association() (current *association, replaced <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.current, d.replaced
}

// Health reads the SMART log, across reconnects as any command does.
func (d *driver) Health() (block.Health, error) {
	ctx, cancel := context.WithTimeoutCause(d.life, d.config.Timeout, errSilent)
	defer cancel()
	for {
		a, replaced := d.association()
		limit, _ := ctx.Deadline()
		r := &request{entry: spec.GetHealthLog(), receive: make([]byte, spec.HealthLogSize)}
		if a.admin.run(min(time.Until(limit), a.silenceLimit), r) == nil {
			if err := r.answer.Status.Err(); err != nil {
				return block.Health{}, err
			}
			return spec.ParseHealth(r.receive)
		}
		select {
		case <-replaced:
		case <-ctx.Done():
			return block.Health{}, context.Cause(ctx)
		}
	}
}

// Close flushes, since nobody will keep the log, and shuts the controller down.
func (d *driver) Close() error {
	if d.life.Err() != nil {
		return os.ErrClosed
	}
	var err error
	if !d.log.Empty() {
		err = block.FlushAtClose(d)
	}
	d.leaving.Store(true)
	a, _ := d.association()
	a.shutDown()
	return errors.Join(err, d.release())
}

// release frees whatever open has made.
func (d *driver) release() error {
	d.stop(os.ErrClosed)
	d.supervisor.Wait()
	if d.current != nil {
		d.current.end()
	}
	for _, q := range d.queues {
		q.watchdog.Stop()
	}
	if d.releaseClaim != nil {
		d.releaseClaim()
	}
	if d.memory == nil {
		return nil
	}
	return unix.Munmap(d.memory)
}
