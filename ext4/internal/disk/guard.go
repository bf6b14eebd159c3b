package disk

import (
	"bytes"
	"cmp"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/duet/duet/ext4/internal/lease"
)

const (
	// checkLifetime is how long after a check writes go ahead without another, if nothing keeps other programs out.
	checkLifetime = 100 * time.Millisecond
	sectorSize    = 512
)

// epoch is the origin of the monotonic times in a guard.
var epoch = time.Now()

// A guard notices that another program has written to the volume. It remembers
// a few blocks that any such program changes, and compares them with the device
// at each flush, and before a write that follows a pause. It needs no comparison
// while the device is known to have had no other user.
type guard struct {
	// These do not change once the Disk is shared.
	blocks    []*watchedBlock
	lease     *lease.Lease
	exclusive bool
	// checksReads is set for a volume without writes or flushes, which would otherwise never compare.
	checksReads bool

	// renewing lets one read renew an expired comparison for all that come at the same time.
	renewing sync.Mutex
	// mu keeps a comparison apart from a write to a watched block.
	mu      sync.Mutex
	scratch []byte
	// checkedTerm is the lease's term at the last comparison.
	checkedTerm atomic.Uint64
	// validUntil is when the last comparison expires, as a time.Duration since epoch.
	validUntil atomic.Int64
	// intrusion is set once a comparison has failed.
	intrusion atomic.Pointer[error]
}

type watchedBlock struct {
	number uint64
	// Each sector must be that of want or of attempted. They differ after a write that timed out.
	want, attempted []byte
	explain         func(found []byte) error
}

// Watch makes every later call fail once another program has changed a block,
// with the error that explain gives. If several have changed, the one watched last
// gives the error. Watch returns the block's present contents. Call it before the Disk is shared.
func (d *Disk) Watch(block uint64, explain func(found []byte) error) ([]byte, error) {
	data := make([]byte, d.blockSize)
	if err := d.ReadRaw(data, block); err != nil {
		return nil, err
	}
	d.guard.scratch = make([]byte, d.blockSize)
	d.guard.blocks = append(d.guard.blocks, &watchedBlock{number: block, want: data, attempted: data, explain: explain})
	return bytes.Clone(data), nil
}

// ExcludeOthers keeps other programs from writing at the same time as the Disk,
// as far as the device allows, and saves the comparisons that this makes
// needless. Call it before Watch, and call Close at the end. See lease.Take for prepare.
func (d *Disk) ExcludeOthers(prepare func(admit func())) {
	if device, ok := d.device.(interface{ Exclusive() bool }); ok {
		d.guard.exclusive = device.Exclusive()
	}
	if device, ok := d.device.(syscall.Conn); ok {
		if file, err := device.SyscallConn(); err == nil {
			d.guard.lease = lease.Take(file, prepare)
		}
	}
}

// CheckReads makes a read that follows a pause compare the watched blocks first, as a write does. Call it before the Disk is shared.
func (d *Disk) CheckReads() { d.guard.checksReads = true }

// Close undoes ExcludeOthers and Watch. No other call may be in progress.
func (d *Disk) Close() {
	d.guard.lease.Close()
	d.guard.lease, d.guard.blocks = nil, nil
}

// Check compares the watched blocks with the device now.
func (d *Disk) Check() error { return d.call(d.compare) }

// undisturbed reports that nobody else can have written since the last comparison.
func (g *guard) undisturbed(term uint64) bool {
	return len(g.blocks) == 0 || g.exclusive || term != 0 && term == g.checkedTerm.Load()
}

func (g *guard) expire() { g.validUntil.Store(0) }

func (g *guard) expired() bool { return int64(time.Since(epoch)) >= g.validUntil.Load() }

func (d *Disk) compare(term uint64) error {
	g := &d.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	if err := g.intrusion.Load(); err != nil {
		return *err
	}
	began, found := time.Since(epoch), g.scratch
	for _, w := range slices.Backward(g.blocks) {
		if err := d.readDevice(found, w.number); err != nil {
			return err
		}
		if !w.matches(found) {
			err := w.explain(found)
			g.intrusion.Store(&err)
			return err
		}
	}
	g.checkedTerm.Store(term)
	g.validUntil.Store(int64(began + checkLifetime))
	return nil
}

func (w *watchedBlock) matches(found []byte) bool {
	for at := 0; at < len(found); at += sectorSize {
		if sector := found[at:][:sectorSize]; !bytes.HasPrefix(w.want[at:], sector) && !bytes.HasPrefix(w.attempted[at:], sector) {
			return false
		}
	}
	return true
}

// checkBeforeRead fails if the blocks may have moved. Without CheckReads, it compares
// only after another program is known to have had the image open.
func (d *Disk) checkBeforeRead(term uint64) error {
	g := &d.guard
	switch undisturbed := g.undisturbed(term); {
	case g.intrusion.Load() != nil, term != 0 && !undisturbed:
		return d.compare(term)
	case undisturbed || !g.checksReads || !g.expired():
		return nil
	}
	g.renewing.Lock()
	defer g.renewing.Unlock()
	if !g.expired() {
		return nil
	}
	return d.compare(term)
}

func (d *Disk) checkBeforeWrite(term uint64) error {
	if g := &d.guard; !g.undisturbed(term) && (term != 0 || g.expired()) {
		return d.compare(term)
	}
	return nil
}

// covered returns the watched blocks among some neighbours.
func (g *guard) covered(first uint64, count int) (covered []*watchedBlock) {
	for _, w := range g.blocks {
		if w.number >= first && w.number-first < uint64(count) {
			covered = append(covered, w)
		}
	}
	return covered
}

func (d *Disk) writeGuarded(p []byte, block, term uint64) error {
	if err := d.checkBeforeWrite(term); err != nil {
		return err
	}
	g := &d.guard
	covered := g.covered(block, len(p)/d.blockSize)
	if covered == nil {
		return d.writeDevice(p, block)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	err := d.writeDevice(p, block)
	for _, w := range covered {
		w.attempted = bytes.Clone(p[int(w.number-block)*d.blockSize:][:d.blockSize])
		if err == nil {
			w.want = w.attempted
		}
	}
	return err
}

// flushGuarded overlaps the comparison with the flush, so that a sync waits for one round trip and not two.
func (d *Disk) flushGuarded(term uint64) error {
	if d.guard.undisturbed(term) {
		return d.flushDevice()
	}
	compared := make(chan error, 1)
	go func() { compared <- d.compare(term) }()
	return cmp.Or(d.flushDevice(), <-compared)
}
