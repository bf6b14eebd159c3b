package disk

import (
	"cmp"
	"fmt"
	"io"
	"sync"
	"sync/atomic"

	"github.com/duet/duet/ext4/internal/cow"
	"github.com/duet/duet/ext4/internal/layout"
)

// A Device is a drive. Calls may be concurrent.
type Device interface {
	io.ReaderAt
	io.WriterAt
	Sync() error
	Size() int64
	BlockSize() int
}

// A Disk is a device with a block size.
type Disk struct {
	// Overlay, if set, corrects what was read. Set it before the Disk is shared.
	Overlay func(p []byte, block uint64) error
	// OnDamage, if set, runs if damage is the first fault. Set it before the Disk is shared.
	OnDamage func()
	// Snapshots is told of every write.
	Snapshots *cow.Tracker
	// BeforeWrite, if set, is told of each write before the device is. Set it before the Disk is shared.
	BeforeWrite func(p []byte, block uint64)

	device    Device
	blockSize int
	outage    outage
	guard     guard
	discards  discardQueue

	fault atomic.Pointer[error]
	// writing is held shared during each write, so that Amend can wait for those in progress.
	writing sync.RWMutex

	written atomic.Uint64 // counts the writes that have ended
	flushed atomic.Uint64 // how many of them are durable
	flushMu sync.Mutex
}

// New returns a Disk that neither waits for its device nor guards it.
func New(device Device, blockSize int) *Disk {
	d := &Disk{device: device, blockSize: blockSize, Snapshots: cow.NewTracker(device, blockSize)}
	d.discards.device, _ = device.(discarder)
	d.outage.ended = make(chan struct{})
	d.written.Store(1) // whoever had the device before may have left writes in its cache
	return d
}

// BlockSize is the file system's, in bytes.
func (d *Disk) BlockSize() int { return d.blockSize }

// Read fills whole blocks.
func (d *Disk) Read(p []byte, block uint64) error {
	if err := d.ReadRaw(p, block); err != nil || d.Overlay == nil {
		return err
	}
	return d.Overlay(p, block)
}

// ReadRaw is Read of what the device holds.
func (d *Disk) ReadRaw(p []byte, block uint64) error {
	return d.call(func(term uint64) error {
		if err := d.checkBeforeRead(term); err != nil {
			return err
		}
		return d.readDevice(p, block)
	})
}

func (d *Disk) readDevice(p []byte, block uint64) error {
	if err := d.readAligned(p, int64(block)*int64(d.blockSize)); err != nil {
		return fmt.Errorf("read block %d: %w", block, err)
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
	return d.writeUnlessStopped(func(term uint64) error { return d.writeGuarded(p, block, term) })
}

func (d *Disk) writeUnlessStopped(write func(term uint64) error) error {
	return d.call(func(term uint64) error {
		d.writing.RLock()
		defer d.writing.RUnlock()
		if err := d.Fault(); err != nil {
			return final{err}
		}
		return write(term)
	})
}

func (d *Disk) writeDevice(p []byte, block uint64) error {
	return d.transfer([]Block{{block, p}}, func(off int64) error {
		n, err := d.device.WriteAt(p, off)
		if err == nil && n < len(p) {
			err = io.ErrShortWrite
		}
		return err
	})
}

// transfer must enclose each write to the device. The pieces are neighbours, and write sends them to the offset of the first.
func (d *Disk) transfer(pieces []Block, write func(off int64) error) error {
	r := layout.Run{Start: pieces[0].Number}
	for _, piece := range pieces {
		r.Count += uint64(len(piece.Data) / d.blockSize)
		if d.BeforeWrite != nil {
			d.BeforeWrite(piece.Data, piece.Number)
		}
	}
	d.discards.cancel(r)
	defer d.Snapshots.BeginWrite(r).Done()
	defer d.written.Add(1)
	if err := write(int64(r.Start) * int64(d.blockSize)); err != nil {
		return fmt.Errorf("write block %d: %w", r.Start, err)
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
	if err := d.call(d.flushGuarded); err != nil {
		return err
	}
	d.flushed.Store(covered)
	return nil
}

func (d *Disk) flushDevice() error {
	if err := d.device.Sync(); err != nil {
		return fmt.Errorf("flush the device: %w", err)
	}
	return nil
}
