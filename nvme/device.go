package nvme

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"syscall"

	"github.com/dustin/go-humanize"

	"github.com/duet/duet/internal/finisher/devices"
	"github.com/duet/duet/nvme/internal/block"
)

// The DMA memory holds zeroes, then the staging buffers of blocking calls, then what Alloc hands out.
const (
	zeroesMemory   = 256 << 10
	stagingMemory  = 2 << 20
	reservedMemory = zeroesMemory + stagingMemory

	maxBlockSize = 64 << 10
)

// A Device is an open drive, target or file. Any goroutine may call it.
type Device struct {
	labelled
	inheritable
	url     string
	driver  block.Driver
	info    Info
	zeroes  []byte
	shared  *sharedQueue
	flushes flushHistory
	// partition is zero for a whole disk.
	partition Partition
	// partialWrites serialise the writes that cover only part of a block. A block's number selects its lock.
	partialWrites [64]sync.Mutex

	// inUse is held shared by each call that needs the driver, so Close waits for them.
	inUse  sync.RWMutex
	closed bool

	poolMu sync.Mutex
	pool   *pool

	queuesMu sync.Mutex
	queues   map[*Queue]struct{}
}

// newDevice owns driver from now on, even if it fails.
func newDevice(url string, driver block.Driver, readOnly bool) (*Device, error) {
	memory := driver.Memory()
	d := &Device{
		url:    url,
		driver: driver,
		info:   Info(driver.Info()),
		zeroes: memory[:zeroesMemory],
		pool:   newPool(memory[reservedMemory:]),
		queues: map[*Queue]struct{}{},
	}
	d.info.ReadOnly = d.info.ReadOnly || readOnly
	err := checkGeometry(d.info)
	if err == nil {
		d.shared, err = newSharedQueue(d.info, memory[zeroesMemory:reservedMemory], d.newSplitter)
	}
	if err != nil {
		_ = driver.Close()
		return nil, err
	}
	return d, nil
}

// checkGeometry guards the arithmetic of this package against what a target may claim.
func checkGeometry(info Info) error {
	size := info.BlockSize
	switch {
	case size < 512 || size > maxBlockSize || size&(size-1) != 0:
		return fmt.Errorf("the device has blocks of %d bytes; format it with 512 or 4096", size)
	case info.Size < int64(size):
		return fmt.Errorf("the device holds no whole block of %d bytes; give it a size", size)
	case info.MaxTransfer < size || info.Queues < 1 || info.Depth < 1:
		return errors.New("the device's limits leave no room for a command; check the target's settings")
	}
	return nil
}

// Info describes the device as it was when opened.
func (d *Device) Info() Info { return d.info }

// Size is the device's size in bytes.
func (d *Device) Size() int64 { return d.info.Size }

// BlockSize is the size of a block in bytes, usually 512 or 4096.
func (d *Device) BlockSize() int { return d.info.BlockSize }

// SyscallConn gives access to the descriptor of a file: device, for example to
// take a lease on the file. On other transports the error matches errors.ErrUnsupported.
// So it does for a partition, because other programs may be using the same file.
func (d *Device) SyscallConn() (syscall.RawConn, error) {
	if d.partition.Number != 0 {
		return nil, fmt.Errorf("a partition has no file descriptor of its own: %w", errors.ErrUnsupported)
	}
	if conn, ok := d.driver.(syscall.Conn); ok {
		return conn.SyscallConn()
	}
	return nil, fmt.Errorf("%s: has no file descriptor: %w", d.info.Transport, errors.ErrUnsupported)
}

// Exclusive reports whether it is certain that nothing else writes to the
// device while it is open. That is so only on pci:.
func (d *Device) Exclusive() bool { return d.info.Transport == "pci" }

// Health reads the SMART log. On a transport without one, the error matches errors.ErrUnsupported.
func (d *Device) Health() (Health, error) {
	if err := d.enter(); err != nil {
		return Health{}, err
	}
	defer d.leave()
	reporter, ok := d.driver.(block.HealthReporter)
	if !ok {
		return Health{}, fmt.Errorf("%s: has no SMART log: %w", d.info.Transport, errors.ErrUnsupported)
	}
	health, err := reporter.Health()
	return Health(health), err
}

// Alloc returns size bytes of DMA memory for the commands of any of the
// device's queues. They start on a 4 KiB boundary and are not cleared. They
// must not be touched after Free or Close. When the pool has no room, the
// error matches syscall.ENOMEM.
func (d *Device) Alloc(size int) ([]byte, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	if size <= 0 {
		return nil, fmt.Errorf("a buffer of %d bytes: %w; ask for at least one", size, syscall.EINVAL)
	}
	d.poolMu.Lock()
	defer d.poolMu.Unlock()
	b := d.pool.take(size)
	if b == nil {
		return nil, fmt.Errorf("no room for %d bytes in the DMA pool of %s: %w; free buffers or raise Config.Memory",
			size, humanize.IBytes(uint64(len(d.pool.memory))), syscall.ENOMEM)
	}
	return b, nil
}

// Free gives back a buffer from Alloc that no open command uses. It ignores
// a slice that does not start where an allocated buffer does.
func (d *Device) Free(b []byte) {
	d.poolMu.Lock()
	defer d.poolMu.Unlock()
	d.pool.give(b)
}

// NewQueue opens a queue. The blocking calls, such as ReadAt, need one of
// Info.Queues, so once the last is taken they fail until a queue is closed.
// When none is left, the error matches syscall.EBUSY.
func (d *Device) NewQueue() (*Queue, error) {
	if err := d.enter(); err != nil {
		return nil, err
	}
	defer d.leave()
	d.queuesMu.Lock()
	defer d.queuesMu.Unlock()
	last := len(d.queues) == d.info.Queues-1
	if len(d.queues) == d.info.Queues {
		return nil, errNoQueue(d.info)
	}
	q := &Queue{device: d, memory: d.pool.memory}
	var err error
	if last {
		q.splitter, err = d.shared.handOver()
	} else {
		q.splitter, err = d.newSplitter()
	}
	if err != nil {
		return nil, err
	}
	d.queues[q] = struct{}{}
	return q, nil
}

func errNoQueue(info Info) error {
	return fmt.Errorf("all %d of the device's queues are taken: %w; close one, or raise Config.Queues and the target's own limit",
		info.Queues, syscall.EBUSY)
}

func (d *Device) newSplitter() (*splitter, error) {
	transport, err := d.driver.NewQueue()
	if err != nil {
		return nil, err
	}
	s := newSplitter(transport, d.info, d.zeroes, &d.flushes)
	s.base = d.partition.Offset
	return s, nil
}

// forget is called when q has been closed.
func (d *Device) forget(q *Queue) {
	d.queuesMu.Lock()
	defer d.queuesMu.Unlock()
	delete(d.queues, q)
	d.shared.reclaim()
}

// Close waits for the calls and commands in progress, closes every queue and
// releases the device. It does not flush: call Sync first.
func (d *Device) Close() error {
	devices.Of(&d.inheritable).Closing()
	d.inUse.Lock()
	wasClosed := d.closed
	d.closed = true
	d.inUse.Unlock()
	if wasClosed {
		return os.ErrClosed
	}
	d.queuesMu.Lock()
	queues := slices.Collect(maps.Keys(d.queues))
	d.queuesMu.Unlock()
	for _, q := range queues {
		_ = q.Close() // its owner may have got there first
	}
	return errors.Join(d.shared.close(), d.driver.Close())
}

// enter keeps the device open until leave.
func (d *Device) enter() error {
	// Only Close takes the lock exclusively, so there is no need to wait for it.
	if !d.inUse.TryRLock() {
		return os.ErrClosed
	}
	if d.closed {
		d.inUse.RUnlock()
		return os.ErrClosed
	}
	return nil
}

func (d *Device) leave() { d.inUse.RUnlock() }

// checkRange refuses n bytes at off unless all are on the device.
func (d *Device) checkRange(off, n int64) error {
	if off < 0 || n < 0 || n > d.info.Size-off {
		return d.outOfRange(off, n)
	}
	return nil
}

func (d *Device) outOfRange(off, n int64) error {
	return fmt.Errorf("%d bytes at %d on a device of %d: %w", n, off, d.info.Size, block.StatusOutOfRange)
}

var errReadOnly = fmt.Errorf("the device is read-only: %w", block.StatusWriteProtected)
