// Package disk addresses a device by the file system's blocks. It shares
// flushes between callers, and writes nothing more after the first fault. Any
// goroutine may call a Disk.
package disk

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// A Device is a drive. Calls may be concurrent.
type Device interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
	Size() int64
	BlockSize() int
}

const (
	// Parallel is the most calls that one batch has open on the device.
	Parallel = 16
	// maxGather is the most bytes of neighbouring blocks that go in one call.
	maxGather = 512 << 10
)

// A Disk is a device with a block size.
type Disk struct {
	// Patch, if set, corrects what was read. Set it before the Disk is shared.
	Patch func(p []byte, block uint64) error

	device    Device
	blockSize int
	fault     atomic.Pointer[error]

	written atomic.Uint64 // counts the writes that have ended
	flushed atomic.Uint64 // how many of them are durable
	flushMu sync.Mutex
}

func New(device Device, blockSize int) *Disk {
	d := &Disk{device: device, blockSize: blockSize}
	d.written.Store(1) // whoever had the device before may have left writes in its cache
	return d
}

func (d *Disk) BlockSize() int { return d.blockSize }

// Stop ends all writing, and returns the cause.
func (d *Disk) Stop(cause error) error {
	d.fault.CompareAndSwap(nil, &cause)
	return cause
}

// Fault is the first cause given to Stop, or the device's first error.
func (d *Disk) Fault() error {
	if cause := d.fault.Load(); cause != nil {
		return *cause
	}
	return nil
}

// Read fills whole blocks.
func (d *Disk) Read(p []byte, block uint64) error {
	if err := d.ReadUnpatched(p, block); err != nil || d.Patch == nil {
		return err
	}
	return d.Patch(p, block)
}

// ReadUnpatched is Read of what the device holds.
func (d *Disk) ReadUnpatched(p []byte, block uint64) error {
	if err := d.readAligned(p, int64(block)*int64(d.blockSize)); err != nil {
		return d.Stop(fmt.Errorf("read block %d: %w", block, err))
	}
	return nil
}

func (d *Disk) readAligned(p []byte, off int64) error {
	unit := int64(d.device.BlockSize())
	if off%unit == 0 && int64(len(p))%unit == 0 {
		if n, err := d.device.ReadAt(p, off); n < len(p) {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		return nil
	}
	skip := off % unit
	wide := make([]byte, (skip+int64(len(p))+unit-1)/unit*unit)
	err := d.readAligned(wide, off-skip)
	copy(p, wide[skip:])
	return err
}

// Write stores whole blocks.
func (d *Disk) Write(p []byte, block uint64) error {
	if err := d.Fault(); err != nil {
		return err
	}
	defer d.written.Add(1)
	if n, err := d.device.WriteAt(p, int64(block)*int64(d.blockSize)); err != nil || n < len(p) {
		return d.Stop(fmt.Errorf("write block %d: %w", block, cmp.Or(err, io.ErrShortWrite)))
	}
	return nil
}

// Flush makes durable every write that has ended. If there is none, it costs nothing.
func (d *Disk) Flush() error {
	need := d.written.Load()
	if d.flushed.Load() >= need {
		return d.Fault()
	}
	d.flushMu.Lock()
	defer d.flushMu.Unlock()
	if err := d.Fault(); err != nil || d.flushed.Load() >= need {
		return err
	}
	covered := d.written.Load()
	if err := d.device.Sync(); err != nil {
		return d.Stop(fmt.Errorf("flush the device: %w", err))
	}
	d.flushed.Store(covered)
	return nil
}

// A Block is the contents of one block, and its place.
type Block struct {
	Number uint64
	Data   []byte
}

var gatherBuffers = sync.Pool{New: func() any { return new([maxGather]byte) }}

// WriteAll sorts blocks, and writes them in few calls that overlap.
func (d *Disk) WriteAll(blocks []Block) error {
	slices.SortFunc(blocks, func(a, b Block) int { return cmp.Compare(a.Number, b.Number) })
	var calls errgroup.Group
	calls.SetLimit(Parallel - 1)
	var err error
	for len(blocks) > 0 {
		n := 1
		for n < min(len(blocks), maxGather/d.blockSize) && blocks[n].Number == blocks[n-1].Number+1 {
			n++
		}
		run := blocks[:n]
		if blocks = blocks[n:]; len(blocks) == 0 {
			err = d.gather(run)
		} else {
			calls.Go(func() error { return d.gather(run) })
		}
	}
	return cmp.Or(calls.Wait(), err)
}

func (d *Disk) gather(run []Block) error {
	buffer := gatherBuffers.Get().(*[maxGather]byte)
	defer gatherBuffers.Put(buffer)
	p := buffer[:0]
	for _, b := range run {
		p = append(p, b.Data...)
	}
	return d.Write(p, run[0].Number)
}
