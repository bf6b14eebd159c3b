package vhostuser

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/duet/duet/nvme/internal/block"
	"github.com/duet/duet/nvme/internal/writelog"
)

const (
	// maxShares bounds the queues on one virtqueue, since each costs the others depth.
	maxShares = 4
	// QEMU's library takes no more than this.
	maxVirtqueues = 128

	firstRetry = 5 * time.Millisecond
	lastRetry  = 250 * time.Millisecond
)

var errAnotherDisk = errors.New("the back end now serves another disk, or with other settings; restore them, or open the device again")

type driver struct {
	path    string
	options options
	timeout time.Duration
	disk    disk
	info    block.Info
	memory  []byte

	virtqueues []*virtqueue
	// log is nil if the back end has no cache to lose.
	log *writelog.Log
	// identified says that the serial number and the fingerprint have been read.
	identified  bool
	fingerprint fingerprint

	stop       context.CancelFunc
	supervisor sync.WaitGroup
	release    func()
}

// Open connects to the back end that listens at path.
func Open(path string, values url.Values, config block.Config) (block.Driver, error) {
	o, err := parseOptions(values)
	if err != nil {
		return nil, err
	}
	// A reconnect must not depend on the working directory.
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if most := len(unix.RawSockaddrUnix{}.Path) - 1; len(path) > most {
		return nil, fmt.Errorf("the socket's full path has %d bytes; keep it to %d", len(path), most)
	}
	d := &driver{path: path, options: o, timeout: config.Timeout}
	d.release, err = claim(path)
	if err != nil {
		return nil, err
	}
	ctx, stop := context.WithCancel(context.Background())
	d.stop = stop
	if err := d.open(ctx, config); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *driver) open(ctx context.Context, config block.Config) (err error) {
	d.memory, err = unix.Mmap(-1, 0, config.Memory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return fmt.Errorf("map %d bytes for buffers: %w; ask for less memory", config.Memory, err)
	}
	s, err := connect(ctx, d.path, d.timeout)
	if err != nil {
		return err
	}
	d.plan(s.disk, config)
	if err := d.start(s); err != nil {
		return err
	}
	d.supervisor.Go(func() { d.supervise(ctx, s) })
	return nil
}

// plan spreads the queues over the disk's virtqueues.
func (d *driver) plan(disk disk, config block.Config) {
	virtqueues := min(disk.virtqueues, config.Queues, maxVirtqueues)
	shares := min((config.Queues+virtqueues-1)/virtqueues, maxShares)
	d.disk, d.info = disk, disk.info()
	d.info.ReadOnly = d.info.ReadOnly || config.ReadOnly
	d.info.Queues, d.info.Depth = min(config.Queues, virtqueues*shares), min(config.Depth, maxSlots/shares)
	if d.options.volatile {
		d.log = writelog.For(d.info)
	}
	for range virtqueues {
		d.virtqueues = append(d.virtqueues, newVirtqueue(shares, d.info.Depth, d.timeout, d.log))
	}
}

// start puts s to work, or closes it.
func (d *driver) start(s *session) error {
	if err := d.prepare(s); err != nil {
		s.close()
		return err
	}
	for i, v := range d.virtqueues {
		v.attach(s.channels[i])
	}
	return nil
}

// prepare starts the rings of s, checks that they lead to the same disk as before, and replays the unflushed writes.
func (d *driver) prepare(s *session) error {
	if s.disk != d.disk {
		return errAnotherDisk
	}
	slots := len(d.virtqueues[0].slots)
	if err := s.start(len(d.virtqueues), slots, d.options.hugePages); err != nil {
		return err
	}
	if err := d.identify(s); err != nil {
		return err
	}
	return d.log.Replay(slots, func(batch []block.Command) (refusal, err error) { return s.runBatch(batch, d.timeout) })
}

// identify learns what the first session's disk is, and checks that each later one has the same.
func (d *driver) identify(s *session) error {
	switch serial, err := s.readSerial(d.timeout); {
	case err != nil:
		return err
	case !d.identified:
		d.info.Serial, d.identified = serial, true
		return d.fingerprint.take(s, d.timeout)
	case serial != d.info.Serial:
		return errAnotherDisk
	}
	return d.fingerprint.check(s, d.timeout)
}

// supervise replaces each session that ends, until ctx does.
func (d *driver) supervise(ctx context.Context, s *session) {
	for s != nil {
		d.detach(s.watch())
		s.close()
		s = d.reconnect(ctx)
	}
}

func (d *driver) reconnect(ctx context.Context) *session {
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(pause):
		}
		s, err := connect(ctx, d.path, d.timeout)
		if err == nil {
			err = d.start(s)
		}
		if err == nil {
			return s
		}
		d.detach(err)
	}
}

func (d *driver) detach(disconnectCause error) {
	for _, v := range d.virtqueues {
		v.detach(disconnectCause)
	}
}

func (d *driver) Info() block.Info { return d.info }
func (d *driver) Memory() []byte   { return d.memory }

func (d *driver) NewQueue() (block.Queue, error) {
	for share := range d.virtqueues[0].queues {
		for _, v := range d.virtqueues {
			if q := v.openShare(d, share); q != nil {
				return q, nil
			}
		}
	}
	return nil, unix.EBUSY
}

// Close flushes first, since nobody will replay the log afterwards.
func (d *driver) Close() (err error) {
	if !d.log.Empty() {
		err = block.FlushAtClose(d)
	}
	d.stop()
	d.supervisor.Wait()
	for _, v := range d.virtqueues {
		v.watchdog.Stop()
	}
	d.release()
	if d.memory == nil {
		return err
	}
	return errors.Join(err, unix.Munmap(d.memory))
}
